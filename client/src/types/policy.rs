//! A policy and its lease object.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenure_lease::audit::TakeoverSource;
pub use tenure_lease::mode::Mode;
use tenure_lease::settings::Settings;
use tenure_lease::{Exclusion, Revision, Slot, Token, WitnessWarning};
use utoipa::{IntoParams, ToSchema};

use super::Operation;

/// `GET /v1/policies/{name}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    /// With the values of `env` hidden.
    #[serde(flatten)]
    pub settings: Settings,
    /// Never used again, so it tells this policy from an earlier one of the same name.
    pub group_id: u64,
    pub revision: Revision,
    /// The cursor after its latest audit event.
    pub last_event_id: u64,
    /// A recovery is waiting out the leases of lost voters, and nothing is granted.
    pub recovering: bool,
    /// The policy goes once its copies have stopped.
    pub deleting: bool,
    pub stopped: bool,
    /// An operator has taken it out of lease mode.
    #[serde(default)]
    pub disabled: bool,
    /// Nodes that lost a slot in the available or legacy mode, and have yet to confirm that their copies stopped.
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

/// What `If-Match` takes. It names the settings, and does not change with the lease object.
pub fn entity_tag(group_id: u64, revision: Revision) -> String {
    format!("\"{group_id}-{revision}\"")
}

impl Policy {
    pub fn entity_tag(&self) -> String {
        entity_tag(self.group_id, self.revision)
    }

    pub fn is_held_by(&self, node: &str) -> bool {
        self.lease.copies().any(|holder| holder.holder_node_id.as_deref() == Some(node))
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

/// `GET /v1/policies/{name}/logs`: whole lines, with the values of `env` hidden.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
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

impl Lease {
    /// Each slot with the node that has its copy, whether under a lease or retained.
    pub fn copies(&self) -> impl Iterator<Item = Holder> {
        self.holders.iter().cloned().map(|holder| {
            match self.retained_holders.iter().find(|retained| retained.slot == holder.slot && retained.confirmed) {
                Some(retained) => Holder {
                    holder_node_id: Some(retained.holder_node_id.clone()),
                    holder_since: retained.holder_since,
                    token: Some(retained.token),
                    ready: retained.ready,
                    ..holder
                },
                None => holder,
            }
        })
    }
}

/// Why the policy cannot do all that lease mode promises.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reason {
    pub code: String,
    pub message: String,
    pub node_ids: Vec<String>,
    #[serde(default)]
    pub relay_ids: Vec<String>,
    pub since: Timestamp,
}

/// A slot. While nobody has a lease on it, all but `slot` and `ready` are null.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    pub slot: Slot,
    pub holder_node_id: Option<String>,
    pub placement_id: Option<String>,
    pub holder_since: Option<Timestamp>,
    pub holder_since_source: Option<TakeoverSource>,
    pub token: Option<Token>,
    pub ready: bool,
}

/// A node whose copy runs with no deadline, or is about to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RetainedHolder {
    pub slot: Slot,
    pub holder_node_id: String,
    /// False while it still has its lease, or has yet to adopt its container.
    pub confirmed: bool,
    pub holder_since: Option<Timestamp>,
    pub token: Token,
    pub ready: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExcludedNode {
    pub node_id: String,
    pub reason: Exclusion,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Witness {
    pub node_id: Option<String>,
    pub warning: Option<WitnessWarning>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct VoterMargin {
    pub voters: usize,
    pub reachable: usize,
    pub required: usize,
    /// How many more voters may be lost. Negative without a quorum.
    pub margin: i64,
}

/// What one candidate has of the workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    pub node_id: String,
    pub state: PlacementState,
    /// Why the state is `unable` or `stuck`, or what is wrong with the health check.
    pub message: Option<String>,
    /// The copy's last exit here, kept until it has run steadily again.
    pub last_failure: Option<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub at: Timestamp,
    pub exit_code: Option<i32>,
    pub last_output: String,
}

/// `GET /v1/policies`, sorted by name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicyList {
    pub policies: Vec<Policy>,
    /// Policies that could not be read. One without a quorum does not hide the others.
    pub unavailable: Vec<UnavailablePolicy>,
    /// The `after` that gives the next page. Null on the last.
    pub next: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListRequest {
    /// Only policies whose names come after this.
    pub after: Option<String>,
    /// All of them if left out.
    #[param(minimum = 1)]
    pub limit: Option<usize>,
    /// Answer from any one replica of each, without a quorum.
    pub stale: bool,
}

/// `GET /v1/policies/{name}/tokens/{token}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TokenCheck {
    pub token: Token,
    /// No later holding had taken its place when the request was answered. Once false, it stays so.
    pub current: bool,
    /// Null unless the token is a slot's, and current.
    pub slot: Option<Slot>,
    pub holder_node_id: Option<String>,
    /// The highest that the policy has given.
    pub last_token: Token,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct UnavailablePolicy {
    pub name: String,
    pub detail: String,
}

/// The reply to `PUT /v1/policies/{name}`, whose body is a [`Settings`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Applied {
    pub change: Change,
    /// True if this only says what would happen.
    pub dry_run: bool,
    /// Null in a dry run for a policy that does not exist.
    pub group_id: Option<u64>,
    pub revision: Revision,
    pub voters: Vec<String>,
    pub witness: Witness,
    /// The moves and restarts that follow, as sentences.
    pub moves: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Created,
    Changed,
    Unchanged,
}
