//! Commands in words, for the Raft debugger and the agent's log.

use std::fmt;

use super::{Command, Release, Renewal};
use crate::Span;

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
