//! Keeps a watchdog running. One that is merely stopped still has its lock, and is left alone.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Weak;
use std::time::Duration;

use anyhow::{Context, bail};
use tenure_watchdog::{NodeCgroup, RunDir, at, now};
use tokio::process::{Child, Command};
use tokio::time::sleep;

use super::guard::HostGuard;

const CHECK_EVERY: Duration = Duration::from_millis(200);
const FIRST_SIGN_WITHIN: Duration = Duration::from_secs(2);

/// On a thread of its own, because loading the program waits on a disk.
pub(super) async fn spawn(mut command: Command) -> io::Result<Child> {
    command.env_clear().current_dir("/");
    tokio::task::spawn_blocking(move || command.spawn().map_err(at(command.as_std().get_program()))).await?
}

pub(super) struct Supervisor {
    pub program: PathBuf,
    pub data_dir: PathBuf,
    pub run_dir: RunDir,
    pub cgroup: Option<NodeCgroup>,
}

impl Supervisor {
    /// Starts a watchdog if there is none, and gives it a moment for its first sign of life.
    pub async fn ensure(&self) -> anyhow::Result<()> {
        if self.run_dir.watchdog()?.is_some() {
            return Ok(());
        }
        let log = self.run_dir.log();
        let output = File::options().create(true).append(true).mode(0o600).open(&log).map_err(at(&log));
        let output = output.context("cannot use the run directory; if it was removed, restart the agent")?;
        let mut command = Command::new(&self.program);
        command.arg("--data-dir").arg(&self.data_dir).arg("--run-dir").arg(self.run_dir.path());
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(output);
        let started = now();
        let mut child = spawn(command).await.context("cannot start the watchdog")?;
        tracing::info!(pid = child.id(), log = %log.display(), "started the watchdog");
        if let Err(error) = self.shelter(&child).await {
            let cure = "run tenure-watchdog as a service of its own";
            tracing::warn!(%error, cure, "stopping the agent's service may kill the watchdog too");
        }
        while self.run_dir.last_sign_of_life() < Some(started) && now().since(started) < FIRST_SIGN_WITHIN {
            // It may have lost a race with one that systemd started.
            if let Some(status) = child.try_wait()?
                && self.run_dir.watchdog()?.is_none()
            {
                let said = std::fs::read_to_string(&log).unwrap_or_default();
                bail!("the watchdog ended at once ({status}): {}", said.lines().last().unwrap_or_default());
            }
            sleep(Duration::from_millis(2)).await;
        }
        tokio::spawn(async move { child.wait().await });
        Ok(())
    }

    /// Off the async threads: the kernel takes milliseconds to move a process.
    async fn shelter(&self, watchdog: &Child) -> io::Result<()> {
        let no_cgroup = || io::Error::other("there is no writable cgroup to move it to");
        let (cgroup, pid) = self.cgroup.clone().zip(watchdog.id()).ok_or_else(no_cgroup)?;
        tokio::task::spawn_blocking(move || cgroup.shelter_watchdog(pid)).await?
    }

    pub async fn run_while_in_use(self, guard: Weak<HostGuard>) {
        let mut pause = CHECK_EVERY;
        loop {
            sleep(pause).await;
            if guard.strong_count() == 0 {
                return;
            }
            pause = match self.ensure().await {
                Ok(()) => CHECK_EVERY,
                Err(error) => {
                    tracing::error!(error = format!("{error:#}"), "there is no watchdog");
                    Duration::from_secs(5).min(pause * 2)
                }
            };
        }
    }
}
