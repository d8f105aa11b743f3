//! A leader's care of the group itself: who belongs to it, and who should lead it.

use std::collections::BTreeSet;

use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use tenure_lease::voters::majority;
use tenure_lease::{Effort, NodeId, NodeRef};

use super::{Instance, members};

/// A member this close to the end of the log can vote or lead without delaying a commit.
const TOLERATED_LAG: u64 = 8;

pub struct Members {
    pub voters: BTreeSet<NodeId>,
    /// The voters and everyone else who follows the log.
    pub all: Vec<NodeRef>,
}

pub enum Step {
    Taken,
    /// A new voter is catching up, or the change was refused.
    Blocked,
    Arrived,
}

impl Instance {
    /// Takes one step toward `wanted`, working from the log alone so that a new leader picks up where the old
    /// one crashed.
    pub async fn step_toward(&self, wanted: &Members) -> Step {
        let stored = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let current = stored.membership();
        let voters: BTreeSet<NodeId> = current.voter_ids().collect();
        let missing = members(wanted.all.iter().filter(|node| current.get_node(&node.id).is_none()));
        let surplus: BTreeSet<_> =
            current.non_write_voter_ids().filter(|id| wanted.all.iter().all(|node| node.id != *id)).collect();
        let can_switch = || {
            wanted.voters.difference(&voters).all(|&id| self.is_fit(id))
                && wanted.voters.iter().filter(|&&id| self.is_fit(id)).count() >= majority(wanted.voters.len())
        };

        let change = if let [_, next] = &current.get_joint_config()[..] {
            ChangeMembers::ReplaceAllVoters(next.clone())
        } else if !missing.is_empty() {
            ChangeMembers::AddNodes(missing)
        } else if voters != wanted.voters && can_switch() {
            tracing::info!(group = %self.group, from = ?voters, to = ?wanted.voters, "changing the voters");
            ChangeMembers::ReplaceAllVoters(wanted.voters.clone())
        } else if !surplus.is_empty() {
            ChangeMembers::RemoveNodes(surplus)
        } else {
            return if voters == wanted.voters { Step::Arrived } else { Step::Blocked };
        };
        match self.raft.change_membership(change, true).await {
            Ok(_) => Step::Taken,
            Err(error) => {
                tracing::debug!(group = %self.group, %error, "membership unchanged");
                Step::Blocked
            }
        }
    }

    /// Waits until the voters are not in the middle of a change, and their sorted names are not `known`.
    pub async fn voters_other_than(&self, is_known: impl Fn(&[String]) -> bool) -> Vec<String> {
        let mut metrics = self.raft.server_metrics();
        loop {
            let is_joint = metrics.borrow_watched().membership_config.membership().get_joint_config().len() != 1;
            let mut names: Vec<_> = self.voters().into_iter().map(|voter| voter.name).collect();
            names.sort();
            if !is_joint && !is_known(&names) {
                return names;
            }
            if metrics.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    /// Online, up to date, and able to write.
    fn is_fit(&self, node: NodeId) -> bool {
        if node == self.services.me.id {
            return true;
        }
        let is_caught_up = self.lag(node).is_some_and(|lag| lag <= TOLERATED_LAG);
        let vitals = self.services.presence.vitals(node, self.timing).filter(|vitals| !vitals.release.is_too_old);
        is_caught_up && vitals.is_some_and(|vitals| vitals.disk_stall < self.timing.slowest_commit())
    }

    /// `None` unless this node leads and the member has acknowledged something.
    pub(super) fn lag(&self, node: NodeId) -> Option<u64> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let matched = metrics.replication.as_ref()?.get(&node)?.as_ref()?.index;
        Some(metrics.last_log_index?.saturating_sub(matched))
    }

    /// Hands leadership to `preferred`, or to anyone fit while this node's own disk is stalled.
    /// Raft's heartbeats go on through a stall, so nobody else would notice it.
    pub async fn place_leadership(&self, preferred: impl Fn() -> Option<NodeId>) {
        let me = self.services.me.id;
        loop {
            tokio::time::sleep(self.timing.renew_every()).await;
            let is_stalled = self.services.store.write_stall() > self.timing.renew_every();
            let preferred = preferred().filter(|&node| node != me);
            if !is_stalled && preferred.is_none() {
                continue;
            }
            let voters: Vec<NodeId> = self.voters().iter().map(|voter| voter.id).collect();
            let stand_ins = voters.iter().copied().filter(|&node| is_stalled && node != me);
            if let Some(next) = preferred.into_iter().chain(stand_ins).find(|&node| self.could_lead(node, &voters))
                && self.services.may(if is_stalled { Effort::Campaign } else { Effort::Transfer })
            {
                tracing::info!(group = %self.group, to = %next, is_stalled, "handing leadership over");
                // Only openraft's own timer gets a leader out of a transfer that fails.
                self.raft.runtime_config().elect(true);
                _ = self.raft.trigger().transfer_leader(next).await;
                // A transfer that fails costs an election, so do not try again within one lease.
                tokio::time::sleep(self.timing.ttl()).await;
            }
        }
    }

    fn could_lead(&self, node: NodeId, voters: &[NodeId]) -> bool {
        let Some(vitals) = self.services.presence.vitals(node, self.timing) else { return false };
        let reaches = |voter: &&NodeId| !vitals.unreachable.contains(voter) && self.is_fit(**voter);
        // Leadership is only worth moving to a node that reaches every voter that this one does.
        let reached = voters.iter().filter(reaches).count();
        voters.contains(&node)
            && self.is_fit(node)
            && reached == voters.iter().filter(|&&voter| self.is_fit(voter)).count()
    }
}
