//! The catalog: the one group that every node follows. It says which nodes and policies exist.
//!
//! It is what makes creating a group happen once, and no renewal or failover ever waits on it.
//! Like a policy's state it is a pure function of its log, and its commands may be applied twice.

mod command;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_lease::{GroupId, NodeId, NodeRef, Token, WallTime};

pub use command::{Applicant, Command, Done, Fingerprint, Outcome, Refusal};

pub const MAX_POLICIES: usize = 5000;
const MAX_JOIN_TOKENS: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    nodes: BTreeMap<NodeId, NodeRecord>,
    last_node: NodeId,
    join_tokens: BTreeMap<Fingerprint, JoinToken>,
    policies: BTreeMap<GroupId, PolicyRecord>,
    groups_by_name: BTreeMap<String, GroupId>,
    last_group: GroupId,
    /// The highest token of any deleted policy. One number for all names keeps the catalog from growing.
    token_floor: Token,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub name: String,
    pub address: String,
    pub host_id: String,
    pub key: Fingerprint,
    /// Has the CA's key, and so can admit nodes.
    pub signer: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct JoinToken {
    expires_at: WallTime,
    used_by: Option<NodeRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyRecord {
    pub name: String,
    /// The only nodes that may ever initialize the group.
    pub first_voters: Vec<NodeRef>,
    /// What the group runs on until its own log says.
    pub first_ttl: Duration,
}

impl Catalog {
    pub fn nodes(&self) -> &BTreeMap<NodeId, NodeRecord> {
        &self.nodes
    }

    pub fn node_named(&self, name: &str) -> Option<NodeRef> {
        self.nodes.iter().find(|(_, node)| node.name == name).map(|(&id, _)| NodeRef { id, name: name.to_owned() })
    }

    /// False while this replica has yet to hear of the node.
    pub fn has_seen(&self, node: NodeId) -> bool {
        node <= self.last_node
    }

    pub fn is_removed(&self, node: NodeId) -> bool {
        self.has_seen(node) && !self.nodes.contains_key(&node)
    }

    /// How many nodes have ever been removed or replaced.
    pub fn removals(&self) -> u64 {
        self.last_node.0 - self.nodes.len() as u64
    }

    /// Allows for a replica that lags, and still bounds the groups that a peer can make this node start.
    pub fn may_have(&self, group: GroupId) -> bool {
        group.0 <= self.last_group.0 + MAX_POLICIES as u64
    }

    pub fn policies(&self) -> &BTreeMap<GroupId, PolicyRecord> {
        &self.policies
    }

    pub fn groups_by_name(&self) -> &BTreeMap<String, GroupId> {
        &self.groups_by_name
    }

    /// True only if the policy is certainly gone. A replica that lags may not know of the group yet.
    pub fn is_dropped(&self, group: GroupId) -> bool {
        group != GroupId::CATALOG && group <= self.last_group && !self.policies.contains_key(&group)
    }

    /// How many policies have ever been dropped.
    pub fn drops(&self) -> u64 {
        self.last_group.0 - self.policies.len() as u64
    }

    pub fn token_floor(&self) -> Token {
        self.token_floor
    }

    pub fn apply(&mut self, command: &Command) -> Outcome {
        match command {
            Command::Found(founder) if self.nodes.is_empty() => Ok(Done::Admitted(self.add(founder, true).id)),
            Command::Found(_) => Err(Refusal::Outdated),
            Command::OfferJoin { secret, at, expires_at } => {
                self.join_tokens.retain(|_, token| token.expires_at > *at);
                if self.join_tokens.len() >= MAX_JOIN_TOKENS {
                    return Err(Refusal::TooManyJoinTokens(MAX_JOIN_TOKENS));
                }
                self.join_tokens.entry(secret.clone()).or_insert(JoinToken { expires_at: *expires_at, used_by: None });
                Ok(Done::Recorded)
            }
            Command::Admit { secret, at, applicant } => self.admit(secret, *at, applicant).map(Done::Admitted),
            Command::Remove { node, removals_seen } => self.remove(*node, *removals_seen).map(|()| Done::Recorded),
            Command::CreatePolicy { record, drops_seen } => self.create(record, *drops_seen).map(Done::Created),
            Command::DropPolicy { group, last_token } => {
                if let Some(record) = self.policies.remove(group) {
                    self.groups_by_name.remove(&record.name);
                    self.token_floor = self.token_floor.max(*last_token);
                }
                Ok(Done::Recorded)
            }
        }
    }

    /// Whether the join token lets this applicant in. `Some` if it already has, and only the reply was lost.
    pub fn vet(&self, secret: &Fingerprint, at: WallTime, applicant: &Applicant) -> Result<Option<NodeId>, Refusal> {
        let token = self.join_tokens.get(secret).ok_or(Refusal::UnknownJoinToken)?;
        if let Some(node) = &token.used_by {
            let is_same = self.nodes.get(&node.id).is_some_and(|record| record.key == applicant.key);
            return if is_same { Ok(Some(node.id)) } else { Err(Refusal::UsedJoinToken(node.name.clone())) };
        }
        if at >= token.expires_at {
            return Err(Refusal::ExpiredJoinToken(token.expires_at));
        }
        // A removed node rejoins with the same command as a replaced one, and removed names are not kept.
        match (self.node_named(&applicant.name), applicant.replaces) {
            (Some(_), false) => return Err(Refusal::NameTaken(applicant.name.clone())),
            (None, true) if self.removals() == 0 => return Err(Refusal::NothingToReplace(applicant.name.clone())),
            _ => {}
        }
        for other in self.nodes.values().filter(|other| other.name != applicant.name) {
            if other.address == applicant.address {
                return Err(Refusal::AddressTaken { address: other.address.clone(), by: other.name.clone() });
            }
            if other.host_id == applicant.host_id && !applicant.host_id_is_explicit {
                return Err(Refusal::SameHostId(other.name.clone()));
            }
        }
        Ok(None)
    }

    fn admit(&mut self, secret: &Fingerprint, at: WallTime, applicant: &Applicant) -> Result<NodeId, Refusal> {
        if let Some(admitted) = self.vet(secret, at, applicant)? {
            return Ok(admitted);
        }
        self.nodes.retain(|_, node| node.name != applicant.name);
        let node = self.add(applicant, false);
        self.join_tokens.entry(secret.clone()).and_modify(|token| token.used_by = Some(node.clone()));
        Ok(node.id)
    }

    fn add(&mut self, applicant: &Applicant, signer: bool) -> NodeRef {
        let Applicant { name, address, host_id, key, .. } = applicant.clone();
        self.last_node = self.last_node.next();
        self.nodes.insert(self.last_node, NodeRecord { name: name.clone(), address, host_id, key, signer });
        NodeRef { id: self.last_node, name }
    }

    fn remove(&mut self, node: NodeId, removals_seen: u64) -> Result<(), Refusal> {
        if self.is_removed(node) {
            return Ok(());
        }
        if removals_seen != self.removals() {
            return Err(Refusal::Outdated);
        }
        self.require_other_signer(node)?;
        self.nodes.remove(&node);
        Ok(())
    }

    fn require_other_signer(&self, node: NodeId) -> Result<(), Refusal> {
        match self.nodes.iter().filter(|(_, record)| record.signer).collect::<Vec<_>>()[..] {
            [(&only, record)] if only == node => Err(Refusal::LastSigner(record.name.clone())),
            _ => Ok(()),
        }
    }

    fn create(&mut self, record: &PolicyRecord, drops_seen: u64) -> Result<GroupId, Refusal> {
        if let Some(&group) = self.groups_by_name.get(&record.name) {
            return Ok(group);
        }
        if drops_seen != self.drops() {
            return Err(Refusal::Outdated);
        }
        if self.policies.len() >= MAX_POLICIES {
            return Err(Refusal::TooManyPolicies(MAX_POLICIES));
        }
        self.last_group = self.last_group.next();
        self.groups_by_name.insert(record.name.clone(), self.last_group);
        self.policies.insert(self.last_group, record.clone());
        Ok(self.last_group)
    }
}
