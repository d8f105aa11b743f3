//! The holder's side of a lease: when to renew, and how long the copy may run.
//!
//! The deadline counts from the clock reading taken *before* a renewal was sent, never from its reply, so a
//! slow reply shortens the lease instead of stretching it past what the voters allow.

use std::collections::VecDeque;
use std::time::Duration;

use crate::audit::EndReason;
use crate::{Deadline, Moment, Renewal, Revision, Slot, Stamp, Timing, Token};

/// How long an unfenced copy outlives its agent. No lease is as long, so a record tells which kind it is for.
const UNFENCED_FOR: Duration = Timing::MAX_TTL.saturating_mul(2);

#[derive(Debug)]
pub struct Holding {
    slot: Slot,
    token: Token,
    timing: Timing,
    /// A lowered ttl takes effect after one old one, when the group's elections have sped up to match.
    lowering: Option<(Moment, Timing)>,
    restart_grace: Option<Timing>,
    stage: Stage,
    /// `None` until the claim is committed.
    deadline: Option<Deadline>,
    fencing: Fencing,
    retention: Retention,
    /// Unanswered renewals, oldest first, and the deadline that each would earn.
    unanswered: VecDeque<(Stamp, Deadline)>,
    last_sent: Option<Moment>,
    is_retry_waived: bool,
    /// The host was frozen, and no renewal sent since has been accepted. Holds the last stamp sent before.
    thawed: Option<Stamp>,
    last_stamp: Stamp,
    ended: Option<EndReason>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Claiming(Revision),
    /// Taken over from an earlier run of the agent, with no renewal accepted yet.
    Resuming,
    Held,
}

/// In the available mode a copy has no deadline but its agent's life, once the log says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fencing {
    Fenced,
    /// Since the renewal after this stamp.
    Asking(Stamp),
    Unfenced {
        until: Moment,
    },
}

/// Outside lease mode a copy has no deadline at all, for as long as the log reserves its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Retention {
    Leased,
    /// Since the renewal after this stamp.
    Asking(Stamp),
    Retained,
    /// It takes a deadline only once the group answers, so that being cut off now stops nothing.
    Returning,
}

impl Holding {
    pub fn claim(slot: Slot, token: Token, version: Revision, timing: Timing) -> Self {
        Self {
            slot,
            token,
            timing,
            lowering: None,
            restart_grace: None,
            stage: Stage::Claiming(version),
            deadline: None,
            fencing: Fencing::Fenced,
            retention: Retention::Leased,
            unanswered: VecDeque::new(),
            last_sent: None,
            is_retry_waived: false,
            thawed: None,
            last_stamp: Stamp::default(),
            ended: None,
        }
    }

    pub fn resume(slot: Slot, token: Token, deadline: Deadline, timing: Timing, now: Moment) -> Self {
        let is_retained = deadline == Deadline::NEVER;
        let deadline = if is_retained { Deadline::abrupt(now) } else { deadline };
        let until = deadline.term_at;
        Self {
            retention: if is_retained { Retention::Retained } else { Retention::Leased },
            fencing: if until.since(now) > Timing::MAX_TTL { Fencing::Unfenced { until } } else { Fencing::Fenced },
            stage: Stage::Resuming,
            deadline: Some(deadline),
            ..Self::claim(slot, token, Revision::default(), timing)
        }
    }

    pub fn renewal_due(&self) -> Moment {
        // A restart grace keeps a controller from taking the agent's absence for a death.
        if self.retention == Retention::Retained && self.stage == Stage::Held && self.restart_grace.is_none() {
            return Moment::NEVER;
        }
        let pace = self.lowering.map_or(self.timing, |(_, lower)| lower);
        let hurries = self.is_retrying() && !self.is_retry_waived;
        let after = |sent| if hurries { sent + pace.retry_every() } else { pace.renewal_after(sent) };
        self.last_sent.map_or_else(Moment::default, after)
    }

    /// Makes the next renewal. It may lower the deadline, which the watchdog must have **before** this is sent:
    ///
    /// 1. A restart grace has left the deadline 24 s away.
    /// 2. A renewal for 5 s is committed, and its reply is lost.
    /// 3. 5 s later the slot passes on, while the watchdog still allows 19 s.
    pub fn renew(&mut self, now: Moment, stamp: Stamp) -> Renewal {
        if let Some((_, lower)) = self.lowering.take_if(|(from, _)| now >= *from) {
            self.timing = lower;
        }
        let mut timing = self.timing.max(self.restart_grace.unwrap_or(self.timing));
        if let Fencing::Unfenced { until } = &mut self.fencing {
            *until = now + UNFENCED_FOR;
        } else if let (Stage::Resuming, Some(deadline)) = (self.stage, self.deadline) {
            // Do not give up the restart grace before the group is known to answer.
            timing = timing.max(Timing::reaching(deadline, now));
        }
        let earned = timing.deadline(now);
        self.limit(|deadline| deadline.earliest(earned));
        self.unanswered.retain(|(_, earned)| earned.term_at > now);
        self.unanswered.push_back((stamp, earned));
        (self.last_sent, self.last_stamp, self.is_retry_waived) = (Some(now), stamp, false);
        let (claims, unfenced) = (self.claiming(), self.fencing != Fencing::Fenced);
        let retains = self.retention != Retention::Leased;
        Renewal { slot: self.slot, token: self.token, stamp, ttl: timing.ttl(), claims, unfenced, retains }
    }

    /// The renewal was committed and accepted.
    pub fn accepted(&mut self, stamp: Stamp, now: Moment) {
        self.check(now);
        let Some(position) = self.unanswered.iter().position(|(sent, _)| *sent == stamp) else { return };
        let earned = self.unanswered[position].1;
        self.unanswered.drain(..=position);
        if self.ended.is_some() || now >= earned.term_at {
            return;
        }
        self.deadline = Some(self.deadline.map_or(earned, |deadline| deadline.latest(earned)));
        self.stage = Stage::Held;
        self.thawed.take_if(|before| stamp > *before);
        if matches!(self.fencing, Fencing::Asking(before) if stamp > before) {
            self.fencing = Fencing::Unfenced { until: now + UNFENCED_FOR };
        }
        match self.retention {
            Retention::Asking(before) if stamp > before => self.retention = Retention::Retained,
            // A reply that was slow would leave too little to ride out a blip.
            Retention::Returning if earned.term_at.since(now) > self.timing.ttl() / 2 => {
                (self.retention, self.last_sent) = (Retention::Leased, None);
            }
            _ => {}
        }
    }

    /// When the watchdog is to stop the copy.
    pub fn deadline(&self) -> Option<Deadline> {
        match self.fencing {
            _ if self.is_retained() => Some(Deadline::NEVER),
            Fencing::Unfenced { until } => {
                Some(Deadline { term_at: until, kill_at: until + self.timing.fence_grace() })
            }
            Fencing::Fenced | Fencing::Asking(_) => self.deadline,
        }
    }

    /// Until when the slot is sure to be this node's.
    pub fn earned(&self) -> Option<Deadline> {
        self.deadline
    }

    /// Ends the holding if its time is up. A renewal that succeeds later does not bring it back.
    pub fn check(&mut self, now: Moment) {
        if self.deadline().is_some_and(|deadline| now >= deadline.term_at) {
            self.end(EndReason::LeaseExpired, now);
        }
    }

    /// From here on the deadline only comes closer. Renewals go on, so that a copy that will not die keeps the slot.
    pub fn end(&mut self, reason: EndReason, now: Moment) {
        let lost = matches!(reason, EndReason::LeaseExpired | EndReason::Superseded);
        self.ended.get_or_insert(if lost && self.thawed.is_some() { EndReason::HostFrozen } else { reason });
        if self.is_retained() {
            self.deadline = Some(Deadline::NEVER);
        }
        (self.fencing, self.retention) = (Fencing::Fenced, Retention::Leased);
        let grace = if reason == EndReason::Superseded { Duration::ZERO } else { self.timing.fence_grace() };
        self.limit(|deadline| deadline.earliest(Deadline { term_at: now, kill_at: now + grace }));
    }

    /// For a copy that has had its grace.
    pub fn end_abruptly(&mut self, reason: EndReason, now: Moment) {
        self.end(reason, now);
        self.limit(|deadline| deadline.earliest(Deadline::abrupt(now)));
    }

    /// Applies to late replies as well, or one of them would undo it.
    fn limit(&mut self, lower: impl Fn(Deadline) -> Deadline) {
        let pending = self.unanswered.iter_mut().map(|(_, earned)| earned);
        for deadline in self.deadline.iter_mut().chain(pending) {
            *deadline = lower(*deadline);
        }
    }

    pub fn slot(&self) -> Slot {
        self.slot
    }

    pub fn token(&self) -> Token {
        self.token
    }

    pub fn timing(&self) -> Timing {
        self.timing
    }

    /// The version that is being claimed. `None` once it has been, or for a holding that was resumed.
    pub fn claiming(&self) -> Option<Revision> {
        if let Stage::Claiming(version) = self.stage { Some(version) } else { None }
    }

    /// Follows the policy's partition mode. Like a shorter ttl, the way back to strict binds before it is announced.
    pub fn set_strict(&mut self, is_strict: bool) {
        self.fencing = match self.fencing {
            _ if is_strict || self.ended.is_some() => Fencing::Fenced,
            Fencing::Fenced => Fencing::Asking(self.last_stamp),
            unchanged => unchanged,
        };
    }

    pub fn is_retained(&self) -> bool {
        matches!(self.retention, Retention::Retained | Retention::Returning)
    }

    /// Follows the policy's mode.
    pub fn set_retaining(&mut self, retains: bool) {
        self.retention = match (self.retention, retains && self.ended.is_none()) {
            (Retention::Leased, true) => {
                self.last_sent = None;
                Retention::Asking(self.last_stamp)
            }
            (Retention::Asking(_), false) => Retention::Leased,
            (Retention::Retained, false) => Retention::Returning,
            (Retention::Returning, true) => Retention::Retained,
            (unchanged, _) => unchanged,
        };
    }

    /// Whether a copy may be started: this run of the agent has had a renewal accepted.
    pub fn is_confirmed(&self) -> bool {
        self.stage == Stage::Held && self.ended.is_none()
    }

    pub fn ended(&self) -> Option<EndReason> {
        self.ended
    }

    /// Whether the last renewal is still without an answer, so that the next should try every route.
    pub fn is_retrying(&self) -> bool {
        !self.unanswered.is_empty()
    }

    /// The next renewal comes at its usual time, although the last is unanswered.
    pub fn waive_retry(&mut self) {
        self.is_retry_waived = true;
    }

    /// When `renewal_due` or `check` next needs attention.
    pub fn wake_at(&self) -> Moment {
        let live_deadline = self.deadline().filter(|_| self.ended.is_none());
        live_deadline.map_or(self.renewal_due(), |deadline| deadline.term_at.min(self.renewal_due()))
    }

    /// A peer's clock shows that this host's stood still for `lost`. One peer may be wrong, so a renewal still
    /// gets its chance: it goes out at once, and lifts the limit if it is accepted.
    pub fn frozen(&mut self, lost: Duration, now: Moment) {
        let last_chance = now + self.timing.freeze_grace();
        self.limit(|deadline| {
            let real = Deadline { term_at: deadline.term_at.minus(lost), kill_at: deadline.kill_at.minus(lost) };
            deadline.earliest(if real.term_at > last_chance { real } else { Deadline::abrupt(last_chance) })
        });
        (self.thawed, self.last_sent) = (Some(self.last_stamp), None);
    }

    /// Follows the policy's ttl.
    pub fn retime(&mut self, timing: Timing, now: Moment) {
        if timing > self.timing {
            (self.timing, self.lowering, self.last_sent) = (timing, None, None);
        } else if timing == self.timing {
            self.lowering = None;
        } else if self.lowering.is_none_or(|(_, lower)| lower != timing) {
            self.lowering = Some((now + self.timing.ttl(), timing));
        }
    }

    /// The agent is about to stop: renewals ask for `grace` from now on. Returns the deadline to wait for.
    pub fn extend_for_restart(&mut self, grace: Duration, now: Moment) -> Deadline {
        let timing = Timing::new(grace.min(Timing::MAX_TTL)).max(self.timing);
        (self.restart_grace, self.last_sent) = (Some(timing), None);
        timing.deadline(now)
    }
}

impl Renewal {
    /// It must not let the voters act sooner than the watchdog would, should that have refused the lower deadline.
    pub fn is_covered_by(&self, watchdog_has: Option<Deadline>, reading: Moment) -> bool {
        let latest = Timing::new(self.ttl).deadline(reading).kill_at;
        self.unfenced || self.retains || watchdog_has.is_none_or(|has| has.kill_at <= latest)
    }
}
