//! Routes, as one ingress node sees them.

use serde::{Deserialize, Serialize};
use tenure_lease::settings::Listen;
use tenure_lease::traffic::Tally;
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RouteList {
    pub routes: Vec<RouteStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RouteStatus {
    pub policy: String,
    pub listen: Listen,
    /// Why it does not listen.
    pub trouble: Option<String>,
    pub queued: usize,
    pub queue_limit: u32,
    /// Since the agent started.
    pub totals: Tally,
    /// The ready holders, and former ones that still have connections.
    pub holders: Vec<RouteHolder>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RouteHolder {
    pub node_id: String,
    /// From 0, which gets no new connection, to 100.
    pub weight: u8,
    pub limit: u32,
    pub connections: u32,
}
