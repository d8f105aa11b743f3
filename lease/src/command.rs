//! The entries of a policy's log.
//!
//! A sender that gets no reply sends again, by several routes at once. So any command may be applied twice,
//! or late, and each carries what it takes to make that harmless.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::audit::EndReason;
use crate::mode::Switch;
use crate::named::Batch;
use crate::operation::{Step, Task};
use crate::settings::Settings;
use crate::{EntryId, Exit, GroupId, NodeRef, Revision, Seed, Slot, Span, Stamp, Token, WallTime};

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

/// All that the group needs to know of one candidate's side of things.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    pub preparation: Preparation,
    /// The holding whose copy is running.
    pub running: Option<Token>,
    /// Of that copy.
    pub fitness: Fitness,
    /// What its health check first found wrong, since it last passed.
    pub complaint: Option<String>,
    /// The copy was killed and is still there.
    pub stuck: bool,
    pub failure: Option<Failure>,
    /// When it claimed that token, if its clock could not be trusted at the time and now can.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claimed_at: Option<(Token, WallTime)>,
    /// Why it cannot adopt the container for which that token is reserved. Boxed, for every entry has room for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cannot_adopt: Option<Box<(Token, String)>>,
}

impl Condition {
    /// How far the copy under `token` has come.
    pub fn fitness_of(&self, token: Token) -> Fitness {
        if self.running == Some(token) { self.fitness } else { Fitness::NotReady }
    }

    pub fn copy_is_gone(&mut self) {
        (self.running, self.fitness, self.complaint) = (None, Fitness::NotReady, None);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fitness {
    #[default]
    NotReady,
    /// It passes its health check, or runs and has none.
    Ready,
    /// It has stayed ready through its probation. Being ready alone says nothing of a copy that crashes at once.
    Proven,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Preparation {
    #[default]
    None,
    Prepared(Revision),
    Unable(Revision, String),
    /// As `Unable`, for a reason that is the node's and not the workload's. It fails no rollout.
    Delayed(Revision, String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub at: WallTime,
    /// Orders failures on different nodes without trusting their clocks.
    pub token: Token,
    pub version: Revision,
    pub exit: Exit,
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
    /// All that `kind` gives.
    pub const KINDS: &[&str] = &[
        "configure",
        "grant",
        "expire",
        "renew",
        "release",
        "forget",
        "report",
        "begin",
        "advance",
        "delete",
        "voters",
        "restore",
        "embargo",
        "reopen",
        "leases",
        "mode",
        "failover",
        "down",
    ];

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Configure { .. } => "configure",
            Self::Grant { .. } => "grant",
            Self::Expire { .. } => "expire",
            Self::Renew { .. } => "renew",
            Self::Release { .. } => "release",
            Self::Forget { .. } => "forget",
            Self::Report { .. } => "report",
            Self::Begin { .. } => "begin",
            Self::Advance { .. } => "advance",
            Self::Delete { .. } => "delete",
            Self::Voters { .. } => "voters",
            Self::Restore { .. } => "restore",
            Self::Embargo => "embargo",
            Self::Reopen => "reopen",
            Self::Named(_) => "leases",
            Self::Mode { .. } => "mode",
            Self::FailOver { .. } => "failover",
            Self::Down { .. } => "down",
        }
    }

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

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Configure { base, settings, actor, .. } => write!(
                f,
                "{actor} sets revision {}: candidates {}, lease ttl {}",
                base.next(),
                settings.candidates.join(", "),
                settings.lease_ttl
            ),
            Self::Grant { slot, to, after, because } => {
                write!(f, "slot {slot} is granted to {to}, if unchanged since entry {}", after.index)?;
                because.iter().try_for_each(|why| write!(f, "; {why}"))
            }
            Self::Expire { slot, after } => {
                write!(f, "slot {slot} is freed, if unchanged since entry {}", after.index)
            }
            Self::Renew { node, renewal: Renewal { slot, token, retains: true, .. } } => {
                write!(f, "{node} keeps slot {slot} with token {token} and no deadline")
            }
            Self::Renew { node, renewal: Renewal { slot, token, ttl, claims, .. } } => {
                let verb = if claims.is_some() { "claims" } else { "renews" };
                write!(f, "{node} {verb} slot {slot} with token {token} for {}", Span(*ttl))
            }
            Self::Release { node, release: Release { slot, token, reason, .. } } => {
                write!(f, "{node} releases slot {slot} with token {token}: {reason}")
            }
            Self::Report { node, condition, .. } => write!(f, "{node} {condition}"),
            Self::Forget { node } => write!(f, "the copy on {node}, which was removed, counts as stopped"),
            Self::Begin { id, task, actor, note } => {
                write!(f, "{} begins operation {id}, to {task}", actor.as_deref().unwrap_or("the leader"))?;
                note.iter().try_for_each(|note| write!(f, ", noting {note:?}"))
            }
            Self::Advance { id, step, .. } => write!(f, "operation {id} {step}"),
            Self::Delete { actor, .. } => write!(f, "{actor} deletes the policy"),
            Self::Voters { names } => write!(f, "the leader notes that the voters are {}", names.join(", ")),
            Self::Restore { former, lost, actor, .. } => {
                write!(f, "{actor} recovers the policy from group {former}, having lost {}", lost.join(", "))
            }
            Self::Embargo => write!(f, "nothing is granted until the recovery's wait is over"),
            Self::Reopen => write!(f, "the recovery's wait is over, and grants resume"),
            Self::Named(batch) => batch.fmt(f),
            Self::Mode { switch, actor, .. } => write!(f, "{} {switch}", actor.as_deref().unwrap_or("the leader")),
            Self::FailOver { slot, after, actor } => {
                write!(f, "{actor} fails slot {slot} over, if unchanged since entry {}", after.index)
            }
            Self::Down { node, actor, .. } => write!(f, "{actor} says that the host of {node} is off"),
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.preparation {
            Preparation::None => write!(f, "has nothing prepared")?,
            Preparation::Prepared(version) => write!(f, "has revision {version} prepared")?,
            Preparation::Unable(version, why) | Preparation::Delayed(version, why) => {
                write!(f, "cannot prepare revision {version}: {why}")?;
            }
        }
        if let Some(token) = self.running {
            let fitness = match self.fitness {
                Fitness::NotReady => "is not ready",
                Fitness::Ready => "is ready",
                Fitness::Proven => "has stayed ready",
            };
            write!(f, "; its copy runs with token {token} and {fitness}")?;
        }
        if self.stuck {
            write!(f, "; its copy will not die")?;
        }
        if let Some((_, why)) = self.cannot_adopt.as_deref() {
            write!(f, "; it cannot adopt the container: {why}")?;
        }
        match self.failure.as_ref().map(|failure| failure.exit.code) {
            Some(Some(code)) => write!(f, "; its copy last exited with code {code}"),
            Some(None) => write!(f, "; its copy last failed with no exit code"),
            None => Ok(()),
        }
    }
}
