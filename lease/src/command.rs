//! The entries of a policy's log.
//!
//! A sender that gets no reply sends again, by several routes at once. So any command may be applied twice,
//! or late, and each carries what it takes to make that harmless.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::audit::EndReason;
use crate::settings::Settings;
use crate::{EntryId, Exit, NodeRef, Revision, Slot, Span, Stamp, Token, WallTime};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proposal {
    /// The sender's time of day. Only ever shown.
    pub at: WallTime,
    pub command: Command,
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
        slot: Slot,
        token: Token,
        reason: EndReason,
    },
    Report {
        node: NodeRef,
        stamp: Stamp,
        condition: Condition,
    },
    Delete {
        actor: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Renewal {
    pub slot: Slot,
    pub token: Token,
    pub stamp: Stamp,
    pub ttl: Duration,
    /// On a holding's first renewals: the version of the workload that it will run.
    pub claims: Option<Revision>,
}

/// All that the group needs to know of one candidate's side of things.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    pub preparation: Preparation,
    /// The holding whose copy is running.
    pub running: Option<Token>,
    /// The copy was killed and is still there.
    pub stuck: bool,
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Preparation {
    #[default]
    None,
    Prepared(Revision),
    Unable(Revision, String),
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
    #[error("the command does not fit this policy")]
    Impossible,
}

impl Command {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Configure { .. } => "configure",
            Self::Grant { .. } => "grant",
            Self::Expire { .. } => "expire",
            Self::Renew { .. } => "renew",
            Self::Release { .. } => "release",
            Self::Report { .. } => "report",
            Self::Delete { .. } => "delete",
        }
    }

    pub fn can_be_large(&self) -> bool {
        matches!(self, Self::Configure { .. })
    }

    /// A renewal for `ttl` that claims nothing.
    pub fn is_plain_renewal(&self, ttl: Duration) -> bool {
        matches!(self, Self::Renew { renewal, .. } if renewal.claims.is_none() && renewal.ttl == ttl)
    }

    pub fn token(&self) -> Option<Token> {
        match self {
            Self::Renew { renewal: Renewal { token, .. }, .. } | Self::Release { token, .. } => Some(*token),
            _ => None,
        }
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
            Self::Grant { slot, to, after } => {
                write!(f, "slot {slot} is granted to {to}, if unchanged since entry {}", after.index)
            }
            Self::Expire { slot, after } => {
                write!(f, "slot {slot} is freed, if unchanged since entry {}", after.index)
            }
            Self::Renew { node, renewal: Renewal { slot, token, ttl, claims, .. } } => {
                let verb = if claims.is_some() { "claims" } else { "renews" };
                write!(f, "{node} {verb} slot {slot} with token {token} for {}", Span(*ttl))
            }
            Self::Release { node, slot, token, reason } => {
                write!(f, "{node} releases slot {slot} with token {token}: {reason}")
            }
            Self::Report { node, condition, .. } => write!(f, "{node} {condition}"),
            Self::Delete { actor } => write!(f, "{actor} deletes the policy"),
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.preparation {
            Preparation::None => write!(f, "has nothing prepared")?,
            Preparation::Prepared(version) => write!(f, "has revision {version} prepared")?,
            Preparation::Unable(version, why) => write!(f, "cannot prepare revision {version}: {why}")?,
        }
        if let Some(token) = self.running {
            write!(f, "; its copy runs with token {token}")?;
        }
        if self.stuck {
            write!(f, "; its copy will not die")?;
        }
        match self.failure.as_ref().map(|failure| failure.exit.code) {
            Some(Some(code)) => write!(f, "; its copy last exited with code {code}"),
            Some(None) => write!(f, "; its copy last failed with no exit code"),
            None => Ok(()),
        }
    }
}
