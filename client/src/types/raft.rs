//! A policy's Raft group, for the debugger.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenure_lease::Token;
use utoipa::ToSchema;

/// `GET /v1/policies/{name}/raft`: the leader's view if there is a leader, else one replica's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RaftStatus {
    pub group_id: u64,
    pub answered_by: String,
    /// No leader with a quorum answered, so this is one replica's belief, and `leader` may be long gone.
    pub stale: bool,
    pub term: u64,
    pub leader: Option<String>,
    pub last_index: Option<u64>,
    pub applied_index: Option<u64>,
    pub snapshot_index: Option<u64>,
    pub purged_index: Option<u64>,
    pub members: Vec<RaftMember>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RaftMember {
    pub node_id: String,
    pub voter: bool,
    /// Entries that this member lacks. Only a leader knows.
    pub lag: Option<u64>,
}

/// `GET /v1/policies/{name}/raft/log?from=INDEX&limit=N`: committed entries, oldest first.
/// Without `from`, the last `limit` of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RaftLog {
    pub answered_by: String,
    /// The oldest entry that is still kept.
    pub first_index: u64,
    pub entries: Vec<RaftEntry>,
}

impl RaftLog {
    pub const DEFAULT_LIMIT: u64 = 1000;
    pub const MAX_LIMIT: u64 = 10_000;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RaftEntry {
    pub index: u64,
    pub term: u64,
    /// `blank`, `membership`, `configure`, `grant`, `expire`, `renew`, `release`, `forget`, `report`, `begin`,
    /// `advance` or `delete`.
    pub kind: String,
    pub at: Option<Timestamp>,
    /// The holding that the entry is about.
    pub token: Option<Token>,
    /// The entry as a sentence.
    pub text: String,
}
