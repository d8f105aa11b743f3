//! The catalog's part in a recovery: putting the lost nodes out, keeping the wait, and replacing each group once.
//!
//! A successor is filled before it takes its predecessor's name, so a recovery that is cut short loses nothing and
//! can be run again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_lease::{GroupId, NodeId, Token, WallTime};

use super::{Applicant, Catalog, Generation, PolicyRecord, Refusal};

const MOST_BANISHED: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recovery {
    pub lost: BTreeSet<NodeId>,
    /// Higher with each recovery, so it also tells them apart.
    pub token_floor: Token,
    pub at: WallTime,
    pub wait: Duration,
}

/// A lost node. Should it start again, it has to be told so before it and others like it find a majority.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Banished {
    pub name: String,
    pub address: String,
    pub at: WallTime,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Aftermath {
    latest: Token,
    waiting: Option<Recovery>,
    banished: BTreeMap<NodeId, Banished>,
    /// Each group that has yet to take another's place.
    staged: BTreeMap<GroupId, GroupId>,
}

impl Catalog {
    /// The recovery whose wait is not over.
    pub fn embargo(&self) -> Option<&Recovery> {
        self.aftermath.waiting.as_ref()
    }

    pub fn banished(&self) -> &BTreeMap<NodeId, Banished> {
        &self.aftermath.banished
    }

    /// False too while this replica has yet to hear of the group, and so perhaps of the recovery that made it.
    pub fn may_reopen(&self, group: GroupId) -> bool {
        let record = self.policies.get(&group);
        self.embargo().is_none() && record.is_some_and(|record| self.groups_by_name.get(&record.name) == Some(&group))
    }

    pub(super) fn recover(&mut self, recovery: &Recovery) -> Result<(), Refusal> {
        if recovery.token_floor <= self.aftermath.latest {
            return if recovery.token_floor == self.aftermath.latest { Ok(()) } else { Err(Refusal::Outdated) };
        }
        for (id, node) in self.nodes.extract_if(.., |id, _| recovery.lost.contains(id)) {
            self.aftermath.banished.insert(id, Banished { name: node.name, address: node.address, at: recovery.at });
        }
        while self.aftermath.banished.len() > MOST_BANISHED {
            self.aftermath.banished.pop_first();
        }
        let mut waiting = recovery.clone();
        // Only a word on all of the nodes that are being waited out may shorten that wait.
        if let Some(earlier) = self.aftermath.waiting.take().filter(|earlier| !earlier.lost.is_subset(&recovery.lost)) {
            waiting.wait = waiting.wait.max(earlier.wait);
            waiting.lost.extend(earlier.lost);
        }
        for (staged, _) in std::mem::take(&mut self.aftermath.staged) {
            self.policies.remove(&staged);
            self.routes.forget(staged);
        }
        (self.aftermath.latest, self.aftermath.waiting) = (recovery.token_floor, Some(waiting));
        self.token_floor = self.token_floor.max(recovery.token_floor);
        Ok(())
    }

    /// For a catalog that may lack what the lost voters last committed. Ids that those gave are never given again,
    /// and count as removed. The time makes that hold for a backup that is restored twice.
    pub fn skip_ahead(&mut self, at: WallTime) {
        let seconds = at.as_second().try_into().unwrap_or(0_u64);
        self.last_node = NodeId(seconds.max(self.last_node.0 + 1000));
        self.last_group = GroupId((seconds * 1000).max(self.last_group.0 + 2 * super::MAX_POLICIES as u64));
        self.join_tokens.clear();
    }

    /// The catalog of a cluster made from a backup: `founder` alone, and as yet no policy.
    pub fn refounded(
        mut self,
        recovery: &Recovery,
        founder: &Applicant,
        signer: Generation,
    ) -> Result<(Self, NodeId), Refusal> {
        self.skip_ahead(recovery.at);
        (self.policies, self.groups_by_name, self.routes, self.aftermath.latest) = Default::default();
        self.recover(recovery)?;
        let id = self.add(founder, Some(signer)).id;
        Ok((self, id))
    }

    pub(super) fn stage(&mut self, of: GroupId, record: &PolicyRecord, attempt: Token) -> Result<GroupId, Refusal> {
        if attempt != self.aftermath.latest || self.groups_by_name.get(&record.name) != Some(&of) {
            return Err(Refusal::Outdated);
        }
        if let Some((&staged, _)) = self.aftermath.staged.iter().find(|(_, replaced)| **replaced == of) {
            return Ok(staged);
        }
        self.last_group = self.last_group.next();
        self.policies.insert(self.last_group, record.clone());
        self.aftermath.staged.insert(self.last_group, of);
        Ok(self.last_group)
    }

    pub(super) fn succeed(&mut self, group: GroupId) -> Result<(), Refusal> {
        let name = self.policies.get(&group).ok_or(Refusal::Outdated)?.name.clone();
        if let Some(replaced) = self.aftermath.staged.remove(&group) {
            self.policies.remove(&replaced);
            self.groups_by_name.insert(name, group);
        }
        Ok(())
    }

    pub(super) fn reopen(&mut self, attempt: Token) {
        self.aftermath.waiting.take_if(|waiting| waiting.token_floor == attempt);
    }

    pub(super) fn remove_policy(&mut self, group: GroupId) -> Option<PolicyRecord> {
        let record = self.policies.remove(&group)?;
        self.routes.forget(group);
        if self.aftermath.staged.remove(&group).is_none() {
            self.groups_by_name.remove(&record.name);
        }
        for (staged, _) in self.aftermath.staged.extract_if(.., |_, replaced| *replaced == group) {
            self.policies.remove(&staged);
            self.routes.forget(staged);
        }
        Some(record)
    }
}
