//! The next step of the running operation. No copy is stopped before its successor is prepared.

use super::moving;
use crate::audit::EndReason;
use crate::operation::{Move, Operation, Step, Task};
use crate::succession::{Readiness, Situation};
use crate::{Exclusion, Fitness, Lease, Slot, SlotState};

/// `Err` says what the operation is waiting for.
type Next = Result<Step, String>;

/// Why a slot has no copy that is fit enough.
pub(super) enum Lack {
    /// What it is waiting for.
    ForNow(String),
    /// No candidate can take it.
    Vacant(Slot, String),
}

impl Lack {
    fn awaited(self) -> String {
        match self {
            Self::ForNow(awaited) => awaited,
            Self::Vacant(slot, why) => format!("slot {slot} to be filled, but {why}"),
        }
    }

    /// A rollout has to be finished some day, so it waits even for a node's return. Other operations do not.
    fn holds_up(self, task: &Task) -> Next {
        match self {
            Self::Vacant(slot, why) if !task.changes_version() => {
                Ok(Step::Fail(format!("slot {slot} is free, and {why}")))
            }
            lack => Err(lack.awaited()),
        }
    }
}

impl Situation<'_> {
    /// What the operation is doing, for people.
    pub fn progress(&self, operation: &Operation) -> String {
        let doing = self.next_step(operation).map_or_else(|it| format!("waiting for {it}"), |_| "going on".to_owned());
        let left = self.holdings().filter(|(_, lease)| self.replaces(&operation.task, lease)).count();
        match self.config.settings.replica_count() {
            replicas if replicas > 1 && left > 0 => {
                format!("{doing}; {left} of {replicas} copies are yet to be replaced")
            }
            _ => doing,
        }
    }

    fn serving<'s>(&self, slot: Slot, state: &'s SlotState, wanted: Fitness) -> Result<&'s Lease, Lack> {
        let Some(lease) = &state.lease else {
            let hope = self.any_spare().map_err(|why| Lack::Vacant(slot, why))?;
            return Err(Lack::ForNow(format!("{hope} or another candidate to take slot {slot}")));
        };
        let node = &lease.node;
        Err(Lack::ForNow(match self.state.fitness(lease) {
            _ if (self.standing)(node.id) == Err(Exclusion::Offline) => format!("{node} to return or lose slot {slot}"),
            fitness if fitness >= wanted => return Ok(lease),
            Fitness::NotReady => format!("the copy on {node} to be ready"),
            _ => format!("the copy on {node} to stay ready"),
        }))
    }

    pub(super) fn all_serve(&self) -> Result<(), Lack> {
        self.state.wanted_slots().try_for_each(|(slot, state)| self.serving(slot, state, Fitness::Ready).map(drop))
    }

    pub(super) fn next_step(&self, Operation { task, moving, .. }: &Operation) -> Next {
        if let Some(last) = moving
            && let Some((slot, state)) = self.state.wanted_slots().find(|(slot, _)| *slot == last.slot)
        {
            if !self.state.has_ended(last.token) {
                return Err(format!("the copy on {} to stop", last.from));
            }
            // With no health check, a copy that is about to crash is ready too.
            let has_more = self.holdings().any(|(_, lease)| self.replaces(task, lease));
            let is_tested = matches!(task, Task::Rollout(_)) || matches!(task, Task::Restart(_)) && has_more;
            let wanted = if is_tested { Fitness::Proven } else { Fitness::Ready };
            match (self.serving(slot, state, wanted), task) {
                (Err(lack), _) => return lack.holds_up(task),
                (Ok(lease), Task::Move(_)) if lease.node == last.to => return Ok(Step::Finish),
                (Ok(lease), Task::Move(_)) => {
                    return Ok(Step::Fail(format!("{} did not take slot {slot}, and {} has it", last.to, lease.node)));
                }
                (Ok(_), _) => {}
            }
        }
        match task {
            Task::Move(planned) => self.prepare_move(planned),
            Task::Rollout(_) | Task::Rollback(_) => self.roll(task, EndReason::Rollout),
            Task::Restart(_) => self.roll(task, EndReason::Restart),
            Task::Start => self.all_serve().map_or_else(|lack| lack.holds_up(task), |()| Ok(Step::Finish)),
            Task::Stop => match (self.state.leases().next(), self.state.strays().next()) {
                (Some((_, lease)), _) => Err(format!("the copy on {} to stop", lease.node)),
                (None, Some((_, Lease { node, .. }))) => {
                    Ok(Step::Fail(format!("a copy may run on {node} until that node is heard from again")))
                }
                (None, None) => Ok(Step::Finish),
            },
        }
    }

    fn prepare_move(&self, planned: &Move) -> Next {
        let Move { slot, token, from, to, .. } = planned;
        if self.state.has_ended(*token) || !self.state.wants(*slot) {
            return Ok(Step::Fail(format!("{from} lost slot {slot} before it could hand it off")));
        }
        match self.obstacle_to(to) {
            Some(why) => Ok(Step::Fail(format!("{why}; nothing was stopped"))),
            None if self.readiness(to) == Readiness::Ready => Ok(Step::Move(planned.clone())),
            None => Err(format!("{to} to prepare the workload")),
        }
    }

    fn replaces(&self, task: &Task, lease: &Lease) -> bool {
        match *task {
            Task::Rollout(version) | Task::Rollback(version) => lease.version() != Some(version),
            Task::Restart(upto) => lease.token <= upto,
            Task::Move(_) | Task::Stop | Task::Start => false,
        }
    }

    /// Replaces copies one at a time, each on its own node unless it has to leave that.
    fn roll(&self, task: &Task, reason: EndReason) -> Next {
        let is_on_trial = matches!(task, Task::Rollout(_)) && self.state.fallback().is_some();
        let (mut moves, mut awaited) = (Vec::new(), None);
        for (slot, lease) in self.holdings().filter(|(_, lease)| self.replaces(task, lease)) {
            let is_unable = matches!(self.readiness(&lease.node), Readiness::Unable(_));
            let leaves = self.must_leave(&lease.node).is_some() || is_unable && task.changes_version() && !is_on_trial;
            let to = if leaves { self.any_spare() } else { Ok(&lease.node) };
            match to.map(|to| (to, self.readiness(to))) {
                Ok((to, Readiness::Ready)) => moves.push((moving(slot, lease, to, reason), self.state.fitness(lease))),
                Ok((to, Readiness::Pending)) => awaited = Some(format!("{to} to prepare the workload")),
                Ok((_, Readiness::Unable(why))) if is_on_trial => return Ok(Step::Fail(why)),
                Err(_) if is_on_trial && let Some(why) = self.nobody_is_able() => return Ok(Step::Fail(why)),
                Ok((_, Readiness::Unable(why))) | Err(why) if !task.changes_version() => return Ok(Step::Fail(why)),
                Ok((_, Readiness::Unable(why) | Readiness::Unfit(why))) | Err(why) => {
                    awaited = Some(format!("a way to replace the copy in slot {slot}, but {why}"));
                }
            }
        }
        // Every node is prepared first, so that a version that one of them cannot have stops nothing.
        awaited.map_or(Ok(()), Err)?;
        // A copy that is down costs nothing to replace, and may never be ready otherwise.
        match moves.into_iter().min_by_key(|(_, fitness)| *fitness != Fitness::NotReady) {
            Some((planned, Fitness::NotReady)) => Ok(Step::Move(planned)),
            Some((planned, _)) => {
                self.all_serve().map_or_else(|lack| lack.holds_up(task), |()| Ok(Step::Move(planned)))
            }
            None if is_on_trial => self.conclude_trial(),
            None => Ok(Step::Finish),
        }
    }

    /// Every copy that there is runs the new version.
    fn conclude_trial(&self) -> Next {
        let (mut is_proven, mut vacancy) = (false, None);
        for (slot, state) in self.state.wanted_slots() {
            match self.serving(slot, state, Fitness::Proven) {
                Ok(_) => is_proven = true,
                Err(Lack::ForNow(awaited)) => return Err(awaited),
                Err(vacant) => vacancy = Some(vacant),
            }
        }
        match vacancy.filter(|_| !is_proven) {
            Some(vacant) => self.nobody_is_able().map(Step::Fail).ok_or_else(|| vacant.awaited()),
            None => Ok(Step::Finish),
        }
    }

    /// For when no spare node can take a slot: whether the workload itself is to blame.
    fn nobody_is_able(&self) -> Option<String> {
        self.spares().find_map(|node| if let Readiness::Unable(why) = self.readiness(node) { Some(why) } else { None })
    }
}
