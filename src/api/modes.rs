//! The routes that change a policy's mode, and free what is reserved.

use axum::Json;
use axum::http::StatusCode;
use tenure_client::types::{BackendFailover, DisableRequest, NodeDown, Remark};
use tenure_lease::mode::Request;
use utoipa_axum::routes;

use super::extract::{Actor, Body, Named, checked_note};
use super::{Failure, Reply, Routes, State};

pub fn routes() -> Routes {
    [routes!(disable), routes!(enable), routes!(failover), routes!(down)]
        .into_iter()
        .fold(Routes::new(), Routes::routes)
}

type Taken = Result<StatusCode, Failure>;

async fn ask(api: State, Actor(actor): Actor, Named(name): Named, request: Request, note: Option<String>) -> Taken {
    api.agent.change_mode(&name, request, &actor, checked_note(note)?).await?;
    Ok(StatusCode::ACCEPTED)
}

/// Take a policy out of lease mode, and stop no copy
#[utoipa::path(
    post, path = "/v1/policies/{name}/disable", params(("name" = String, Path)), request_body = Option<DisableRequest>,
    responses((status = 202, description = "It is closing, or has closed")),
)]
async fn disable(api: State, actor: Actor, name: Named, Body(request): Body<DisableRequest>) -> Taken {
    ask(api, actor, name, Request::Disable { removes_standbys: request.remove_standbys }, request.note).await
}

/// Put a disabled policy back in lease mode
#[utoipa::path(
    post, path = "/v1/policies/{name}/enable", params(("name" = String, Path)), request_body = Option<Remark>,
    responses((status = 202, description = "It goes back once its participants have settled")),
)]
async fn enable(api: State, actor: Actor, name: Named, Body(remark): Body<Remark>) -> Taken {
    ask(api, actor, name, Request::Enable, remark.note).await
}

/// Give a slot of a legacy policy to the next candidate, although its copy may still run
#[utoipa::path(
    post, path = "/v1/policies/{name}/failover", params(("name" = String, Path)), request_body = Option<BackendFailover>,
    responses((status = 202, description = "The next candidate now takes it")),
)]
async fn failover(api: State, actor: Actor, name: Named, Body(request): Body<BackendFailover>) -> Taken {
    ask(api, actor, name, Request::FailOver { slot: request.slot, from: request.from_node_id }, None).await
}

/// Say that a node's host is off, which frees the slots that are reserved for it
#[utoipa::path(
    post, path = "/v1/nodes/{name}/down", params(("name" = String, Path)), request_body = Option<Remark>,
    responses((status = 200, body = NodeDown)),
)]
async fn down(api: State, Actor(actor): Actor, Named(name): Named, Body(remark): Body<Remark>) -> Reply<NodeDown> {
    Ok(Json(api.agent.declare_down(&name, &actor, checked_note(remark.note)?).await?))
}
