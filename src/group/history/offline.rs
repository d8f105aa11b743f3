//! A replica in the store of a node that is not running. It is copied into memory, and only the copy is applied.

use std::io;
use std::sync::Arc;

use openraft::RaftLogReader;
use openraft::storage::{RaftLogStorage, RaftStateMachine};
use tenure_client::types::RaftStatus;
use tenure_lease::{GroupId, PolicyState};
use tenure_raft_store::{LogStore, MemoryDisk, Store};

use super::{Tape, members};
use crate::clock::SystemClock;
use crate::group::types::Types;
use crate::group::{Replica, State};

pub struct Stored<S> {
    pub state: Arc<Replica<S>>,
    pub status: RaftStatus,
    log: LogStore<Types>,
}

impl<S: State> Stored<S> {
    /// As far as the node had noted that it was committed, which may be a second short of what was.
    pub async fn read(original: &Store, group: GroupId, node: &str) -> io::Result<Self> {
        let copy = Store::new(Arc::new(MemoryDisk::default()));
        original.copy_group(group.0, &copy).await?;
        let state = Arc::new(Replica::new(Arc::new(SystemClock), group, Arc::default(), copy.clone()));
        let (mut log, mut machine) = copy.open_group::<Types>(group.0, state.clone()).await?;
        let snapshot = machine.applied_state().await?.0.map(|id| id.index);
        let end = log.read_committed().await?.map_or(0, |id| id.index + 1);
        let start = snapshot.map_or(0, |index| index + 1);
        let entries = log.try_get_log_entries(start..end.max(start)).await?;
        machine.apply(futures::stream::iter(entries.into_iter().map(|entry| Ok((entry, None))))).await?;
        // What the node itself wrote down counts for more than what this replay made of it.
        original.copy_group(group.0, &copy).await?;

        let ((applied, membership), bounds) = (machine.applied_state().await?, log.get_log_state().await?);
        let vote = log.read_vote().await?;
        let leader = vote.filter(|vote| vote.committed).and_then(|vote| membership.get_node(&vote.leader_id.node_id));
        let status = RaftStatus {
            group_id: group.0,
            answered_by: node.to_owned(),
            stale: true,
            term: vote.map_or(0, |vote| vote.leader_id.term),
            leader: leader.map(|member| member.name.clone()),
            last_index: bounds.last_log_id.map(|id| id.index),
            applied_index: applied.map(|id| id.index),
            snapshot_index: snapshot,
            purged_index: bounds.last_purged_log_id.map(|id| id.index),
            members: members(&membership, |_| None),
        };
        Ok(Self { state, status, log })
    }
}

impl Stored<PolicyState> {
    pub fn tape(&self) -> Tape {
        Tape::of(GroupId(self.status.group_id), &self.status.answered_by, true, &self.log, &self.state)
    }
}
