//! A policy's Raft group, for the debugger.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenure_lease::settings::Settings;
use tenure_lease::{Revision, Slot, Span, Token};
use utoipa::{IntoParams, ToSchema};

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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RaftLogRequest {
    /// The first index. With this or `since` the first `limit` entries are given, and otherwise the last.
    pub from: Option<u64>,
    pub to: Option<u64>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// 1,000 if left out.
    #[param(minimum = 1, maximum = 10000)]
    pub limit: Option<u64>,
    /// Give a run of renewals as one entry. Those that compaction has folded come that way regardless.
    pub fold: bool,
    /// One or more, with commas between them.
    pub kind: Option<String>,
    pub node: Option<String>,
    pub slot: Option<Slot>,
    pub token: Option<Token>,
    /// The node whose replica is to answer, alone.
    pub replica: Option<String>,
}

/// `GET /v1/policies/{name}/raft/log`: committed entries, oldest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RaftLog {
    pub group_id: u64,
    pub answered_by: String,
    /// No leader with a quorum answered, so the newest entries may be missing.
    pub stale: bool,
    /// The oldest entry that the answering node still has in full.
    pub first_index: u64,
    pub entries: Vec<RaftEntry>,
    /// What was asked for and is kept on no node that answered.
    pub missing: Vec<IndexRange>,
    /// The `from` that gives what comes next. A run that reaches into that page, or is still `open`, comes again.
    pub next: u64,
}

impl RaftLog {
    pub const DEFAULT_LIMIT: u64 = 1000;
    pub const MAX_LIMIT: u64 = 10_000;
}

/// With both ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct IndexRange {
    pub from: u64,
    pub to: u64,
}

/// One entry, or a run of renewals.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RaftEntry {
    pub index: u64,
    pub term: u64,
    /// Such as `grant`, `renew` or `release`.
    pub kind: String,
    pub at: Option<Timestamp>,
    pub node_id: Option<String>,
    pub slot: Option<Slot>,
    /// The holding that the entry is about.
    pub token: Option<Token>,
    /// Of a renewal.
    pub ttl: Option<Span>,
    /// The entry as a sentence.
    pub text: String,
    /// Why it changed nothing.
    pub rejected: Option<String>,
    /// How many entries this stands for.
    pub count: u64,
    pub last_index: u64,
    pub last_at: Option<Timestamp>,
    /// A run that may yet grow.
    pub open: bool,
}

/// `GET /v1/policies/{name}/raft/state`: the replicated state once an entry had been applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RaftState {
    pub group_id: u64,
    pub answered_by: String,
    pub stale: bool,
    pub index: u64,
    /// With the values of `env` hidden.
    pub settings: Option<Settings>,
    pub revision: Revision,
    pub stopped: bool,
    pub deleting: bool,
    pub recovering: bool,
    pub voters: Vec<String>,
    pub last_token: Token,
    pub last_event_id: u64,
    pub slots: Vec<RaftSlot>,
    /// What each candidate had last reported, as sentences.
    pub reports: Vec<String>,
    /// The one that was running, in words.
    pub operation: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RaftSlot {
    pub slot: Slot,
    pub node_id: Option<String>,
    pub token: Option<Token>,
    /// Null for a grant that had not been claimed.
    pub since: Option<Timestamp>,
    pub ttl: Option<Span>,
    /// Who had it before, and why that ended.
    pub former: Option<String>,
}

/// `GET /v1/policies/{name}/raft/verify`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Verification {
    /// At least one replica was checked, and no fault was found.
    pub ok: bool,
    pub stale: bool,
    pub replicas: Vec<VerifiedReplica>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct VerifiedReplica {
    pub node_id: String,
    /// The entries that were replayed, folded or not.
    pub replayed: Option<IndexRange>,
    /// The replicas that it had something in common with to compare.
    pub compared_with: Vec<String>,
    pub faults: Vec<String>,
    /// Why it was not checked.
    pub unchecked: Option<String>,
}
