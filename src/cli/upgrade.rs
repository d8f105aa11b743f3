//! `tenure node upgrade`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tenure_client::{Read, Wanted};
use tenure_lease::controller::upgrade::{MOST_NODES, Phase, RunBy, State, Update, Upgrade};
use tenure_lease::controller::{ACTIVE, POLICY};
use tenure_lease::settings::did_you_mean;
use tenure_lease::{Span, WallTime};

use super::output::{json, note, say, table, time, word};
use super::waiting::Waiting;
use crate::controller::upgrade::{Board, Runner, random_id};
use crate::controller::{Agents, Election, provide_policy};
use crate::signals;

/// The named lease of whoever runs a command from the command line.
const BY_HAND: &str = "upgrade";
const FOLLOW_AT_ONCE: Span = Span(Duration::from_secs(2));

#[derive(clap::Args)]
pub struct Options {
    /// [default: all of them]
    #[arg(value_parser = super::name)]
    nodes: Vec<String>,
    /// Only show the latest upgrade
    #[arg(long, group = "instead", conflicts_with = "nodes")]
    status: bool,
    /// Start no further command
    #[arg(long, group = "instead", conflicts_with = "nodes")]
    cancel: bool,
    /// Return once the controller has been asked
    #[arg(long, group = "instead")]
    no_wait: bool,
    #[arg(long)]
    json: bool,
    /// Run this here for each node, with the node's name as a last argument [default: the controller runs its
    /// --upgrade-command]
    #[arg(last = true, group = "instead")]
    command: Vec<OsString>,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(agents: &Agents, options: &Options) -> anyhow::Result<()> {
    let mut board = Board::new(agents);
    let work = async {
        if options.status {
            return board.read(None).await?.context("there has been no upgrade");
        }
        if options.cancel {
            ensure!(board.read(None).await?.is_some_and(|it| it.is_running()), "no upgrade is running");
            return cancel(&mut board, "it was cancelled").await;
        }
        let upgrade = begin(agents, &mut board, options).await?;
        match upgrade.run_by {
            _ if options.no_wait => Ok(upgrade),
            RunBy::Controller => follow(&mut board, upgrade).await,
            RunBy::CommandLine => conduct(agents, &mut board, upgrade, options.command.clone()).await,
        }
    };
    agents.choose().await;
    let upgrade = tokio::select! { upgrade = work => upgrade?, never = agents.keep_choosing() => never };
    if options.json { json(&upgrade) } else { say(describe(&upgrade)) }?;
    if upgrade.state == State::Failed && !options.status && !options.cancel {
        let left = upgrade.nodes.iter().filter(|it| it.update_phase != Phase::Done).map(|it| it.node_id.as_str());
        let (why, left) = (upgrade.message.as_deref().unwrap_or_default(), left.collect::<Vec<_>>().join(" "));
        bail!("the upgrade has stopped: {why}. To go on, name the nodes that are left: {left}");
    }
    Ok(())
}

async fn cancel(board: &mut Board<'_>, why: &str) -> anyhow::Result<Upgrade> {
    board.amend(|upgrade| upgrade.fail(why, WallTime::now())).await?.context("no upgrade is running")
}

/// Or joins the one that is running, if this would have asked for the same.
async fn begin(agents: &Agents, board: &mut Board<'_>, options: &Options) -> anyhow::Result<Upgrade> {
    let all = agents.ask(async |client| client.nodes().await).await?.nodes;
    let all: BTreeSet<_> = all.into_iter().map(|node| node.name).collect();
    let named = BTreeSet::from_iter(options.nodes.iter().cloned());
    if let Some(unknown) = named.difference(&all).next() {
        bail!("there is no node named {unknown:?}{}", did_you_mean(unknown, all.iter().map(String::as_str)));
    }
    let nodes = if named.is_empty() { &all } else { &named };
    let run_by = if options.command.is_empty() { RunBy::Controller } else { RunBy::CommandLine };
    let id = random_id();
    loop {
        match board.read(None).await? {
            Some(mine) if mine.id == id => return Ok(mine),
            Some(running) if running.is_running() => {
                let has = |node: &String| running.nodes.iter().any(|update| update.node_id == *node);
                ensure!(
                    running.run_by == run_by && named.iter().all(has),
                    "another upgrade is running; see it with --status, or end it with --cancel"
                );
                note(format_args!("going on with the upgrade that began at {}", time(running.started_at)));
                return Ok(running);
            }
            last => {
                let upgrade = Upgrade::begin(id.clone(), nodes, run_by, last.as_ref(), WallTime::now());
                ensure!(upgrade.nodes.len() <= MOST_NODES, "one upgrade takes {MOST_NODES} nodes; name some of them");
                match run_by {
                    RunBy::Controller => require_controller(agents).await?,
                    RunBy::CommandLine => provide_policy(agents).await?,
                }
                board.propose(upgrade).await?;
            }
        }
    }
}

async fn require_controller(agents: &Agents) -> anyhow::Result<()> {
    let is_active = match agents.ask(async |client| client.lease(POLICY, ACTIVE, Read::Linearizable).await).await {
        Err(error) if error.is("not_found") => false,
        lease => !lease?.holders.is_empty(),
    };
    ensure!(is_active, "no controller is active; start one with --upgrade-command, or name a command after `--`");
    Ok(())
}

async fn conduct(
    agents: &Agents,
    board: &mut Board<'_>,
    upgrade: Upgrade,
    command: Vec<OsString>,
) -> anyhow::Result<Upgrade> {
    let runner = Runner::new(agents, command);
    let mut election = Election::new(agents, BY_HAND, Wanted::default());
    let (interrupted, id) = (signals::stop()?, upgrade.id.clone());
    let work = async {
        let ended = tokio::select! {
            ended = follow(board, upgrade) => Some(ended),
            _ = interrupted => None,
            error = election.serve(async || runner.conduct(Some(&id)).await) => Some(Err(error)),
        };
        let ended = match ended {
            Some(ended) => ended,
            None => cancel(board, "it was interrupted").await,
        };
        election.resign().await;
        tokio::select! { () = runner.until_idle() => {} _ = signals::stop()? => {} }
        let ended = ended?;
        Ok(board.read(None).await.ok().flatten().filter(|latest| latest.id == id).unwrap_or(ended))
    };
    tokio::select! { upgrade = work => upgrade, never = runner.report() => never }
}

async fn follow(board: &mut Board<'_>, mut upgrade: Upgrade) -> anyhow::Result<Upgrade> {
    let mut waiting = Waiting::new();
    while upgrade.is_running() {
        let steps: Vec<_> = upgrade.nodes.iter().filter_map(progress).chain(upgrade.message.clone()).collect();
        let steps = if steps.is_empty() { "waiting for the next step".to_owned() } else { steps.join("; ") };
        waiting.pause(&steps).await;
        if let Some(latest) = waiting.outlast(board.read(Some(FOLLOW_AT_ONCE)).await)? {
            let gone = || format!("the upgrade has been replaced by another, or policy {POLICY} was deleted");
            upgrade = latest.filter(|latest| latest.id == upgrade.id).with_context(gone)?;
        }
    }
    Ok(upgrade)
}

fn progress(Update { node_id: node, update_phase, update_waiting_for: peers, .. }: &Update) -> Option<String> {
    match update_phase {
        Phase::WaitingForLeasePeers if !peers.is_empty() => Some(format!("{node} waits for {}", peers.join(", "))),
        Phase::Updating => Some(format!("the command for {node} is running")),
        Phase::Restarting => Some(format!("{node} has yet to restart and vote")),
        _ => None,
    }
}

fn describe(upgrade: &Upgrade) -> String {
    let row = |it: &Update| {
        let is_unreported = it.runner.is_some() && it.update_phase != Phase::Updating;
        let notes = is_unreported.then(|| "nobody saw how its command ended".to_owned()).or_else(|| progress(it));
        [it.node_id.clone(), word(&it.update_phase), time(it.since), notes.unwrap_or_default()]
    };
    let message = upgrade.message.as_ref().map_or_default(|message| format!(": {message}"));
    let nodes = table(["NODE", "PHASE", "SINCE", "NOTES"], upgrade.nodes.iter().map(row));
    format!("Upgrade  began at {}, {}{message}\n\n{nodes}", time(upgrade.started_at), word(&upgrade.state))
}
