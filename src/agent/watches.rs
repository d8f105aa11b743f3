//! A watch: the policies that have changed, as they are now, and one policy's audit events, each exactly once.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use tenure_client::types::{EventRequest, Notice, Synced};
use tenure_lease::GroupId;
use tenure_lease::settings::Invalid;
use tokio::time::timeout;

use super::feed::{Feed, Marks};
use super::{AdminError, Agent};

/// Regaining a quorum changes no state, so nothing announces it.
const RETRY_EVERY: Duration = Duration::from_secs(1);

/// With the cursor that goes on after it, if it has one.
pub type Told = (Notice, Option<String>);

pub struct Watcher {
    agent: Arc<Agent>,
    /// The one policy that is watched, and how far its events have been sent.
    only: Option<(String, EventRequest)>,
    feed: Feed,
    names: Option<Vec<String>>,
    /// A digest of what was last sent of each policy.
    sent: BTreeMap<String, u64>,
    /// Policies that were last read without a quorum, or not at all.
    unsure: BTreeSet<String>,
}

fn event_cursor(text: &str) -> Option<EventRequest> {
    let (group, id) = text.split_once('-')?;
    Some(EventRequest { group_id: Some(group.parse().ok()?), after: Some(id.parse().ok()?), ..EventRequest::default() })
}

impl Watcher {
    pub fn new(agent: Arc<Agent>, policy: Option<String>, cursor: Option<&str>) -> Result<Self, Invalid> {
        let wrong = || Invalid::at("/after", "this is not the id of an event of this watch");
        let (only, marks) = match policy {
            Some(name) => {
                let request = cursor.map_or(Some(EventRequest::default()), event_cursor).ok_or_else(wrong)?;
                (Some((name, request)), Marks::default())
            }
            None => (None, cursor.map_or(Some(Marks::default()), Marks::parse).ok_or_else(wrong)?),
        };
        let mut feed = Feed::default();
        feed.marks = marks;
        Ok(Self { agent, only, feed, names: None, sent: BTreeMap::new(), unsure: BTreeSet::new() })
    }

    /// The first call says how things are, at once. Later ones wait a few seconds for a change, and may find none.
    pub async fn next(&mut self) -> Result<Vec<Told>, AdminError> {
        let is_first = self.names.is_none();
        let is_resumed = is_first && self.feed.marks != Marks::default();
        let patience = if is_resumed {
            RETRY_EVERY / 10
        } else if self.unsure.is_empty() {
            10 * RETRY_EVERY
        } else {
            RETRY_EVERY
        };
        let changed = timeout(patience, self.feed.next(&self.agent)).await.unwrap_or(Some(BTreeSet::new()));

        let mut groups = self.agent.read_catalog(|catalog| catalog.groups_by_name().clone());
        groups.retain(|name, _| self.only.as_ref().is_none_or(|(only, _)| only == name));
        self.sent.retain(|name, _| groups.contains_key(name));
        let names: Vec<_> = groups.keys().cloned().collect();
        let is_due = |name: &&String| {
            // A policy may have changed before this node's catalog had it.
            let is_new = self.names.as_ref().map_or(!is_resumed, |known| known.binary_search(name).is_err());
            is_new || self.unsure.contains(*name) || changed.as_ref().is_none_or(|it| it.contains(&groups[*name]))
        };
        let due: Vec<_> = names.iter().filter(is_due).cloned().collect();
        let has_catalog_changed = changed.is_none_or(|changed| changed.contains(&GroupId::CATALOG));

        let list = self.agent.best_statuses(due.clone()).await;
        let stale = list.policies.iter().filter(|policy| policy.stale).map(|policy| &policy.settings.name);
        self.unsure = stale.chain(list.unavailable.iter().map(|policy| &policy.name)).cloned().collect();
        let mut told = if due.is_empty() && !has_catalog_changed { Vec::new() } else { self.audit(is_first).await? };
        let policies = list.policies.into_iter().map(|it| (it.settings.name.clone(), Notice::Policy(Box::new(it))));
        let unavailable = list.unavailable.into_iter().map(|it| (it.name.clone(), Notice::Unavailable(it)));
        for (name, notice) in policies.chain(unavailable) {
            let mut digest = DefaultHasher::new();
            serde_json::to_vec(&notice).unwrap_or_default().hash(&mut digest);
            if self.sent.insert(name, digest.finish()) != Some(digest.finish()) {
                told.push((notice, None));
            }
        }
        let names = (self.names.replace(names.clone()).as_ref() != Some(&names)).then_some(names);
        if !told.is_empty() || names.is_some() {
            // Whoever resumes must hear again of what was not sure, so such a round gives a cursor that knows nothing.
            let cursor = if self.unsure.is_empty() { self.feed.marks.text() } else { "0.0.0".to_owned() };
            told.push((Notice::Synced(Synced { names }), self.only.is_none().then_some(cursor)));
        }
        Ok(told)
    }

    async fn audit(&mut self, is_first: bool) -> Result<Vec<Told>, AdminError> {
        let Some((name, request)) = &mut self.only else { return Ok(Vec::new()) };
        let mut told = Vec::new();
        loop {
            let page = match self.agent.best_events(name, *request).await {
                Err(AdminError::NoQuorum(_) | AdminError::NotFound(_)) if !is_first => {
                    self.unsure.insert(name.clone());
                    return Ok(told);
                }
                page => page?,
            };
            *request = page.next();
            for event in page.events {
                let cursor = format!("{}-{}", page.group_id, event.id);
                told.push((Notice::Audit(Box::new(event)), Some(cursor)));
            }
            if !page.more {
                return Ok(told);
            }
        }
    }
}
