//! Who gets a slot next, who keeps a standby for that, and when a holder makes way.

use std::time::Duration;

use crate::audit::EndReason;
use crate::{Command, Config, NodeId, NodeRef, PolicyState, Preparation, Revision, Slot, SlotState, Standing, Timing};

const STANDBYS: usize = 2;

/// A policy's state together with what this node knows of the others just now.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub state: &'a PolicyState,
    pub config: &'a Config,
    pub standing: &'a dyn Fn(NodeId) -> Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Readiness {
    Ready,
    /// It has not said yet.
    Pending,
    Unfit,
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

impl Situation<'_> {
    fn readiness(&self, node: NodeId) -> Readiness {
        let Ok(incarnation) = (self.standing)(node) else { return Readiness::Unfit };
        // A report from an earlier run of the agent may be from before a reboot.
        let report = self.state.condition(node).filter(|(stamp, _)| stamp.incarnation >= incarnation);
        let Some((_, condition)) = report else { return Readiness::Pending };
        match condition.preparation {
            _ if condition.stuck => Readiness::Unfit,
            Preparation::Prepared(version) if version == self.config.version => Readiness::Ready,
            Preparation::Unable(version, _) if version == self.config.version => Readiness::Unfit,
            _ => Readiness::Pending,
        }
    }

    /// What the leader does with a slot that is no longer protected.
    pub fn pass_on(&self, slot: Slot, state: &SlotState) -> Option<Command> {
        let after = state.changed;
        match self.successor(slot, state) {
            Some(to) => Some(Command::Grant { slot, to: to.clone(), after }),
            None => state.lease.is_some().then_some(Command::Expire { slot, after }),
        }
    }

    fn successor(&self, slot: Slot, state: &SlotState) -> Option<&NodeRef> {
        if self.state.is_deleting() {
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
        line.retain(|node| self.state.lease_of(node.id).is_none_or(|(held, _)| held == slot));
        line.sort_by_key(|node| (passed_over.iter().rposition(|&id| id == node.id), self.precedence(node.id, former)));

        // A takeover goes to whoever can start now. A new policy has no copy to replace, and waits for its first choice.
        let worth_waiting_for = |readiness| former.is_none() && readiness == Readiness::Pending;
        let mut line = line.into_iter().map(|node| (node, self.readiness(node.id)));
        let (node, readiness) =
            line.find(|&(_, readiness)| readiness == Readiness::Ready || worth_waiting_for(readiness))?;
        (readiness == Readiness::Ready).then_some(node)
    }

    /// Lower goes first; ties keep the order of the candidates.
    fn precedence(&self, node: NodeId, former: Option<(NodeId, EndReason)>) -> (u8, u64) {
        match former {
            Some((id, EndReason::Unhealthy | EndReason::WatchdogLost | EndReason::HostShutdown)) if id == node => {
                (2, 0)
            }
            Some((id, _)) if id == node => (0, 0),
            // Without this, two failing nodes would pass the slot back and forth and never try the third.
            Some((_, EndReason::Unhealthy)) => {
                let failure = self.state.condition(node).and_then(|(_, condition)| condition.failure.as_ref());
                (
                    1,
                    failure
                        .filter(|failure| failure.version == self.config.version)
                        .map_or(0, |failure| failure.token.0),
                )
            }
            _ => (1, 0),
        }
    }

    pub fn duty(&self, node: NodeId) -> Duty {
        let holds = |id| self.state.lease_of(id).is_some();
        if self.state.is_deleting() || !self.config.is_candidate(node) {
            return if holds(node) { Duty::Wait } else { Duty::Discard };
        }
        if holds(node) {
            return Duty::Prepare;
        }
        if (self.standing)(node).is_err() {
            return Duty::Wait;
        }
        let has_failed = |id| self.state.condition(id).is_some_and(|(_, condition)| condition.failure.is_some());
        let ahead = self.config.candidates.iter().map(|other| other.id).take_while(|&id| id != node);
        let ahead: Vec<_> = ahead.filter(|&id| !holds(id) && !has_failed(id)).map(|id| self.readiness(id)).collect();
        let wanted = STANDBYS + self.state.slots().filter(|(_, slot)| slot.lease.is_none()).count();
        if ahead.iter().filter(|&&readiness| readiness != Readiness::Unfit).count() < wanted {
            Duty::Prepare
        } else if ahead.iter().filter(|&&readiness| readiness == Readiness::Ready).count() < wanted {
            Duty::Wait
        } else {
            Duty::Discard
        }
    }

    /// Why a holder running `version` should stop its copy now. Nothing stops before its replacement is prepared.
    pub fn planned_stop(&self, holder: NodeId, version: Revision) -> Option<EndReason> {
        let is_ready = |node| self.readiness(node) == Readiness::Ready;
        if self.state.is_deleting() {
            Some(EndReason::LeaseClosed)
        } else if !self.config.is_candidate(holder) {
            self.config.candidates.iter().any(|node| is_ready(node.id)).then_some(EndReason::CandidateRemoved)
        } else {
            (version < self.config.version && is_ready(holder)).then_some(EndReason::Rollout)
        }
    }
}
