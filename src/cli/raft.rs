//! `tenure raft`.

use std::time::{Duration, Instant};

use tenure_client::Client;
use tenure_client::types::{RaftEntry, RaftLog, RaftStatus};

use super::output::{json, json_line, note, or_dash, say, table, time};
use super::repeat;

/// How long `--follow` lets a run of renewals grow before it shows that there is life.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the term, the leader, the members and their lag
    Status {
        #[arg(value_parser = super::name)]
        policy: String,
        #[arg(long)]
        json: bool,
    },
    /// Print committed entries, with runs of renewals folded
    Log(LogOptions),
}

#[derive(clap::Args)]
pub struct LogOptions {
    #[arg(value_parser = super::name)]
    policy: String,
    /// The first index [default: the end, less the limit]
    #[arg(long, value_name = "INDEX")]
    from: Option<u64>,
    /// How many entries to read [default: 1000]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=RaftLog::MAX_LIMIT))]
    limit: Option<u64>,
    /// Print every renewal on a line of its own
    #[arg(long)]
    all: bool,
    /// Every entry, one JSON object to a line
    #[arg(long)]
    json: bool,
    /// Go on printing entries as they are committed
    #[arg(long)]
    follow: bool,
}

impl Command {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        match self {
            Self::Status { policy, json: true } => json(&client.raft_status(&policy).await?),
            Self::Status { policy, json: false } => say(describe(&client.raft_status(&policy).await?)),
            Self::Log(options) => log(client, &options).await,
        }
    }
}

fn describe(status: &RaftStatus) -> String {
    let members = status.members.iter().map(|member| {
        let role = match member.voter {
            _ if status.leader.as_ref() == Some(&member.node_id) => "leader",
            true => "voter",
            false => "learner",
        };
        [member.node_id.clone(), role.to_owned(), or_dash(member.lag)]
    });
    format!(
        "Group {}, term {}, leader {}, as {} sees it{}\nLast entry {}, applied {}, snapshot {}, purged {}\n\n{}",
        status.group_id,
        status.term,
        status.leader.as_deref().unwrap_or("unknown"),
        status.answered_by,
        if status.stale { " (STALE: no leader with a quorum answered)" } else { "" },
        or_dash(status.last_index),
        or_dash(status.applied_index),
        or_dash(status.snapshot_index),
        or_dash(status.purged_index),
        table(["MEMBER", "ROLE", "LAG"], members)
    )
}

async fn log(client: &Client, options: &LogOptions) -> anyhow::Result<()> {
    let (mut from, mut limit, mut group) = (options.from, options.limit, None);
    let (mut unprinted, mut printed_at) = (Vec::new(), None::<Instant>);
    repeat(options.follow, async || {
        if options.follow {
            let present = client.raft_status(&options.policy).await?.group_id;
            if group.replace(present).is_some_and(|former| former != present) {
                note(format_args!("Policy {} was made again, and has a new log.", options.policy));
                from = Some(0);
            }
        }
        let log = client.raft_log(&options.policy, from, limit).await?;
        // The user's limit is for the look back. It must not make `--follow` fall behind.
        limit = Some(RaftLog::MAX_LIMIT);
        if from.is_some_and(|from| from < log.first_index) {
            note(format_args!("The entries before {} are no longer kept.", log.first_index));
        }
        from = log.entries.last().map(|last| last.index + 1).or(from);
        if options.json {
            return log.entries.iter().try_for_each(json_line);
        }
        unprinted.extend(log.entries);
        let is_same_run = |a: &RaftEntry, b: &RaftEntry| !options.all && is_same_renewal(a, b);
        // A poll brings one renewal at most, so a run is kept back while it may still grow.
        let may_grow = |run: &&[RaftEntry]| {
            !options.all && is_renewal(&run[0]) && printed_at.is_some_and(|at| at.elapsed() < LONGEST_SILENCE)
        };
        let kept_back = unprinted.chunk_by(is_same_run).next_back().filter(may_grow).map_or(0, <[_]>::len);
        let finished: Vec<_> = unprinted.drain(..unprinted.len() - kept_back).collect();
        if !finished.is_empty() {
            printed_at = Some(Instant::now());
        }
        finished.chunk_by(is_same_run).try_for_each(|run| say(line(run)))
    })
    .await
}

fn is_renewal(entry: &RaftEntry) -> bool {
    entry.kind == "renew"
}

fn is_same_renewal(a: &RaftEntry, b: &RaftEntry) -> bool {
    is_renewal(a) && (a.index + 1, &a.text, a.term) == (b.index, &b.text, b.term)
}

fn line(run: &[RaftEntry]) -> String {
    let (first, last) = (&run[0], &run[run.len() - 1]);
    let (indexes, repeats) = match run.len() {
        1 => (first.index.to_string(), String::new()),
        count => {
            (format!("{}-{}", first.index, last.index), format!(", {count} times until {}", or_dash(last.at.map(time))))
        }
    };
    format!("{indexes:>11}  term {:<3} {:<24}  {}{repeats}", first.term, or_dash(first.at.map(time)), first.text)
}
