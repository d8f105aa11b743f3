//! The routes of named leases.

use axum::Json;
use axum::http::StatusCode;
use serde::Deserialize;
use tenure_client::types::{
    AcquireRequest, BreakRequest, LeaseGrant, LeaseList, NamedLease, ReleaseRequest, RenewRequest, RunPlace,
};
use tenure_lease::named::Refusal;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::extract::{Actor, Body, Named, Params};
use super::{Failure, Freshness, Reply, Routes, State};
use crate::agent::AdminError;

pub fn routes() -> Routes {
    let changes = [routes!(acquire), routes!(renew), routes!(release), routes!(break_lease), routes!(reserve_run)];
    changes.into_iter().chain([routes!(list_leases), routes!(get_lease)]).fold(Routes::new(), Routes::routes)
}

type PolicyAndKey = Named<(String, String)>;

pub fn status_and_code(refusal: Refusal) -> (StatusCode, &'static str) {
    let code = match refusal {
        Refusal::Busy => return (StatusCode::TOO_MANY_REQUESTS, "busy"),
        Refusal::Embargoed => return (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        Refusal::Held | Refusal::RefusedBefore => "held",
        Refusal::Ended => "ended",
        Refusal::NotHolder(_) => "not_holder",
        Refusal::Broken(_) => "broken",
        Refusal::WindowUsed(_) => "window_used",
        Refusal::ClocksDisagree | Refusal::ClocksWentBack(_) => "clocks_disagree",
        Refusal::Deleting => "deleting",
        Refusal::TooManyWaiters | Refusal::TooManyLeases => "full",
        Refusal::OtherLimit(_) | Refusal::HasWorkload | Refusal::NoSettings => "conflict",
    };
    (StatusCode::CONFLICT, code)
}

/// Take a named lease, or wait in line for it
#[utoipa::path(
    post, path = "/v1/policies/{name}/leases/{key}/acquire", params(("name" = String, Path), ("key" = String, Path)),
    request_body = Option<AcquireRequest>,
    responses(
        (status = 200, body = LeaseGrant),
        (status = 409, description = "`held`, `window_used`, `ended`, `broken`, `clocks_disagree`, `full` or `conflict`"),
    ),
)]
async fn acquire(
    api: State,
    Actor(actor): Actor,
    Named((name, key)): PolicyAndKey,
    Body(request): Body<AcquireRequest>,
) -> Reply<LeaseGrant> {
    Ok(Json(api.agent.acquire(&name, &key, request, &actor).await?))
}

/// Keep a named lease for another ttl
#[utoipa::path(
    post, path = "/v1/policies/{name}/leases/{key}/renew", params(("name" = String, Path), ("key" = String, Path)),
    request_body = RenewRequest,
    responses(
        (status = 200, body = LeaseGrant),
        (status = 409, description = "`not_holder`, `broken` or `deleting`: stop the work"),
    ),
)]
async fn renew(api: State, Named((name, key)): PolicyAndKey, Body(request): Body<RenewRequest>) -> Reply<LeaseGrant> {
    Ok(Json(api.agent.renew(&name, &key, request.token).await?))
}

/// Give a named lease up, or leave its line
#[utoipa::path(
    post, path = "/v1/policies/{name}/leases/{key}/release", params(("name" = String, Path), ("key" = String, Path)),
    request_body = ReleaseRequest, responses((status = 204, description = "Also if it had ended already")),
)]
async fn release(
    api: State,
    Named((name, key)): PolicyAndKey,
    Body(request): Body<ReleaseRequest>,
) -> Result<StatusCode, Failure> {
    api.agent.release(&name, &key, request).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Refuse a named lease's renewals
#[utoipa::path(
    post, path = "/v1/policies/{name}/leases/{key}/break", params(("name" = String, Path), ("key" = String, Path)),
    request_body = Option<BreakRequest>,
    responses((status = 202, body = NamedLease, description = "The key passes on once it is released or has run out")),
)]
async fn break_lease(
    api: State,
    Actor(actor): Actor,
    Named((name, key)): PolicyAndKey,
    Body(request): Body<BreakRequest>,
) -> Result<(StatusCode, Json<NamedLease>), Failure> {
    Ok((StatusCode::ACCEPTED, Json(api.agent.break_lease(&name, &key, request.token, &actor).await?)))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ListParams {
    /// The `next` of the page before.
    after: Option<String>,
    /// Answer from any one replica, without a quorum.
    stale: bool,
}

/// The keys that are held or waited for, in order
#[utoipa::path(
    get, path = "/v1/policies/{name}/leases", params(("name" = String, Path), ListParams),
    responses((status = 200, body = LeaseList)),
)]
async fn list_leases(api: State, Named(name): Named, Params(params): Params<ListParams>) -> Reply<LeaseList> {
    Ok(Json(api.agent.named_leases(&name, params.after, params.stale).await?))
}

/// One key's holders and waiters
#[utoipa::path(
    get, path = "/v1/policies/{name}/leases/{key}", params(("name" = String, Path), ("key" = String, Path), Freshness),
    responses((status = 200, body = NamedLease)),
)]
async fn get_lease(api: State, Named((name, key)): PolicyAndKey, Params(read): Params<Freshness>) -> Reply<NamedLease> {
    Ok(Json(api.agent.named_lease(&name, &key, read.stale).await?))
}

/// Reserve a gate under this node's watchdog
///
/// For `tenure run`, on the agent's own host. One that is not taken up within 5 s is removed.
#[utoipa::path(post, path = "/v1/runs", responses((status = 200, body = RunPlace)))]
async fn reserve_run(api: State) -> Reply<RunPlace> {
    let me = api.agent.me();
    let (run_dir, id) = api.runs.reserve(me.id).map_err(AdminError::Conflict)?;
    Ok(Json(RunPlace {
        node_id: me.name.clone(),
        run_dir: run_dir.display().to_string(),
        placement_id: id.to_string(),
    }))
}
