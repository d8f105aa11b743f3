//! Who gets a slot next, and who keeps a standby for that.

use std::time::Duration;

use crate::audit::EndReason;
use crate::mode::Mode;
use crate::operation::Task;
use crate::{
    Command, Condition, Config, Lease, NodeId, NodeRef, PolicyState, Preparation, Slot, SlotState, Standing, Timing,
    Token,
};

const STANDBYS: usize = 2;

/// A policy's state together with what this node knows of the others just now.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub state: &'a PolicyState,
    pub config: &'a Config,
    pub standing: &'a dyn Fn(NodeId) -> Standing,
    /// Whether its disk takes no writes, so that it cannot hear of a grant.
    pub is_stalled: &'a dyn Fn(NodeId) -> bool,
    /// Whether it is being drained, although its standing gives another reason.
    pub is_also_draining: &'a dyn Fn(NodeId) -> bool,
}

/// Whether a node could start the present version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Readiness {
    Ready,
    /// It has not said yet.
    Pending,
    /// For a reason of the node's, which is given.
    Unfit(String),
    /// For a reason of the workload's.
    Unable(String),
}

impl Readiness {
    pub(crate) fn obstacle(self) -> Option<String> {
        if let Self::Unfit(why) | Self::Unable(why) = self { Some(why) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    Prepare,
    /// Keep what there is, and make nothing.
    Wait,
    Discard,
}

/// How long after the arrival of `slot.changed` the slot must be left alone.
pub fn protected_for(slot: &SlotState, timing: Timing) -> Duration {
    match slot.lease.as_ref().map(|lease| lease.claim) {
        None => Duration::ZERO,
        Some(Some(claim)) => claim.ttl,
        // Nothing is down yet, so a new policy's first choice is not passed over for being slow.
        Some(None) if slot.former.is_none() => timing.ttl(),
        Some(None) => timing.claim_within(),
    }
}

pub(crate) fn has_given_up(reason: EndReason) -> bool {
    use EndReason::{BackendFailover, DaemonBusy, HostShutdown, Unhealthy, WatchdogLost};
    matches!(reason, Unhealthy | DaemonBusy | WatchdogLost | HostShutdown | BackendFailover)
}

impl<'a> Situation<'a> {
    /// `None` for an excluded node, and for a report from an earlier run of its agent, which may predate a reboot.
    fn report(&self, node: NodeId) -> Option<&'a Condition> {
        let (incarnation, (stamp, condition)) = (self.standing)(node).ok().zip(self.state.condition(node))?;
        (stamp.incarnation >= incarnation).then_some(condition)
    }

    pub(crate) fn readiness(&self, node: &NodeRef) -> Readiness {
        if let Err(exclusion) = (self.standing)(node.id) {
            return Readiness::Unfit(format!("{node} is excluded ({exclusion})"));
        }
        if (self.is_stalled)(node.id) {
            return Readiness::Unfit(format!("the disk of {node} is stalled or full"));
        }
        let Some(condition) = self.report(node.id) else { return Readiness::Pending };
        let cannot = |why| format!("{node} cannot prepare the workload: {why}");
        match &condition.preparation {
            _ if condition.stuck => Readiness::Unfit(format!("the last copy on {node} will not die")),
            Preparation::Prepared(version) if *version == self.config.version => Readiness::Ready,
            Preparation::Unable(version, why) if *version == self.config.version => Readiness::Unable(cannot(why)),
            Preparation::Delayed(version, why) if *version == self.config.version => Readiness::Unfit(cannot(why)),
            _ => Readiness::Pending,
        }
    }

    pub(crate) fn can_start(&self, node: NodeId) -> bool {
        self.report(node).is_some_and(|it| !it.stuck && self.state.version_to_start(&it.preparation).is_some())
    }

    pub(crate) fn has_standby(&self, node: NodeId) -> bool {
        self.report(node).is_some_and(|it| {
            self.state
                .version_to_start(&it.preparation)
                .is_some_and(|ours| it.preparation == Preparation::Prepared(ours))
        })
    }

    /// The candidates that hold no slot, in takeover order.
    pub(crate) fn spares(&self) -> impl Iterator<Item = &'a NodeRef> {
        self.config.candidates.iter().filter(|node| self.state.lease_of(node.id).is_none())
    }

    /// The token under which the present version last failed there.
    pub(crate) fn last_failure(&self, node: NodeId) -> Option<Token> {
        let failure = self.state.condition(node)?.1.failure.as_ref()?;
        (failure.version == self.config.version).then_some(failure.token)
    }

    /// What the leader does with a slot that is no longer protected.
    pub fn pass_on(&self, slot: Slot, state: &SlotState) -> Option<Command> {
        // It has served through a partition and is back, with its renewal on the way.
        let still_serves = |lease: &Lease| {
            lease.is_unfenced() && self.report(lease.node.id).is_some_and(|it| it.running == Some(lease.token))
        };
        if state.lease.as_ref().is_some_and(|lease| lease.is_reserved() || still_serves(lease)) {
            return None;
        }
        let after = state.changed;
        match self.successor(slot, state) {
            Some(to) => Some(Command::Grant { slot, to: to.clone(), after, because: self.passed_by(slot, state, to) }),
            None => state.lease.is_some().then_some(Command::Expire { slot, after }),
        }
    }

    pub(crate) fn successor(&self, slot: Slot, state: &SlotState) -> Option<&NodeRef> {
        if !self.state.wants(slot) || self.state.is_embargoed() || self.state.adoption().is_some() {
            return None;
        }
        let lapsed = state.lease.as_ref();
        let former = match lapsed.filter(|lease| lease.claim.is_some()) {
            Some(lease) => Some((lease.node.id, EndReason::LeaseExpired)),
            None => state.former.as_ref().map(|(node, reason)| (node.id, *reason)),
        };
        let unclaimed = lapsed.filter(|lease| lease.claim.is_none()).map(|lease| lease.node.id);
        let passed_over: Vec<NodeId> = state.passed_over.iter().copied().chain(unclaimed).collect();

        let mut line: Vec<&NodeRef> = self.config.candidates.iter().collect();
        line.retain(|node| self.own_slot(node.id).is_none_or(|own| own == slot));
        if let Some((id, reason)) = former.filter(|(_, reason)| self.awaits_controller(state, *reason)) {
            line.retain(|node| node.id == id && !has_given_up(reason));
        }
        line.sort_by_key(|node| {
            let is_heir = self.heir(slot) == Some(node.id) && former != Some((node.id, EndReason::DaemonBusy));
            let is_last_resort = self.can_start(node.id) && !self.has_standby(node.id);
            (
                passed_over.iter().rposition(|&id| id == node.id),
                is_last_resort,
                !is_heir,
                self.precedence(node.id, former),
            )
        });

        // A takeover goes to whoever can start now. A new slot has no copy to replace, and waits for its first choice.
        let is_worth_waiting_for = |node| former.is_none() && self.readiness(node) == Readiness::Pending;
        let first = line.into_iter().find(|node| self.can_start(node.id) || is_worth_waiting_for(node));
        first.filter(|node| self.can_start(node.id))
    }

    /// Whether a slot that was left for this reason may go back to its node, and no further, until somebody says so.
    pub fn awaits_controller(&self, slot: &SlotState, reason: EndReason) -> bool {
        // An operation waits for every slot to be filled.
        let is_asked_for = reason.is_planned() || slot.is_open_to_all || self.state.operations().running().is_some();
        self.state.modes().mode == Mode::Legacy && !is_asked_for
    }

    /// The node that a planned move has prepared for the slot.
    pub(crate) fn heir(&self, slot: Slot) -> Option<NodeId> {
        self.state.operations().moving().filter(|planned| planned.slot == slot).map(|planned| planned.to.id)
    }

    /// The slot that the node holds, or else a free one that is meant for it or was last its own.
    pub(crate) fn own_slot(&self, node: NodeId) -> Option<Slot> {
        let is_its = |(slot, state): &(Slot, &SlotState)| {
            let former =
                state.former.as_ref().filter(|(_, reason)| !has_given_up(*reason)).map(|(former, _)| former.id);
            state.lease.is_none() && self.heir(*slot).or(former) == Some(node)
        };
        let held = self.state.lease_of(node).map(|(slot, _)| slot);
        held.or_else(|| self.state.wanted_slots().find(is_its).map(|(slot, _)| slot))
    }

    /// Lower goes first; ties keep the order of the candidates.
    fn precedence(&self, node: NodeId, former: Option<(NodeId, EndReason)>) -> (u8, Option<Token>) {
        match former {
            Some((id, reason)) if id == node => (if has_given_up(reason) { 2 } else { 0 }, None),
            // Without this, two failing nodes would pass the slot back and forth and never try the third.
            Some((_, EndReason::Unhealthy | EndReason::DaemonBusy)) => (1, self.last_failure(node)),
            _ => (1, None),
        }
    }

    pub fn duty(&self, node: NodeId) -> Duty {
        let holds = self.state.lease_of(node).is_some();
        if self.state.is_deleting() || !self.config.is_candidate(node) {
            return if holds { Duty::Wait } else { Duty::Discard };
        }
        if holds {
            return Duty::Prepare;
        }
        if (self.standing)(node).is_err() {
            return Duty::Wait;
        }
        let task = self.state.operations().running().map(|operation| &operation.task);
        if matches!(task, Some(Task::Move(planned)) if planned.to.id == node) || self.own_slot(node).is_some() {
            return Duty::Prepare;
        }
        let is_settled =
            |(_, slot): (_, &SlotState)| slot.lease.as_ref().is_some_and(|it| self.must_leave(&it.node).is_none());
        // While it closes, a standby may yet have to take over.
        let modes = self.state.modes();
        if modes.removes_standbys && modes.mode == Mode::Legacy && self.state.wanted_slots().all(is_settled) {
            return Duty::Discard;
        }
        let ahead = self.spares().take_while(|other| other.id != node).filter(|it| self.last_failure(it.id).is_none());
        let ahead: Vec<_> = ahead.map(|other| self.readiness(other)).collect();
        let slots = self.state.slots().take(self.config.settings.replica_count());
        let wanted = STANDBYS + slots.filter(|(_, slot)| slot.lease.is_none()).count();
        let count = |kind: Readiness| ahead.iter().filter(|readiness| **readiness == kind).count();
        if count(Readiness::Ready) + count(Readiness::Pending) < wanted {
            Duty::Prepare
        } else if count(Readiness::Ready) < wanted {
            Duty::Wait
        } else {
            Duty::Discard
        }
    }
}
