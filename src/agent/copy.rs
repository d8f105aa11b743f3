//! The copy under a holding: starting it, restarting it in place, and stopping it on purpose.

use std::time::Duration;

use tenure_lease::audit::EndReason;
use tenure_lease::{Exit, Failure, Restarts, Revision};

use super::Stop;
use super::placement::Placement;
use super::tenure::Tenure;
use crate::runtime::{CopySpec, GuardError};

enum Start {
    Running,
    Failed(String),
    /// Not worth another try here. Ending the token makes sure that it never completes.
    Hung(String),
}

impl Tenure<'_> {
    /// Returns when the holding should end for a reason of the copy's or the operator's.
    pub async fn keep_copy_running(&self, restarts: &mut Restarts) -> EndReason {
        let Placement { agent, policy, id, .. } = self.placement;
        let reason = tokio::select! {
            biased;
            reason = self.planned_stop() => reason,
            reason = self.run_and_restart(restarts) => return reason,
        };
        tracing::info!(group = %policy.id, token = %self.token, %reason, "stopping the copy");
        // The lease is still renewed, so the copy has all of its grace.
        let grace = policy.state.read(|state| Some(state.config()?.settings.stop_grace.0));
        agent.guard.terminate(*id);
        if tokio::time::timeout(grace.unwrap_or_default(), agent.guard.vacated(*id)).await.is_err() {
            self.kill_now(reason);
        }
        reason
    }

    async fn planned_stop(&self) -> EndReason {
        let Placement { agent, policy, id, .. } = self.placement;
        let mut news = agent.news(&policy.state);
        let mut stopping = agent.stopping.subscribe();
        loop {
            if *stopping.borrow_and_update() == Some(Stop::HostShutdown) {
                return EndReason::HostShutdown;
            }
            let reason = agent.consider(policy, |situation| {
                let (_, lease) = situation.state.lease_of(id.node).filter(|(_, lease)| lease.token == self.token)?;
                situation.planned_stop(id.node, lease.claim?.version)
            });
            if let Some(reason) = reason.flatten() {
                return reason;
            }
            tokio::select! { biased; () = news.next() => {} _ = stopping.changed() => {} }
        }
    }

    async fn run_and_restart(&self, restarts: &mut Restarts) -> EndReason {
        let Placement { agent, policy, id, .. } = self.placement;
        policy.state.until(|state| state.config().map(drop)).await;
        let Some((version, copy)) = self.placement.copy() else { return EndReason::Unhealthy };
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
            let is_hung = matches!(start, Start::Hung(_));
            let exit = match start {
                Start::Running => self.watch(&copy, restarts).await,
                Start::Failed(output) | Start::Hung(output) => Exit { code: None, output },
            };
            // The watchdog's own SIGTERM is no failure of the workload.
            if agent.guard.armed(*id).is_none() {
                return EndReason::LeaseExpired;
            }
            self.note_failure(&copy, version, exit);
            let Some(pause) = restarts.failed(is_hung) else { return EndReason::Unhealthy };
            tokio::time::sleep(pause).await;
            // Somebody may have removed the container. If this fails, the start says why.
            _ = tokio::time::timeout(restarts.start_within(), agent.prepare(&copy)).await;
        }
    }

    async fn start(&self, copy: &CopySpec, within: Duration) -> Start {
        let Placement { agent, id, .. } = self.placement;
        let starting = async { agent.runtime(copy)?.start(copy, self.slot, self.token).await };
        match tokio::time::timeout(within, starting).await {
            Ok(Ok(())) => {
                tracing::info!(policy = copy.policy, token = %self.token, "the copy has started");
                Start::Running
            }
            // What is in the gate may be the container runtime, stuck halfway, and not the workload.
            Ok(Err(error)) if agent.guard.is_occupied(*id) => {
                match tokio::time::timeout(within, agent.guard.vacated(*id)).await {
                    Ok(()) => Start::Failed(error.to_string()),
                    Err(_) => Start::Hung(error.to_string()),
                }
            }
            Ok(Err(error)) => Start::Failed(error.to_string()),
            Err(_) => Start::Hung(format!("{} did not start the copy within {within:?}", copy.workload.runtime())),
        }
    }

    async fn watch(&self, copy: &CopySpec, restarts: &mut Restarts) -> Exit {
        let Placement { agent, id, .. } = self.placement;
        self.placement.update(|condition| condition.running = Some(self.token));
        if tokio::time::timeout(Restarts::STEADY_AFTER, agent.guard.vacated(*id)).await.is_err() {
            *restarts = Restarts::default();
            self.placement.update(|condition| condition.failure = None);
            agent.guard.vacated(*id).await;
        }
        self.placement.update(|condition| condition.running = None);
        match agent.runtime(copy) {
            Ok(runtime) => runtime.exited(copy).await,
            Err(error) => Exit { code: None, output: error.to_string() },
        }
    }

    fn note_failure(&self, copy: &CopySpec, version: Revision, exit: Exit) {
        let exit = exit.fit_to_show(copy.workload.env());
        tracing::warn!(policy = copy.policy, code = exit.code, output = ?exit.output, "the copy failed");
        let failure = Failure { at: self.placement.agent.node.presence.wall(), token: self.token, version, exit };
        self.placement.update(|condition| condition.failure = Some(failure));
    }
}
