//! In words, why a candidate is or is not a holder. [`crate::succession`] decides; this only tells.

use crate::succession::{Duty, Readiness, Situation, has_given_up};
use crate::{Fitness, NodeRef, Slot, SlotState};

const MOST_REASONS: usize = 5;

impl Situation<'_> {
    /// Why the slot goes to `to`, and not to the candidates before it.
    pub(crate) fn passed_by(&self, slot: Slot, state: &SlotState, to: &NodeRef) -> Vec<String> {
        if self.heir(slot) == Some(to.id) {
            return Vec::new();
        }
        let unclaimed = state.lease.iter().filter(|lease| lease.claim.is_none()).map(|lease| lease.node.id);
        let silent: Vec<_> = state.passed_over.iter().copied().chain(unclaimed).collect();
        let why = |node: &NodeRef| match (self.readiness(node), &state.former) {
            _ if let Some(own) = self.own_slot(node.id).filter(|own| *own != slot) => format!("{node} has slot {own}"),
            (Readiness::Unfit(why) | Readiness::Unable(why), _) => format!("{why:.200}"),
            _ if silent.contains(&node.id) => format!("{node} left a grant unclaimed"),
            (_, Some((former, reason))) if former == node && has_given_up(*reason) => {
                format!("{node} gave it up ({reason})")
            }
            _ if !self.has_standby(node.id) => format!("{node} has no standby"),
            _ if self.last_failure(node.id).is_some() => format!("the copy has failed on {node}"),
            _ => format!("{to} had it last, so goes before {node}"),
        };
        self.config.candidates.iter().take_while(|node| *node != to).take(MOST_REASONS).map(why).collect()
    }

    /// How things stand for one candidate just now.
    pub fn prospect(&self, node: &NodeRef) -> String {
        if let Some((slot, lease)) = self.state.lease_of(node.id) {
            let copy = match self.state.fitness(lease) {
                _ if let Some(container) = &lease.adopts => return format!("is to adopt the container {container}"),
                _ if lease.claim.is_none() => return format!("has been granted slot {slot}, and has yet to claim it"),
                _ if let Err(exclusion) = (self.standing)(node.id) => format!("it is excluded ({exclusion})"),
                Fitness::NotReady => "its copy is not ready".into(),
                Fitness::Ready | Fitness::Proven => "its copy is ready".into(),
            };
            let terms = if lease.is_retained() { " and no deadline" } else { "" };
            return format!("holds slot {slot} with token {}{terms}, and {copy}", lease.token);
        }
        let is_ready = |other: &&NodeRef| self.readiness(other) == Readiness::Ready;
        let ahead: Vec<_> = self.spares().take_while(|it| *it != node).filter(is_ready).map(|it| &*it.name).collect();
        match self.readiness(node) {
            Readiness::Unfit(why) | Readiness::Unable(why) => format!("cannot take a slot: {why}"),
            Readiness::Pending if self.duty(node.id) == Duty::Prepare => "is preparing the workload".into(),
            Readiness::Pending => "keeps no standby, since the candidates before it do".into(),
            Readiness::Ready if ahead.is_empty() => format!("stands by, first in line{}", self.why_no_failback(node)),
            Readiness::Ready => format!("stands by, in line behind {}", ahead.join(", ")),
        }
    }

    fn why_no_failback(&self, node: &NodeRef) -> String {
        let is_preferred = self.state.leases().any(|(_, it)| self.config.rank(node.id) < self.config.rank(it.node.id));
        match self.config.settings.failback_after.0 {
            _ if !is_preferred => String::new(),
            None => "; it comes before the holder, but `failback_after` is \"never\"".into(),
            Some(delay) => format!("; the slot returns to it once it has been eligible for {delay}"),
        }
    }
}
