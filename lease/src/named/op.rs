//! What applications ask of a policy, and its answers. Many callers' operations share one entry of the log.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Clocks, LONGEST_WINDOW, MAX_HOLDERS, MAX_LEASES, MAX_MESSAGE_BYTES, MAX_WAITERS, Window};
use crate::settings::{Invalid, MAX_NAME_LENGTH, check_name, require};
use crate::{Span, Timing, Token, WallTime};

pub type Key = Arc<str>;

/// Stands for one attempt to acquire, or for one message, however often it is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Ticket(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub ops: Vec<Op>,
    /// The time of day, if any operation needs it and the nodes agree on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clocks: Option<Clocks>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Op {
    /// Takes the lease, or a place in its line. Repeated, it keeps that place, or takes up the lease when it is free.
    Acquire(Key, Box<Acquire>),
    Renew(Key, Token),
    Release(Key, Which),
    /// With who asked. It names the tokens, so that a late duplicate breaks no later holding.
    Break(Key, Vec<Token>, String),
    /// Ends a hold, unless anything has happened to it since the entry with this index.
    Expire(Key, Ticket, u64),
    Publish(Box<Publication>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acquire {
    pub ticket: Ticket,
    /// Only ever shown.
    pub holder: Arc<str>,
    /// `None` for the policy's.
    pub ttl: Option<Duration>,
    pub limit: u32,
    pub waits: bool,
    pub once_per: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Which {
    Token(Token),
    Ticket(Ticket),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Publication {
    pub ticket: Ticket,
    pub sender: String,
    pub body: Arc<str>,
}

pub type Reply = Result<Done, Refusal>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Done {
    Granted(Grant),
    /// Behind this many other waiters. The place is kept for that ttl.
    Waiting(usize, Timing),
    Published(u64),
    Noted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub token: Token,
    pub timing: Timing,
    pub window: Option<Window>,
    /// The ttl is shorter than the policy's, so an election may outlast the lease.
    pub is_fragile: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("the lease is held")]
    Held,
    #[error("the lease was not to be had when this id first asked; use a new id for each attempt")]
    RefusedBefore,
    #[error("the lease that this id stood for has ended; use a new id for each attempt")]
    Ended,
    #[error("token {0} does not hold the lease; stop the work that it guarded")]
    NotHolder(Token),
    #[error("the lease with token {0} was broken; stop the work that it guarded, and release it")]
    Broken(Token),
    #[error("the key has had its turn; its next window begins at {0}")]
    WindowUsed(WallTime),
    #[error("the nodes' clocks disagree, so the window cannot be told; set them right, or start a third node")]
    ClocksDisagree,
    #[error(
        "the clocks have gone back, and windows up to {0} may have been used; \
         if they are right now, wait until then or use another policy"
    )]
    ClocksWentBack(WallTime),
    #[error("the key is in use with a limit of {0}; all who share a key must give the same")]
    OtherLimit(u32),
    #[error("{MAX_WAITERS} already wait for the key, which is the limit")]
    TooManyWaiters,
    #[error("the policy has {MAX_LEASES} leases and waiters, or used windows, which is the limit")]
    TooManyLeases,
    #[error("the policy runs a workload; named leases need a policy with none, such as \"default\"")]
    HasWorkload,
    #[error("the policy has no settings yet: its first apply is under way, or was cut short")]
    NoSettings,
    #[error("the policy is being deleted")]
    Deleting,
    #[error("the policy's leader has too much to do; try again")]
    Busy,
    #[error("the policy was recovered, and grants nothing until every earlier lease has run out")]
    Embargoed,
}

fn check_label(label: &str, pointer: &str) -> Result<(), Invalid> {
    require(label.chars().count() <= MAX_NAME_LENGTH && !label.contains(char::is_control), pointer, || {
        format!("this may have {MAX_NAME_LENGTH} characters, and no control characters")
    })
}

impl Acquire {
    fn check(&self) -> Result<(), Invalid> {
        check_label(&self.holder, "/holder")?;
        self.ttl.map_or(Ok(()), |ttl| Timing::check(ttl).map_err(|message| Invalid::at("/ttl", message)))?;
        require((1..=MAX_HOLDERS).contains(&self.limit), "/limit", || {
            format!("a key may have from 1 to {MAX_HOLDERS} holders, not {}", self.limit)
        })?;
        let fits = |period: Duration| !period.is_zero() && period.subsec_nanos() == 0 && period <= LONGEST_WINDOW;
        require(self.once_per.is_none_or(fits), "/oncePer", || {
            "a window must be a whole number of seconds, from 1s to 366 days".into()
        })
    }
}

impl Op {
    pub fn key(&self) -> Option<&Key> {
        match self {
            Self::Acquire(key, _)
            | Self::Renew(key, _)
            | Self::Release(key, _)
            | Self::Break(key, ..)
            | Self::Expire(key, ..) => Some(key),
            Self::Publish(_) => None,
        }
    }

    /// Whether a caller may ask for this.
    pub fn check(&self) -> Result<(), Invalid> {
        self.key().map_or(Ok(()), |key| check_name(key).map_err(|message| Invalid::at("", message)))?;
        match self {
            Self::Acquire(_, acquire) => acquire.check(),
            Self::Renew(..) | Self::Release(..) | Self::Break(..) => Ok(()),
            Self::Expire(..) => Err(Invalid::at("", "only a leader's own timer ends a lease")),
            Self::Publish(message) => {
                check_label(&message.sender, "/sender")?;
                require(message.body.len() <= MAX_MESSAGE_BYTES, "/body", || {
                    let (most, length) = (MAX_MESSAGE_BYTES / 1024, message.body.len());
                    format!("a message may have {most} KiB, and this one has {length} bytes")
                })
            }
        }
    }

    pub fn is_renewal(&self) -> bool {
        matches!(self, Self::Renew(..))
    }

    pub fn needs_clocks(&self) -> bool {
        matches!(self, Self::Acquire(_, acquire) if acquire.once_per.is_some())
    }

    /// Roughly its bytes in the log.
    pub fn weight(&self) -> usize {
        let rest = match self {
            Self::Acquire(_, acquire) => 70 + acquire.holder.len(),
            Self::Publish(message) => 40 + message.sender.len() + message.body.len(),
            Self::Break(_, tokens, actor) => 9 * tokens.len() + actor.len(),
            _ => 0,
        };
        20 + self.key().map_or(0, |key| key.len()) + rest
    }
}

impl Batch {
    pub fn weight(&self) -> usize {
        self.ops.iter().map(Op::weight).sum()
    }

    pub fn makes_an_event(&self) -> bool {
        self.ops.iter().any(|op| matches!(op, Op::Break(..)))
    }

    pub fn is_routine(&self) -> bool {
        self.ops.iter().all(Op::is_renewal)
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Acquire(key, acquire) => {
                write!(f, "{} asks for lease {key}", acquire.holder)?;
                acquire.once_per.map_or(Ok(()), |period| write!(f, ", once per {}", Span(period)))
            }
            Self::Renew(key, token) => write!(f, "lease {key} is renewed with token {token}"),
            Self::Release(key, Which::Token(token)) => write!(f, "lease {key} is released with token {token}"),
            Self::Release(key, Which::Ticket(_)) => write!(f, "a request for lease {key} is withdrawn"),
            Self::Break(key, _, actor) => write!(f, "{actor} breaks lease {key}"),
            Self::Expire(key, _, after) => write!(f, "a hold on lease {key} ends, if unchanged since entry {after}"),
            Self::Publish(message) => write!(f, "{} publishes {} bytes", message.sender, message.body.len()),
        }
    }
}

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 3;
        let (renewals, others) = self.ops.iter().partition::<Vec<_>, _>(|op| op.is_renewal());
        let shown: Vec<_> = others.iter().chain(&renewals).take(SHOWN).map(ToString::to_string).collect();
        f.write_str(&shown.join("; "))?;
        match self.ops.len() - shown.len() {
            0 => Ok(()),
            more => write!(f, "; and {more} more"),
        }
    }
}
