//! The routes that move, stop and start copies.

use std::sync::Arc;

use axum::Json;
use axum::extract::{ConnectInfo, Path, State};
use axum::http::StatusCode;
use axum::routing::{MethodRouter, post};
use tenure_client::types::{HandoffRequest, Operation};
use tenure_lease::operation::Request;

use super::problem::{Failure, json_body};
use super::{Api, Body, Caller, Reply, Shared};

type Begun = Result<(StatusCode, Json<Operation>), Failure>;

async fn begin(State(api): Shared, caller: ConnectInfo<Caller>, Path(name): Path<String>, request: Request) -> Begun {
    Ok((StatusCode::ACCEPTED, Json(api.agent.operate(&name, request, &api.actor(&caller)).await?)))
}

/// For a request that has no body.
pub fn plain(request: Request) -> MethodRouter<Arc<Api>> {
    post(move |api, caller, name| begin(api, caller, name, request))
}

pub async fn handoff(api: Shared, caller: ConnectInfo<Caller>, name: Path<String>, body: Body) -> Begun {
    let body = body?;
    let HandoffRequest { slot, to } = if body.is_empty() { HandoffRequest::default() } else { json_body(&body)? };
    begin(api, caller, name, Request::Handoff { slot, to }).await
}

pub async fn operation(State(api): Shared, Path((name, id)): Path<(String, String)>) -> Reply<Operation> {
    let id = id.parse().map_err(|_| Failure::bad_request(format!("{id:?} is not the number of an operation")))?;
    Ok(Json(api.agent.operation(&name, id).await?))
}

pub async fn drain(State(api): Shared, Path(name): Path<String>) -> Result<StatusCode, Failure> {
    api.agent.set_draining(&name, true).await?;
    Ok(StatusCode::ACCEPTED)
}

pub async fn undrain(State(api): Shared, Path(name): Path<String>) -> Result<StatusCode, Failure> {
    api.agent.set_draining(&name, false).await?;
    Ok(StatusCode::NO_CONTENT)
}
