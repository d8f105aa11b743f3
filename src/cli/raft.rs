//! `tenure raft`.

use tenure_client::Client;
use tenure_client::types::{RaftEntry, RaftStatus};

use super::output::{json, json_line, note, or_dash, say, table, time};
use super::repeat;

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
    #[arg(long)]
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
        "Group {}, term {}, leader {}, as {} sees it\nLast entry {}, applied {}, snapshot {}, purged {}\n\n{}",
        status.group_id,
        status.term,
        status.leader.as_deref().unwrap_or("unknown"),
        status.answered_by,
        or_dash(status.last_index),
        or_dash(status.applied_index),
        or_dash(status.snapshot_index),
        or_dash(status.purged_index),
        table(["MEMBER", "ROLE", "LAG"], members)
    )
}

async fn log(client: &Client, options: &LogOptions) -> anyhow::Result<()> {
    let mut from = options.from;
    repeat(options.follow, async || {
        let log = client.raft_log(&options.policy, from, options.limit).await?;
        if from.is_some_and(|from| from < log.first_index) {
            note(format_args!("The entries before {} are no longer kept.", log.first_index));
        }
        from = log.entries.last().map(|last| last.index + 1).or(from);
        if options.json {
            return log.entries.iter().try_for_each(json_line);
        }
        log.entries.chunk_by(|a, b| !options.all && is_same_renewal(a, b)).try_for_each(|run| say(line(run)))
    })
    .await
}

fn is_same_renewal(a: &RaftEntry, b: &RaftEntry) -> bool {
    a.kind == "renew" && (&a.text, a.term) == (&b.text, b.term)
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
