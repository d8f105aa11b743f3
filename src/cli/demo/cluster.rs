//! The demo's three nodes, made with the same commands that a user would type.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, bail, ensure};
use tempfile::TempDir;
use tenure_client::Client;
use tenure_client::types::JoinTokenRequest;
use tenure_watchdog::{Process, RunDir};
use tokio::process::{Child, Command};

use super::{PATIENCE, until};

pub const NAMES: [&str; 3] = ["a", "b", "c"];

pub struct Cluster {
    data: TempDir,
    run: TempDir,
    agents: BTreeMap<&'static str, Child>,
}

impl Cluster {
    pub fn new() -> anyhow::Result<Self> {
        let in_dir = |dir: &Path| {
            let made = tempfile::Builder::new().prefix("tenure-demo-").tempdir_in(dir);
            made.with_context(|| format!("cannot make a directory in {}", dir.display()))
        };
        Ok(Self { data: in_dir(&std::env::temp_dir())?, run: in_dir(Path::new("/dev/shm"))?, agents: BTreeMap::new() })
    }

    pub fn dir(&self) -> &Path {
        self.data.path()
    }

    fn run_dir(&self, name: &str) -> PathBuf {
        self.run.path().join(name)
    }

    pub fn client(&self, name: &str) -> anyhow::Result<Client> {
        Ok(Client::local(&self.dir().join(name))?)
    }

    fn tenure(&self, name: &str) -> anyhow::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.env("TENURE_DATA_DIR", self.dir().join(name)).env("TENURE_RUN_DIR", self.run_dir(name));
        // In a group of its own, so that Ctrl-C reaches only the demo, which then cleans up in order.
        command.stdin(Stdio::null()).process_group(0).kill_on_drop(true);
        Ok(command)
    }

    pub async fn start(&mut self) -> anyhow::Result<()> {
        for name in NAMES {
            let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
            let mut make = self.tenure(name)?;
            if self.agents.is_empty() {
                make.arg("init");
            } else {
                let token = self.client(NAMES[0])?.create_join_token(&JoinTokenRequest::default()).await?;
                make.arg("join").env("TENURE_JOIN_TOKEN", token.token);
            }
            let made = make.args(["--name", name, "--host-id", name, "--advertise", &address]).output().await?;
            ensure!(made.status.success(), "cannot make node {name}: {}", String::from_utf8_lossy(&made.stderr));

            let log = self.dir().join(format!("{name}.log"));
            let mut agent = self.tenure(name)?;
            agent
                .args(["agent", "--runtime", "process", "--listen", &address])
                .stdout(Stdio::null())
                .stderr(File::create(&log)?);
            let (client, count) = (self.client(name)?, self.agents.len() + 1);
            let agent = self.agents.entry(name).or_insert(agent.spawn()?);
            until("the nodes to meet", PATIENCE, async || {
                if agent.try_wait()?.is_some() {
                    bail!("node {name} did not start: {}", fs::read_to_string(&log)?);
                }
                let online =
                    client.nodes().await.map(|list| list.nodes.iter().filter(|node| node.excluded.is_none()).count());
                Ok(online.ok().filter(|&online| online == count))
            })
            .await?;
        }
        Ok(())
    }

    pub async fn kill_agent(&mut self, name: &str) -> anyhow::Result<()> {
        Ok(self.agents.get_mut(name).context("no such node")?.kill().await?)
    }

    /// A watchdog whose run directory is removed kills what it guards, removes its cgroups, and exits.
    pub async fn remove(mut self) -> anyhow::Result<()> {
        let mut watchdogs = Vec::new();
        for (name, mut agent) in std::mem::take(&mut self.agents) {
            agent.kill().await?;
            let run_dir = RunDir::locate(self.dir(), Some(&self.run_dir(name)))?;
            watchdogs.extend(run_dir.watchdog()?.map(Process::pin).transpose()?.flatten());
        }
        until("the run directories to go", PATIENCE, async || {
            // A watchdog may be writing a file just then.
            _ = fs::remove_dir_all(self.run.path());
            Ok((!self.run.path().exists()).then_some(()))
        })
        .await?;
        until("the watchdogs to exit", PATIENCE, async || Ok(watchdogs.iter().all(Process::has_exited).then_some(())))
            .await?;
        Ok(self.data.close()?)
    }
}
