//! What the audit log says of a takeover, and by whose clock. No lease depends on any of this.

use super::{Lease, PolicyState};
use crate::audit::{Action, Details, TakeoverSource};
use crate::operation::{Operation, Task};
use crate::{Condition, NodeId, Proposal, Slot, WallTime};

impl Lease {
    pub(super) fn takeover_time(&self, claim: &Proposal) -> (WallTime, TakeoverSource) {
        match (claim.is_doubtful, self.is_doubtful) {
            (false, _) => (claim.at, TakeoverSource::Holder),
            (true, false) => (self.granted_at, TakeoverSource::Voters),
            (true, true) => (self.granted_at, TakeoverSource::Noticed),
        }
    }
}

impl PolicyState {
    /// The event is made at the claim, not the grant: a grant that nobody claims moved nothing.
    pub(super) fn record_takeover(&mut self, slot: Slot) {
        let state = &self.slots[usize::from(slot.0)];
        let Some((lease, claim)) = state.lease.as_ref().and_then(|lease| Some((lease, lease.claim?))) else { return };
        let former = state.former.as_ref();
        let action = match former {
            None => Action::LeaseGranted,
            Some((node, _)) if node.name == lease.node.name => Action::LeaseReacquired,
            Some((_, reason)) if reason.is_planned() => Action::LeaseHandoff,
            Some(_) => Action::LeaseFailover,
        };
        let is_its_doing = |operation: &&Operation| {
            former.is_some_and(|(_, reason)| reason.is_planned())
                && (operation.task == Task::Start || operation.moving.as_ref().is_some_and(|it| it.slot == slot))
        };
        let operation = self.operations.running().filter(is_its_doing);
        let details = Details {
            slot: Some(slot),
            from_node_id: former.map(|(node, _)| node.name.clone()),
            to_node_id: Some(lease.node.name.clone()),
            token: Some(lease.token),
            reason: former.map(|(_, reason)| *reason),
            takeover_at: Some(claim.since),
            noticed_at: Some(lease.granted_at),
            takeover_id: Some(format!("{slot}-{}", lease.token)),
            takeover_source: Some(claim.source),
            note: operation.and_then(|operation| operation.note.clone()),
            ..Details::default()
        };
        let actor = operation.and_then(|operation| operation.actor.clone());
        self.record(claim.since, action, actor.as_deref(), details);
    }

    /// The event stays as it is, for somebody may have read it.
    pub(super) fn correct_takeover(&mut self, node: NodeId, condition: &Condition) {
        let Some((token, at)) = condition.claimed_at else { return };
        let mut leases = self.slots.iter_mut().filter_map(|slot| slot.lease.as_mut());
        let claim = leases.find(|lease| (lease.node.id, lease.token) == (node, token)).and_then(|it| it.claim.as_mut());
        if let Some(claim) = claim.filter(|claim| claim.source != TakeoverSource::Holder) {
            (claim.since, claim.source) = (at, TakeoverSource::Holder);
        }
    }
}
