//! A policy's replicated state. It is a pure function of the log: applying an entry starts and stops nothing.
//!
//! The state has no notion of *when* a lease ends. Each voter times that on its own clock, outside the log
//! (see [`crate::Arrivals`]), and a `Grant` only takes effect if no renewal got in ahead of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::audit::{Action, AuditLog, Details, EndReason, TakeoverSource};
use crate::settings::Settings;
use crate::{
    Command, Condition, EntryId, NodeId, NodeRef, Outcome, Proposal, Rejection, Renewal, Revision, Slot, Stamp, Timing,
    Token, WallTime,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyState {
    config: Option<Arc<Config>>,
    deleting: bool,
    slots: Vec<SlotState>,
    last_token: Token,
    nodes: BTreeMap<NodeId, NodeState>,
    events: AuditLog,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    pub settings: Settings,
    pub candidates: Vec<NodeRef>,
    pub revision: Revision,
    /// The revision that last changed the workload.
    pub version: Revision,
    pub since: WallTime,
}

impl Config {
    pub fn timing(&self) -> Timing {
        Timing::new(self.settings.lease_ttl.0)
    }

    pub fn is_candidate(&self, node: NodeId) -> bool {
        self.candidates.iter().any(|candidate| candidate.id == node)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlotState {
    pub lease: Option<Lease>,
    /// The last entry that granted, renewed or freed the slot.
    pub changed: EntryId,
    /// The last node that really held the slot, and why that ended.
    pub former: Option<(NodeRef, EndReason)>,
    /// Nodes that left a grant unclaimed since then, oldest first.
    pub passed_over: Vec<NodeId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub node: NodeRef,
    pub token: Token,
    pub granted_at: WallTime,
    /// `None` until the first renewal. Nothing runs under an unclaimed grant.
    pub claim: Option<Claim>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub since: WallTime,
    pub version: Revision,
    /// Of the last accepted renewal.
    pub stamp: Stamp,
    pub ttl: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct NodeState {
    reported: Stamp,
    condition: Condition,
    last_released: Token,
}

impl PolicyState {
    pub fn config(&self) -> Option<&Arc<Config>> {
        self.config.as_ref()
    }

    pub fn revision(&self) -> Revision {
        self.config.as_ref().map_or_else(Revision::default, |config| config.revision)
    }

    pub fn is_deleting(&self) -> bool {
        self.deleting
    }

    /// Deleted, with every copy stopped or its lease run out. Nothing can change that any more.
    pub fn is_finished(&self) -> bool {
        self.deleting && self.leases().next().is_none()
    }

    pub fn last_token(&self) -> Token {
        self.last_token
    }

    pub fn events(&self) -> &AuditLog {
        &self.events
    }

    pub fn slots(&self) -> impl Iterator<Item = (Slot, &SlotState)> {
        (0..).map(Slot).zip(&self.slots)
    }

    pub fn leases(&self) -> impl Iterator<Item = (Slot, &Lease)> {
        self.slots().filter_map(|(slot, state)| Some((slot, state.lease.as_ref()?)))
    }

    pub fn lease_of(&self, node: NodeId) -> Option<(Slot, &Lease)> {
        self.leases().find(|(_, lease)| lease.node.id == node)
    }

    /// The node's last report, and its stamp.
    pub fn condition(&self, node: NodeId) -> Option<(Stamp, &Condition)> {
        self.nodes.get(&node).map(|state| (state.reported, &state.condition))
    }

    /// True only if the holding is certainly over. A replica that lags may not know of the token yet.
    pub fn has_ended(&self, token: Token) -> bool {
        token <= self.last_token && self.leases().all(|(_, lease)| lease.token != token)
    }

    /// Elections must fit inside the shortest lease, so a raised ttl slows Raft only once the holders use it.
    pub fn raft_timing(&self) -> Option<Timing> {
        let held = self.leases().filter_map(|(_, lease)| Some(Timing::new(lease.claim?.ttl)));
        Some(held.fold(self.config.as_ref()?.timing(), Timing::min))
    }

    /// True if this renewal changes nothing but the slot's timer, so that nobody needs waking for it.
    pub fn is_routine(&self, command: &Command) -> bool {
        let Command::Renew { node, renewal } = command else { return false };
        let claim = self.lease_of(node.id).and_then(|(_, lease)| lease.claim);
        claim.is_some_and(|claim| claim.ttl == renewal.ttl)
    }

    pub fn apply(&mut self, entry: EntryId, proposal: &Proposal) -> Outcome {
        let at = proposal.at;
        match &proposal.command {
            Command::Configure { base, settings, candidates, token_floor, actor } => {
                self.configure(at, *base, settings, candidates, actor)?;
                self.last_token = self.last_token.max(*token_floor);
            }
            Command::Grant { slot, to, after } => self.grant(entry, at, *slot, to, *after)?,
            Command::Expire { slot, after } => self.slot_mut(*slot)?.expire(entry, *after)?,
            Command::Renew { node, renewal } => self.renew(entry, at, node, renewal)?,
            Command::Release { node, slot, token, reason } => self.release(entry, at, node, *slot, *token, *reason)?,
            Command::Report { node, stamp, condition } => {
                let known = self.nodes.entry(node.id).or_default();
                if *stamp < known.reported {
                    return Err(Rejection::Outdated);
                }
                (known.reported, known.condition) = (*stamp, condition.clone());
            }
            Command::Delete { actor } => {
                if !std::mem::replace(&mut self.deleting, true) {
                    self.record(at, Action::PolicyDeleted, Some(actor), Details::default());
                }
            }
        }
        Ok(self.revision())
    }

    fn slot_mut(&mut self, slot: Slot) -> Result<&mut SlotState, Rejection> {
        self.slots.get_mut(usize::from(slot.0)).ok_or(Rejection::Impossible)
    }

    fn record(&mut self, at: WallTime, action: Action, actor: Option<&str>, details: Details) {
        if let Some(config) = &self.config {
            self.events.record(&config.settings.name, at, action, actor, details);
        }
    }

    fn configure(
        &mut self,
        at: WallTime,
        base: Revision,
        settings: &Settings,
        candidates: &[NodeRef],
        actor: &str,
    ) -> Result<(), Rejection> {
        if self.deleting {
            return Err(Rejection::Deleting);
        }
        let old = self.config.as_deref();
        if old.is_some_and(|old| old.settings == *settings && old.candidates == candidates) {
            return Ok(());
        }
        if base != self.revision() {
            return Err(Rejection::Outdated);
        }
        let revision = base.next();
        let same_workload = old.filter(|old| old.settings.workload() == settings.workload());
        let version = same_workload.map_or(revision, |old| old.version);
        let config =
            Config { settings: settings.clone(), candidates: candidates.to_vec(), revision, version, since: at };

        self.slots.resize_with(self.slots.len().max(1), SlotState::default);
        let was_candidate = |node| old.is_some_and(|old| old.is_candidate(node));
        let holds = |node| self.slots.iter().flat_map(|slot| &slot.lease).any(|lease| lease.node.id == node);
        self.nodes.retain(|&node, _| config.is_candidate(node) || was_candidate(node) || holds(node));
        self.config = Some(Arc::new(config));
        let details = Details { revision: Some(revision), ..Details::default() };
        self.record(at, Action::SettingsChanged, Some(actor), details);
        Ok(())
    }

    fn grant(
        &mut self,
        entry: EntryId,
        at: WallTime,
        slot: Slot,
        to: &NodeRef,
        after: EntryId,
    ) -> Result<(), Rejection> {
        if self.deleting {
            return Err(Rejection::Deleting);
        }
        let is_candidate = self.config.as_ref().is_some_and(|config| config.is_candidate(to.id));
        if !is_candidate || self.lease_of(to.id).is_some_and(|(held, _)| held != slot) {
            return Err(Rejection::Impossible);
        }
        let token = self.last_token.next();
        let state = self.slot_mut(slot)?;
        state.expire(entry, after)?;
        state.lease = Some(Lease { node: to.clone(), token, granted_at: at, claim: None });
        self.last_token = token;
        Ok(())
    }

    fn renew(&mut self, entry: EntryId, at: WallTime, node: &NodeRef, renewal: &Renewal) -> Result<(), Rejection> {
        let Renewal { slot, token, stamp, ttl, claims } = *renewal;
        if !(Timing::MIN_TTL..=Timing::MAX_TTL).contains(&ttl) {
            return Err(Rejection::Impossible);
        }
        let state = self.slot_mut(slot)?;
        let lease = state.lease.as_mut().filter(|lease| lease.token == token && lease.node.id == node.id);
        let lease = lease.ok_or(Rejection::NotHolder(token))?;
        match (&mut lease.claim, claims) {
            // An earlier run of the agent may have started a copy under this token, before a reboot.
            (Some(claim), Some(_)) if claim.stamp.incarnation != stamp.incarnation => Err(Rejection::NotHolder(token)),
            // A second arrival is answered like the first, and does not restart the timer.
            (Some(claim), _) if stamp == claim.stamp => Ok(()),
            (Some(claim), _) if stamp < claim.stamp => Err(Rejection::Outdated),
            (Some(claim), _) => {
                (claim.stamp, claim.ttl) = (stamp, ttl);
                state.changed = entry;
                Ok(())
            }
            (None, None) => Err(Rejection::NotHolder(token)),
            (None, Some(version)) => {
                lease.claim = Some(Claim { since: at, version, stamp, ttl });
                let (action, details) = takeover(slot, lease, state.former.as_ref(), at);
                state.changed = entry;
                state.passed_over.clear();
                self.record(at, action, None, details);
                Ok(())
            }
        }
    }

    fn release(
        &mut self,
        entry: EntryId,
        at: WallTime,
        node: &NodeRef,
        slot: Slot,
        token: Token,
        reason: EndReason,
    ) -> Result<(), Rejection> {
        let state = self.slot_mut(slot)?;
        if state.lease.as_ref().is_some_and(|lease| lease.token == token && lease.node.id == node.id) {
            state.vacate(entry, reason);
        }
        // A fence is worth an event even when the news comes after the slot has moved on.
        let known = self.nodes.entry(node.id).or_default();
        let is_news = token > known.last_released;
        known.last_released = known.last_released.max(token);
        if is_news && !reason.is_planned() {
            let details = Details {
                slot: Some(slot),
                from_node_id: Some(node.name.clone()),
                token: Some(token),
                reason: Some(reason),
                ..Details::default()
            };
            self.record(at, Action::LeaseFenced, None, details);
        }
        Ok(())
    }
}

impl SlotState {
    fn expire(&mut self, entry: EntryId, after: EntryId) -> Result<(), Rejection> {
        if after != self.changed {
            return Err(Rejection::Outdated);
        }
        self.vacate(entry, EndReason::LeaseExpired);
        Ok(())
    }

    fn vacate(&mut self, entry: EntryId, reason: EndReason) {
        self.changed = entry;
        match self.lease.take() {
            Some(Lease { node, claim: Some(_), .. }) => self.former = Some((node, reason)),
            Some(Lease { node, claim: None, .. }) => {
                self.passed_over.retain(|&other| other != node.id);
                self.passed_over.push(node.id);
            }
            None => {}
        }
    }
}

/// The event is made at the claim, not the grant: a grant that nobody claims moved nothing.
fn takeover(slot: Slot, lease: &Lease, former: Option<&(NodeRef, EndReason)>, at: WallTime) -> (Action, Details) {
    let action = match former {
        None => Action::LeaseGranted,
        Some((node, _)) if node.name == lease.node.name => Action::LeaseReacquired,
        Some((_, reason)) if reason.is_planned() => Action::LeaseHandoff,
        Some(_) => Action::LeaseFailover,
    };
    let details = Details {
        slot: Some(slot),
        from_node_id: former.map(|(node, _)| node.name.clone()),
        to_node_id: Some(lease.node.name.clone()),
        token: Some(lease.token),
        reason: former.map(|(_, reason)| *reason),
        takeover_at: Some(at),
        noticed_at: Some(lease.granted_at),
        takeover_id: Some(format!("{slot}-{}", lease.token)),
        takeover_source: Some(TakeoverSource::Holder),
        revision: None,
    };
    (action, details)
}
