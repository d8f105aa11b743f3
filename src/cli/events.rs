//! `tenure events`.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use tenure_client::types::EventPage;
use tenure_client::{Client, Error, Read};
use tenure_lease::audit::{Action, Event};

use super::output::{json_line, note, or_dash, say, time, word};
use super::{fresh_or_stale, repeat};

const READS_AT_ONCE: usize = 16;

#[derive(clap::Args)]
pub struct Options {
    /// [default: all of them]
    #[arg(value_parser = super::name)]
    policy: Option<String>,
    /// One JSON object to a line
    #[arg(long)]
    json: bool,
    /// Go on printing events as they happen
    #[arg(long)]
    follow: bool,
}

/// How far one policy has been read.
#[derive(Clone, Copy)]
struct Position {
    group_id: u64,
    cursor: u64,
    stale: bool,
}

pub async fn run(client: &Client, options: &Options) -> anyhow::Result<()> {
    let mut positions = BTreeMap::<String, Position>::new();
    repeat(options.follow, async || {
        let names = match &options.policy {
            Some(name) => vec![name.clone()],
            None => {
                let list = fresh_or_stale(async |read| client.policies(read).await).await?;
                let readable = list.policies.into_iter().map(|policy| policy.settings.name);
                readable.chain(list.unavailable.into_iter().map(|policy| policy.name)).collect()
            }
        };
        let reads = stream::iter(&names).map(|name| read_on(client, name, positions.get(name).copied()));
        let pages: Vec<_> = reads.buffered(READS_AT_ONCE).collect().await;

        let width = names.iter().map(String::len).max().unwrap_or(0);
        let (mut events, mut failure) = (Vec::new(), None);
        for (name, page) in names.into_iter().zip(pages) {
            let EventPage { events: new, cursor, group_id, stale } = match page {
                Ok(page) => page,
                Err(error) => {
                    // One of many may have been deleted since it was listed.
                    failure = failure.or((options.policy.is_some() || !error.is("not_found")).then_some(error));
                    continue;
                }
            };
            if stale && positions.get(&name).is_none_or(|before| !before.stale) {
                note(format_args!("STALE: {name} has no quorum, so its latest events may be missing"));
            }
            positions.insert(name, Position { group_id, cursor, stale });
            // Nodes' clocks differ a little, and one policy's events must keep their order.
            events.extend(new.into_iter().scan(None, |latest, event| {
                *latest = Some(event.at).max(*latest);
                Some((*latest, event))
            }));
        }
        events.sort_by_key(|(at, _)| *at);
        events
            .iter()
            .try_for_each(|(_, event)| if options.json { json_line(event) } else { say(describe(event, width)) })?;
        failure.map_or(Ok(()), |error| Err(error.into()))
    })
    .await
}

async fn read_on(client: &Client, name: &str, position: Option<Position>) -> Result<EventPage, Error> {
    let after = async |cursor| fresh_or_stale(async |read: Read| client.events(name, cursor, read).await).await;
    let Some(position) = position else { return after(None).await };
    match after(Some(position.cursor)).await {
        // The policy was deleted and made again.
        Ok(page) if page.group_id != position.group_id => after(None).await,
        Err(error) if error.is("cursor_too_old") => {
            note(format_args!("{name}: {error}"));
            after(None).await
        }
        page => page,
    }
}

/// `width` is that of the longest policy name.
pub fn describe(event: &Event, width: usize) -> String {
    let details = &event.details;
    let (from, to) = (or_dash(details.from_node_id.as_ref()), or_dash(details.to_node_id.as_ref()));
    let (slot, token, reason) = (or_dash(details.slot), or_dash(details.token), or_dash(details.reason));
    let actor = or_dash(event.actor.as_ref());
    let what = match event.action {
        Action::LeaseGranted => format!("slot {slot} goes to {to} with token {token}"),
        Action::LeaseFailover | Action::LeaseHandoff => {
            format!("slot {slot} moves from {from} to {to} with token {token} ({reason})")
        }
        Action::LeaseReacquired => format!("{to} takes slot {slot} again with token {token} ({reason})"),
        Action::LeaseFenced => format!("{from} stopped its copy with token {token} ({reason})"),
        Action::SettingsChanged => format!("revision {}, by {actor}", or_dash(details.revision)),
        Action::PolicyDeleted => format!("by {actor}"),
        Action::OperationRequested => format!("{}, by {actor}", or_dash(details.message.as_ref())),
        Action::OperationFailed => {
            format!("{}: {}", or_dash(details.operation.as_ref()), or_dash(details.message.as_ref()))
        }
    };
    let action = word(&event.action);
    format!(
        "{}  {:width$}  {:<19}  {what}",
        time(event.at),
        event.policy,
        action.rsplit('.').next().unwrap_or_default()
    )
}
