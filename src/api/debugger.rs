//! The routes that say what has happened, and what is wrong.

use axum::Json;
use tenure_client::types::{Diagnosis, Explanation, RaftLog, RaftLogRequest, RaftState, RaftStatus, Verification};
use utoipa_axum::routes;

use super::extract::{Named, Params};
use super::{Failure, Reply, Routes, State};

pub fn routes() -> Routes {
    let raft = [routes!(raft_status), routes!(raft_log), routes!(raft_state), routes!(raft_verify)];
    raft.into_iter().chain([routes!(explain), routes!(doctor)]).fold(Routes::new(), Routes::routes)
}

/// The term, the leader, the members and their lag
#[utoipa::path(get, path = "/v1/policies/{name}/raft", params(("name" = String, Path)), responses((status = 200, body = RaftStatus)))]
async fn raft_status(api: State, Named(name): Named) -> Reply<RaftStatus> {
    Ok(Json(api.agent.raft_status(&name).await?))
}

/// Committed entries, as sentences
#[utoipa::path(
    get, path = "/v1/policies/{name}/raft/log", params(("name" = String, Path), RaftLogRequest),
    responses((status = 200, body = RaftLog)),
)]
async fn raft_log(api: State, Named(name): Named, Params(request): Params<RaftLogRequest>) -> Reply<RaftLog> {
    if request.limit.is_some_and(|limit| !(1..=RaftLog::MAX_LIMIT).contains(&limit)) {
        return Err(Failure::bad_request(format!(
            "the limit must be from 1 to {}; page with `from`",
            RaftLog::MAX_LIMIT
        )));
    }
    Ok(Json(api.agent.raft_log(&name, request).await?))
}

#[derive(serde::Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct StateParams {
    /// The last entry if left out.
    at: Option<u64>,
}

/// The replicated state at an entry
#[utoipa::path(
    get, path = "/v1/policies/{name}/raft/state", params(("name" = String, Path), StateParams),
    responses((status = 200, body = RaftState)),
)]
async fn raft_state(api: State, Named(name): Named, Params(params): Params<StateParams>) -> Reply<RaftState> {
    Ok(Json(api.agent.raft_state(&name, params.at).await?))
}

/// Replay every replica, check the invariants, and compare them
#[utoipa::path(
    get, path = "/v1/policies/{name}/raft/verify", params(("name" = String, Path)),
    responses((status = 200, body = Verification)),
)]
async fn raft_verify(api: State, Named(name): Named) -> Reply<Verification> {
    Ok(Json(api.agent.raft_verify(&name).await?))
}

/// The last takeover as a timeline, and why each candidate is or is not a holder
#[utoipa::path(
    get, path = "/v1/policies/{name}/explanation", params(("name" = String, Path)),
    responses((status = 200, body = Explanation)),
)]
async fn explain(api: State, Named(name): Named) -> Reply<Explanation> {
    Ok(Json(api.agent.explain(&name).await?))
}

/// What is wrong with any node or policy, and the cure
#[utoipa::path(get, path = "/v1/doctor", responses((status = 200, body = Diagnosis)))]
async fn doctor(api: State) -> Json<Diagnosis> {
    Json(api.agent.doctor().await)
}
