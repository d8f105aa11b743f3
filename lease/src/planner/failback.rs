//! Returning a slot to a preferred node once that has been stable for long enough.

use std::collections::BTreeMap;

use super::moving;
use crate::audit::EndReason;
use crate::operation::{Move, Operation, Task};
use crate::succession::{Readiness, Situation};
use crate::{Incarnation, Moment, NodeId, NodeRef, Token};

/// What one leader has seen for itself. A new leader starts afresh, which can only make a failback later.
#[derive(Debug, Default)]
pub struct Stability {
    /// A new run of an agent starts anew too, for a reboot may be too quick to show as offline.
    eligible_since: BTreeMap<NodeId, (Incarnation, Moment)>,
    /// The newest token, and when it was first seen. No move is undone at once.
    last_move: Option<(Token, Moment)>,
}

impl Stability {
    pub(super) fn observe(&mut self, Situation { state, config, standing, .. }: &Situation, now: Moment) {
        let before = std::mem::take(&mut self.eligible_since);
        let watched = config.candidates.iter().filter(|_| config.settings.failback_after.0.is_some());
        for (id, run) in watched.filter_map(|node| Some((node.id, standing(node.id).ok()?))) {
            self.eligible_since
                .insert(id, before.get(&id).copied().filter(|(seen, _)| *seen == run).unwrap_or((run, now)));
        }
        let token = state.last_token();
        self.last_move = self.last_move.filter(|(seen, _)| *seen == token).or(Some((token, now)));
    }

    fn since(&self, node: NodeId) -> Option<Moment> {
        Some(self.eligible_since.get(&node)?.1.max(self.last_move?.1))
    }
}

impl Situation<'_> {
    /// `Err` is when one may be due.
    pub(super) fn failback(&self, stability: &Stability, now: Moment) -> Result<Move, Option<Moment>> {
        let delay = self.config.settings.failback_after.0.ok_or(None)?.0;
        let (slot, lease) = self.last_in_order().filter(|_| self.all_serve().is_ok()).ok_or(None)?;
        let preferred = self.spares().filter(|node| {
            self.config.rank(node.id) < self.config.rank(lease.node.id) && self.readiness(node) == Readiness::Ready
        });
        let due = |node: &NodeRef| Some(stability.since(node.id)? + delay * (1 << self.vain_failbacks(node).min(16)));
        let due: Vec<_> = preferred.filter_map(|node| Some((node, due(node)?))).collect();
        let (to, _) = due.iter().find(|(_, due)| *due <= now).ok_or_else(|| due.iter().map(|(_, due)| *due).min())?;
        Ok(moving(slot, lease, to, EndReason::Failback))
    }

    /// Each doubles the delay, or a slot would go to a node where it fails, and come back, for ever.
    fn vain_failbacks(&self, node: &NodeRef) -> usize {
        let is_one =
            |it: &&Operation| matches!(&it.task, Task::Move(it) if it.reason == EndReason::Failback && it.to == *node);
        let has_failed = |it: &&Operation| it.ending.as_ref().is_some_and(|ending| ending.failure.is_some());
        let is_failing = self.last_failure(node.id).is_some();
        self.state.operations().newest_first().filter(is_one).take_while(|it| is_failing || has_failed(it)).count()
    }
}
