//! The bodies of the REST API. Nodes are named by their names throughout.

use serde::{Deserialize, Serialize};
use tenure_lease::audit::Event;
use tenure_lease::settings::{RuntimeKind, Settings};
use tenure_lease::{Revision, Slot, Span, Token, WallTime};

/// `GET /v1/policies/{name}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    /// With the values of `env` hidden.
    #[serde(flatten)]
    pub settings: Settings,
    pub revision: Revision,
    /// The policy goes once its copies have stopped.
    pub deleting: bool,
    pub stopped: bool,
    /// Nodes that lost a slot in the available mode, and have yet to confirm that their copies stopped.
    pub stray_holders: Vec<String>,
    /// After a switch to strict: the nodes that have yet to confirm that no copy of theirs outlives its lease.
    pub strict_pending_on: Vec<String>,
    /// The one that is running, or else the last.
    pub operation: Option<Operation>,
    /// Read from one replica without a quorum, so possibly out of date.
    pub stale: bool,
    pub lease: Lease,
    /// One for each candidate, in takeover order, then any former candidate that still holds a slot.
    pub placements: Vec<Placement>,
    /// What needs a person's attention, as sentences.
    pub warnings: Vec<String>,
}

impl Policy {
    pub fn is_held_by(&self, node: &str) -> bool {
        self.lease.holders.iter().any(|holder| holder.holder_node_id.as_deref() == Some(node))
    }

    /// Says so if the node holds a slot that no other candidate could take.
    pub fn keeps(&self, node: &str) -> Option<String> {
        let is_spare = |other: &Placement| {
            matches!(other.state, PlacementState::Idle | PlacementState::Standby)
                && self.lease.excluded_nodes.iter().all(|excluded| excluded.node_id != other.node_id)
        };
        let is_stranded =
            self.is_held_by(node) && !self.stopped && !self.deleting && !self.placements.iter().any(is_spare);
        is_stranded.then(|| format!("policy {} has no other candidate that can take its slot", self.settings.name))
    }
}

/// `GET /v1/policies/{name}/operations/{id}`, and the reply to a request for one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    pub started_at: WallTime,
    pub ended_at: Option<WallTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OperationState {
    Running,
    Succeeded,
    Failed,
}

/// `POST /v1/policies/{name}/handoff`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct HandoffRequest {
    /// May be left out if there is only one.
    pub slot: Option<Slot>,
    /// The next candidate if left out.
    pub to: Option<String>,
}

/// `GET /v1/policies/{name}/logs`: whole lines, with the values of `env` hidden.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogPage {
    pub node_id: String,
    pub lines: Vec<String>,
    /// The `after` that gives what comes next.
    pub cursor: String,
    /// Some lines before these were asked for, and are missing.
    pub skipped: bool,
}

impl LogPage {
    pub const DEFAULT_LINES: usize = 1000;
    pub const MAX_LINES: usize = 10_000;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    pub mode: Mode,
    pub reason: Option<Reason>,
    pub holders: Vec<Holder>,
    pub retained_holders: Vec<RetainedHolder>,
    pub excluded_nodes: Vec<ExcludedNode>,
    pub voters: Vec<String>,
    pub witness: Witness,
    pub voter_margin: VoterMargin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Lease,
}

/// Why the policy cannot do all that lease mode promises.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reason {
    pub code: String,
    pub message: String,
    pub node_ids: Vec<String>,
    pub since: WallTime,
}

/// A slot. While it is free, all but `slot` and `ready` are null.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    pub slot: Slot,
    pub holder_node_id: Option<String>,
    pub placement_id: Option<String>,
    pub holder_since: Option<WallTime>,
    pub token: Option<Token>,
    pub ready: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RetainedHolder {
    pub slot: Slot,
    pub holder_node_id: String,
    pub confirmed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExcludedNode {
    pub node_id: String,
    pub reason: tenure_lease::Exclusion,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Witness {
    pub node_id: Option<String>,
    pub warning: Option<tenure_lease::WitnessWarning>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VoterMargin {
    pub voters: usize,
    pub reachable: usize,
    pub required: usize,
    /// How many more voters may be lost. Negative without a quorum.
    pub margin: i64,
}

/// What one candidate has of the workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    pub node_id: String,
    pub state: PlacementState,
    /// Why the state is `unable` or `stuck`, or what is wrong with the health check.
    pub message: Option<String>,
    /// The copy's last exit here, kept until it has run steadily again.
    pub last_failure: Option<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlacementState {
    /// Nothing is prepared here.
    Idle,
    Standby,
    /// Holds a slot, and its copy is not running yet, or not running again yet.
    Starting,
    Running,
    /// The workload cannot be prepared here.
    Unable,
    /// The copy was killed and is still there.
    Stuck,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub at: WallTime,
    pub exit_code: Option<i32>,
    pub last_output: String,
}

/// `GET /v1/policies`, sorted by name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyList {
    pub policies: Vec<Policy>,
    /// Policies that could not be read. One without a quorum does not hide the others.
    pub unavailable: Vec<UnavailablePolicy>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UnavailablePolicy {
    pub name: String,
    pub detail: String,
}

/// The reply to `PUT /v1/policies/{name}`, whose body is a [`Settings`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Applied {
    pub change: Change,
    /// True if this only says what would happen.
    pub dry_run: bool,
    pub revision: Revision,
    pub voters: Vec<String>,
    pub witness: Witness,
    /// The moves and restarts that follow, as sentences.
    pub moves: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Created,
    Changed,
    Unchanged,
}

/// `GET /v1/policies/{name}/events?after=CURSOR`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EventPage {
    pub events: Vec<Event>,
    /// The `after` that gives what comes next.
    pub cursor: u64,
    /// Tells this policy from an earlier or later one of the same name, whose cursors are unrelated.
    pub group_id: u64,
    pub stale: bool,
}

/// `GET /v1/policies/{name}/raft`: the leader's view if there is a leader, else one replica's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RaftMember {
    pub node_id: String,
    pub voter: bool,
    /// Entries that this member lacks. Only a leader knows.
    pub lag: Option<u64>,
}

/// `GET /v1/policies/{name}/raft/log?from=INDEX&limit=N`: committed entries, oldest first.
/// Without `from`, the last `limit` of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RaftEntry {
    pub index: u64,
    pub term: u64,
    /// `blank`, `membership`, `configure`, `grant`, `expire`, `renew`, `release`, `forget`, `report`, `begin`,
    /// `advance` or `delete`.
    pub kind: String,
    pub at: Option<WallTime>,
    /// The holding that the entry is about.
    pub token: Option<Token>,
    /// The entry as a sentence.
    pub text: String,
}

/// `GET /v1/nodes`, as the answering node sees them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeList {
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub name: String,
    pub address: String,
    pub host_id: String,
    /// Empty while the node is offline.
    pub runtimes: Vec<RuntimeKind>,
    pub excluded: Option<tenure_lease::Exclusion>,
    pub catalog_voter: bool,
}

/// `POST /v1/join-tokens`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct JoinTokenRequest {
    /// One hour if left out.
    #[serde(default)]
    pub ttl: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinToken {
    pub token: String,
    pub expires_at: WallTime,
}

/// Each may do all that the ones before it may.
#[derive(Clone, Copy, Debug, derive_more::Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[display(rename_all = "snake_case")]
pub enum Role {
    Read,
    Lease,
    Admin,
}

/// `POST /v1/tokens`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ApiTokenRequest {
    pub role: Role,
    /// Made up if left out.
    #[serde(default)]
    pub name: Option<String>,
    /// For ever if left out.
    #[serde(default)]
    pub ttl: Option<Span>,
}

/// The only time that the token itself is shown.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NewApiToken {
    pub token: String,
    #[serde(flatten)]
    pub info: TokenInfo,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenInfo {
    pub name: String,
    pub role: Role,
    pub created_at: WallTime,
    pub expires_at: Option<WallTime>,
}

/// `GET /v1/tokens`, sorted by name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenList {
    pub tokens: Vec<TokenInfo>,
}

/// `GET /v1/ca`, as the answering node has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CertificateAuthority {
    /// Counts the rotations.
    pub generation: u64,
    /// PEM: the CA, and during a rotation also the one that it replaces.
    pub certificates: String,
    pub rotating: bool,
    pub key_holders: Vec<String>,
    pub node_certificate_expires_at: WallTime,
}

/// Every error: an RFC 9457 problem document.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    /// `urn:tenure:` and a code, such as `urn:tenure:no_quorum`.
    #[serde(rename = "type")]
    pub kind: String,
    pub title: String,
    pub status: u16,
    pub detail: String,
    /// A JSON pointer to the part of the request that is at fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pointer: Option<String>,
}
