//! A leader's side of operations: committing what the planner decides, a few moves at a time.

use std::time::Duration;

use tenure_lease::audit::EndReason;
use tenure_lease::operation::{Move, Step};
use tenure_lease::planner::Stability;
use tenure_lease::{Command, Lease, PolicyState};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{Agent, PolicyGroup};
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
                    match &command {
                        Command::Advance { id, step: Step::Move(planned), .. }
                            if let Some(queue) = self.turns.queue_for(planned) =>
                        {
                            let in_turn = async {
                                let _turn = queue.acquire().await;
                                // The successor may have died in the meantime.
                                if plan().as_ref() == Ok(&command) {
                                    self.decree(policy, instance, command.clone()).await;
                                    _ = timeout(LONGEST_TURN, policy.state.until(|it| has_moved(it, planned))).await;
                                }
                            };
                            let is_over = |it: &PolicyState| it.operations().running().is_none_or(|it| it.id != *id);
                            let over = policy.state.until(|state| is_over(state).then_some(()));
                            tokio::select! { biased; () = over => {} () = in_turn => {} }
                        }
                        _ => self.decree(policy, instance, command).await,
                    }
                    _ = timeout(instance.timing.retry_every(), news.next()).await;
                }
                Err(Some(due)) => _ = timeout(due.since(clock.now()), news.next()).await,
                Err(None) => news.next().await,
            }
        }
    }
}

/// `Some` once the slot's next copy runs, or if the move was not committed.
fn has_moved(state: &PolicyState, planned: &Move) -> Option<()> {
    let runs = |lease: &Lease| state.condition(lease.node.id).is_some_and(|(_, it)| it.running == Some(lease.token));
    let is_done =
        state.leases().any(|(slot, lease)| slot == planned.slot && lease.token > planned.token && runs(lease));
    (is_done || state.operations().moving() != Some(planned)).then_some(())
}
