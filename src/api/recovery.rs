//! The routes for backups, and for going on after a majority is lost.

use axum::Json;
use tenure_client::types::{Recovered, RecoveryRequest};
use utoipa_axum::routes;

use super::extract::{Actor, Body};
use super::{Reply, Routes, State};
use crate::daemon::Backup;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(backup)).routes(routes!(recover))
}

/// All that `tenure restore` needs, with the CA's key and every policy's secrets
#[utoipa::path(get, path = "/v1/backup", responses((status = 200, body = Object)))]
async fn backup(api: State) -> Reply<Backup> {
    Ok(Json(api.notary.backup().await?))
}

/// Go on without voters that are lost for good
#[utoipa::path(post, path = "/v1/recover", request_body = RecoveryRequest, responses((status = 200, body = Recovered)))]
async fn recover(api: State, Actor(actor): Actor, Body(request): Body<RecoveryRequest>) -> Reply<Recovered> {
    // On a task of its own, so that a caller who hangs up does not leave it half done.
    let agent = api.agent.clone();
    let recovering = tokio::spawn(async move { agent.recover(request, &actor).await });
    Ok(Json(recovering.await.map_err(anyhow::Error::from)??))
}
