//! What can be asked of a group, from any node.

use serde::{Deserialize, Serialize};
use tenure_client::types::{
    Applied, EventPage, EventRequest, Explanation, Operation, Policy, RaftLog, RaftLogRequest, RaftState, RaftStatus,
    TokenCheck,
};
use tenure_lease::audit::{CursorTooOld, EndReason};
use tenure_lease::operation::{Request, Task};
use tenure_lease::settings::Settings;
use tenure_lease::{NodeId, NodeRef, Seed, Slot, Token};

use super::named::{Errand, Look, Sight};
use crate::group::history::Report;
use crate::group::{Command, Outcome};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Question {
    Propose(Command),
    /// Answered by a leader that has just confirmed that it leads.
    Fresh(Query),
    /// Answered by any replica, from what it has.
    Stale(Query),
    /// For the leader, which proposes it along with others.
    Errand(Errand),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Query {
    /// Of the catalog.
    AppliedIndex,
    HasMember(NodeId),
    Status,
    /// What applying these settings would do.
    Preview(Box<Settings>, Vec<NodeRef>),
    /// What the request would come to.
    Vet(Request),
    Operation(u64),
    /// The node that has, or last had, the slot's copy.
    Whereabouts(Option<Slot>),
    Events(EventRequest),
    Token(Token),
    Named(Look),
    Raft,
    Log(Box<RaftLogRequest>),
    State(Option<u64>),
    Verify,
    /// The status, the last takeover, and how things stand for each candidate.
    Explain,
    /// For a backup.
    Seed,
    /// The entry that a request about the mode calls for.
    VetMode(super::modes::Asked),
    PlannedStop(Slot, Token),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Outcome(Outcome),
    AppliedIndex(u64),
    HasMember(bool),
    /// `None` if the policy was created and its settings never arrived.
    Status(Option<Box<Policy>>),
    /// `None` if the policy is being deleted, or would gain or lose its workload.
    Preview(Option<Applied>),
    /// With the id that the operation would get.
    Vet(Result<(u64, Task), String>),
    Operation(Option<Operation>),
    Whereabouts(Result<NodeRef, String>),
    Events(Result<EventPage, CursorTooOld>),
    Token(TokenCheck),
    Errand(tenure_lease::named::Reply),
    Named(Sight),
    Raft(RaftStatus),
    Log(Result<RaftLog, String>),
    State(Result<Box<RaftState>, String>),
    Verify(Box<Report>),
    Explain(Option<Box<Explanation>>),
    /// With whether it is stale.
    Seed((Option<Box<Seed>>, bool)),
    /// `None` if the request has been met.
    VetMode(Result<Option<Box<tenure_lease::Command>>, String>),
    PlannedStop(Option<EndReason>),
}

/// A function that takes one kind of answer out of its variant.
macro_rules! pick {
    ($kind:ident) => {
        |answer| if let $crate::agent::Answer::$kind(inner) = answer { Some(inner) } else { None }
    };
}
pub(super) use pick;
