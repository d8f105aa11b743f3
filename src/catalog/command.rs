//! The entries of the catalog's log, and its answers.

use derive_more::Display;
use serde::{Deserialize, Serialize};
use tenure_client::types::TokenInfo;
use tenure_lease::audit::AuditLog;
use tenure_lease::{GroupId, NodeId, Token, WallTime};
use tenure_migrations::Format;

use super::{Catalog, Drainer, Edition, Generation, PolicyRecord, Published, Recovery, Trust};

/// A SHA-256 in hex. The catalog reaches every node, so it holds these and never a secret itself.
#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Fingerprint(String);

impl Fingerprint {
    pub fn of(bytes: &[u8]) -> Self {
        Self(hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Applicant {
    pub name: String,
    pub address: String,
    pub host_id: String,
    pub host_id_is_explicit: bool,
    /// Of its public key.
    pub key: Fingerprint,
    /// It takes the place of the node of this name, which has lost its data.
    pub replaces: bool,
}

#[derive(Clone, Debug, Display, PartialEq, Serialize, Deserialize)]
pub enum Command {
    #[display("{} founds the cluster", _0.name)]
    Found(Applicant),
    #[display("a join token is made, valid until {expires_at}")]
    OfferJoin { secret: Fingerprint, at: WallTime, expires_at: WallTime },
    #[display("{} asks to join", applicant.name)]
    Admit { secret: Fingerprint, at: WallTime, applicant: Applicant },
    /// `removals_seen` keeps two removals, each harmless alone, from together costing a quorum.
    #[display("node {node} is removed")]
    Remove { node: NodeId, removals_seen: u64 },
    #[display("node {node} moves to {address}")]
    Move { node: NodeId, address: String },
    #[display("node {node} is {} relay", if *is_relay { "a" } else { "no" })]
    Relay { node: NodeId, is_relay: bool },
    #[display("group {group} has {} route", if published.is_some() { "a" } else { "no" })]
    Route { group: GroupId, edition: Edition, published: Option<Published> },
    /// Odd turns drain. Counting them keeps a late duplicate from undoing the next.
    #[display("node {node} is {}drained", if turn % 2 == 1 { "" } else { "un" })]
    Drain {
        node: NodeId,
        turn: u64,
        #[serde(default)]
        by: Drainer,
    },
    #[display("node {node} has a certificate from CA {certified}")]
    Keys { node: NodeId, signer: Option<Generation>, certified: Generation },
    #[display("CA {} is trusted", _0.current.generation)]
    Trust(Trust),
    /// `revocations_seen` keeps a late duplicate from bringing a revoked token back.
    #[display("API token {} is made", token.name)]
    CreateApiToken { secret: Fingerprint, token: TokenInfo, revocations_seen: u64 },
    #[display("an API token is revoked")]
    RevokeApiToken { secret: Fingerprint },
    /// `drops_seen` keeps a late duplicate from bringing a deleted policy back.
    #[display("policy {} is created", record.name)]
    CreatePolicy { record: PolicyRecord, drops_seen: u64 },
    #[display("group {group} is dropped after token {last_token}")]
    DropPolicy {
        group: GroupId,
        last_token: Token,
        #[serde(default)]
        events: AuditLog,
    },
    #[display("the cluster is recovered, and tokens go on above {}", _0.token_floor)]
    Recover(Recovery),
    /// Makes a group that is to take the place of `of`, once it has been filled. `attempt` is the recovery's floor.
    #[display("a successor of group {of} is made")]
    Stage { of: GroupId, record: PolicyRecord, attempt: Token },
    #[display("group {group} takes its predecessor's place")]
    Succeed { group: GroupId },
    #[display("the recovery's wait is over")]
    Reopen { attempt: Token },
    /// The first entry of a cluster that is made from a backup.
    #[display("the cluster is restored")]
    Restore(Box<Catalog>),
    #[display("the cluster is in format {format}")]
    Finalize { format: Format },
}

impl Command {
    /// The only node that may send this.
    pub fn speaker(&self) -> Option<NodeId> {
        if let Self::Move { node, .. } | Self::Relay { node, .. } | Self::Keys { node, .. } = self {
            Some(*node)
        } else {
            None
        }
    }
}

pub type Outcome = Result<Done, Refusal>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Done {
    Recorded,
    Admitted(NodeId),
    Created(GroupId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("the join token is unknown to this cluster, or has expired; make a new one with `tenure token create`")]
    UnknownJoinToken,
    #[error("the join token was already used by node {0}; make a new one with `tenure token create`")]
    UsedJoinToken(String),
    #[error("the join token expired at {0:.0}; make a new one with `tenure token create`")]
    ExpiredJoinToken(WallTime),
    #[error("there are already {0} join tokens; wait for some to expire")]
    TooManyJoinTokens(usize),
    #[error("the cluster already has a node named {0}; choose another name, or add --replace if it lost its data")]
    NameTaken(String),
    #[error("the cluster has no node named {0} to replace; leave out --replace")]
    NothingToReplace(String),
    #[error(
        "a node with no address needs a relay; give --advertise, or first run `tenure agent --relay` on another node"
    )]
    NoRelay,
    #[error("the address {address} is already advertised by node {by}")]
    AddressTaken { address: String, by: String },
    #[error(
        "this machine has the same machine id as node {0}, as cloned VMs do; \
         name the physical host with --host-id, giving the same value as {0}'s only if they share one"
    )]
    SameHostId(String),
    #[error("node {0} alone has the CA's key; first start another node with a runtime, which will fetch it")]
    LastSigner(String),
    #[error("there is already a token named {0}; choose another name, or revoke that one")]
    TokenNameTaken(String),
    #[error("there are already {0} API tokens, which is the limit; revoke some")]
    TooManyApiTokens(usize),
    #[error("the cluster already has {0} policies, which is the limit")]
    TooManyPolicies(usize),
    #[error("the catalog changed in the meantime; try again")]
    Outdated,
}
