//! openraft's type parameters. The catalog and the policies share one set, and so one copy of the machinery.

use derive_more::{Display, From};
use openraft::TokioRuntime;
use openraft::type_config::alias::LogIdOf;
use openraft_rt::deterministic_rng::DeterministicRng;
use serde::{Deserialize, Serialize};
use tenure_lease::{EntryId, NodeId, Proposal};
use tenure_raft_store::StateMachine;

use crate::catalog;

/// Election timeouts are drawn from a seed, so that a simulation replays exactly.
pub type Seeded = DeterministicRng<TokioRuntime>;

openraft::declare_raft_types!(
    pub Types: D = Command, R = Option<Outcome>, NodeId = NodeId, Node = Member, AsyncRuntime = Seeded
);

pub type Raft = openraft::Raft<Types, StateMachine<Types>>;

#[derive(Clone, Debug, Display, From, PartialEq, Serialize, Deserialize)]
pub enum Command {
    Catalog(catalog::Command),
    #[display("{}", _0.command)]
    Policy(Proposal),
}

impl Command {
    pub fn at(&self) -> Option<tenure_lease::WallTime> {
        if let Self::Policy(proposal) = self { Some(proposal.at) } else { None }
    }

    pub fn can_be_large(&self) -> bool {
        match self {
            Self::Catalog(command) => {
                matches!(command, catalog::Command::DropPolicy { .. } | catalog::Command::Restore(_))
            }
            Self::Policy(proposal) => proposal.command.can_be_large(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Catalog(catalog::Outcome),
    Policy(tenure_lease::Outcome),
    /// One for each operation of a batch.
    Named(Vec<tenure_lease::named::Reply>),
}

/// Addresses are the catalog's business, so a group's membership only has names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
}

pub fn entry_id(log_id: &LogIdOf<Types>) -> EntryId {
    EntryId { index: log_id.index, term: log_id.leader_id.term, leader: log_id.leader_id.node_id }
}
