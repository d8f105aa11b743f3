//! `tenure demo`: a real cluster of three on this machine, and a real failover.

mod cluster;
mod journal;
mod scratch;

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use tenure_client::types::{PlacementState, Policy};
use tenure_client::{Client, Read};
use tenure_lease::Span;
use tenure_lease::settings::{Process, Settings};

use super::output::say;
use super::{events, status, web};
use crate::signals;
pub use cluster::tethered;
use cluster::{Cluster, NAMES};
pub use journal::workload;
use scratch::Scratch;

const POLICY: &str = "demo";
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Options {
    /// The lease ttl, from 500ms
    #[arg(long, default_value = "5s", value_parser = super::span)]
    ttl: Span,
    /// Keep the nodes and their web page running afterwards, until Ctrl-C
    #[arg(long)]
    stay: bool,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(options: &Options) -> anyhow::Result<()> {
    let stopped = signals::stop_or_hang_up()?;
    let scratch = Scratch::create()?;
    let is_over = Cell::new(false);
    let shown = tokio::select! {
        shown = show(&scratch, options, &is_over) => shown,
        _ = stopped => {
            if is_over.get() { Ok(()) } else { Err(anyhow::anyhow!("interrupted")) }
        }
    };
    scratch.remove().and(shown)?;
    say("\nEverything that the demo started has been stopped and removed.")
}

async fn until<T>(
    what: &str,
    patience: Duration,
    mut look: impl AsyncFnMut() -> anyhow::Result<Option<T>>,
) -> anyhow::Result<T> {
    let began = Instant::now();
    while began.elapsed() < patience {
        if let Some(found) = look().await? {
            return Ok(found);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    bail!("gave up waiting for {what}")
}

async fn show_status(client: &Client, what: &str, is_reached: impl Fn(&Policy) -> bool) -> anyhow::Result<()> {
    let reached = until(what, PATIENCE, async || match client.policy(POLICY, Read::Linearizable).await {
        // At a long ttl an election outlasts a read.
        Err(error) if error.is("no_quorum") => Ok(None),
        policy => Ok(Some(policy?).filter(&is_reached)),
    });
    say(status::describe(&reached.await?))
}

async fn show(scratch: &Scratch, &Options { ttl, stay }: &Options, is_over: &Cell<bool>) -> anyhow::Result<()> {
    let journal = scratch.file("journal");
    let command = [std::env::current_exe()?, "demo-workload".into(), journal.clone()];
    let settings = Settings {
        candidates: NAMES.map(str::to_owned).into(),
        lease_ttl: ttl,
        process: Some(Process {
            command: command.iter().map(|word| word.display().to_string()).collect(),
            ..Process::default()
        }),
        ..Settings::named(POLICY)
    };
    settings.validate()?;

    say("1. Starting three nodes on this machine: a, b and c.")?;
    let mut cluster = Cluster::new(scratch);
    cluster.start().await?;
    let page = web::address(&cluster.client("c")?, Some("c"), Span(Duration::from_hours(24))).await?;
    say(format_args!("   Watch along on the web page; the browser will warn of the demo's own CA:\n   {page}\n"))?;
    say("2. Applying a policy. Its workload writes its node and token to one file, every 5 ms.\n")?;
    let client = cluster.client("c")?;
    client.apply(&settings, false).await?;
    show_status(&client, "the first copy", |policy| {
        let is_settled = |state| matches!(state, PlacementState::Running | PlacementState::Standby);
        policy.lease.holders[0].ready && policy.placements.iter().all(|placement| is_settled(placement.state))
    })
    .await?;
    tokio::time::sleep(Duration::from_secs(2)).await;

    let old = journal::read(&journal)?.pop().context("the workload has written nothing")?;
    say(format_args!("\n3. Killing {}'s agent and its copy, with no warning to the others.", old.node))?;
    let copy = tenure_watchdog::Process::pin(old.pid)?.context("the workload has exited")?;
    // A line written after the descriptor was opened shows that the pid was still the workload's.
    until("the workload", PATIENCE, async || Ok((journal::read(&journal)?.last() != Some(&old)).then_some(()))).await?;
    cluster.kill_agent(&old.node).await?;
    copy.kill()?;

    let (killed, mut seconds) = (Instant::now(), 0);
    let new = until("the takeover", ttl.0 + PATIENCE, async || {
        if killed.elapsed().as_secs() > seconds {
            seconds += 1;
            say(format_args!("   {seconds} s  nothing runs: the others wait out {}'s lease of {ttl}", old.node))?;
        }
        Ok(journal::read(&journal)?.into_iter().find(|line| line.token > old.token))
    });
    let new = new.await?;
    say(format_args!("   {} has taken over, with token {}.\n", new.node, new.token))?;

    let client = cluster.client(&new.node)?;
    show_status(&client, "the new copy", |policy| policy.lease.holders[0].ready).await?;
    say("")?;
    client
        .events(POLICY, None, Read::Linearizable)
        .await?
        .events
        .iter()
        .try_for_each(|event| say(events::describe(event, POLICY.len())))?;

    let last = journal::read(&journal)?.into_iter().filter(|line| line.token == old.token).map(|line| line.at).max();
    let last = last.unwrap_or(old.at);
    ensure!(last < new.at && old.token < new.token, "the two copies overlapped, or the token did not rise");
    say(format_args!(
        "\n4. By the workload's own file: a gap of {:.2} s, and no overlap.",
        new.at.since(last).as_secs_f64()
    ))?;
    is_over.set(true);
    if stay {
        say("\nThe nodes and the web page stay up until Ctrl-C.")?;
        std::future::pending::<()>().await;
    }
    say("\nWith --stay, the nodes and the web page would stay up for a closer look.")
}
