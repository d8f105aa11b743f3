//! The entries of a policy's log.
//!
//! A sender that gets no reply sends again, by several routes at once. So any command may be applied twice,
//! or late, and each carries what it takes to make that harmless.

mod describe;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::audit::EndReason;
use crate::mode::Switch;
use crate::named::Batch;
use crate::operation::{Step, Task};
use crate::settings::Settings;
use crate::{Condition, EntryId, Exit, GroupId, NodeRef, Revision, Seed, Slot, Stamp, Token, WallTime};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proposal {
    /// The sender's time of day. Only ever shown.
    pub at: WallTime,
    /// The sender knew of other clocks, and none agreed with `at`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_doubtful: bool,
    pub command: Command,
}

impl Proposal {
    pub fn new(at: WallTime, command: Command) -> Self {
        Self { at, is_doubtful: false, command }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Replaces the settings of revision `base`. `token_floor` is the last token of any deleted policy.
    Configure {
        base: Revision,
        settings: Box<Settings>,
        candidates: Vec<NodeRef>,
        token_floor: Token,
        actor: String,
    },
    /// Offers the slot to a node, unless anything has happened to the slot since the entry `after`.
    Grant {
        slot: Slot,
        to: NodeRef,
        after: EntryId,
        /// Why not the candidates before it, for people.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        because: Vec<String>,
    },
    /// Frees a slot that nobody can take, on the same condition as `Grant`.
    Expire {
        slot: Slot,
        after: EntryId,
    },
    Renew {
        node: NodeRef,
        renewal: Renewal,
    },
    /// The node's copy is gone, and can never start again under this token.
    Release {
        node: NodeRef,
        release: Release,
    },
    /// The node has been removed from the cluster, which is the operator's word that its stray copy is gone.
    Forget {
        node: NodeRef,
    },
    Report {
        node: NodeRef,
        stamp: Stamp,
        condition: Condition,
    },
    /// Begins the operation with this id, if that is the next one.
    Begin {
        id: u64,
        task: Task,
        actor: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        note: Option<String>,
    },
    /// The leader's next step in that operation, planned under the settings of revision `base`.
    Advance {
        id: u64,
        base: Revision,
        step: Step,
    },
    Delete {
        actor: String,
        /// Only if the settings are still at this revision.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        base: Option<Revision>,
    },
    /// Raft's own entries for a change of voters carry no time, so the leader says it again for the audit log.
    Voters {
        names: Vec<String>,
    },
    /// Fills a new group with what is left of the group `former`, under an embargo.
    Restore {
        seed: Box<Seed>,
        former: GroupId,
        token_floor: Token,
        lost: Vec<String>,
        actor: String,
    },
    /// For a policy that is made during a recovery: one of its name may have run under voters that were lost.
    Embargo,
    /// Every lease that lost voters could have granted has run out.
    Reopen,
    /// What applications have asked of the leader since its last such entry.
    Named(Batch),
    /// Takes effect only as the switch after `turn`. With no actor it is the leader's.
    Mode {
        turn: u64,
        switch: Switch,
        actor: Option<String>,
        note: Option<String>,
    },
    /// In legacy mode: lets any candidate have the slot, on the same condition as `Grant`. Two copies may then run.
    FailOver {
        slot: Slot,
        after: EntryId,
        actor: String,
    },
    /// An operator's word that the node's host is off, and so every copy that it had up to the token `upto`.
    Down {
        node: NodeRef,
        upto: Token,
        actor: String,
        note: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    pub slot: Slot,
    pub token: Token,
    pub reason: EndReason,
    /// How the copy last failed, if that is the reason.
    pub exit: Option<Exit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Renewal {
    pub slot: Slot,
    pub token: Token,
    pub stamp: Stamp,
    pub ttl: Duration,
    /// On a holding's first renewals: the version of the workload that it will run.
    pub claims: Option<Revision>,
    /// Asks to keep the copy running even if no further renewal gets through. Only for the available mode.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unfenced: bool,
    /// Asks that the slot be reserved, or stay so. A renewal without this says that the watchdog has a deadline.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retains: bool,
}

/// The policy's revision once the command was applied.
pub type Outcome = Result<Revision, Rejection>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Rejection {
    #[error("token {0} is not the slot's current one")]
    NotHolder(Token),
    #[error("something newer was applied first")]
    Outdated,
    #[error("the policy is being deleted")]
    Deleting,
    #[error("the policy is strict, so no copy may outlive its lease")]
    Strict,
    #[error("the policy is in lease mode, so no copy may be without a deadline")]
    Leased,
    #[error("the slot is reserved for a copy that may run with no deadline")]
    Reserved,
    #[error("nothing is granted until the leases from before the recovery have run out")]
    Embargoed,
    #[error("the command does not fit this policy")]
    Impossible,
}

impl Command {
    pub fn can_be_large(&self) -> bool {
        matches!(self, Self::Configure { .. } | Self::Restore { .. }) || self.extra_weight() > 4096
    }

    /// Only the leader acts on such an entry, so no follower is waiting to hear of its commit.
    pub fn is_named(&self) -> bool {
        matches!(self, Self::Named(_))
    }

    /// Roughly the bytes that it has beyond an ordinary entry's.
    pub fn extra_weight(&self) -> usize {
        if let Self::Named(batch) = self { batch.weight() } else { 0 }
    }

    /// For a renewal: which run of renewals it would go on. Runs in different lanes are folded side by side.
    pub fn lane(&self) -> Option<u8> {
        match self {
            Self::Renew { renewal, .. } => Some(renewal.slot.0),
            Self::Named(batch) => batch.is_routine().then_some(u8::MAX),
            _ => None,
        }
    }

    pub fn slot(&self) -> Option<Slot> {
        match self {
            Self::Grant { slot, .. }
            | Self::Expire { slot, .. }
            | Self::FailOver { slot, .. }
            | Self::Renew { renewal: Renewal { slot, .. }, .. }
            | Self::Release { release: Release { slot, .. }, .. } => Some(*slot),
            _ => None,
        }
    }

    /// The node that the command is from or for.
    pub fn node(&self) -> Option<&NodeRef> {
        match self {
            Self::Grant { to: node, .. } | Self::Forget { node } | Self::Down { node, .. } => Some(node),
            _ => self.speaker(),
        }
    }

    /// A renewal for `ttl` that claims nothing, and is followed by another.
    pub fn is_plain_renewal(&self, ttl: Duration) -> bool {
        matches!(self, Self::Renew { renewal, .. } if renewal.claims.is_none() && !renewal.retains && renewal.ttl == ttl)
    }

    pub fn token(&self) -> Option<Token> {
        match self {
            Self::Renew { renewal: Renewal { token, .. }, .. }
            | Self::Release { release: Release { token, .. }, .. } => Some(*token),
            Self::Report { condition, .. } => condition.running,
            _ => None,
        }
    }

    /// Whether only a leader's own judgement may propose this.
    pub fn is_for_leaders(&self) -> bool {
        matches!(
            self,
            Self::Grant { .. }
                | Self::Expire { .. }
                | Self::Forget { .. }
                | Self::Advance { .. }
                | Self::Voters { .. }
                | Self::Reopen
                | Self::Named(_)
                | Self::Mode { switch: Switch::Enter(_) | Switch::Note(_), .. }
        )
    }

    /// The only node that may send this, for commands in which a node speaks of itself.
    pub fn speaker(&self) -> Option<&NodeRef> {
        match self {
            Self::Renew { node, .. } | Self::Release { node, .. } | Self::Report { node, .. } => Some(node),
            _ => None,
        }
    }
}
