//! Commits a great many renewals while one voter is away. Disk and memory must level off, and the voter catch up.
//!
//! One holder would take six days to renew a million times, so many writers renew its lease as fast as they can.

mod cluster;

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use futures::{StreamExt, TryStreamExt, stream};
use tenure_lease::settings::{Process, Settings};
use tenure_lease::{Command, Renewal, Revision, Slot, Timing, Token};

use cluster::{Voter, commit};

const WRITERS: usize = 64;
const SAMPLES: u64 = 100;
const PATIENCE: Duration = Duration::from_secs(60);
/// The entries that a group keeps, those since its last snapshot, and those that come while it makes the next.
const LONGEST_LOG: u64 = 14_000;
/// How much the second half's peak may exceed the first's, since both rise and fall with the store's compactions.
const TOLERATED_GROWTH: u64 = 16 << 20;

/// Renews one lease again and again with one of three voters away
#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(20_000..))]
    renewals: u64,
}

struct Sample {
    /// Of all three voters, as is `memory`.
    disk: u64,
    memory: u64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Options { renewals } = Options::parse();
    let dir = tempfile::Builder::new().prefix("tenure-soak-").tempdir()?;
    let voters = cluster::start(dir.path(), Timing::DEFAULT)?;
    let token = grant(&voters).await?;
    let (holder, away) = (&voters[0].services, &voters[2]);
    let renew = || {
        let (stamp, ttl) = (holder.peers.stamp(), Timing::DEFAULT.ttl());
        let renewal =
            Renewal { slot: Slot(0), token, stamp, ttl, claims: Some(Revision(1)), unfenced: false, retains: false };
        commit(&voters, Command::Renew { node: holder.me.clone(), renewal })
    };
    away.is_away.store(true, Relaxed);

    let (began, per_sample, mut samples) = (Instant::now(), renewals.div_ceil(SAMPLES), Vec::new());
    println!("{:>9} {:>8} {:>9} {:>11} {:>8}", "RENEWALS", "SECONDS", "DISK MiB", "MEMORY MiB", "ENTRIES");
    for round in 1..=SAMPLES {
        let writers = stream::iter(0..per_sample).map(|_| persist("a renewal is accepted", renew));
        writers.buffer_unordered(WRITERS).try_collect::<()>().await?;
        let log = persist("a voter leads", async || Ok(cluster::leader(&voters).context("none does")?.1.status(false)))
            .await?;
        let entries = log.last_index.unwrap_or(0) - log.purged_index.unwrap_or(0);
        ensure!(entries <= LONGEST_LOG, "the leader keeps {entries} entries");
        let sample = Sample { disk: bytes_in(dir.path())?, memory: resident_bytes()? };
        if round % 5 == 0 {
            let (seconds, disk, memory) = (began.elapsed().as_secs_f64(), mib(sample.disk), mib(sample.memory));
            println!("{:>9} {seconds:>8.1} {disk:>9.1} {memory:>11.1} {entries:>8}", round * per_sample);
        }
        samples.push(sample);
    }
    levels_off("disk", &samples, |sample| sample.disk)?;
    levels_off("memory", &samples, |sample| sample.memory)?;
    catches_up(away, &voters).await?;

    // From here on no renewal commits without its vote.
    voters[1].is_away.store(true, Relaxed);
    persist("a renewal is accepted with the vote of the one that was away", renew).await
}

async fn persist<T>(what: &str, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let give_up_at = tokio::time::Instant::now() + PATIENCE;
    loop {
        match tokio::time::timeout_at(give_up_at, attempt()).await.unwrap_or_else(|late| Err(late.into())) {
            Err(_) if tokio::time::Instant::now() < give_up_at => tokio::time::sleep(Duration::from_millis(10)).await,
            result => return result.with_context(|| format!("waited {PATIENCE:?} in vain for this: {what}")),
        }
    }
}

/// Makes the policy, and gives its slot to the first voter.
async fn grant(voters: &[Arc<Voter>]) -> Result<Token> {
    let holder = &voters[0].services.me;
    let configure = Command::Configure {
        base: Revision::default(),
        settings: Box::new(Settings {
            candidates: vec![holder.name.clone()],
            // A policy that runs nothing has no slot.
            process: Some(Process::default()),
            ..Settings::named("soak")
        }),
        candidates: vec![holder.clone()],
        token_floor: Token::default(),
        actor: "soak".into(),
    };
    persist("the policy is made", async || commit(voters, configure.clone()).await).await?;
    persist("the slot is granted", async || {
        let state = &voters[0].group.state;
        let (slot, after) =
            state.read(|it| it.slots().next().map(|(slot, it)| (slot, it.changed))).context("no slot")?;
        commit(voters, Command::Grant { slot, to: holder.clone(), after, because: Vec::new() }).await
    })
    .await?;
    persist("the holder knows its token", async || {
        voters[0].group.state.read(|state| Ok(state.lease_of(holder.id).context("no lease")?.1.token))
    })
    .await
}

fn levels_off(what: &str, samples: &[Sample], measure: fn(&Sample) -> u64) -> Result<()> {
    let (first, second) = samples.split_at(samples.len() / 2);
    let [first, second] = [first, second].map(|half| half.iter().map(measure).max().unwrap_or(0));
    println!("{what}: at most {:.1} MiB in the first half, and {:.1} MiB in the second", mib(first), mib(second));
    ensure!(second <= first + TOLERATED_GROWTH, "{what} does not level off");
    Ok(())
}

async fn catches_up(away: &Voter, voters: &[Arc<Voter>]) -> Result<()> {
    let state = |voter: &Voter| voter.group.state.read(|applied| (applied.index, (**applied).clone()));
    let (behind, began) = (state(&voters[0]).0 - state(away).0, Instant::now());
    away.is_away.store(false, Relaxed);
    persist("the voter catches up", async || {
        ensure!(state(away) == state(&voters[0]), "it is at entry {}", state(away).0);
        Ok(())
    })
    .await?;
    ensure!(away.snapshots_received.load(Relaxed) > 0, "the voter needed no snapshot, so the log was never purged");
    println!("the voter was {behind} entries behind, and caught up by snapshot in {:.1?}", began.elapsed());
    Ok(())
}

fn bytes_in(path: &Path) -> Result<u64> {
    // The store may delete a file between the listing and the look.
    let Ok(metadata) = path.metadata() else { return Ok(0) };
    if metadata.is_dir() { fs::read_dir(path)?.map(|entry| bytes_in(&entry?.path())).sum() } else { Ok(metadata.len()) }
}

fn resident_bytes() -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB")).context("no VmRSS")?;
    Ok(kib.trim().parse::<u64>()? << 10)
}

fn mib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
