//! Every lease and Raft timing, derived from a policy's lease ttl, T.
//!
//! No clock is compared with another host's. Safety rests on one ordering: a holder reads its clock
//! *before* it sends a renewal, and a voter starts waiting only *after* that renewal has arrived. The
//! assertions below are the rest of the argument, and fail the build if a number is changed carelessly.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Deadline, Moment};

// In thousandths of T.
const WHOLE: u32 = 1000;
const RENEW_EVERY: u32 = 100;
const RETRY_EVERY: u32 = 40;
const TERM_AFTER: u32 = 720;
const KILL_AFTER: u32 = 770;
const DEAD_AFTER: u32 = 800;
const CLAIM_WITHIN: u32 = 100;
const OVERDUE_AFTER: u32 = 100;
const OFFLINE_AFTER: u32 = 200;
const FREEZE_GRACE: u32 = 100;
const HEARTBEAT_EVERY: u32 = 30;
const ELECTION_MIN: u32 = 50;
const ELECTION_MAX: u32 = 90;
const PROBE_PHASE: u32 = 250;
const TOLERATED_BLIP: u32 = 400;
const SLOWEST_COMMIT: u32 = 20;

const _: () = {
    assert!(TERM_AFTER < KILL_AFTER && KILL_AFTER < DEAD_AFTER);
    // Never two: a holder 10% slow is dead before a voter 10% fast has waited T.
    assert!(DEAD_AFTER * 11 < WHOLE * 9);
    // Calm: the holder outlasts an election with a failed round...
    assert!(RENEW_EVERY + 5 * ELECTION_MAX + RETRY_EVERY + SLOWEST_COMMIT < TERM_AFTER);
    // ...and a blip followed by a redial, a campaign and a retry.
    assert!(RENEW_EVERY + TOLERATED_BLIP + 2 * RETRY_EVERY + ELECTION_MAX + 2 * SLOWEST_COMMIT < TERM_AFTER);
    // A leader without a quorum is quiet for one phase and calls again for the next. Even on a fast clock it is still
    // calling after the longest blip, or one last heartbeat could hold an election off and be followed by silence.
    assert!(PROBE_PHASE >= 2 * ELECTION_MAX);
    assert!(
        (TOLERATED_BLIP + HEARTBEAT_EVERY + 2 * RETRY_EVERY + SLOWEST_COMMIT) * 11
            < (ELECTION_MAX + 2 * PROBE_PHASE) * 10
    );
    // Fast: an election with a failed round is over before the dead leader's lease is.
    assert!(5 * ELECTION_MAX < WHOLE);
    assert!(HEARTBEAT_EVERY < ELECTION_MIN && ELECTION_MIN < ELECTION_MAX);
    // A lost claim or a lost renewal after a freeze gets a second try.
    assert!(RETRY_EVERY + 2 * SLOWEST_COMMIT < CLAIM_WITHIN && RETRY_EVERY + 2 * SLOWEST_COMMIT < FREEZE_GRACE);
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "Duration", into = "Duration")]
pub struct Timing {
    ttl: Duration,
}

/// A ttl from another node is kept within bounds, since every timer is a multiple of it.
impl From<Duration> for Timing {
    fn from(ttl: Duration) -> Self {
        Self::new(ttl.clamp(Self::MIN_TTL, Self::MAX_TTL))
    }
}

impl From<Timing> for Duration {
    fn from(timing: Timing) -> Self {
        timing.ttl
    }
}

impl Timing {
    pub const MIN_TTL: Duration = Duration::from_millis(500);
    /// Also the longest restart grace.
    pub const MAX_TTL: Duration = Duration::from_secs(300);
    /// The default, and what the catalog's own group runs on.
    pub const DEFAULT: Self = Self::new(Duration::from_secs(5));

    pub const fn new(ttl: Duration) -> Self {
        Self { ttl }
    }

    /// The timing whose renewal, sent at `reading`, would leave `deadline` no earlier than it is.
    pub fn reaching(deadline: Deadline, reading: Moment) -> Self {
        let for_term = deadline.term_at.since(reading) * WHOLE / TERM_AFTER;
        let for_kill = deadline.kill_at.since(reading) * WHOLE / KILL_AFTER;
        let whole_millis = for_term.max(for_kill).as_millis() as u64 + 1;
        Self::new(Duration::from_millis(whole_millis).min(Self::MAX_TTL))
    }

    pub fn ttl(self) -> Duration {
        self.ttl
    }

    fn part(self, thousandths: u32) -> Duration {
        self.ttl * thousandths / WHOLE
    }

    /// The deadline that a renewal earns, once committed, if the clock showed `reading` before it was sent.
    pub fn deadline(self, reading: Moment) -> Deadline {
        Deadline { term_at: reading + self.part(TERM_AFTER), kill_at: reading + self.part(KILL_AFTER) }
    }

    /// From SIGTERM to SIGKILL when a holder fences.
    pub fn fence_grace(self) -> Duration {
        self.part(KILL_AFTER - TERM_AFTER)
    }

    pub fn renew_every(self) -> Duration {
        self.part(RENEW_EVERY)
    }

    /// For unanswered requests, and for links that have gone quiet. TCP's own back-off is too slow for a blip.
    pub fn retry_every(self) -> Duration {
        self.part(RETRY_EVERY)
    }

    /// How long a grant waits for its first renewal.
    pub fn claim_within(self) -> Duration {
        self.part(CLAIM_WITHIN)
    }

    /// A node silent for this long has missed two pings.
    pub fn overdue_after(self) -> Duration {
        self.min(Self::DEFAULT).part(OVERDUE_AFTER)
    }

    /// A node silent for this long is passed over. Long leases do not make the status slow to notice.
    pub fn offline_after(self) -> Duration {
        self.min(Self::DEFAULT).part(OFFLINE_AFTER)
    }

    /// How long a holder that has just thawed gets to prove its lease.
    pub fn freeze_grace(self) -> Duration {
        self.part(FREEZE_GRACE)
    }

    pub fn heartbeat_every(self) -> Duration {
        self.part(HEARTBEAT_EVERY)
    }

    pub fn election_min(self) -> Duration {
        self.part(ELECTION_MIN)
    }

    pub fn election_max(self) -> Duration {
        self.part(ELECTION_MAX)
    }

    /// A leader that has lost its quorum keeps quiet for this long, so that the others can elect another.
    pub fn probe_phase(self) -> Duration {
        self.part(PROBE_PHASE)
    }

    /// The promises of speed and calm hold while commits are faster than this.
    pub fn slowest_commit(self) -> Duration {
        self.part(SLOWEST_COMMIT)
    }
}
