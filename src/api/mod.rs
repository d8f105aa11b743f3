//! The REST API. Handlers only translate: what they do is in [`crate::agent`].
//!
//! A handler is routed by the same `#[utoipa::path]` that describes it, so the document cannot leave one out.

mod access;
mod bus;
mod debugger;
mod document;
mod extract;
mod leases;
mod metrics;
mod modes;
mod nodes;
mod operations;
mod policies;
mod problem;
mod recovery;
mod remote;
mod roles;
mod shedding;
mod traffic;
mod upgrade;
mod watches;

use std::sync::{Arc, LazyLock};

use axum::extract::DefaultBodyLimit;
use axum::extract::connect_info::Connected;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::serve::IncomingStream;
use axum::{Json, Router};
use serde::Deserialize;
use tenure_lease::settings::MAX_POLICY_BYTES;
use tokio::net::UnixListener;
use utoipa::{IntoParams, OpenApi};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::agent::Agent;
use crate::daemon::Notary;
use crate::route::Ingress;
use crate::runtime::Runs;
pub use extract::from_value;
use problem::Failure;
pub use remote::RemoteApi;

#[derive(Clone)]
pub struct Api {
    pub agent: Arc<Agent>,
    pub notary: Arc<Notary>,
    pub runs: Runs,
    pub ingress: Arc<Ingress>,
}

type Shared = Arc<Api>;
type State = axum::extract::State<Shared>;
type Routes = OpenApiRouter<Shared>;
type Reply<T> = Result<Json<T>, Failure>;

/// Who is asking, for the audit events.
#[derive(Clone)]
struct Caller(String);

impl Connected<IncomingStream<'_, UnixListener>> for Caller {
    fn connect_info(stream: IncomingStream<'_, UnixListener>) -> Self {
        Self(stream.io().peer_cred().map_or_else(|_| "a local user".to_owned(), |user| format!("uid {}", user.uid())))
    }
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Freshness {
    /// Answer from any one replica, without a quorum.
    stale: bool,
}

fn all_routes() -> Routes {
    Routes::with_openapi(document::Frame::openapi())
        .merge(policies::routes())
        .merge(watches::routes())
        .merge(operations::routes())
        .merge(modes::routes())
        .merge(leases::routes())
        .merge(bus::routes())
        .merge(debugger::routes())
        .merge(nodes::routes())
        .merge(upgrade::routes())
        .merge(recovery::routes())
        .merge(metrics::routes())
        .merge(traffic::routes())
        .merge(access::routes())
        .routes(routes!(openapi))
}

/// This document
#[utoipa::path(get, path = "/v1/openapi.json", responses((status = 200, body = Object)))]
async fn openapi() -> impl IntoResponse {
    static TEXT: LazyLock<String> = LazyLock::new(|| document::finish(all_routes().get_openapi()).to_string());
    ([(CONTENT_TYPE, "application/json")], TEXT.as_str())
}

impl Api {
    /// The socket's permissions are the only check: whoever can open it is an admin.
    pub async fn serve_local(self, socket: UnixListener) -> std::io::Result<()> {
        axum::serve(socket, self.router().into_make_service_with_connect_info::<Caller>()).await
    }

    fn router(self) -> Router {
        Router::from(all_routes())
            .merge(crate::web::routes())
            .fallback(problem::no_such_path)
            .method_not_allowed_fallback(problem::no_such_method)
            .layer(axum::middleware::from_fn_with_state(Arc::default(), shedding::shed))
            .layer(DefaultBodyLimit::max(MAX_POLICY_BYTES))
            .with_state(Arc::new(self))
    }
}
