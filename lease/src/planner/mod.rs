//! Which operation should begin, and what the running one does next. A leader asks again whenever anything changes.

mod failback;
mod foresight;
mod modes;
mod requests;
mod steps;

use crate::audit::EndReason;
use crate::operation::{Move, Task};
use crate::succession::{Readiness, Situation};
use crate::{Command, Exclusion, Fitness, Lease, Moment, NodeRef, Slot};
pub use failback::Stability;
pub use modes::{Fleet, Participant, Reason, Role};

/// `Err` is when to ask again even if nothing changes.
pub type Plan = Result<Command, Option<Moment>>;

fn moving(slot: Slot, lease: &Lease, to: &NodeRef, reason: EndReason) -> Move {
    Move { slot, token: lease.token, from: lease.node.clone(), to: to.clone(), reason }
}

impl<'a> Situation<'a> {
    pub fn plan(&self, stability: &mut Stability, now: Moment) -> Plan {
        stability.observe(self, now);
        let operations = self.state.operations();
        if let Some(operation) = operations.running() {
            let step = self.next_step(operation).map_err(|_| None)?;
            return Ok(Command::Advance { id: operation.id, base: self.config.revision, step });
        }
        if self.state.is_stopped() || self.state.is_deleting() {
            return Err(None);
        }
        // A rollout goes first, for it also moves the holders that have to leave, and tests the version as it goes.
        let task = self.rollout().or_else(|| self.eviction().or_else(|| self.promotion()).map(Task::Move));
        let task = task.map_or_else(|| self.failback(stability, now).map(Task::Move), Ok)?;
        Ok(Command::Begin { id: operations.next_id(), task, actor: None, note: None })
    }

    /// The claimed leases of the slots that are to stay.
    fn holdings(&self) -> impl Iterator<Item = (Slot, &'a Lease)> {
        self.state.leases().filter(|(slot, lease)| self.state.wants(*slot) && lease.claim.is_some())
    }

    fn last_in_order(&self) -> Option<(Slot, &'a Lease)> {
        self.holdings().max_by_key(|(_, lease)| self.config.rank(lease.node.id).unwrap_or(usize::MAX))
    }

    /// The first that is prepared, unless the workload has failed there and not on a later one.
    fn ready_spare(&self) -> Option<&'a NodeRef> {
        let ready = self.spares().filter(|node| self.readiness(node) == Readiness::Ready);
        ready.min_by_key(|node| self.last_failure(node.id))
    }

    /// Why the holder should hand its slot off.
    pub fn must_leave(&self, holder: &NodeRef) -> Option<EndReason> {
        match (self.standing)(holder.id) {
            Err(Exclusion::Offline) => None,
            _ if !self.config.is_candidate(holder.id) => Some(EndReason::CandidateRemoved),
            Err(Exclusion::Draining) => Some(EndReason::Drain),
            Err(_) => (self.is_also_draining)(holder.id).then_some(EndReason::Drain),
            Ok(_) => None,
        }
    }

    /// No serving copy is stopped while another replica is down, and a free slot has first call on a spare node.
    fn eviction(&self) -> Option<Move> {
        let is_full = self.state.wanted_slots().all(|(_, state)| state.lease.is_some());
        let can_go = |lease| self.all_serve().is_ok() || is_full && self.state.fitness(lease) == Fitness::NotReady;
        let mut leaving =
            self.holdings().filter_map(|(slot, lease)| Some((slot, lease, self.must_leave(&lease.node)?)));
        let (slot, lease, reason) = leaving.find(|(_, lease, _)| can_go(lease))?;
        Some(moving(slot, lease, self.ready_spare()?, reason))
    }

    fn rollout(&self) -> Option<Task> {
        let version = self.config.version;
        let is_mixed = self.holdings().any(|(_, lease)| lease.version() != Some(version));
        if self.state.is_good(version) {
            return is_mixed.then_some(Task::Rollback(version));
        }
        (is_mixed || self.state.fallback().is_some()).then_some(Task::Rollout(version))
    }

    /// Begun whether or not it can succeed, so that a new order is tried once, and says why if it fails.
    fn promotion(&self) -> Option<Move> {
        let to = self.spares().find(|node| self.state.promoted().contains(&node.id))?;
        let (slot, lease) = self.last_in_order().filter(|_| self.all_serve().is_ok())?;
        (self.config.rank(to.id) < self.config.rank(lease.node.id)).then(|| moving(slot, lease, to, EndReason::Reorder))
    }
}
