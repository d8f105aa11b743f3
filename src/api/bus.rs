//! The routes of a policy's bus.

use axum::Json;
use serde::Deserialize;
use tenure_client::types::{Bus, MessagePage, PublishRequest, Published};
use tenure_lease::Span;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::extract::{Actor, Body, Named, Params};
use super::{Freshness, Reply, Routes, State};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_bus)).routes(routes!(list_messages, publish))
}

/// The bus's members, and how much is queued
#[utoipa::path(
    get, path = "/v1/policies/{name}/bus", params(("name" = String, Path), Freshness),
    responses((status = 200, body = Bus)),
)]
async fn get_bus(api: State, Named(name): Named, Params(read): Params<Freshness>) -> Reply<Bus> {
    Ok(Json(api.agent.bus(&name, read.stale).await?))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ReadParams {
    /// The id of the last message that was read. Without it, all that are kept.
    after: Option<u64>,
    /// If there are none, wait this long for one; at most 20s.
    wait: Option<Span>,
    /// Answer from any one replica, without a quorum.
    stale: bool,
}

/// The queued messages, oldest first
#[utoipa::path(
    get, path = "/v1/policies/{name}/bus/messages", params(("name" = String, Path), ReadParams),
    responses((status = 200, body = MessagePage), (status = 410, description = "`cursor_too_old`")),
)]
async fn list_messages(api: State, Named(name): Named, Params(params): Params<ReadParams>) -> Reply<MessagePage> {
    Ok(Json(api.agent.messages(&name, params.after, params.wait, params.stale).await?))
}

/// Queue a message
#[utoipa::path(
    post, path = "/v1/policies/{name}/bus/messages", params(("name" = String, Path)), request_body = PublishRequest,
    responses((status = 200, body = Published)),
)]
async fn publish(
    api: State,
    Actor(actor): Actor,
    Named(name): Named,
    Body(request): Body<PublishRequest>,
) -> Reply<Published> {
    Ok(Json(api.agent.publish(&name, request, &actor).await?))
}
