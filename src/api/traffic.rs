//! What this node's ingress is doing.

use axum::Json;
use tenure_client::types::RouteList;
use utoipa_axum::routes;

use super::{Routes, State};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_routes))
}

/// The routes that this node is an ingress of, with their queues and holders
#[utoipa::path(get, path = "/v1/routes", responses((status = 200, body = RouteList)))]
async fn list_routes(api: State) -> Json<RouteList> {
    Json(RouteList { routes: api.ingress.describe() })
}
