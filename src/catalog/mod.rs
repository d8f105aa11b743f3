//! The catalog: the one group that every node follows. It says which nodes and policies exist.
//!
//! It is what makes creating a group happen once, and no renewal or failover ever waits on it.
//! Like a policy's state it is a pure function of its log, and its commands may be applied twice.

mod api_tokens;
mod command;
mod deleted;
mod recovery;
mod routes;
#[cfg(test)]
mod tests;
mod trust;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_lease::{GroupId, NodeId, NodeRef, Token, WallTime};
use tenure_migrations::Format;

pub use api_tokens::ApiTokens;
pub use command::{Applicant, Command, Done, Fingerprint, Outcome, Refusal};
pub use deleted::Deleted;
pub use recovery::{Banished, Recovery};
pub use routes::{Edition, Published, Routes};
pub use trust::{Authority, Generation, Trust};

pub const MAX_POLICIES: usize = 5000;
const MAX_JOIN_TOKENS: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    nodes: BTreeMap<NodeId, NodeRecord>,
    last_node: NodeId,
    join_tokens: BTreeMap<Fingerprint, JoinToken>,
    api_tokens: ApiTokens,
    /// `None` until the first rotation. Every node is given the CA when it is made.
    trust: Option<Trust>,
    policies: BTreeMap<GroupId, PolicyRecord>,
    groups_by_name: BTreeMap<String, GroupId>,
    last_group: GroupId,
    #[serde(default)]
    routes: Routes,
    /// The highest token of any deleted policy. One number for all names keeps the catalog from growing.
    token_floor: Token,
    #[serde(default)]
    deleted: Deleted,
    #[serde(default)]
    aftermath: recovery::Aftermath,
    #[serde(default)]
    format: Format,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub name: String,
    /// Empty for a node that is reached only through relays.
    pub address: String,
    #[serde(default)]
    pub is_relay: bool,
    pub host_id: String,
    pub key: Fingerprint,
    /// The newest CA whose key it has.
    pub signer: Option<Generation>,
    /// The CA that its certificate is from.
    pub certified: Generation,
    /// Counts the times that it was drained and undrained.
    pub drain_turns: u64,
    #[serde(default)]
    pub drained_by: Drainer,
}

/// For the audit events of the moves that a drain brings about.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Drainer {
    pub actor: Option<String>,
    pub note: Option<String>,
}

impl NodeRecord {
    pub fn is_draining(&self) -> bool {
        self.drain_turns % 2 == 1
    }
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

    pub fn api_tokens(&self) -> &ApiTokens {
        &self.api_tokens
    }

    pub fn trust(&self) -> Option<&Trust> {
        self.trust.as_ref()
    }

    pub fn policies(&self) -> &BTreeMap<GroupId, PolicyRecord> {
        &self.policies
    }

    pub fn routes(&self) -> &Routes {
        &self.routes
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

    pub fn deleted(&self) -> &Deleted {
        &self.deleted
    }

    pub fn token_floor(&self) -> Token {
        self.token_floor
    }

    pub fn format(&self) -> Format {
        self.format
    }

    pub fn apply(&mut self, command: &Command) -> Outcome {
        match command {
            Command::Found(founder) if self.nodes.is_empty() => Ok(Done::Admitted(self.add(founder, Some(0)).id)),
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
            Command::Move { node, address } => {
                self.require_free(address, &self.nodes.get(node).ok_or(Refusal::Outdated)?.name)?;
                self.nodes.entry(*node).and_modify(|record| record.address.clone_from(address));
                Ok(Done::Recorded)
            }
            Command::Relay { node, is_relay } => {
                self.nodes.get_mut(node).ok_or(Refusal::Outdated)?.is_relay = *is_relay;
                Ok(Done::Recorded)
            }
            Command::Route { group, edition, published } => {
                if self.policies.contains_key(group) {
                    self.routes.publish(*group, *edition, published.as_ref());
                }
                Ok(Done::Recorded)
            }
            Command::Drain { node, turn, by } => {
                let record = self.nodes.get_mut(node).ok_or(Refusal::Outdated)?;
                if *turn > record.drain_turns {
                    (record.drain_turns, record.drained_by) = (*turn, by.clone());
                }
                Ok(Done::Recorded)
            }
            Command::Keys { node, signer, certified } => {
                self.require_key_to_survive(*node, *signer)?;
                self.nodes.entry(*node).and_modify(|record| (record.signer, record.certified) = (*signer, *certified));
                Ok(Done::Recorded)
            }
            Command::Trust(trust) => {
                if self.trust() != Some(trust) && trust.version != self.trust().map_or(0, |old| old.version) + 1 {
                    return Err(Refusal::Outdated);
                }
                self.trust = Some(trust.clone());
                Ok(Done::Recorded)
            }
            Command::CreateApiToken { secret, token, revocations_seen } => {
                self.api_tokens.create(secret, token, *revocations_seen).map(|()| Done::Recorded)
            }
            Command::RevokeApiToken { secret } => {
                self.api_tokens.revoke(secret);
                Ok(Done::Recorded)
            }
            Command::CreatePolicy { record, drops_seen } => self.create(record, *drops_seen).map(Done::Created),
            Command::Recover(recovery) => self.recover(recovery).map(|()| Done::Recorded),
            Command::Stage { of, record, attempt } => self.stage(*of, record, *attempt).map(Done::Created),
            Command::Succeed { group } => self.succeed(*group).map(|()| Done::Recorded),
            Command::Reopen { attempt } => {
                self.reopen(*attempt);
                Ok(Done::Recorded)
            }
            Command::Finalize { format } => {
                self.format = self.format.max(*format);
                Ok(Done::Recorded)
            }
            Command::Restore(catalog) if *self == Self::default() => {
                self.clone_from(catalog);
                Ok(Done::Recorded)
            }
            Command::Restore(_) => Err(Refusal::Outdated),
            Command::DropPolicy { group, last_token, events } => {
                if let Some(record) = self.remove_policy(*group) {
                    self.token_floor = self.token_floor.max(*last_token);
                    self.deleted.keep(*group, record.name, events);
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
        if applicant.address.is_empty() && !self.nodes.values().any(|node| node.is_relay) {
            return Err(Refusal::NoRelay);
        }
        self.require_free(&applicant.address, &applicant.name)?;
        let twin = self.nodes.values().find(|other| other.name != applicant.name && other.host_id == applicant.host_id);
        match twin.filter(|_| !applicant.host_id_is_explicit) {
            Some(twin) => Err(Refusal::SameHostId(twin.name.clone())),
            None => Ok(None),
        }
    }

    fn require_free(&self, address: &str, for_node: &str) -> Result<(), Refusal> {
        match self
            .nodes
            .values()
            .find(|other| other.name != for_node && other.address == address && !address.is_empty())
        {
            Some(other) => Err(Refusal::AddressTaken { address: address.to_owned(), by: other.name.clone() }),
            None => Ok(()),
        }
    }

    fn admit(&mut self, secret: &Fingerprint, at: WallTime, applicant: &Applicant) -> Result<NodeId, Refusal> {
        if let Some(admitted) = self.vet(secret, at, applicant)? {
            return Ok(admitted);
        }
        self.nodes.retain(|_, node| node.name != applicant.name);
        let node = self.add(applicant, None);
        self.join_tokens.entry(secret.clone()).and_modify(|token| token.used_by = Some(node.clone()));
        Ok(node.id)
    }

    fn add(&mut self, applicant: &Applicant, signer: Option<Generation>) -> NodeRef {
        let Applicant { name, address, host_id, key, .. } = applicant.clone();
        self.last_node = self.last_node.next();
        self.nodes.insert(
            self.last_node,
            NodeRecord {
                name: name.clone(),
                address,
                is_relay: false,
                host_id,
                key,
                signer,
                certified: 0,
                drain_turns: 0,
                drained_by: Drainer::default(),
            },
        );
        NodeRef { id: self.last_node, name }
    }

    fn remove(&mut self, node: NodeId, removals_seen: u64) -> Result<(), Refusal> {
        if self.is_removed(node) {
            return Ok(());
        }
        if removals_seen != self.removals() {
            return Err(Refusal::Outdated);
        }
        self.require_key_to_survive(node, None)?;
        self.nodes.remove(&node);
        Ok(())
    }

    /// `left` is the newest key that the node will still have.
    fn require_key_to_survive(&self, node: NodeId, left: Option<Generation>) -> Result<(), Refusal> {
        let record = self.nodes.get(&node).ok_or(Refusal::Outdated)?;
        let others = self.nodes.iter().filter(|(id, _)| **id != node).map(|(_, other)| other.signer);
        let survives = others.chain([left]).any(|signer| signer >= record.signer);
        if survives { Ok(()) } else { Err(Refusal::LastSigner(record.name.clone())) }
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
