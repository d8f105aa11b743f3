//! Audit events. They are part of the replicated state, which is what makes each exist exactly once.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use derive_more::Display;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::mode::Mode;
use crate::{GroupId, Revision, Slot, Token};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    /// Counts a policy's events from 1, with no gaps. It is also the cursor.
    pub id: u64,
    pub policy: String,
    pub at: Timestamp,
    pub action: Action,
    /// Who asked, for changes that somebody asked for.
    pub actor: Option<String>,
    pub details: Details,
    /// The group in which it happened, if a recovery has carried it into another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former_group_id: Option<GroupId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum Action {
    /// An unplanned takeover.
    #[serde(rename = "docker.availability.lease_failover")]
    LeaseFailover,
    /// A planned move.
    #[serde(rename = "docker.availability.lease_handoff")]
    LeaseHandoff,
    /// The same node again, after its copy was stopped.
    #[serde(rename = "docker.availability.lease_reacquired")]
    LeaseReacquired,
    /// A slot's first holder.
    #[serde(rename = "docker.availability.lease_granted")]
    LeaseGranted,
    #[serde(rename = "docker.availability.lease_fenced")]
    LeaseFenced,
    #[serde(rename = "docker.availability.settings_changed")]
    SettingsChanged,
    #[serde(rename = "docker.availability.policy_deleted")]
    PolicyDeleted,
    #[serde(rename = "docker.availability.operation_requested")]
    OperationRequested,
    #[serde(rename = "docker.availability.operation_failed")]
    OperationFailed,
    #[serde(rename = "docker.availability.voters_changed")]
    VotersChanged,
    /// The policy has a new group, after the old one's majority was lost.
    #[serde(rename = "docker.availability.policy_recovered")]
    PolicyRecovered,
    /// Somebody broke a named lease.
    #[serde(rename = "docker.availability.lease_broken")]
    LeaseBroken,
    #[serde(rename = "docker.availability.mode_changed")]
    ModeChanged,
    /// An operator said that a host is off.
    #[serde(rename = "docker.availability.node_down")]
    NodeDown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Details {
    pub slot: Option<Slot>,
    pub from_node_id: Option<String>,
    pub to_node_id: Option<String>,
    pub token: Option<Token>,
    pub reason: Option<EndReason>,
    /// When the new holder claimed the slot.
    pub takeover_at: Option<Timestamp>,
    /// When the group gave the slot away.
    pub noticed_at: Option<Timestamp>,
    pub takeover_id: Option<String>,
    pub takeover_source: Option<TakeoverSource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
    /// The kind of an operation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    /// What was asked for, or why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The operator's own words on why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub voters: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub former_voters: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub former_mode: Option<Mode>,
}

/// Whose clock a takeover's time comes from, best first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TakeoverSource {
    /// The new holder's, or the median of the nodes' if it was far from that.
    #[default]
    Holder,
    /// No other clock agreed with the holder's, so this is when the slot was granted, by a clock that had a second.
    Voters,
    /// The same moment, by the leader's clock alone.
    Noticed,
}

/// Why a holding ended.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[display(rename_all = "snake_case")]
pub enum EndReason {
    LeaseExpired,
    Superseded,
    HostFrozen,
    WatchdogLost,
    Unhealthy,
    /// The policy is being deleted.
    LeaseClosed,
    /// The workload changed, and the copy makes way for the new version.
    Rollout,
    /// The holder is no longer a candidate.
    CandidateRemoved,
    HostShutdown,
    Handoff,
    Drain,
    Failback,
    /// The candidates were put in a new order.
    Reorder,
    Restart,
    Stop,
    ScaledDown,
    /// In legacy mode, a controller took the holder for dead or failed.
    BackendFailover,
    /// An operator said that the holder's host is off.
    NodeDown,
    /// dockerd did not answer when asked to start the copy. That says nothing of the workload.
    DaemonBusy,
}

impl EndReason {
    pub fn is_planned(self) -> bool {
        let is_fence = matches!(self, Self::LeaseExpired | Self::Superseded | Self::HostFrozen | Self::WatchdogLost);
        !is_fence && !matches!(self, Self::Unhealthy | Self::DaemonBusy | Self::BackendFailover | Self::NodeDown)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditLog {
    kept: VecDeque<Arc<Event>>,
    #[serde(default)]
    tally: Tally,
}

/// Counts all events, kept or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub failovers: u64,
    pub handoffs: u64,
    pub reacquisitions: u64,
    pub fences: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("the events after {cursor} are no longer all kept; the oldest is {oldest}")]
pub struct CursorTooOld {
    pub cursor: u64,
    pub oldest: u64,
}

impl AuditLog {
    pub const KEPT: usize = 1000;

    pub fn last_id(&self) -> u64 {
        self.kept.back().map_or(0, |event| event.id)
    }

    pub(crate) fn record(
        &mut self,
        policy: &str,
        at: Timestamp,
        action: Action,
        actor: Option<&str>,
        details: Details,
    ) {
        let (id, policy, actor) = (self.last_id() + 1, policy.to_owned(), actor.map(str::to_owned));
        if self.kept.len() == Self::KEPT {
            self.kept.pop_front();
        }
        match action {
            Action::LeaseFailover => self.tally.failovers += 1,
            Action::LeaseHandoff => self.tally.handoffs += 1,
            Action::LeaseReacquired => self.tally.reacquisitions += 1,
            Action::LeaseFenced => self.tally.fences += 1,
            _ => {}
        }
        self.kept.push_back(Arc::new(Event { id, policy, at, action, actor, details, former_group_id: None }));
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }

    pub fn kept(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.kept.iter().map(Arc::as_ref)
    }

    pub fn len(&self) -> usize {
        self.kept.len()
    }

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    /// Just enough to go on counting.
    pub(crate) fn last_only(&self) -> Self {
        Self { kept: self.kept.back().cloned().into_iter().collect(), tally: self.tally }
    }

    pub(crate) fn carried_from(&self, group: GroupId) -> Self {
        let carry = |event: &Event| Event { former_group_id: event.former_group_id.or(Some(group)), ..event.clone() };
        Self { kept: self.kept().map(carry).map(Arc::new).collect(), tally: self.tally }
    }

    /// Translates a cursor of a group that this one was recovered from. That group may have had later events, which
    /// were lost with its voters, and whose ids have been given again.
    pub fn carried_cursor(&self, group: GroupId, cursor: u64) -> Option<u64> {
        self.kept().rfind(|event| event.former_group_id == Some(group)).map(|last| last.id.min(cursor))
    }

    /// The events after `cursor`, or all that are kept.
    pub fn after(&self, cursor: Option<u64>) -> Result<impl Iterator<Item = &Event>, CursorTooOld> {
        let oldest = self.kept.front().map_or(1, |event| event.id);
        match cursor {
            Some(cursor) if cursor < oldest - 1 => Err(CursorTooOld { cursor, oldest }),
            _ => Ok(self.kept().filter(move |event| Some(event.id) > cursor)),
        }
    }
}

/// What happened, as a sentence.
impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn text(value: &Option<impl fmt::Display>) -> String {
            value.as_ref().map_or_else(|| "-".to_owned(), ToString::to_string)
        }
        let details = &self.details;
        let (from, to, message) = (text(&details.from_node_id), text(&details.to_node_id), text(&details.message));
        let (slot, token, reason) = (text(&details.slot), text(&details.token), text(&details.reason));
        let names = |voters: &Option<Vec<String>>| voters.as_deref().unwrap_or_default().join(", ");
        match self.action {
            Action::LeaseGranted => write!(f, "slot {slot} goes to {to} with token {token}"),
            Action::LeaseFailover | Action::LeaseHandoff => {
                write!(f, "slot {slot} moves from {from} to {to} with token {token} ({reason})")
            }
            Action::LeaseReacquired => write!(f, "{to} takes slot {slot} again with token {token} ({reason})"),
            Action::LeaseFenced => write!(f, "{from} stopped its copy with token {token} ({reason})"),
            Action::SettingsChanged => write!(f, "revision {}", text(&details.revision)),
            Action::PolicyDeleted => write!(f, "the policy is deleted"),
            Action::OperationRequested => write!(f, "{message}"),
            Action::OperationFailed => write!(f, "{}: {message}", text(&details.operation)),
            Action::VotersChanged => {
                write!(f, "the voters are {}, and were {}", names(&details.voters), names(&details.former_voters))
            }
            Action::PolicyRecovered => write!(f, "{message}; tokens go on above {token}"),
            Action::LeaseBroken => write!(f, "{message} with token {token}, is broken"),
            Action::ModeChanged => {
                write!(f, "the mode is {}, and was {}", text(&details.mode), text(&details.former_mode))?;
                details.message.iter().try_for_each(|why| write!(f, " ({why})"))
            }
            Action::NodeDown => write!(f, "the host of {from} is off"),
        }?;
        self.actor.iter().try_for_each(|actor| write!(f, ", by {actor}"))?;
        details.note.iter().try_for_each(|note| write!(f, ": {note:?}"))
    }
}
