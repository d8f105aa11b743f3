//! The routes that read, change and delete policies.

use axum::Json;
use axum::http::header::{CACHE_CONTROL, ETAG};
use axum::http::{HeaderName, StatusCode};
use axum::response::AppendHeaders;
use serde::Deserialize;
use tenure_client::types::{
    Applied, DeletedPolicies, EventPage, EventRequest, ListRequest, LogPage, Policy, PolicyList, TokenCheck, entity_tag,
};
use tenure_lease::Token;
use tenure_lease::named::DEFAULT_POLICY;
use tenure_lease::settings::{Invalid, Settings};
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::extract::{Actor, Body, Named, Params, checked_limit};
use super::{Failure, Freshness, Reply, Routes, State};
use crate::agent::{AdminError, LogRequest, Precondition};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_policies))
        .routes(routes!(get_policy, apply_policy, delete_policy))
        .routes(routes!(list_events))
        .routes(routes!(list_deleted_policies))
        .routes(routes!(check_token))
        .routes(routes!(get_logs))
}

type Tagged<T> = Result<(AppendHeaders<Vec<(HeaderName, String)>>, Json<T>), Failure>;

fn tagged<T>(tag: Option<String>, body: T) -> Tagged<T> {
    // The lease object changes under one tag, so no cache may keep it.
    let headers = tag.map(|tag| (ETAG, tag)).into_iter().chain([(CACHE_CONTROL, "no-store".to_owned())]);
    Ok((AppendHeaders(headers.collect()), Json(body)))
}

/// List the policies, by name
#[utoipa::path(get, path = "/v1/policies", params(ListRequest), responses((status = 200, body = PolicyList)))]
async fn list_policies(api: State, Params(request): Params<ListRequest>) -> Reply<PolicyList> {
    checked_limit(request.limit)?;
    Ok(Json(api.agent.list(request).await?))
}

/// A policy's settings and its lease object
#[utoipa::path(
    get, path = "/v1/policies/{name}", params(("name" = String, Path), Freshness),
    responses((status = 200, body = Policy, headers(("ETag" = String, description = "For `If-Match`")))),
)]
async fn get_policy(api: State, Named(name): Named, Params(read): Params<Freshness>) -> Tagged<Policy> {
    let policy = match api.agent.status(&name, read.stale).await {
        Err(AdminError::NotFound(_)) if name == DEFAULT_POLICY && !read.stale => {
            api.agent.provide_default().await?;
            api.agent.status(&name, false).await?
        }
        status => status?,
    };
    tagged(Some(policy.entity_tag()), policy)
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
struct ApplyParams {
    /// Only show what would happen.
    dry_run: bool,
}

/// Create or change a policy
#[utoipa::path(
    put, path = "/v1/policies/{name}", request_body = Settings,
    params(
        ("name" = String, Path), ApplyParams,
        ("If-Match" = Option<String>, Header, nullable = false, description = "The ETag that was read, or `*`"),
        ("If-None-Match" = Option<String>, Header, nullable = false, description = "`*`, to create only"),
    ),
    responses((status = 200, body = Applied), (status = 412, description = "`precondition_failed`")),
)]
async fn apply_policy(
    api: State,
    Actor(actor): Actor,
    Named(name): Named,
    Params(params): Params<ApplyParams>,
    precondition: Precondition,
    Body(settings): Body<Settings>,
) -> Tagged<Applied> {
    if settings.name != name {
        let why = format!("the body is for policy {:?}, and the path for {name:?}", settings.name);
        return Err(Invalid::at("/name", why).into());
    }
    let applied = api.agent.apply_if(settings, params.dry_run, &actor, precondition).await?;
    tagged(applied.group_id.map(|group| entity_tag(group, applied.revision)), applied)
}

/// Stop a policy's copies and remove it
#[utoipa::path(
    delete, path = "/v1/policies/{name}",
    params(
        ("name" = String, Path),
        ("If-Match" = Option<String>, Header, nullable = false, description = "The ETag that was read"),
    ),
    responses(
        (status = 202, description = "It goes once its copies have stopped or their leases have run out"),
        (status = 412, description = "`precondition_failed`"),
    ),
)]
async fn delete_policy(
    api: State,
    Actor(actor): Actor,
    Named(name): Named,
    precondition: Precondition,
) -> Result<StatusCode, Failure> {
    api.agent.delete(&name, &actor, precondition).await?;
    Ok(StatusCode::ACCEPTED)
}

/// A policy's audit events, oldest first
#[utoipa::path(
    get, path = "/v1/policies/{name}/events", params(("name" = String, Path), EventRequest),
    responses((status = 200, body = EventPage), (status = 410, description = "`cursor_too_old`")),
)]
async fn list_events(api: State, Named(name): Named, Params(request): Params<EventRequest>) -> Reply<EventPage> {
    checked_limit(request.limit)?;
    Ok(Json(api.agent.events(&name, request).await?))
}

/// The deleted policies whose events are still kept
#[utoipa::path(get, path = "/v1/deleted-policies", params(Freshness), responses((status = 200, body = DeletedPolicies)))]
async fn list_deleted_policies(api: State, Params(read): Params<Freshness>) -> Reply<DeletedPolicies> {
    Ok(Json(api.agent.deleted_policies(read.stale).await?))
}

/// Whether a fencing token is still current
///
/// Always linearizable: without a quorum there is no answer.
#[utoipa::path(
    get, path = "/v1/policies/{name}/tokens/{token}", params(("name" = String, Path), ("token" = u64, Path)),
    responses((status = 200, body = TokenCheck)),
)]
async fn check_token(api: State, Named((name, token)): Named<(String, u64)>) -> Reply<TokenCheck> {
    Ok(Json(api.agent.check_fencing_token(&name, Token(token)).await?))
}

/// What a copy has printed
#[utoipa::path(
    get, path = "/v1/policies/{name}/logs", params(("name" = String, Path), LogRequest),
    responses((status = 200, body = LogPage)),
)]
async fn get_logs(api: State, Named(name): Named, Params(request): Params<LogRequest>) -> Reply<LogPage> {
    if request.lines > Some(LogPage::MAX_LINES) {
        return Err(Failure::bad_request(format!("at most {} lines can be had at once", LogPage::MAX_LINES)));
    }
    Ok(Json(api.agent.logs(&name, request).await?))
}
