//! How operations begin, go on and end in the log.

use super::{Lease, PolicyState};
use crate::audit::{Action, Details};
use crate::operation::{Ending, Step, Task};
use crate::{Exit, Rejection, Revision, Slot, WallTime};

impl PolicyState {
    pub(super) fn begin(
        &mut self,
        at: WallTime,
        id: u64,
        task: &Task,
        actor: Option<&str>,
        note: Option<&str>,
    ) -> Result<(), Rejection> {
        if self.operations.get(id).is_some_and(|known| known.task == *task && known.actor.as_deref() == actor) {
            return Ok(());
        }
        if self.deleting {
            return Err(Rejection::Deleting);
        }
        if id != self.operations.next_id() || self.operations.running().is_some() && *task != Task::Stop {
            return Err(Rejection::Outdated);
        }
        match task {
            Task::Stop => {
                self.end_operation(at, Some("the policy was stopped".into()));
                (self.stopped, self.promoted) = (true, Vec::new());
            }
            Task::Start => self.stopped = false,
            Task::Move(planned) => self.promoted.retain(|&node| node != planned.to.id),
            Task::Rollout(version) | Task::Rollback(version) if !self.is_present(*version) => {
                return Err(Rejection::Outdated);
            }
            Task::Rollout(_) | Task::Rollback(_) | Task::Restart(_) => {}
        }
        self.operations.begin(task.clone(), actor.map(str::to_owned), note.map(str::to_owned), at);
        if actor.is_some() {
            self.note_request(at, task.kind(), task.to_string(), actor, note);
        }
        Ok(())
    }

    pub(super) fn note_request(
        &mut self,
        at: WallTime,
        kind: String,
        what: String,
        actor: Option<&str>,
        note: Option<&str>,
    ) {
        let note = note.map(str::to_owned);
        let details = Details { operation: Some(kind), message: Some(what), note, ..Details::default() };
        self.record(at, Action::OperationRequested, actor, details);
    }

    pub(super) fn advance(&mut self, at: WallTime, id: u64, base: Revision, step: &Step) -> Result<(), Rejection> {
        // A move is only ever followed by another once its holding has ended.
        let is_free = self.operations.moving().is_none_or(|last| self.has_ended(last.token));
        let is_current = base == self.revision();
        let operation = self.operations.running_mut().filter(|operation| operation.id == id && is_current);
        let operation = operation.ok_or(Rejection::Outdated)?;
        match (step, &operation.task) {
            (Step::Move(planned), _) if is_free => operation.moving = Some(planned.clone()),
            (Step::Move(_), _) => return Err(Rejection::Outdated),
            (Step::Finish, &Task::Rollout(version)) => {
                // With nothing to fall back on, the rollout did not wait to see the version work.
                self.good = self.good.and(Some(version));
                self.end_operation(at, None);
            }
            (Step::Finish, _) => self.end_operation(at, None),
            (Step::Fail(why), Task::Rollout(_)) => self.fail_rollout(at, why),
            (Step::Fail(why), _) => self.end_operation(at, Some(why.clone())),
        }
        Ok(())
    }

    /// A holder has given its slot up because its copy kept failing.
    pub(super) fn given_up(&mut self, at: WallTime, slot: Slot, lease: &Lease, exit: Option<&Exit>) {
        let why = format!("the copy on {} {}", lease.node, exit.map_or("failed".to_owned(), Exit::summary));
        let is_awaited = self.operations.running().is_some_and(|operation| {
            operation.task == Task::Start || operation.moving.as_ref().is_some_and(|planned| planned.slot == slot)
        });
        match lease.version() {
            Some(version) if self.is_present(version) && self.fallback().is_some() && !self.deleting => {
                if self.operations.running().is_none() {
                    self.operations.begin(Task::Rollout(version), None, None, at);
                }
                self.fail_rollout(at, &why);
            }
            _ if is_awaited => self.end_operation(at, Some(why)),
            _ => return,
        }
        self.slots[usize::from(slot.0)].is_open_to_all = self.modes.mode.retains();
    }

    fn fail_rollout(&mut self, at: WallTime, why: &str) {
        let cure = self.fallback().map(|good| format!("; the workload of revision {} is put back", good.version));
        self.end_operation(at, Some(format!("{why}{}", cure.unwrap_or_default())));
        self.roll_back(at);
    }

    pub(super) fn end_operation(&mut self, at: WallTime, failure: Option<String>) {
        let Some(operation) = self.operations.running_mut() else { return };
        operation.ending = Some(Ending { at, failure: failure.clone() });
        if failure.is_some() {
            let details = Details { operation: Some(operation.task.kind()), message: failure, ..Details::default() };
            self.record(at, Action::OperationFailed, None, details);
        }
    }
}
