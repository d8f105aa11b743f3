//! A leader's side of operations: committing what the planner decides, a few moves at a time.

use std::pin::pin;
use std::time::Duration;

use futures::future::OptionFuture;
use tenure_lease::audit::EndReason;
use tenure_lease::operation::{Move, Step, Task};
use tenure_lease::planner::Stability;
use tenure_lease::{Command, Lease, PolicyState};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Agent, PolicyGroup};
use crate::catalog::Drainer;
use crate::group::Instance;

const MOVES_AT_ONCE: usize = 4;
/// A copy that takes its time to stop costs nothing meanwhile.
const LONGEST_TURN: Duration = Duration::from_secs(2);

/// One drain can call for a thousand moves. All at once, they would hold renewals up until leases ran out.
pub(super) struct Turns {
    moves: Semaphore,
    failbacks: Semaphore,
}

impl Default for Turns {
    fn default() -> Self {
        Self { moves: Semaphore::new(MOVES_AT_ONCE), failbacks: Semaphore::new(MOVES_AT_ONCE) }
    }
}

impl Turns {
    /// `None` for a move that somebody asked for by name.
    fn queue_for(&self, planned: &Move) -> Option<&Semaphore> {
        match planned.reason {
            EndReason::Handoff | EndReason::Restart => None,
            EndReason::Failback => Some(&self.failbacks),
            _ => Some(&self.moves),
        }
    }
}

impl Agent {
    pub(super) async fn carry_operations_out(&self, policy: &PolicyGroup, instance: &Instance) {
        let (mut news, mut stability, clock) = (self.news(&policy.state), Stability::default(), &self.node.clock);
        let mut plan = || self.consider(policy, |it| it.plan(&mut stability, clock.now())).unwrap_or(Err(None));
        // Until then this replica may not have applied all that earlier leaders did.
        while !instance.confirm_leadership().await {
            tokio::time::sleep(instance.timing.retry_every()).await;
        }
        loop {
            match plan() {
                Ok(command) => {
                    let is_still_planned = || plan().as_ref() == Ok(&command);
                    self.carry_out(policy, instance, &command, is_still_planned).await;
                    _ = timeout(instance.timing.retry_every(), news.next()).await;
                }
                Err(Some(due)) => _ = timeout(due.since(clock.now()), news.next()).await,
                Err(None) => news.next().await,
            }
        }
    }

    async fn carry_out(
        &self,
        policy: &PolicyGroup,
        instance: &Instance,
        command: &Command,
        is_still_planned: impl FnOnce() -> bool,
    ) {
        match command {
            Command::Advance { id, step: Step::Move(planned), .. } => {
                let is_over = |it: &PolicyState| it.operations().running().is_none_or(|it| it.id != *id);
                tokio::select! {
                    biased;
                    () = policy.state.until(|state| is_over(state).then_some(())) => {}
                    () = self.move_in_turn(policy, instance, command, planned, is_still_planned) => {}
                }
            }
            Command::Begin { id, task: task @ Task::Move(planned), .. } if planned.reason == EndReason::Drain => {
                let by = self.read_catalog(|catalog| Some(catalog.nodes().get(&planned.from.id)?.drained_by.clone()));
                let Drainer { actor, note } = by.unwrap_or_default();
                self.decree(policy, instance, Command::Begin { id: *id, task: task.clone(), actor, note }).await;
            }
            _ => self.decree(policy, instance, command.clone()).await,
        }
    }

    async fn move_in_turn(
        &self,
        policy: &PolicyGroup,
        instance: &Instance,
        command: &Command,
        planned: &Move,
        is_still_planned: impl FnOnce() -> bool,
    ) {
        let turn = OptionFuture::from(self.turns.queue_for(planned).map(Semaphore::acquire)).await;
        let mut moving = pin!(async {
            // The successor may have died in the meantime.
            if self.is_still_prepared(planned.to.id, policy.id, instance.timing).await && is_still_planned() {
                self.decree(policy, instance, command.clone()).await;
            }
        });
        if let Some(_turn) = turn {
            let ends = Instant::now() + LONGEST_TURN;
            if timeout_at(ends, &mut moving).await.is_ok() {
                _ = timeout_at(ends, policy.state.until(|it| has_moved(it, planned))).await;
                return;
            }
        }
        moving.await;
    }
}

/// `Some` once the slot's next copy runs, or if the move was not committed.
fn has_moved(state: &PolicyState, planned: &Move) -> Option<()> {
    let runs = |lease: &Lease| state.condition(lease.node.id).is_some_and(|(_, it)| it.running == Some(lease.token));
    let is_done =
        state.leases().any(|(slot, lease)| slot == planned.slot && lease.token > planned.token && runs(lease));
    (is_done || state.operations().moving() != Some(planned)).then_some(())
}
