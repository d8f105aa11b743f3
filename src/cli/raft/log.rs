//! `tenure raft log`.

use std::time::{Duration, Instant};

use tenure_client::types::{IndexRange, RaftEntry, RaftLog, RaftLogRequest};
use tenure_lease::{Slot, Token, WallTime};

use super::source::Source;
use crate::cli::output::{json_line, note, note_if_stale, or_dash, say, time};
use crate::cli::reading::repeat;
use crate::cli::{name, span};

/// How long `--follow` lets a run of renewals grow before it shows that there is life.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Options {
    /// The first index [default: the end, less the limit]
    #[arg(long, value_name = "INDEX")]
    from: Option<u64>,
    /// The last index
    #[arg(long, value_name = "INDEX", conflicts_with = "follow")]
    to: Option<u64>,
    /// A time such as 2027-01-02T03:00Z, or how long ago, such as 8h
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<WallTime>,
    #[arg(long, value_name = "TIME", value_parser = moment, conflicts_with = "follow")]
    until: Option<WallTime>,
    /// How many lines to print [default: 1000]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=RaftLog::MAX_LIMIT))]
    limit: Option<u64>,
    /// Only entries of these kinds
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = clap::builder::PossibleValuesParser::new(kinds()))]
    kind: Vec<String>,
    /// Only entries from or for this node
    #[arg(long, value_parser = name)]
    node: Option<String>,
    #[arg(long, value_name = "N")]
    slot: Option<u8>,
    /// Only entries about the holding with this fencing token
    #[arg(long, value_name = "TOKEN")]
    holding: Option<u64>,
    /// Read this node's replica alone
    #[arg(long, value_name = "NODE", value_parser = name, conflicts_with = "offline")]
    replica: Option<String>,
    /// Print every renewal that is still kept on a line of its own, as --json does
    #[arg(long)]
    all: bool,
    /// Fold runs of renewals in --json too
    #[arg(long, conflicts_with = "all")]
    fold: bool,
    /// Go on printing entries as they are committed
    #[arg(long, conflicts_with = "offline")]
    follow: bool,
}

fn kinds() -> Vec<&'static str> {
    [&["blank", "membership"], tenure_lease::Command::KINDS].concat()
}

fn moment(text: &str) -> Result<WallTime, String> {
    let ago = || WallTime::now().checked_sub(span(text).ok()?.0).ok();
    let utc = || format!("{}Z", text.trim()).parse().ok();
    let read = text.trim().parse().ok().or_else(ago).or_else(utc);
    read.ok_or_else(|| "write a time like 2027-01-02T03:00Z, or how long ago, like 8h".to_owned())
}

impl Options {
    pub async fn print(&self, source: &Source<'_>, is_json: bool) -> anyhow::Result<()> {
        let mut request = RaftLogRequest {
            from: self.from,
            to: self.to,
            since: self.since,
            until: self.until,
            limit: self.limit,
            fold: self.fold || !self.all && !is_json,
            kind: Some(self.kind.join(",")).filter(|kinds| !kinds.is_empty()),
            node: self.node.clone(),
            slot: self.slot.map(Slot),
            token: self.holding.map(Token),
            replica: self.replica.clone(),
        };
        let (mut last, mut printed_at) = (None::<(u64, bool)>, None::<Instant>);
        repeat(self.follow, async || {
            let log = source.log(&request).await?;
            let before = last.replace((log.group_id, log.stale));
            // The user's limit is for the look back. It must not make `--follow` fall behind.
            (request.from, request.limit) = (Some(log.next), Some(RaftLog::MAX_LIMIT));
            if before.is_some_and(|(group, _)| group != log.group_id) {
                note("The policy was made again, and has a new log.");
                request.from = Some(0);
                return Ok(());
            }
            note_if_stale(log.stale && self.replica.is_none() && before.is_none_or(|(_, stale)| !stale));
            for IndexRange { from, to } in &log.missing {
                note(format_args!("Entries {from} to {to} are no longer kept."));
            }
            let is_due = printed_at.is_none_or(|at| at.elapsed() >= LONGEST_SILENCE);
            for entry in log.entries.iter().filter(|entry| !request.fold || !entry.open || is_due) {
                printed_at = Some(Instant::now());
                if is_json { json_line(entry) } else { say(line(entry)) }?;
            }
            Ok(())
        })
        .await
    }
}

fn line(entry: &RaftEntry) -> String {
    let RaftEntry { index, last_index, term, text, count, .. } = entry;
    let (indexes, remark) = match &entry.rejected {
        Some(why) => (index.to_string(), format!(" (REJECTED: {why})")),
        None if *count == 1 => (index.to_string(), String::new()),
        None => {
            (format!("{index}-{last_index}"), format!(", {count} times until {}", or_dash(entry.last_at.map(time))))
        }
    };
    format!("{indexes:>11}  term {term:<3} {:<24}  {text}{remark}", or_dash(entry.at.map(time)))
}
