//! A replica's Raft state and log, as the API shows them.

use std::io;

use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::EntryOf;
use openraft::{EntryPayload, RaftLogReader};
use tenure_client::types::{RaftEntry, RaftLog, RaftMember, RaftStatus};

use super::Instance;
use super::types::{Command, Types};

impl Instance {
    pub fn status(&self, stale: bool) -> RaftStatus {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let membership = metrics.membership_config.membership();
        let members = membership.nodes().map(|(&id, member)| RaftMember {
            node_id: member.name.clone(),
            voter: membership.voter_ids().any(|voter| voter == id),
            lag: self.lag(id).filter(|_| !stale),
        });
        RaftStatus {
            group_id: self.group.0,
            answered_by: self.services.me.name.clone(),
            stale,
            term: metrics.current_term,
            leader: metrics.current_leader.and_then(|id| membership.get_node(&id)).map(|member| member.name.clone()),
            last_index: metrics.last_log_index,
            applied_index: metrics.last_applied.map(|id| id.index),
            snapshot_index: metrics.snapshot.map(|id| id.index),
            purged_index: metrics.purged.map(|id| id.index),
            members: members.collect(),
        }
    }

    /// Committed entries from `from` on, or the last ones.
    pub async fn read_log(&self, from: Option<u64>, limit: u64) -> io::Result<RaftLog> {
        let status = self.status(true);
        let first_index = status.purged_index.map_or(0, |index| index + 1);
        let end = status.applied_index.map_or(0, |index| index + 1);
        let mut next = from.unwrap_or(end.saturating_sub(limit)).max(first_index);
        let end = end.min(next.saturating_add(limit));
        let mut entries = Vec::new();
        // In bounded batches, because an entry can be far larger than its description.
        while next < end {
            let batch = self.log.clone().limited_get_log_entries(next, end).await?;
            next = batch.last().map_or(end, |last| last.log_id.index + 1);
            entries.extend(batch.iter().map(describe));
        }
        Ok(RaftLog { answered_by: status.answered_by, first_index, entries })
    }
}

fn describe(entry: &EntryOf<Types>) -> RaftEntry {
    let (index, term) = (entry.log_id.index, entry.log_id.leader_id.term);
    let plain = |kind: &str, text| RaftEntry { index, term, kind: kind.to_owned(), at: None, token: None, text };
    match &entry.payload {
        EntryPayload::Blank => plain("blank", format!("a leader begins term {term}")),
        EntryPayload::Membership(membership) => {
            let names = |ids: &mut dyn Iterator<Item = _>| {
                let names: Vec<_> = ids.filter_map(|id| Some(membership.get_node(&id)?.name.as_str())).collect();
                names.join(", ")
            };
            let sets: Vec<_> =
                membership.get_joint_config().iter().map(|set| names(&mut set.iter().copied())).collect();
            let mut text = format!("the voters are {}", sets.join(", changing to "));
            let learners = names(&mut membership.non_write_voter_ids());
            if !learners.is_empty() {
                text += &format!("; following without a vote: {learners}");
            }
            plain("membership", text)
        }
        EntryPayload::Normal(Command::Catalog(command)) => plain("catalog", command.to_string()),
        EntryPayload::Normal(Command::Policy(proposal)) => RaftEntry {
            at: Some(proposal.at),
            token: proposal.command.token(),
            ..plain(proposal.command.kind(), proposal.command.to_string())
        },
    }
}
