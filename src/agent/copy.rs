//! The copy under a holding: starting it, restarting it in place, and stopping it on purpose.

use std::sync::Arc;
use std::time::Duration;

use tenure_lease::audit::EndReason;
use tenure_lease::settings::RuntimeKind;
use tenure_lease::{Condition, Config, Exit, Failure, Fitness, Restarts, Revision, Timing};
use tokio::time::{sleep, timeout};

use super::placement::Placement;
use super::question::Query;
use super::route::Reach;
use super::tenure::Tenure;
use super::{Answer, Question, Stop};
use crate::runtime::{CopySpec, GuardError, RuntimeError};

/// It is `Unavailable` if the runtime is to blame, and not the workload.
enum Start {
    Running,
    Failed(RuntimeError),
    /// Not worth another try here. Ending the token makes sure that it never completes.
    Hung(RuntimeError),
}

impl Tenure<'_> {
    /// Returns when the holding should end for a reason of the copy's or the operator's.
    pub async fn keep_copy_running(&self, restarts: &mut Restarts) -> EndReason {
        let Placement { agent, policy, id, .. } = self.placement;
        let reason = tokio::select! {
            biased;
            reason = self.planned_stop() => reason,
            reason = self.run_and_restart(restarts) => match reason {
                EndReason::Unhealthy if self.placement.condition.borrow().running.is_some() => reason,
                _ => return reason,
            },
        };
        self.placement.update(|condition| condition.fitness = Fitness::NotReady);
        tracing::info!(group = %policy.id, token = %self.token, %reason, "stopping the copy");
        if reason != EndReason::Unhealthy {
            let route = policy.state.read(|state| state.config()?.settings.route.clone());
            self.placement.door.drain(route.unwrap_or_default().drain.0, agent.now()).await;
        }
        // The lease is still renewed, so the copy has all of its grace.
        let grace = policy.state.read(|state| Some(state.config()?.settings.stop_grace.0));
        agent.guard.terminate(*id);
        if timeout(grace.unwrap_or_default(), agent.guard.vacated(*id)).await.is_err() {
            self.kill_now(reason);
        }
        reason
    }

    async fn planned_stop(&self) -> EndReason {
        let Placement { agent, policy, .. } = self.placement;
        let mut stopping = agent.stopping.subscribe();
        tokio::select! {
            biased;
            _ = stopping.wait_for(|stop| *stop == Some(Stop::HostShutdown)) => EndReason::HostShutdown,
            reason = policy.state.until(|state| state.planned_stop(self.slot, self.token)) => reason,
            reason = self.planned_stop_unseen() => reason,
        }
    }

    /// A holder with a stalled disk, or no link to the leader, renews by way of other voters and gets no entries.
    async fn planned_stop_unseen(&self) -> EndReason {
        let Placement { agent, policy, .. } = self.placement;
        let last_entry = || policy.state.read(|state| Some(state.slots().nth(self.slot.0.into())?.1.changed));
        loop {
            let (before, pause) = (last_entry(), self.placement.timing().min(Timing::DEFAULT).ttl() / 2);
            sleep(self.placement.timing().renew_every() + pause).await;
            if last_entry() == before && agent.is_finalized() {
                let question = Question::Fresh(Query::PlannedStop(self.slot, self.token));
                let asking = Box::pin(agent.try_ask(policy.id, &question, Reach::LastWay));
                if let Ok(Some(Answer::PlannedStop(Some(reason)))) = timeout(pause, asking).await {
                    return reason;
                }
            }
        }
    }

    /// The settings of the version that this holding runs, which may not be the newest.
    async fn config(&self) -> Arc<Config> {
        let known = self.placement.policy.state.until(|state| {
            let claimed = || state.leases().find(|(_, lease)| lease.token == self.token)?.1.version();
            state.config_of(self.version.or_else(claimed)?).cloned()
        });
        known.await
    }

    async fn run_and_restart(&self, restarts: &mut Restarts) -> EndReason {
        let Placement { agent, id, .. } = self.placement;
        let config = self.config().await;
        let Some(copy) = self.placement.copy_of(&config) else { return EndReason::Unhealthy };
        // Only a copy that an earlier run of the agent started under this token is taken over as it is.
        let mut is_running =
            agent.guard.armed(*id).is_some_and(|armed| armed.token == self.token) && agent.guard.is_occupied(*id);
        loop {
            if !is_running {
                match self.arm().await {
                    Ok(()) => tracing::debug!(token = %self.token, "the watchdog is armed"),
                    Err(GuardError::Ended(_)) => return EndReason::LeaseExpired,
                    Err(error) => {
                        tracing::error!(policy = copy.policy, %error, "cannot arm the watchdog");
                        return EndReason::WatchdogLost;
                    }
                }
            }
            let start = if std::mem::take(&mut is_running) {
                Start::Running
            } else {
                self.start(&copy, restarts.start_within()).await
            };
            let reason = match start {
                Start::Failed(RuntimeError::Unavailable(_)) | Start::Hung(RuntimeError::Unavailable(_))
                    if copy.workload.runtime() == RuntimeKind::Docker && agent.is_finalized() =>
                {
                    EndReason::DaemonBusy
                }
                _ => EndReason::Unhealthy,
            };
            let (exit, is_hopeless) = match start {
                Start::Running => match self.watch(&config, &copy, restarts).await {
                    Ok(exit) => (exit, false),
                    Err(why) => (Exit { code: None, output: format!("it is unhealthy: {why}") }, true),
                },
                Start::Failed(error) => (Exit { code: None, output: error.to_string() }, false),
                Start::Hung(error) => (Exit { code: None, output: error.to_string() }, true),
            };
            // The watchdog's own SIGTERM is no failure of the workload.
            if agent.guard.armed(*id).is_none() {
                return EndReason::LeaseExpired;
            }
            self.note_failure(&copy, config.version, exit);
            let Some(pause) = restarts.failed(is_hopeless) else { return reason };
            sleep(pause).await;
            // Somebody may have removed the container. If this fails, the start says why.
            _ = timeout(restarts.start_within(), agent.prepare(&copy)).await;
        }
    }

    async fn start(&self, copy: &CopySpec, within: Duration) -> Start {
        let Placement { agent, id, .. } = self.placement;
        let runtime = match agent.runtime(copy) {
            Ok(runtime) => runtime,
            Err(error) => return Start::Failed(error),
        };
        // A hung start looks the same whether dockerd hangs or, say, the workload's volume does.
        let overdue = async {
            let asking = async {
                sleep(within / 2).await;
                timeout(within / 2, runtime.answers()).await
            };
            let (answers, ()) = tokio::join!(asking, sleep(within));
            let why = format!("{} did not start the copy within {within:?}", copy.workload.runtime());
            if answers == Ok(true) { RuntimeError::Refused(why) } else { RuntimeError::Unavailable(why) }
        };
        let started = tokio::select! {
            biased;
            started = runtime.start(copy, self.slot, self.token) => started,
            error = overdue => return Start::Hung(error),
        };
        match started {
            Ok(()) => {
                tracing::info!(policy = copy.policy, token = %self.token, "the copy has started");
                Start::Running
            }
            // What is in the gate may be the container runtime, stuck halfway, and not the workload.
            Err(error) if agent.guard.is_occupied(*id) => match timeout(within, agent.guard.vacated(*id)).await {
                Ok(()) => Start::Failed(error),
                Err(_) => Start::Hung(error),
            },
            Err(error) => Start::Failed(error),
        }
    }

    /// Returns how the copy exited, or why it is unhealthy while it still runs.
    async fn watch(&self, config: &Config, copy: &CopySpec, restarts: &mut Restarts) -> Result<Exit, String> {
        let Placement { agent, id, .. } = self.placement;
        self.placement.update(|condition| condition.running = Some(self.token));
        tokio::select! {
            biased;
            () = agent.guard.vacated(*id) => {}
            why = Box::pin(self.follow_health(config, copy, restarts)) => return Err(why),
        }
        self.placement.update(Condition::copy_is_gone);
        Ok(match agent.runtime(copy) {
            Ok(runtime) => runtime.exited(copy).await,
            Err(error) => Exit { code: None, output: error.to_string() },
        })
    }

    fn note_failure(&self, copy: &CopySpec, version: Revision, exit: Exit) {
        let exit = exit.fit_to_show(copy.workload.env());
        tracing::warn!(policy = copy.policy, code = exit.code, output = ?exit.output, "the copy failed");
        let failure = Failure { at: self.placement.agent.node.presence.wall(), token: self.token, version, exit };
        self.placement.update(|condition| condition.failure = Some(failure));
    }
}
