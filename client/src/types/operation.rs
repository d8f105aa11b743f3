//! Asking for a move, a stop or a start, and following it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenure_lease::Slot;
use utoipa::ToSchema;

/// `GET /v1/policies/{name}/operations/{id}`, and the reply to a request for one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    pub id: u64,
    /// `handoff`, `drain`, `failback`, `reorder`, `candidate_removed`, `rollout`, `rollback`, `restart`, `stop` or
    /// `start`.
    pub kind: String,
    /// What it is to do, in words.
    pub task: String,
    pub state: OperationState,
    /// What it is waiting for, or why it failed.
    pub message: Option<String>,
    /// Null if the group began it by itself.
    pub actor: Option<String>,
    pub note: Option<String>,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OperationState {
    Running,
    Succeeded,
    Failed,
}

/// `POST /v1/policies/{name}/handoff`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct HandoffRequest {
    /// May be left out if there is only one.
    pub slot: Option<Slot>,
    /// The next candidate if left out.
    pub to: Option<String>,
    /// Why, for the audit events.
    #[schema(max_length = 500)]
    pub note: Option<String>,
}

/// The optional body of `stop`, `start`, `restart`, `enable`, `drain` and `down`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Remark {
    /// Why, for the audit events.
    #[schema(max_length = 500)]
    pub note: Option<String>,
}

/// The optional body of `POST /v1/policies/{name}/disable`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct DisableRequest {
    pub remove_standbys: bool,
    /// Why, for the audit events.
    #[schema(max_length = 500)]
    pub note: Option<String>,
}

/// `POST /v1/policies/{name}/failover`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct BackendFailover {
    pub slot: Slot,
    /// The retained holder that is taken to be dead. Null for a slot that has none.
    pub from_node_id: Option<String>,
}

/// The reply to `POST /v1/nodes/{name}/down`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NodeDown {
    /// Those that were waiting for the node, and no longer do.
    pub policies: Vec<String>,
}
