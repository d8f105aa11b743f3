//! The demo's three nodes, made with the same commands that a user would type.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use anyhow::{Context, bail, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};
use tenure_client::Client;
use tenure_client::types::JoinTokenRequest;
use tokio::process::{Child, Command};

use super::scratch::Scratch;
use super::{PATIENCE, until};

pub const NAMES: [&str; 3] = ["a", "b", "c"];

/// Becomes `tenure ARGUMENTS`, but dies with the demo, even if that is killed and cannot clean up.
pub fn tethered(arguments: &[OsString]) -> anyhow::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    Err(std::process::Command::new(std::env::current_exe()?).args(arguments).exec().into())
}

/// Dropping it kills the agents.
pub struct Cluster<'a> {
    scratch: &'a Scratch,
    agents: BTreeMap<&'static str, Child>,
}

impl<'a> Cluster<'a> {
    pub fn new(scratch: &'a Scratch) -> Self {
        Self { scratch, agents: BTreeMap::new() }
    }

    pub fn client(&self, name: &str) -> anyhow::Result<Client> {
        Ok(Client::local(&self.scratch.file(name))?)
    }

    fn tenure(&self, name: &str) -> anyhow::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["demo-tethered", "--"]);
        // These are meant for the user's own node.
        for (variable, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"TENURE_")) {
            command.env_remove(variable);
        }
        command.env("TENURE_DATA_DIR", self.scratch.file(name)).env("TENURE_RUN_DIR", self.scratch.run_dir(name));
        command.envs(self.scratch.cgroup().map(|cgroup| ("TENURE_CGROUP", cgroup)));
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

            let log = self.scratch.file(&format!("{name}.log"));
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
}
