//! The numbers that name things, each with a type of its own so that they cannot be mixed up.

use derive_more::Display;
use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[derive(utoipa::ToSchema)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl $name {
            #[must_use]
            pub fn next(self) -> Self {
                Self(self.0 + 1)
            }
        }
    };
}

number! {
    /// One membership of the cluster. Never reused: a node that lost its data comes back under a new id.
    NodeId(u64)
}
number! {
    /// A Raft group. Never reused, so a policy deleted and made again shares nothing with its former self.
    GroupId(u64)
}
number! {
    /// One running copy's place.
    Slot(u8)
}
number! {
    /// A holding's fencing number. It rises with every grant.
    Token(u64)
}
number! {
    /// Rises with each start of one node's agent.
    Incarnation(u64)
}
number! {
    /// Counts the changes to a policy's settings.
    Revision(u64)
}

impl Token {
    /// JSON and JavaScript keep every number below this exact.
    pub const LIMIT: Self = Self(1 << 53);
}

impl GroupId {
    pub const CATALOG: Self = Self(0);
}

/// A full Raft log id. The index alone is not enough: a truncated entry's index is used again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EntryId {
    pub index: u64,
    pub term: u64,
    pub leader: NodeId,
}

/// Orders what one node sends, across restarts of its agent. No two messages share one.
#[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[display("{incarnation}.{sequence}")]
pub struct Stamp {
    pub incarnation: Incarnation,
    pub sequence: u64,
}

/// A node as a policy knows it. The name travels with the id so that a log reads without the catalog.
#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[display("{name}")]
pub struct NodeRef {
    pub id: NodeId,
    pub name: String,
}

/// Where one policy's copy lives on one node. A node holds at most one slot of a policy, so this is enough.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[display("g{group}n{node}")]
pub struct PlacementId {
    pub group: GroupId,
    pub node: NodeId,
}

impl std::str::FromStr for PlacementId {
    type Err = NotAPlacement;

    fn from_str(text: &str) -> Result<Self, NotAPlacement> {
        let parsed = text.strip_prefix('g').and_then(|rest| rest.split_once('n')).and_then(|(group, node)| {
            Some(Self { group: GroupId(group.parse().ok()?), node: NodeId(node.parse().ok()?) })
        });
        parsed.ok_or_else(|| NotAPlacement(text.to_owned()))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a placement id")]
pub struct NotAPlacement(String);
