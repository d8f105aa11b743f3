//! Audit events. They are part of the replicated state, which is what makes each exist exactly once.

use std::collections::VecDeque;
use std::sync::Arc;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::{Revision, Slot, Token, WallTime};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    /// Counts a policy's events from 1, with no gaps. It is also the cursor.
    pub id: u64,
    pub policy: String,
    pub at: WallTime,
    pub action: Action,
    /// Who asked, for changes that somebody asked for.
    pub actor: Option<String>,
    pub details: Details,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Details {
    pub slot: Option<Slot>,
    pub from_node_id: Option<String>,
    pub to_node_id: Option<String>,
    pub token: Option<Token>,
    pub reason: Option<EndReason>,
    /// When the new holder claimed the slot.
    pub takeover_at: Option<WallTime>,
    /// When the group gave the slot away.
    pub noticed_at: Option<WallTime>,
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
}

/// Whose clock `takeover_at` comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TakeoverSource {
    Holder,
}

/// Why a holding ended.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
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
}

impl EndReason {
    pub fn is_planned(self) -> bool {
        !matches!(self, Self::LeaseExpired | Self::Superseded | Self::HostFrozen | Self::WatchdogLost | Self::Unhealthy)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditLog {
    kept: VecDeque<Arc<Event>>,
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

    pub(crate) fn record(&mut self, policy: &str, at: WallTime, action: Action, actor: Option<&str>, details: Details) {
        let (id, policy, actor) = (self.last_id() + 1, policy.to_owned(), actor.map(str::to_owned));
        if self.kept.len() == Self::KEPT {
            self.kept.pop_front();
        }
        self.kept.push_back(Arc::new(Event { id, policy, at, action, actor, details }));
    }

    /// The events after `cursor`, or all that are kept.
    pub fn after(&self, cursor: Option<u64>) -> Result<impl Iterator<Item = &Event>, CursorTooOld> {
        let oldest = self.kept.front().map_or(1, |event| event.id);
        match cursor {
            Some(cursor) if cursor < oldest - 1 => Err(CursorTooOld { cursor, oldest }),
            _ => Ok(self.kept.iter().map(Arc::as_ref).filter(move |event| Some(event.id) > cursor)),
        }
    }
}
