//! Looking into a replica: its entries as sentences, its state at any of them, and whether it is sound.
//!
//! All of it works on a [`Tape`], which is the same for a running replica and for one in a stopped node's store.

mod chronicle;
mod compare;
mod lines;
mod offline;
mod replay;

use std::io;
use std::ops::Range;
use std::time::Duration;

use openraft::RaftLogReader;
use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::{EntryOf, StoredMembershipOf};
use tenure_client::types::{RaftMember, RaftStatus};
use tenure_lease::{GroupId, NodeId, PolicyState};
use tenure_raft_store::LogStore;

use super::types::Types;
use super::{Instance, Replica};
pub(super) use chronicle::Chronicle;
use chronicle::{CHAPTERS, Chapter};
pub use compare::{Digests, compare};
pub use lines::fill_in;
pub use offline::Stored;
pub use replay::Report;

type Entry = EntryOf<Types>;

/// A stalled disk must not keep the debugger from answering. What it has yet to take is reported as missing.
const SYNC_WITHIN: Duration = Duration::from_millis(200);

/// One replica's history, up to the entry that it had last applied.
pub struct Tape {
    group: GroupId,
    node: String,
    stale: bool,
    log: LogStore<Types>,
    chronicle: Chronicle,
    /// As of that entry, and cut down as for a checkpoint.
    state: PolicyState,
}

impl Tape {
    fn of(group: GroupId, node: &str, stale: bool, log: &LogStore<Types>, replica: &Replica<PolicyState>) -> Self {
        let (chronicle, state) = replica.read(|applied| (applied.chronicle.clone(), applied.checkpoint()));
        Self { group, node: node.to_owned(), stale, log: log.clone(), chronicle, state }
    }

    fn end(&self) -> u64 {
        self.chronicle.next
    }

    /// The applied entries that are still in the log.
    fn unpurged(&self) -> Range<u64> {
        self.log.indexes().start.min(self.end())..self.end()
    }

    /// In bounded batches, because an entry can be far larger than what is kept of it.
    async fn read<T>(&self, indexes: Range<u64>, mut keep: impl FnMut(Entry) -> Option<T>) -> io::Result<Vec<T>> {
        let (mut next, mut kept) = (indexes.start, Vec::new());
        while next < indexes.end {
            let batch = self.log.clone().limited_get_log_entries(next, indexes.end).await?;
            next = batch.last().map_or(indexes.end, |last| last.log_id.index + 1);
            kept.extend(batch.into_iter().filter_map(&mut keep));
            tokio::task::yield_now().await;
        }
        Ok(kept)
    }

    /// The finished chapters that end at `from` or later.
    async fn chapters(&self, from: u64) -> io::Result<Vec<Chapter>> {
        let indexes = from..self.chronicle.from;
        let chapters: Vec<Chapter> = self.log.notes(CHAPTERS, indexes.clone()).await?;
        if indexes.is_empty() || chapters.last().is_some_and(|last| last.entry.log_id.index + 1 == indexes.end) {
            return Ok(chapters);
        }
        _ = tokio::time::timeout(SYNC_WITHIN, self.log.sync()).await;
        self.log.notes(CHAPTERS, indexes).await
    }
}

fn members(stored: &StoredMembershipOf<Types>, lag: impl Fn(NodeId) -> Option<u64>) -> Vec<RaftMember> {
    let member = |(&id, member): (&NodeId, &super::Member)| RaftMember {
        node_id: member.name.clone(),
        voter: stored.voter_ids().any(|voter| voter == id),
        lag: lag(id),
    };
    stored.membership().nodes().map(member).collect()
}

impl Instance {
    pub fn tape(&self, replica: &Replica<PolicyState>, stale: bool) -> Tape {
        Tape::of(self.group, &self.services.me.name, stale, &self.log, replica)
    }

    pub fn status(&self, stale: bool) -> RaftStatus {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let stored = &metrics.membership_config;
        RaftStatus {
            group_id: self.group.0,
            answered_by: self.services.me.name.clone(),
            stale,
            term: metrics.current_term,
            leader: metrics.current_leader.and_then(|id| stored.get_node(&id)).map(|member| member.name.clone()),
            last_index: metrics.last_log_index,
            applied_index: metrics.last_applied.map(|id| id.index),
            snapshot_index: metrics.snapshot.map(|id| id.index),
            purged_index: metrics.purged.map(|id| id.index),
            members: members(stored, |id| self.lag(id).filter(|_| !stale)),
        }
    }
}

#[cfg(test)]
mod tests;
