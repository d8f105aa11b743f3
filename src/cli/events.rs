//! `tenure events`.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use tenure_client::types::{EventPage, EventRequest, Notice, Policy, Synced};
use tenure_client::{Client, Error, Read};
use tenure_lease::audit::Event;

use super::output::{json_line, note, say, time, word};
use super::reading::{fresh_or_stale, watch};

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

/// How far each policy's events have been printed.
struct Reader<'a> {
    client: &'a Client,
    options: &'a Options,
    cursors: BTreeMap<String, EventRequest>,
    width: usize,
}

pub async fn run(client: &Client, options: &Options) -> anyhow::Result<()> {
    let mut reader = Reader { client, options, cursors: BTreeMap::new(), width: 0 };
    let mut due = BTreeSet::from_iter(options.policy.clone());
    if options.policy.is_none() {
        for deleted in fresh_or_stale(async |read| client.deleted_policies(read).await).await?.policies {
            let start = EventRequest { group_id: Some(deleted.group_id), ..EventRequest::default() };
            reader.cursors.entry(deleted.name.clone()).or_insert(start);
            due.insert(deleted.name);
        }
        let list = client.policies(Read::Stale).await?;
        due.extend(
            list.policies.into_iter().map(|it| it.settings.name).chain(list.unavailable.into_iter().map(|it| it.name)),
        );
    }
    reader.print(&mut due).await?;
    if !options.follow {
        return Ok(());
    }
    let mut existing: Vec<_> = reader.cursors.keys().cloned().collect();
    watch(client, options.policy.as_deref(), async |round| {
        for notice in round {
            match notice {
                Notice::Policy(policy) if reader.is_behind(&policy) => _ = due.insert(policy.settings.name),
                // A policy's last events are read once it has gone.
                Notice::Synced(Synced { names: Some(names) }) => {
                    due.extend(
                        std::mem::replace(&mut existing, names)
                            .into_iter()
                            .filter(|it| existing.binary_search(it).is_err()),
                    );
                }
                Notice::Audit(event) => _ = due.insert(event.policy),
                _ => {}
            }
        }
        reader.print(&mut due).await
    })
    .await
}

impl Reader<'_> {
    fn is_behind(&self, policy: &Policy) -> bool {
        let cursor = self.cursors.get(&policy.settings.name);
        cursor.is_none_or(|it| (it.group_id, it.after) < (Some(policy.group_id), Some(policy.last_event_id)))
    }

    /// What could not be read stays in `due`.
    async fn print(&mut self, due: &mut BTreeSet<String>) -> anyhow::Result<()> {
        let names = std::mem::take(due);
        self.width = names.iter().map(String::len).fold(self.width, usize::max);
        let reads = stream::iter(&names).map(|name| read_on(self.client, name, self.cursors.get(name).copied()));
        let pages: Vec<_> = reads.buffered(READS_AT_ONCE).collect().await;
        let (mut events, mut stale, mut failure) = (Vec::new(), Vec::new(), None);
        for (name, page) in names.into_iter().zip(pages) {
            match page {
                Ok(page) => {
                    self.cursors.insert(name.clone(), page.next());
                    stale.extend(page.stale.then_some(name));
                    // Nodes' clocks differ a little, and one policy's events must keep their order.
                    events.extend(page.events.into_iter().scan(None, |latest, event| {
                        *latest = Some(event.at).max(*latest);
                        Some((*latest, event))
                    }));
                }
                Err(error) if error.is("not_found") && self.options.policy.is_none() => {}
                Err(error) => (_, failure) = (due.insert(name), Some(error)),
            }
        }
        if let Some(first) = stale.first() {
            let others = if stale.len() > 1 { format!(", nor have {} others", stale.len() - 1) } else { String::new() };
            note(format_args!("STALE: {first} has no quorum{others}, so the latest events may be missing"));
        }
        events.sort_by_key(|(at, _)| *at);
        for (_, event) in &events {
            if self.options.json { json_line(event) } else { say(describe(event, self.width)) }?;
        }
        failure.map_or(Ok(()), |error| Err(error.into()))
    }
}

/// All that there is after the cursor, as one page.
async fn read_on(client: &Client, name: &str, cursor: Option<EventRequest>) -> Result<EventPage, Error> {
    let (mut request, mut events) = (cursor.unwrap_or_default(), Vec::new());
    loop {
        let read = async |read| client.event_page(name, &EventRequest { stale: read == Read::Stale, ..request }).await;
        match fresh_or_stale(read).await {
            Err(error) if error.is("cursor_too_old") && request != EventRequest::default() => {
                note(format_args!("{name}: {error}"));
                request = EventRequest::default();
            }
            Err(error) => return Err(error),
            Ok(mut page) => {
                events.append(&mut page.events);
                if !page.more {
                    return Ok(EventPage { events, ..page });
                }
                request = page.next();
            }
        }
    }
}

/// `width` is that of the longest policy name.
pub fn describe(event: &Event, width: usize) -> String {
    let action = word(&event.action);
    format!(
        "{}  {:width$}  {:<19}  {event}",
        time(event.at),
        event.policy,
        action.rsplit('.').next().unwrap_or_default()
    )
}
