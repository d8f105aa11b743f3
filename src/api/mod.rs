//! The REST API. Handlers only translate: what they do is in [`crate::agent`].

mod access;
mod operations;
mod problem;
mod remote;

use std::sync::Arc;

use axum::extract::connect_info::{ConnectInfo, Connected};
use axum::extract::rejection::{BytesRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{self, get, post};
use axum::serve::IncomingStream;
use axum::{Json, Router};
use bytes::Bytes;
use serde::Deserialize;
use tenure_client::types::{Applied, EventPage, LogPage, NodeList, Policy, PolicyList, RaftLog, RaftStatus};
use tenure_lease::operation::Request;
use tenure_lease::settings::{Invalid, MAX_POLICY_BYTES, Settings};
use tokio::net::UnixListener;

use crate::agent::{Agent, LogRequest};
use crate::daemon::Notary;
pub use problem::from_value;
use problem::{Failure, json_body};
pub use remote::RemoteApi;

#[derive(Clone)]
pub struct Api {
    pub agent: Arc<Agent>,
    pub notary: Arc<Notary>,
}

type Reply<T> = Result<Json<T>, Failure>;
type Shared = State<Arc<Api>>;
type Params<T> = Result<Query<T>, QueryRejection>;
type Body = Result<Bytes, BytesRejection>;

/// Who is asking, for the audit events.
#[derive(Clone)]
struct Caller(String);

impl Connected<IncomingStream<'_, UnixListener>> for Caller {
    fn connect_info(stream: IncomingStream<'_, UnixListener>) -> Self {
        Self(stream.io().peer_cred().map_or_else(|_| "a local user".to_owned(), |user| format!("uid {}", user.uid())))
    }
}

impl Api {
    /// The socket's permissions are the only check: whoever can open it is an admin.
    pub async fn serve_local(self, socket: UnixListener) -> std::io::Result<()> {
        axum::serve(socket, self.router().into_make_service_with_connect_info::<Caller>()).await
    }

    fn router(self) -> Router {
        Router::new()
            .route("/v1/policies", get(policies))
            .route("/v1/policies/{name}", get(policy).put(apply).delete(delete))
            .route("/v1/policies/{name}/events", get(events))
            .route("/v1/policies/{name}/handoff", post(operations::handoff))
            .route("/v1/policies/{name}/stop", operations::plain(Request::Stop))
            .route("/v1/policies/{name}/start", operations::plain(Request::Start))
            .route("/v1/policies/{name}/restart", operations::plain(Request::Restart))
            .route("/v1/policies/{name}/operations/{id}", get(operations::operation))
            .route("/v1/policies/{name}/logs", get(logs))
            .route("/v1/policies/{name}/raft", get(raft_status))
            .route("/v1/policies/{name}/raft/log", get(raft_log))
            .route("/v1/nodes", get(nodes))
            .route("/v1/nodes/{name}", routing::delete(remove_node))
            .route("/v1/nodes/{name}/drain", post(operations::drain))
            .route("/v1/nodes/{name}/undrain", post(operations::undrain))
            .route("/v1/join-tokens", post(access::create_join_token))
            .route("/v1/tokens", get(access::tokens).post(access::create_token))
            .route("/v1/tokens/{name}", routing::delete(access::revoke_token))
            .route("/v1/ca", get(access::authority))
            .route("/v1/ca/rotate", post(access::rotate_authority))
            .fallback(problem::no_such_path)
            .method_not_allowed_fallback(problem::no_such_method)
            .layer(DefaultBodyLimit::max(MAX_POLICY_BYTES))
            .with_state(Arc::new(self))
    }

    fn actor(&self, Caller(caller): &Caller) -> String {
        format!("{caller} on {}", self.agent.me())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ReadParams {
    stale: bool,
}

async fn policies(State(api): Shared, params: Params<ReadParams>) -> Reply<PolicyList> {
    Ok(Json(api.agent.statuses(params?.stale).await?))
}

async fn policy(State(api): Shared, Path(name): Path<String>, params: Params<ReadParams>) -> Reply<Policy> {
    Ok(Json(api.agent.status(&name, params?.stale).await?))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ApplyParams {
    dry_run: bool,
}

async fn apply(
    State(api): Shared,
    ConnectInfo(caller): ConnectInfo<Caller>,
    Path(name): Path<String>,
    params: Params<ApplyParams>,
    body: Body,
) -> Reply<Applied> {
    let settings: Settings = json_body(&body?)?;
    if settings.name != name {
        return Err(Invalid::at(
            "/name",
            format!("the body is for policy {:?}, and the path for {name:?}", settings.name),
        )
        .into());
    }
    Ok(Json(api.agent.apply(settings, params?.dry_run, &api.actor(&caller)).await?))
}

async fn delete(
    State(api): Shared,
    ConnectInfo(caller): ConnectInfo<Caller>,
    Path(name): Path<String>,
) -> Result<StatusCode, Failure> {
    api.agent.delete(&name, &api.actor(&caller)).await?;
    Ok(StatusCode::ACCEPTED)
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct EventParams {
    after: Option<u64>,
    stale: bool,
}

async fn events(State(api): Shared, Path(name): Path<String>, params: Params<EventParams>) -> Reply<EventPage> {
    let Query(EventParams { after, stale }) = params?;
    Ok(Json(api.agent.events(&name, after, stale).await?))
}

async fn logs(State(api): Shared, Path(name): Path<String>, params: Params<LogRequest>) -> Reply<LogPage> {
    let Query(request) = params?;
    if request.lines > Some(LogPage::MAX_LINES) {
        return Err(Failure::bad_request(format!("at most {} lines can be had at once", LogPage::MAX_LINES)));
    }
    Ok(Json(api.agent.logs(&name, request).await?))
}

async fn raft_status(State(api): Shared, Path(name): Path<String>) -> Reply<RaftStatus> {
    Ok(Json(api.agent.raft_status(&name).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LogParams {
    from: Option<u64>,
    limit: Option<u64>,
}

async fn raft_log(State(api): Shared, Path(name): Path<String>, params: Params<LogParams>) -> Reply<RaftLog> {
    let Query(LogParams { from, limit }) = params?;
    let limit = limit.unwrap_or(RaftLog::DEFAULT_LIMIT);
    if limit > RaftLog::MAX_LIMIT {
        return Err(Failure::bad_request(format!("the limit may be at most {}; page with `from`", RaftLog::MAX_LIMIT)));
    }
    Ok(Json(api.agent.raft_log(&name, from, limit).await?))
}

async fn nodes(State(api): Shared) -> Json<NodeList> {
    Json(NodeList { nodes: api.agent.nodes() })
}

async fn remove_node(State(api): Shared, Path(name): Path<String>) -> Result<StatusCode, Failure> {
    api.agent.remove_node(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}
