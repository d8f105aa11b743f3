//! The routes that show and raise the cluster's format.

use axum::Json;
use tenure_client::types::ClusterFormat;
use utoipa_axum::routes;

use super::extract::Actor;
use super::{Reply, Routes, State};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(cluster_format)).routes(routes!(finalize_upgrade))
}

/// The cluster's format, and what keeps an upgrade from being finalized
#[utoipa::path(get, path = "/v1/upgrade", responses((status = 200, body = ClusterFormat)))]
async fn cluster_format(api: State) -> Json<ClusterFormat> {
    Json(api.agent.cluster_format())
}

/// Take the cluster to this release's format, after which no node can go back
#[utoipa::path(post, path = "/v1/upgrade/finalize", responses((status = 200, body = ClusterFormat)))]
async fn finalize_upgrade(api: State, Actor(actor): Actor) -> Reply<ClusterFormat> {
    Ok(Json(api.agent.finalize(&actor).await?))
}
