//! Slots, and the grants, renewals and releases of their leases. "Never two" rests on this part of the state alone.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::PolicyState;
use super::lapse::{issue_token, require_unchanged};
use crate::audit::{Action, Details, EndReason, TakeoverSource};
use crate::{
    Command, EntryId, NodeId, NodeRef, Proposal, Rejection, Release, Renewal, Revision, Slot, Stamp, Timing, Token,
    WallTime,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlotState {
    pub lease: Option<Lease>,
    /// The last entry that granted, renewed or freed the slot.
    pub changed: EntryId,
    /// The last node that really held the slot, and why that ended.
    pub former: Option<(NodeRef, EndReason)>,
    /// Nodes that left a grant unclaimed since then, oldest first.
    pub passed_over: Vec<NodeId>,
    /// Even in legacy mode any candidate may take it, as after a controller's word, a failed operation or a recovery.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_open_to_all: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub node: NodeRef,
    pub token: Token,
    pub granted_at: WallTime,
    /// No other clock agreed with that time.
    #[serde(default)]
    pub is_doubtful: bool,
    /// `None` until the first renewal. Nothing runs under an unclaimed grant.
    pub claim: Option<Claim>,
    /// The container that runs on the node already, until the first renewal says that it has been adopted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopts: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub since: WallTime,
    #[serde(default)]
    pub source: TakeoverSource,
    pub version: Revision,
    /// Of the last accepted renewal.
    pub stamp: Stamp,
    pub ttl: Duration,
    /// The copy may outlive the lease.
    pub unfenced: bool,
    /// The copy may have no deadline.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retained: bool,
}

impl Lease {
    pub fn version(&self) -> Option<Revision> {
        self.claim.map(|claim| claim.version)
    }

    pub fn is_unfenced(&self) -> bool {
        self.claim.is_some_and(|claim| claim.unfenced)
    }

    pub fn is_retained(&self) -> bool {
        self.claim.is_some_and(|claim| claim.retained)
    }

    /// It never runs out.
    pub fn is_reserved(&self) -> bool {
        self.is_retained() || self.adopts.is_some()
    }
}

impl PolicyState {
    pub(super) fn grant(
        &mut self,
        entry: EntryId,
        &Proposal { at, is_doubtful, .. }: &Proposal,
        slot: Slot,
        to: &NodeRef,
        after: EntryId,
    ) -> Result<(), Rejection> {
        if self.deleting {
            return Err(Rejection::Deleting);
        }
        if self.embargoed {
            return Err(Rejection::Embargoed);
        }
        if self.adoption().is_some() {
            return Err(Rejection::Reserved);
        }
        let is_candidate = self.config.as_ref().is_some_and(|config| config.is_candidate(to.id));
        if !is_candidate || !self.wants(slot) || self.lease_of(to.id).is_some_and(|(held, _)| held != slot) {
            return Err(Rejection::Impossible);
        }
        self.expire(entry, slot, after)?;
        let token = issue_token(&mut self.last_token);
        let lease = Lease { node: to.clone(), token, granted_at: at, is_doubtful, claim: None, adopts: None };
        self.slot_mut(slot)?.lease = Some(lease);
        Ok(())
    }

    pub(super) fn expire(&mut self, entry: EntryId, slot: Slot, after: EntryId) -> Result<(), Rejection> {
        let state = self.slot_mut(slot)?;
        require_unchanged(state.changed, after)?;
        if state.lease.as_ref().is_some_and(Lease::is_reserved) {
            return Err(Rejection::Reserved);
        }
        if let Some(lease) = state.vacate(entry, EndReason::LeaseExpired).filter(Lease::is_unfenced) {
            self.strays.insert(lease.node.id, (slot, lease));
        }
        Ok(())
    }

    pub(super) fn renew(
        &mut self,
        entry: EntryId,
        proposal: &Proposal,
        node: &NodeRef,
        renewal: &Renewal,
    ) -> Result<(), Rejection> {
        let Renewal { slot, token, stamp, ttl, claims, unfenced, retains } = *renewal;
        if !(Timing::MIN_TTL..=Timing::MAX_TTL).contains(&ttl) {
            return Err(Rejection::Impossible);
        }
        let is_strict = self.config.as_ref().is_none_or(|config| config.is_strict());
        if self.embargoed && self.adoption().is_some() {
            return Err(Rejection::Embargoed);
        }
        // An adopted container counts as the present version, so that adopting it restarts nothing.
        let adopted = self.adoption().and(self.config.as_ref()).map(|config| config.version);
        let known_version = adopted.or(claims.filter(|&version| self.config_of(version).is_some()));
        let may_retain = self.modes.mode.retains();
        let state = self.slot_mut(slot)?;
        let lease = state.lease.as_mut().filter(|lease| lease.token == token && lease.node.id == node.id);
        let lease = lease.ok_or(Rejection::NotHolder(token))?;
        if unfenced && is_strict && !lease.is_unfenced() {
            return Err(Rejection::Strict);
        }
        if retains && !may_retain && !lease.is_reserved() {
            return Err(Rejection::Leased);
        }
        match &mut lease.claim {
            // An earlier run of the agent may have started a copy under this token, before a reboot.
            Some(claim) if claims.is_some() && claim.stamp.incarnation != stamp.incarnation => {
                Err(Rejection::NotHolder(token))
            }
            // A second arrival is answered like the first, and does not restart the timer.
            Some(claim) if stamp == claim.stamp => Ok(()),
            Some(claim) if stamp < claim.stamp => Err(Rejection::Outdated),
            Some(claim) => {
                (claim.stamp, claim.ttl, claim.unfenced, claim.retained) = (stamp, ttl, unfenced, retains);
                state.changed = entry;
                Ok(())
            }
            None => {
                let version = known_version.ok_or(Rejection::NotHolder(token))?;
                let (since, source) = lease.takeover_time(proposal);
                lease.claim = Some(Claim { since, source, version, stamp, ttl, unfenced, retained: retains });
                lease.adopts = None;
                state.changed = entry;
                state.passed_over.clear();
                state.is_open_to_all = false;
                self.promoted.retain(|&other| other != node.id);
                // A node claims only once its earlier copy is gone.
                self.strays.remove(&node.id);
                self.record_takeover(slot);
                Ok(())
            }
        }
    }

    pub(super) fn release(
        &mut self,
        entry: EntryId,
        at: WallTime,
        node: &NodeRef,
        release: &Release,
    ) -> Result<(), Rejection> {
        let Release { slot, token, reason, ref exit } = *release;
        let state = self.slot_mut(slot)?;
        let is_held = state.lease.as_ref().is_some_and(|lease| lease.token == token && lease.node.id == node.id);
        let released = if is_held { state.vacate(entry, reason) } else { None };
        self.strays.retain(|&id, (_, stray)| id != node.id || stray.token > token);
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
        if let Some(lease) = released.filter(|_| reason == EndReason::Unhealthy) {
            self.given_up(at, slot, &lease, exit.as_ref());
        }
        Ok(())
    }

    pub fn last_token(&self) -> Token {
        self.last_token
    }

    pub fn slots(&self) -> impl Iterator<Item = (Slot, &SlotState)> {
        (0..).map(Slot).zip(&self.slots)
    }

    /// Whether a copy should run in the slot.
    pub fn wants(&self, slot: Slot) -> bool {
        let replicas = self.config.as_ref().map_or(0, |config| config.settings.replica_count());
        usize::from(slot.0) < replicas && !self.stopped && !self.deleting
    }

    pub fn wanted_slots(&self) -> impl Iterator<Item = (Slot, &SlotState)> {
        self.slots().filter(|(slot, _)| self.wants(*slot))
    }

    pub fn leases(&self) -> impl Iterator<Item = (Slot, &Lease)> {
        self.slots().filter_map(|(slot, state)| Some((slot, state.lease.as_ref()?)))
    }

    pub fn lease_of(&self, node: NodeId) -> Option<(Slot, &Lease)> {
        self.leases().find(|(_, lease)| lease.node.id == node)
    }

    pub fn strays(&self) -> impl Iterator<Item = (Slot, &Lease)> {
        self.strays.values().map(|(slot, lease)| (*slot, lease))
    }

    pub fn may_run_on(&self, node: NodeId) -> bool {
        self.lease_of(node).is_some() || self.strays.contains_key(&node)
    }

    /// The nodes whose copies no deadline is known to stop. A strict policy is truly so once there are none.
    pub fn unfenced(&self) -> impl Iterator<Item = &NodeRef> {
        let unfenced = self.leases().filter(|(_, lease)| lease.is_unfenced() && !lease.is_retained());
        unfenced.chain(self.strays()).map(|(_, lease)| &lease.node)
    }

    /// True only if the holding is certainly over. A replica that lags may not know of the token yet.
    pub fn has_ended(&self, token: Token) -> bool {
        token <= self.last_token && self.leases().all(|(_, lease)| lease.token != token)
    }

    /// Why the holder of `token` should stop its copy now, with all its grace.
    pub fn planned_stop(&self, slot: Slot, token: Token) -> Option<EndReason> {
        match self.operations.moving() {
            _ if self.deleting => Some(EndReason::LeaseClosed),
            // A replica that lags may know neither the token nor that its slot is wanted again.
            _ if token > self.last_token => None,
            _ if self.stopped => Some(EndReason::Stop),
            _ if !self.wants(slot) => Some(EndReason::ScaledDown),
            planned => planned.filter(|planned| planned.token == token).map(|planned| planned.reason),
        }
    }

    /// Elections must fit inside the shortest lease, so a raised ttl slows Raft only once the holders use it.
    pub fn raft_timing(&self) -> Option<Timing> {
        let held = self.leases().filter_map(|(_, lease)| Some(Timing::new(lease.claim?.ttl)));
        Some(held.fold(self.config.as_ref()?.timing(), Timing::min))
    }

    /// True if this renewal changes nothing but the slot's timer, so that nobody needs waking for it.
    pub fn is_routine(&self, command: &Command) -> bool {
        // The leader wakes those who wait for a named lease or a message.
        if let Command::Named(batch) = command {
            return !self.deleting && !batch.makes_an_event();
        }
        let Command::Renew { node, renewal } = command else { return false };
        let claim = self.lease_of(node.id).and_then(|(_, lease)| lease.claim);
        claim.is_some_and(|it| (it.ttl, it.unfenced, it.retained) == (renewal.ttl, renewal.unfenced, renewal.retains))
    }

    pub(super) fn slot_mut(&mut self, slot: Slot) -> Result<&mut SlotState, Rejection> {
        self.slots.get_mut(usize::from(slot.0)).ok_or(Rejection::Impossible)
    }
}

impl SlotState {
    pub(super) fn vacate(&mut self, entry: EntryId, reason: EndReason) -> Option<Lease> {
        self.changed = entry;
        let lease = self.lease.take()?;
        if lease.claim.is_some() {
            self.former = Some((lease.node.clone(), reason));
        } else {
            self.passed_over.retain(|&other| other != lease.node.id);
            self.passed_over.push(lease.node.id);
        }
        Some(lease)
    }
}
