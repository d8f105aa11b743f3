//! The routes that move, stop and start copies.

use axum::Json;
use axum::http::StatusCode;
use tenure_client::types::{HandoffRequest, Operation, Remark};
use tenure_lease::operation::Request;
use utoipa_axum::routes;

use super::extract::{Actor, Body, Named, Params, checked_note};
use super::{Failure, Freshness, Reply, Routes, State};

pub fn routes() -> Routes {
    let routes = [routes!(handoff), routes!(stop), routes!(start), routes!(restart), routes!(get_operation)];
    routes.into_iter().fold(Routes::new(), Routes::routes)
}

type Begun = Result<(StatusCode, Json<Operation>), Failure>;

async fn begin(api: State, Actor(actor): Actor, Named(name): Named, request: Request, note: Option<String>) -> Begun {
    Ok((StatusCode::ACCEPTED, Json(api.agent.operate(&name, request, &actor, checked_note(note)?).await?)))
}

/// Move a slot to another node
#[utoipa::path(
    post, path = "/v1/policies/{name}/handoff", params(("name" = String, Path)), request_body = Option<HandoffRequest>,
    responses((status = 202, body = Operation)),
)]
async fn handoff(api: State, actor: Actor, name: Named, Body(request): Body<HandoffRequest>) -> Begun {
    let HandoffRequest { slot, to, note } = request;
    begin(api, actor, name, Request::Handoff { slot, to }, note).await
}

/// Stop a policy's copies
#[utoipa::path(
    post, path = "/v1/policies/{name}/stop", params(("name" = String, Path)), request_body = Option<Remark>,
    responses((status = 202, body = Operation)),
)]
async fn stop(api: State, actor: Actor, name: Named, Body(remark): Body<Remark>) -> Begun {
    begin(api, actor, name, Request::Stop, remark.note).await
}

/// Start a stopped policy
#[utoipa::path(
    post, path = "/v1/policies/{name}/start", params(("name" = String, Path)), request_body = Option<Remark>,
    responses((status = 202, body = Operation)),
)]
async fn start(api: State, actor: Actor, name: Named, Body(remark): Body<Remark>) -> Begun {
    begin(api, actor, name, Request::Start, remark.note).await
}

/// Restart a policy's copies, one at a time
#[utoipa::path(
    post, path = "/v1/policies/{name}/restart", params(("name" = String, Path)), request_body = Option<Remark>,
    responses((status = 202, body = Operation)),
)]
async fn restart(api: State, actor: Actor, name: Named, Body(remark): Body<Remark>) -> Begun {
    begin(api, actor, name, Request::Restart, remark.note).await
}

/// One of a policy's last 64 operations
#[utoipa::path(
    get, path = "/v1/policies/{name}/operations/{id}", params(("name" = String, Path), ("id" = u64, Path), Freshness),
    responses((status = 200, body = Operation)),
)]
async fn get_operation(
    api: State,
    Named((name, id)): Named<(String, u64)>,
    Params(read): Params<Freshness>,
) -> Reply<Operation> {
    Ok(Json(api.agent.operation(&name, id, read.stale).await?))
}
