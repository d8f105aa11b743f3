//! What a recovery needs of a group: what is left of it here, and a way to start it again without its majority.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use openraft::async_runtime::WatchReceiver;
use openraft::storage::{RaftLogStorage, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, StoredMembershipOf, VoteOf};
use openraft::{EntryPayload, Membership, RaftLogReader};
use serde::{Deserialize, Serialize};
use tenure_lease::voters::majority;
use tenure_lease::{GroupId, NodeId, NodeRef};
use tenure_raft_store::{LogStore, StateMachine};

use super::types::{Types, entry_id};
use super::{Applied, Group, Instance, State, members};

/// One replica of a group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remains {
    pub group: GroupId,
    /// Of two replicas, the one with the greater has all that the other knows to be committed.
    pub last: Option<LogIdOf<Types>>,
    pub term: u64,
    /// Two sets during a change, and a majority is then one of each.
    pub voters: Vec<BTreeSet<NodeId>>,
    pub is_member: bool,
}

impl Remains {
    pub fn has_majority(&self, survives: impl Fn(NodeId) -> bool) -> bool {
        self.voters.iter().all(|set| set.iter().filter(|&&id| survives(id)).count() >= majority(set.len()))
    }
}

/// A snapshot that is ahead of every survivor's log, and so replaces them all. This node is its only voter.
pub struct Forced {
    last: LogIdOf<Types>,
    members: Vec<NodeRef>,
    state: Vec<u8>,
}

impl Instance {
    pub async fn remains(&self) -> io::Result<Remains> {
        let metrics = self.raft.metrics().borrow_watched().clone();
        Ok(Remains {
            group: self.group,
            last: self.log.clone().get_log_state().await?.last_log_id,
            term: metrics.current_term,
            voters: metrics.membership_config.membership().get_joint_config().clone(),
            is_member: self.has_member(self.services.me.id),
        })
    }
}

impl<S: State + Clone> Group<S> {
    /// The state after every entry in the log. The lost voters may have committed any of them.
    pub async fn salvage(&self) -> io::Result<(S, Option<tenure_lease::WallTime>)> {
        let mut log = self.started().await.log;
        let (mut state, index, mut at) = self.state.read(|it| (it.state.clone(), it.index, it.chronicle.last_at()));
        for entry in log.try_get_log_entries(index + 1..).await? {
            if let EntryPayload::Normal(command) = &entry.payload {
                state.execute(entry_id(&entry.log_id), command);
                at = command.at().or(at);
            }
        }
        Ok((state, at))
    }

    /// Only for a group whose majority is lost for good. `survivors` has every replica that is left.
    pub async fn force(&self, state: S, followers: Vec<NodeRef>, survivors: &[Remains]) -> io::Result<()> {
        let term = survivors.iter().map(|it| it.term).max().unwrap_or(0) + 1;
        // A survivor that still takes itself for the leader goes on appending, though it commits nothing.
        let index = survivors.iter().filter_map(|it| it.last).map(|last| last.index).max().unwrap_or(0) + (1 << 20);
        let last = LogIdOf::<Types>::new(VoteOf::<Types>::new(term, self.services.me.id).leader_id, index);
        let state = tenure_raft_store::encode(&Applied { state, index, chronicle: Default::default() })?;
        self.forced.send_replace(Some(Arc::new(Forced { last, members: followers, state })));
        _ = self.forced.subscribe().wait_for(Option::is_none).await;
        Ok(())
    }
}

impl<S: State> Group<S> {
    pub(super) async fn until_forced(&self) {
        _ = self.forced.subscribe().wait_for(Option::is_some).await;
    }

    /// The snapshot is the one step that counts: Raft finishes the purge by itself after a crash.
    pub(super) async fn plant(
        &self,
        log: &mut LogStore<Types>,
        machine: &mut StateMachine<Types>,
    ) -> anyhow::Result<()> {
        let Some(forced) = self.forced.borrow().clone() else { return Ok(()) };
        let (me, last) = (&self.services.me, forced.last);
        let vote = VoteOf::<Types>::new(last.leader_id.term, me.id);
        if log.read_vote().await?.is_none_or(|cast| cast.leader_id.term < last.leader_id.term) {
            log.save_vote(&vote).await?;
        }
        let membership = Membership::new(vec![BTreeSet::from([me.id])], members(forced.members.iter().chain([me])))?;
        let last_membership = StoredMembershipOf::<Types>::new(Some(last), membership);
        machine
            .install_snapshot(
                &SnapshotMetaOf::<Types> { last_log_id: Some(last), last_membership },
                forced.state.clone(),
            )
            .await?;
        log.purge(last).await?;
        log.save_committed(Some(last)).await?;
        self.forced.send_replace(None);
        Ok(())
    }
}
