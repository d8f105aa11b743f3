//! The I/O around [`Upgrade`]: looking at the cluster, recording each step, and only then running a command.

mod board;
pub mod survey;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use tenure_client::Error;
use tenure_client::types::Node;
use tenure_lease::controller::upgrade::{Phase, RunBy, Upgrade};
use tenure_lease::{Span, WallTime};
use tokio::process::Command;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::{Instant, sleep};

use super::Agents;
use super::trouble::Trouble;
use crate::daemon::Address;
pub use board::Board;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const IDLE_FOR: Span = Span(Duration::from_secs(10));

/// A node, and how its command ended.
type Exit = (String, Result<(), String>);

/// Outlasts the lease, so that a command's end is recorded even if the agent that it restarted was this process's own.
pub struct Runner<'a> {
    agents: &'a Agents,
    /// Empty if there is none.
    command: Vec<OsString>,
    id: String,
    /// Each node and time at which it became `Updating`.
    started: RefCell<BTreeSet<(String, WallTime)>>,
    exits: (mpsc::UnboundedSender<Exit>, Mutex<mpsc::UnboundedReceiver<Exit>>),
    unreported: watch::Sender<usize>,
}

pub fn random_id() -> String {
    format!("{:016x}", rand::random::<u64>())
}

impl<'a> Runner<'a> {
    pub fn new(agents: &'a Agents, command: Vec<OsString>) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        let (started, unreported) = Default::default();
        Self { agents, command, id: random_id(), started, exits: (sender, Mutex::new(receiver)), unreported }
    }

    /// Carries out the upgrade `only`, or else all that are left to the controller. It can be dropped at any point.
    pub async fn conduct(&self, only: Option<&str>) {
        let (mut board, mut trouble, mut wait) = (Board::new(self.agents), Trouble::with("upgrade"), None);
        loop {
            let began = Instant::now();
            let is_busy = trouble.outlast(self.step(&mut board, only, wait).await).await != Some(false);
            // A look at a thousand groups is not cheap.
            sleep(if wait.is_some() { LOOK_EVERY } else { LOOK_EVERY.max(began.elapsed()) }).await;
            wait = (!is_busy).then_some(IDLE_FOR);
        }
    }

    /// False if there is nothing to do.
    async fn step(&self, board: &mut Board<'_>, only: Option<&str>, wait: Option<Span>) -> Result<bool, Error> {
        let Some(mut upgrade) = board.read(wait).await? else { return Ok(false) };
        // The last step may have been recorded without this process hearing of it.
        self.start_commands(&upgrade).await?;
        if !upgrade.is_running() || !only.map_or(upgrade.run_by == RunBy::Controller, |id| id == upgrade.id) {
            return Ok(false);
        }
        if self.command.is_empty() {
            let why = "the active controller has no --upgrade-command; give it one, or name a command after `--`";
            upgrade.fail(why, WallTime::now());
        } else {
            let survey = self.agents.ask(async |client| survey::take(client, &upgrade).await).await?;
            upgrade.advance(&survey, &self.id, WallTime::now());
        }
        board.propose(upgrade).await?;
        if let Some(recorded) = board.read(None).await? {
            self.start_commands(&recorded).await?;
        }
        Ok(true)
    }

    async fn start_commands(&self, upgrade: &Upgrade) -> Result<(), Error> {
        for update in &upgrade.nodes {
            let (name, turn) = (&update.node_id, (update.node_id.clone(), update.since));
            let is_mine = update.update_phase == Phase::Updating && update.runner.as_ref() == Some(&self.id);
            if !is_mine || self.started.borrow().contains(&turn) {
                continue;
            }
            let nodes = self.agents.ask(async |client| client.nodes().await).await?.nodes;
            let command = nodes.iter().find(|node| node.name == *name).and_then(|node| self.command_for(node));
            self.started.borrow_mut().insert(turn);
            self.unreported.send_modify(|count| *count += 1);
            tracing::info!(node = name, "running the upgrade command");
            let (exits, name) = (self.exits.0.clone(), name.clone());
            tokio::spawn(async move { exits.send((name, run(command).await)) });
        }
        Ok(())
    }

    /// No shell is involved. The output is not piped, so the command outlives this process unharmed.
    fn command_for(&self, node: &Node) -> Option<Command> {
        let (program, arguments) = self.command.split_first()?;
        let address = node.address.as_deref().unwrap_or_default();
        let host = match address.parse() {
            Ok(Address::Ip(socket)) => socket.ip().to_string(),
            Ok(Address::Name(name, _)) => name,
            _ => String::new(),
        };
        let mut command = Command::new(program);
        command.args(arguments).arg(&node.name).stdin(Stdio::null()).stdout(std::io::stderr());
        command.env("TENURE_NODE", &node.name).env("TENURE_NODE_ADDRESS", address).env("TENURE_NODE_HOST", host);
        Some(command)
    }

    /// Records how each command ended.
    pub async fn report(&self) -> ! {
        let (mut board, mut trouble) = (Board::new(self.agents), Trouble::with("upgrade"));
        let mut exits = self.exits.1.lock().await;
        loop {
            let (node, outcome) = exits.recv().await.expect("this holds a sender");
            match &outcome {
                Ok(()) => tracing::info!(node, "the upgrade command has succeeded"),
                Err(why) => tracing::error!(node, "the upgrade command {why}"),
            }
            let record = |upgrade: &mut Upgrade| upgrade.exited(&node, &self.id, &outcome, WallTime::now());
            while trouble.outlast(board.amend(record).await).await.is_none() {}
            self.unreported.send_modify(|count| *count -= 1);
        }
    }

    /// Returns once no command runs, and all are reported.
    pub async fn until_idle(&self) {
        _ = self.unreported.subscribe().wait_for(|count| *count == 0).await;
    }
}

async fn run(command: Option<Command>) -> Result<(), String> {
    let mut command = command.ok_or("was not run, for the node is gone")?;
    let status = command.status().await.map_err(|error| format!("cannot be run: {error}"))?;
    match (status.code(), status.signal()) {
        (Some(0), _) => Ok(()),
        (Some(code), _) => Err(format!("exited with code {code}")),
        (None, signal) => Err(format!("was ended by signal {}", signal.unwrap_or_default())),
    }
}
