//! The routes that list, drain and remove nodes.

use axum::Json;
use axum::http::StatusCode;
use tenure_client::types::{NodeList, Remark};
use tenure_lease::GroupId;
use utoipa_axum::routes;

use super::extract::{Actor, Body, Named, checked_note};
use super::{Failure, Routes, State};
use crate::catalog::Drainer;

pub fn routes() -> Routes {
    let routes = [routes!(list_nodes), routes!(remove_node), routes!(drain), routes!(undrain)];
    routes.into_iter().fold(Routes::new(), Routes::routes)
}

/// The nodes, as this one sees them
#[utoipa::path(get, path = "/v1/nodes", responses((status = 200, body = NodeList)))]
async fn list_nodes(api: State) -> Json<NodeList> {
    let answered_by = api.agent.me().name.clone();
    Json(NodeList { nodes: api.agent.nodes(), answered_by, stale: api.agent.misses_majority(GroupId::CATALOG) })
}

/// Put a node out of the cluster for good
#[utoipa::path(delete, path = "/v1/nodes/{name}", params(("name" = String, Path)), responses((status = 204)))]
async fn remove_node(api: State, Named(name): Named) -> Result<StatusCode, Failure> {
    api.agent.remove_node(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Hand a node's slots off, and give it no more
#[utoipa::path(
    post, path = "/v1/nodes/{name}/drain", params(("name" = String, Path)), request_body = Option<Remark>,
    responses((status = 202, description = "It is excluded, and its slots now move")),
)]
async fn drain(
    api: State,
    Actor(actor): Actor,
    Named(name): Named,
    Body(remark): Body<Remark>,
) -> Result<StatusCode, Failure> {
    api.agent.set_draining(&name, Some(Drainer { actor: Some(actor), note: checked_note(remark.note)? })).await?;
    Ok(StatusCode::ACCEPTED)
}

/// Let a drained node have slots again
#[utoipa::path(post, path = "/v1/nodes/{name}/undrain", params(("name" = String, Path)), responses((status = 204)))]
async fn undrain(api: State, Named(name): Named) -> Result<StatusCode, Failure> {
    api.agent.set_draining(&name, None).await?;
    Ok(StatusCode::NO_CONTENT)
}
