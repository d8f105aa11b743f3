//! Planned changes to where and whether copies run. One at a time is under way, and it lives in the log.
//!
//! An operation says only what is wanted and which copy is to stop now. Everything else is read off the slots, so a
//! new leader, or a failover in the middle, needs no special case. No operation can start a copy: that takes a lease.

use std::collections::VecDeque;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::audit::EndReason;
use crate::{NodeRef, Revision, Slot, Token, WallTime};

pub const MAX_NOTE_LENGTH: usize = 500;

/// What an operator can ask for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    Handoff { slot: Option<Slot>, to: Option<String> },
    Stop,
    Start,
    Restart,
}

#[derive(Clone, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
pub enum Task {
    Move(Move),
    #[display("roll revision {_0} out")]
    Rollout(Revision),
    #[display("put revision {_0} back")]
    Rollback(Revision),
    /// Replaces the holdings up to this token.
    #[display("restart the copies")]
    Restart(Token),
    #[display("stop the copies")]
    Stop,
    #[display("start the copies")]
    Start,
}

/// The holding under `token` ends, and `to` is first in line for its slot. That may be the same node.
#[derive(Clone, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[display("move slot {slot} from {from} to {to}")]
pub struct Move {
    pub slot: Slot,
    pub token: Token,
    pub from: NodeRef,
    pub to: NodeRef,
    pub reason: EndReason,
}

#[derive(Clone, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    #[display("goes on to {_0}")]
    Move(Move),
    #[display("has succeeded")]
    Finish,
    #[display("has failed: {_0}")]
    Fail(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation {
    /// Counts a policy's operations from 1.
    pub id: u64,
    pub task: Task,
    /// `None` if the group began it by itself.
    pub actor: Option<String>,
    #[serde(default)]
    pub note: Option<String>,
    pub started_at: WallTime,
    /// The latest move, whose successor was prepared.
    pub moving: Option<Move>,
    pub ending: Option<Ending>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub at: WallTime,
    pub failure: Option<String>,
}

impl Task {
    /// The word for it in the API.
    pub fn kind(&self) -> String {
        match self {
            Self::Move(planned) => planned.reason.to_string(),
            Self::Rollout(_) => "rollout".into(),
            Self::Rollback(_) => "rollback".into(),
            Self::Restart(_) => "restart".into(),
            Self::Stop => "stop".into(),
            Self::Start => "start".into(),
        }
    }

    pub fn changes_version(&self) -> bool {
        matches!(self, Self::Rollout(_) | Self::Rollback(_))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operations {
    kept: VecDeque<Operation>,
}

impl Operations {
    /// Enough for whoever waits on one to see how it ended.
    const KEPT: usize = 64;

    pub fn latest(&self) -> Option<&Operation> {
        self.kept.back()
    }

    pub fn running(&self) -> Option<&Operation> {
        self.latest().filter(|operation| operation.ending.is_none())
    }

    pub fn moving(&self) -> Option<&Move> {
        self.running()?.moving.as_ref()
    }

    pub fn newest_first(&self) -> impl Iterator<Item = &Operation> {
        self.kept.iter().rev()
    }

    pub fn get(&self, id: u64) -> Option<&Operation> {
        self.kept.iter().find(|operation| operation.id == id)
    }

    pub fn next_id(&self) -> u64 {
        self.latest().map_or(1, |operation| operation.id + 1)
    }

    pub(crate) fn running_mut(&mut self) -> Option<&mut Operation> {
        self.kept.back_mut().filter(|operation| operation.ending.is_none())
    }

    pub(crate) fn begin(&mut self, task: Task, actor: Option<String>, note: Option<String>, started_at: WallTime) {
        self.kept.push_back(Operation {
            id: self.next_id(),
            task,
            actor,
            note,
            started_at,
            moving: None,
            ending: None,
        });
        if self.kept.len() > Self::KEPT {
            self.kept.pop_front();
        }
    }
}
