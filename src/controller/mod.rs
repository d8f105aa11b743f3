//! `tenure controller`: an optional client of the REST API. No lease ever waits for it.

mod agents;
mod archive;
mod election;
mod failover;
mod policies;
mod trouble;
pub mod upgrade;

use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use tenure_client::Wanted;
use tenure_lease::controller::{ACTIVE, label};
use tenure_lease::{Span, Timing};
use tokio::sync::watch;

use crate::daemon::{LogFormat, check_host_id, machine_id, start_log};
use crate::signals;
// What the simulator drives.
pub use archive::ledger;
pub use upgrade::survey;

pub use agents::Agents;
pub use election::{Election, provide_policy};
use trouble::Trouble;
use upgrade::Runner;

#[derive(clap::Args)]
pub struct Options {
    /// Keep every policy's audit events in this directory
    #[arg(long, env = "TENURE_ARCHIVE", value_name = "DIR")]
    archive: PathBuf,
    /// What `tenure node upgrade` has this run for each node, with the node's name as its argument
    #[arg(long, env = "TENURE_UPGRADE_COMMAND", value_name = "PROGRAM")]
    upgrade_command: Option<PathBuf>,
    /// The physical host, as `init` and `join` name it [default: the local node's, or the machine id]
    #[arg(long, value_parser = host_id)]
    host_id: Option<String>,
    /// How long after its death another controller takes over
    #[arg(long, default_value = "10s", value_parser = ttl)]
    ttl: Span,
    /// How to write the log, on standard error
    #[arg(long, env = "TENURE_LOG_FORMAT", default_value = "text", ignore_case = true)]
    log_format: LogFormat,
}

fn host_id(text: &str) -> Result<String, String> {
    check_host_id(text).map(|()| text.to_owned())
}

fn ttl(text: &str) -> Result<Span, String> {
    let (ttl, shortest, longest) = (crate::cli::span(text)?, Timing::MIN_TTL, Timing::MAX_TTL);
    let is_allowed = (shortest..=longest).contains(&ttl.0);
    is_allowed.then_some(ttl).ok_or_else(|| format!("it must be from {} to {}", Span(shortest), Span(longest)))
}

/// `is_local` says that the agent is on this host.
#[tokio::main(flavor = "current_thread")]
pub async fn run(agents: &Agents, is_local: bool, options: &Options) -> anyhow::Result<()> {
    let _log = start_log(options.log_format)?;
    if let Some(program) = options.upgrade_command.as_ref().filter(|program| program.components().count() > 1) {
        ensure!(program.is_file(), "there is no program {}; it takes no arguments of its own", program.display());
    }
    let stopped = signals::stop()?;
    let archive = archive::prepare(&options.archive)?;
    let command = options.upgrade_command.iter().map(Into::into).collect();
    let (runner, known) = (Runner::new(agents, command), watch::Sender::default());
    let mut election = None;
    let acting = async {
        let host = find_host(agents, is_local, options).await?;
        tracing::info!(host, archive = %options.archive.display(), "the controller has started");
        let wanted = Wanted { holder: Some(label(&host).to_owned()), ttl: Some(options.ttl.0), ..Wanted::default() };
        let duties = async || {
            tokio::select! { () = runner.conduct(None) => {} never = failover::keep_watch(agents, known.subscribe()) => never }
        };
        Err(election.insert(Election::new(agents, ACTIVE, wanted)).serve(duties).await)
    };
    let result = tokio::select! {
        _ = stopped => Ok(()),
        result = acting => result,
        error = archive.keep(agents, known.subscribe()) => Err(error),
        never = policies::follow(agents, &known) => never,
        never = runner.report() => never,
        never = agents.keep_choosing() => never,
    };
    if let Some(election) = &mut election {
        election.resign().await;
    }
    result
}

async fn find_host(agents: &Agents, is_local: bool, options: &Options) -> anyhow::Result<String> {
    if let Some(given) = &options.host_id {
        return Ok(given.clone());
    }
    if is_local && let Some(host) = agents_host(agents).await {
        return Ok(host);
    }
    machine_id().or_else(|_| {
        tracing::warn!("there is no machine id, so the host name stands in; give --host-id if a node is on this host");
        let name = std::fs::read_to_string("/proc/sys/kernel/hostname").context("name this host with --host-id")?;
        Ok(name.trim().to_owned())
    })
}

/// `None` from an agent of an earlier release, which does not say which node it is.
async fn agents_host(agents: &Agents) -> Option<String> {
    let mut trouble = Trouble::with("finding the host");
    loop {
        let Some(list) = trouble.outlast(agents.ask(async |client| client.nodes().await).await).await else { continue };
        let name = Some(list.answered_by).filter(|name| !name.is_empty())?;
        let node = list.nodes.into_iter().find(|node| node.name == name);
        if let Some(node) = trouble.outlast(node.ok_or_else(|| anyhow!("node {name} has no catalog yet"))).await {
            return Some(node.host_id);
        }
    }
}
