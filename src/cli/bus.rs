//! `tenure bus`.

use std::io::Read as _;
use std::time::Duration;

use anyhow::{Context, ensure};
use tenure_client::types::{Bus, BusMember, Message};
use tenure_client::{Client, Leases};
use tenure_lease::Span;
use tenure_lease::named::MAX_MESSAGE_BYTES;

use super::leases::InPolicy;
use super::output::{json, json_line, note, note_if_stale, say, table, time};
use super::reading::{fresh_or_stale, repeat};

const FOLLOW_AT_ONCE: Span = Span(Duration::from_secs(15));

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the members, and how many messages are queued
    Status {
        #[command(flatten)]
        policy: InPolicy,
        #[arg(long)]
        json: bool,
    },
    /// Queue a message of up to 16 KiB, and print its id
    Publish {
        /// [default: standard input]
        message: Option<String>,
        #[command(flatten)]
        policy: InPolicy,
        /// Who it is from [default: your user or token]
        #[arg(long)]
        sender: Option<String>,
    },
    /// Print the queued messages, oldest first
    Read {
        #[command(flatten)]
        policy: InPolicy,
        /// Only those after the message with this id
        #[arg(long, value_name = "ID")]
        after: Option<u64>,
        /// Go on printing messages as they come
        #[arg(long)]
        follow: bool,
        /// One JSON object to a line
        #[arg(long)]
        json: bool,
    },
}

impl Command {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        match self {
            Self::Status { policy: InPolicy { policy }, json: as_json } => {
                let bus = fresh_or_stale(async |read| client.bus(&policy, read).await).await?;
                note_if_stale(bus.stale);
                if as_json { json(&bus) } else { say(describe(&bus)) }
            }
            Self::Publish { message, policy: InPolicy { policy }, sender } => {
                let body = message.map_or_else(read_message, Ok)?;
                say(Leases::new(client.clone(), []).of_policy(&policy).publish(sender.as_deref(), &body).await?)
            }
            Self::Read { policy: InPolicy { policy }, after, follow, json } => {
                read(client, &policy, after, follow, json).await
            }
        }
    }
}

fn read_message() -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    std::io::stdin().take(MAX_MESSAGE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_MESSAGE_BYTES, "a message may have {} KiB", MAX_MESSAGE_BYTES / 1024);
    String::from_utf8(bytes).context("a message is text in UTF-8; encode other data, say with base64")
}

async fn read(client: &Client, policy: &str, mut after: Option<u64>, follow: bool, json: bool) -> anyhow::Result<()> {
    let mut group = None;
    repeat(follow, async || {
        let wait = group.map(|_| FOLLOW_AT_ONCE);
        let page = match fresh_or_stale(async |read| client.messages(policy, after, wait, read).await).await {
            Err(error) if error.is("cursor_too_old") && group.is_some() => {
                after = None;
                note(error);
                return Ok(());
            }
            page => page?,
        };
        if group.replace(page.group_id).is_some_and(|former| former != page.group_id) {
            after = None;
            note(format_args!("policy {policy} was made again, and its messages have started over"));
            return Ok(());
        }
        note_if_stale(page.stale);
        after = after.max(Some(page.cursor));
        page.messages.iter().try_for_each(|message| {
            let Message { id, at, sender, body } = message;
            // A line of the body must not pass for a message of its own.
            let body = body.trim_end().replace('\n', "\n    ");
            if json { json_line(message) } else { say(format_args!("{id}  {}  {sender}: {body}", time(*at))) }
        })
    })
    .await
}

fn describe(bus: &Bus) -> String {
    let row = |member: &BusMember| {
        let role = if member.leader {
            "leader"
        } else if member.voter {
            "voter"
        } else {
            "follower"
        };
        [member.node_id.clone(), role.into(), if member.online { "online" } else { "offline" }.into()]
    };
    let members = table(["MEMBER", "ROLE", "STATE"], bus.members.iter().map(row));
    format!("Queued  {} messages, {} bytes; the last id is {}\n\n{members}", bus.queued, bus.queued_bytes, bus.last_id)
}
