//! The side of `tenure run` that keeps its command inside the lease, as `agent/tenure.rs` does a copy.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tenure_client::Guard as Lease;
use tenure_client::types::RunPlace;
use tenure_lease::audit::EndReason;
use tenure_lease::{PlacementId, Pulse, Slot, Timing, Token};
use tenure_watchdog::{Gate, RunDir, now};
use tokio::process::{Child, Command};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::guard::HostGuard;
use super::{Armed, Guard, GuardError, Neighbours, runs};

/// Tokio's timer does not count suspend, and neither a lost watchdog nor a pause is announced.
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// The agent removes the placement once this is gone.
pub struct Wrapper {
    guard: HostGuard,
    id: PlacementId,
    helper: PathBuf,
    lock: File,
}

pub enum Ending {
    Exited(ExitStatus),
    Fenced(EndReason),
}

impl Wrapper {
    pub fn open(place: &RunPlace) -> anyhow::Result<Self> {
        ensure!(
            !Gate::encloses_this_process()?,
            "this already runs under a lease, and a command in a gate of its own would outlive that one; \
             take the second lease through the API"
        );
        let (id, path) = (place.placement_id.parse()?, Path::new(&place.run_dir));
        // The watchdog could neither read another user's records nor be sure to kill that user's processes.
        let run_dir = RunDir::locate(path, Some(path)).map_err(|error| {
            anyhow::anyhow!("run this as the agent's user and outside any container, to share its watchdog ({error})")
        })?;
        let lock = runs::lock(&run_dir.placement(id)).context("cannot reach the agent's run directory")?;
        let helper = Neighbours::find()?.watchdog;
        ensure!(helper.is_file(), "{} is missing; install it beside tenure", helper.display());
        let lock = lock.context("the agent has taken the placement back; try again")?;
        Ok(Self { guard: HostGuard::beside_the_agent(run_dir), id, helper, lock })
    }

    pub fn watchdog_is_prompt(&self) -> bool {
        self.guard.watchdog_is_prompt()
    }

    /// Whatever the result, nothing of the command is left when this returns, and nothing can start any more.
    pub async fn run(
        &self,
        lease: &Lease,
        words: &[OsString],
        env: Vec<(&str, String)>,
        [signals, typed]: [&mut mpsc::UnboundedReceiver<Signal>; 2],
    ) -> anyhow::Result<Ending> {
        lease.renew_after_loss();
        let running = async {
            // A pause before the lease was granted does not shorten it.
            let frozen = self.frozen_for()?;
            ensure!(self.lock.metadata()?.nlink() > 0, "the gate was removed while the agent was away; try again");
            let deadline = lease.standings().borrow().deadline.context("the lease has no deadline")?;
            let armed = self.guard.arm(self.id, Armed { slot: Slot::default(), token: lease.token(), deadline });
            armed.await.context("the watchdog did not let the command in; is it running?")?;
            if let Ok(signal) = typed.try_recv().or_else(|_| signals.try_recv()) {
                return Ok(Ending::Exited(ExitStatus::from_raw(signal.as_raw())));
            }
            let child = self.start(lease.token(), words, env).context("cannot start the command")?;
            self.supervise(lease, child, frozen, signals).await
        };
        let ending = running.await;
        let mut ended = std::pin::pin!(self.guard.end(self.id, lease.token()));
        if timeout(Duration::from_secs(1), &mut ended).await.is_err() {
            eprintln!("tenure run: the command was killed and is still there; the lease is kept until it has gone");
            ended.await;
        }
        ending
    }

    fn frozen_for(&self) -> std::io::Result<Duration> {
        runs::frozen_for(&self.guard.run_dir.placement(self.id))
    }

    fn start(&self, token: Token, words: &[OsString], env: Vec<(&str, String)>) -> std::io::Result<Child> {
        let lease_file = self.guard.run_dir.placement(self.id).lease_dir().join(tenure_watchdog::LEASE_FILE);
        let mut command = Command::new(&self.helper);
        command.arg("wrapped").arg(self.guard.run_dir.path()).args([self.id.to_string(), token.to_string()]);
        command.arg("--").args(words).envs(env);
        command.env("TENURE_TOKEN", token.to_string()).env("TENURE_LEASE_FILE", lease_file).spawn()
    }

    /// Returns when the command has exited, or is due to be killed.
    async fn supervise(
        &self,
        lease: &Lease,
        mut child: Child,
        mut frozen: Duration,
        signals: &mut mpsc::UnboundedReceiver<Signal>,
    ) -> anyhow::Result<Ending> {
        let (mut standings, mut pulse) = (lease.standings(), Pulse::default());
        let look_every = LOOK_EVERY.min(Timing::from(Duration::from_millis(lease.grant().ttl_ms)).retry_every());
        let mut exit = None;
        loop {
            if let Some(lost) = self.frozen_for()?.checked_sub(frozen).filter(|lost| !lost.is_zero()) {
                frozen += lost;
                lease.was_frozen_for(lost);
            }
            if pulse.is_lost(self.guard.watchdog_silence(), now()) {
                lease.abandon(EndReason::WatchdogLost);
            }
            lease.is_valid();
            let standing = *standings.borrow_and_update();
            let deadline = standing.deadline.context("the lease has no deadline")?;
            match self.guard.set_deadline(self.id, lease.token(), deadline) {
                // The watchdog's deadline can have passed just before a renewal came back.
                Err(GuardError::Ended(_)) if standing.ended.is_none() => {
                    lease.abandon(EndReason::LeaseExpired);
                    continue;
                }
                // If it cannot be told, it keeps an earlier deadline, and the lease ends with that.
                _ => {}
            }
            let wake_at = match (standing.ended, exit) {
                (None, Some(status)) => return Ok(Ending::Exited(status)),
                (None, None) => deadline.term_at,
                (Some(reason), _) if exit.is_some() || now() >= deadline.kill_at => return Ok(Ending::Fenced(reason)),
                (Some(_), _) => {
                    self.guard.terminate(self.id);
                    deadline.kill_at
                }
            };
            tokio::select! {
                biased;
                status = child.wait() => exit = Some(status?),
                _ = standings.changed() => {}
                Some(signal) = signals.recv() => {
                    // It has not been waited for, so the number is still its own.
                    if let Some(pid) = child.id().and_then(|pid| Pid::from_raw(pid.cast_signed())) {
                        _ = kill_process(pid, signal);
                    }
                }
                () = sleep(wake_at.since(now()).min(look_every)) => {}
            }
        }
    }
}
