//! Learning which policies have changed, wherever their replicas are, at one waiting call for each node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use tenure_lease::{GroupId, Incarnation, NodeId};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Agent;
use crate::peer::{Reply, Request};

const LONGEST_WAIT: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// Every replica reports one change, and so they make one round of reads.
const GATHER_FOR: Duration = Duration::from_millis(20);

/// A point in one node's journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    run: Incarnation,
    count: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Changed {
    mark: Mark,
    /// `None` if any may have.
    groups: Option<Vec<GroupId>>,
}

/// A point in every node's journal, so it is good on any node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Marks(BTreeMap<NodeId, Mark>);

impl Marks {
    pub fn text(&self) -> String {
        let parts = self.0.iter().map(|(node, Mark { run, count })| format!("{:x}.{:x}.{count:x}", node.0, run.0));
        parts.collect::<Vec<_>>().join("-")
    }

    pub fn parse(text: &str) -> Option<Self> {
        let mark = |part: &str| {
            let numbers: Vec<_> = part.split('.').map(|it| u64::from_str_radix(it, 16).ok()).collect::<Option<_>>()?;
            let [node, run, count] = numbers.try_into().ok()?;
            Some((NodeId(node), Mark { run: Incarnation(run), count }))
        };
        text.split('-').map(mark).collect::<Option<_>>().map(Self)
    }
}

impl Agent {
    /// A status shows the nodes' standings too.
    pub(super) async fn journal_standings(&self) -> ! {
        let mut changes = self.node.presence.changes();
        loop {
            _ = changes.changed().await;
            self.node.journal.note(None);
        }
    }

    pub(super) async fn own_changes(&self, seen: Option<Mark>) -> Changed {
        let run = self.node.peers.incarnation;
        let (count, groups) = match seen.filter(|seen| seen.run == run) {
            Some(Mark { count, .. }) => {
                timeout(LONGEST_WAIT, self.node.journal.after(count)).await.unwrap_or((count, Some(Vec::new())))
            }
            None => (self.node.journal.count(), None),
        };
        Changed { mark: Mark { run, count }, groups }
    }

    async fn changes_on(self: Arc<Self>, node: NodeId, seen: Option<Mark>) -> (NodeId, Option<Changed>) {
        if node == self.me().id {
            return (node, Some(self.own_changes(seen).await));
        }
        match timeout(2 * LONGEST_WAIT, self.node.peers.call(node, Request::Changes(seen))).await {
            Ok(Ok(Reply::Changes(changed))) => (node, Some(changed)),
            _ => {
                sleep(RETRY_AFTER).await;
                (node, None)
            }
        }
    }
}

/// A call outlasts the round in which it was made, or a busy node nearby would keep a far one from ever being heard.
#[derive(Default)]
pub(super) struct Feed {
    pub marks: Marks,
    asked: BTreeSet<NodeId>,
    calls: FuturesUnordered<BoxFuture<'static, (NodeId, Option<Changed>)>>,
}

impl Feed {
    /// Waits a few seconds at most. `None` if any group may have changed. Nothing is lost if it is dropped halfway.
    pub async fn next(&mut self, agent: &Arc<Agent>) -> Option<BTreeSet<GroupId>> {
        agent.read_catalog(|catalog| self.marks.0.retain(|node, _| catalog.nodes().contains_key(node)));
        for node in agent.node.presence.peers(true).into_iter().chain([agent.me().id]) {
            if self.asked.insert(node) {
                self.calls.push(Box::pin(agent.clone().changes_on(node, self.marks.0.get(&node).copied())));
            }
        }
        let (mut answers, mut until) = (Vec::new(), None);
        while let Ok(Some((node, changed))) =
            timeout_at(until.unwrap_or(Instant::now() + 2 * LONGEST_WAIT), self.calls.next()).await
        {
            until.get_or_insert(Instant::now() + GATHER_FOR);
            self.asked.remove(&node);
            answers.extend(changed.map(|changed| (node, changed)));
        }
        self.marks.0.extend(answers.iter().map(|(node, changed)| (*node, changed.mark)));
        let groups: Option<Vec<_>> = answers.into_iter().map(|(_, changed)| changed.groups).collect();
        Some(groups?.into_iter().flatten().collect())
    }
}
