//! Everything that one node can say to another.

use serde::{Deserialize, Serialize};
use tenure_lease::{GroupId, Incarnation, Moment, Stamp, Timing};
use tenure_migrations::Format;

use super::Vitals;
use crate::agent::{Answer, Changed, Mark, Question, Salvage, Salvaged};
use crate::diagnosis::Checkup;
use crate::group::{RaftCall, RaftReply};
use crate::runtime::{Output, OutputRequest};

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// Who sends it and when, to be echoed.
    Ping(Incarnation, Moment),
    Pong(Incarnation, Moment, Vitals),
    /// In the first format.
    Request(Stamp, Request),
    /// The release that knows only the first cannot decode this, and so never stores a part of what it carries.
    RequestIn(Format, Stamp, Request),
    Reply(Stamp, Reply),
}

impl Message {
    pub fn request(format: Format, id: Stamp, request: Request) -> Self {
        if format == Format::FIRST { Self::Request(id, request) } else { Self::RequestIn(format, id, request) }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// With the sender's timing, for a node that has yet to hear of the group from anywhere else.
    Raft(GroupId, Timing, RaftCall),
    /// A node that is not the leader passes it on, once.
    Ask(GroupId, Question),
    Forwarded(GroupId, Question),
    /// What the receiver's copy of that policy has printed.
    Output(GroupId, OutputRequest),
    /// Waits a few seconds for any of the receiver's groups to change.
    Changes(Option<Mark>),
    Checkup,
    Salvage(Salvage),
    /// Prepare that policy's standby again, for a copy is about to be stopped in its favour.
    Repair(GroupId),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Raft(RaftReply),
    Answer(Answer),
    Output(Result<Output, String>),
    Changes(Changed),
    Checkup(Box<Checkup>),
    Salvaged(Result<Salvaged, String>),
    /// The node has no running replica of the group, or knows no leader.
    Cannot,
    Repaired(bool),
}
