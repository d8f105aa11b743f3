//! The routes that look into a policy's Raft group.

use axum::Json;
use tenure_client::types::{RaftLog, RaftStatus};
use utoipa_axum::routes;

use super::extract::{Named, Params};
use super::{Failure, Reply, Routes, State};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(raft_status)).routes(routes!(raft_log))
}

/// The term, the leader, the members and their lag
#[utoipa::path(get, path = "/v1/policies/{name}/raft", params(("name" = String, Path)), responses((status = 200, body = RaftStatus)))]
async fn raft_status(api: State, Named(name): Named) -> Reply<RaftStatus> {
    Ok(Json(api.agent.raft_status(&name).await?))
}

#[derive(serde::Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct LogParams {
    from: Option<u64>,
    limit: Option<u64>,
}

/// Committed entries, as sentences
#[utoipa::path(
    get, path = "/v1/policies/{name}/raft/log", params(("name" = String, Path), LogParams),
    responses((status = 200, body = RaftLog)),
)]
async fn raft_log(
    api: State,
    Named(name): Named,
    Params(LogParams { from, limit }): Params<LogParams>,
) -> Reply<RaftLog> {
    let limit = limit.unwrap_or(RaftLog::DEFAULT_LIMIT);
    if limit > RaftLog::MAX_LIMIT {
        return Err(Failure::bad_request(format!("the limit may be at most {}; page with `from`", RaftLog::MAX_LIMIT)));
    }
    Ok(Json(api.agent.raft_log(&name, from, limit).await?))
}
