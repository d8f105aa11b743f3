//! Every lease and Raft timing, derived from a policy's lease ttl, T.
//!
//! No clock is compared with another host's. Safety rests on one ordering: a holder reads its clock
//! *before* it sends a renewal, and a voter starts waiting only *after* that renewal has arrived. The
//! assertions below are the rest of the argument, and fail the build if a number is changed carelessly.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Deadline, Moment, Span};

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
const RENEWAL_GRID: u32 = 25;
const HEARTBEAT_AFTER: u32 = 115;
const LEADER_LEASE: u32 = 135;
const SILENT_LEADER_MISSED_AFTER: u32 = 200;
const ANSWERING_LEADER_MISSED_AFTER: u32 = 300;
const CAMPAIGN_TURN: u32 = 25;
const RELINK_WITHIN: u32 = 60;
const TOLERATED_BLIP: u32 = 400;
const SLOWEST_COMMIT: u32 = 20;

const _: () = {
    assert!(TERM_AFTER < KILL_AFTER && KILL_AFTER < DEAD_AFTER);
    // Never two: a holder 10% slow is dead before a voter 10% fast has waited T.
    assert!(DEAD_AFTER * 11 < WHOLE * 9);
    // Renewals keep a leader's lease alive, and no follower campaigns while the others still honour it.
    assert!(RENEW_EVERY < HEARTBEAT_AFTER && HEARTBEAT_AFTER + SLOWEST_COMMIT <= LEADER_LEASE);
    assert!(LEADER_LEASE * 11 < SILENT_LEADER_MISSED_AFTER * 9);
    assert!(2 * HEARTBEAT_AFTER < ANSWERING_LEADER_MISSED_AFTER && 2 * RETRY_EVERY < OVERDUE_AFTER);
    // Calm: the holder outlasts a leader that goes deaf and calls on until it notices, then an election and a retry...
    const ELECTION: u32 = SILENT_LEADER_MISSED_AFTER + 2 * CAMPAIGN_TURN + 2 * SLOWEST_COMMIT;
    assert!((RENEW_EVERY + OVERDUE_AFTER + ELECTION + RETRY_EVERY + SLOWEST_COMMIT) * 11 < TERM_AFTER * 9);
    // ...and a blip followed by new links, a heartbeat and a retry.
    assert!((RENEW_EVERY + TOLERATED_BLIP + RELINK_WITHIN + RETRY_EVERY + 2 * SLOWEST_COMMIT) * 11 < TERM_AFTER * 10);
    // Fast: even a second election is over before the dead leader's lease is.
    assert!(2 * ELECTION < WHOLE);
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

    pub(crate) fn check(ttl: Duration) -> Result<(), String> {
        let (min, max) = (Span(Self::MIN_TTL), Span(Self::MAX_TTL));
        let fits = (min.0..=max.0).contains(&ttl);
        if fits { Ok(()) } else { Err(format!("the lease ttl must be from {min} to {max}, not {}", Span(ttl))) }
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

    /// Moves a renewal up to one of four moments in the interval, so that many groups share a packet and a sync.
    pub fn renewal_after(self, last: Moment) -> Moment {
        let due = last + self.renew_every();
        due.minus(Duration::from_nanos((due.uptime().as_nanos() % self.part(RENEWAL_GRID).as_nanos()) as u64))
    }

    /// A leader that has sent nothing for this long sends a heartbeat.
    pub fn heartbeat_after(self) -> Duration {
        self.part(HEARTBEAT_AFTER)
    }

    /// For how long after a leader's last call its followers vote for nobody else.
    pub fn leader_lease(self) -> Duration {
        self.part(LEADER_LEASE)
    }

    /// When a follower gives up on its leader. One whose node still answers pings is probably just busy.
    pub fn leader_missed_after(self, node_answers: bool) -> Duration {
        self.part(if node_answers { ANSWERING_LEADER_MISSED_AFTER } else { SILENT_LEADER_MISSED_AFTER })
    }

    /// From one voter's campaign to the next one's.
    pub fn campaign_turn(self, round_trip: Duration) -> Duration {
        self.part(CAMPAIGN_TURN).max(2 * round_trip)
    }

    /// From a voter's campaign to its own next one. Each term without a leader doubles it, so that on a slow disk or
    /// a busy host an election gets the time to finish.
    pub fn campaign_round(self, leaderless_terms: u64, round_trip: Duration) -> Duration {
        self.campaign_turn(round_trip) * (2 << leaderless_terms.min(4))
    }

    /// From the end of a blip until every link has been redialled.
    pub fn relink_within(self) -> Duration {
        self.min(Self::DEFAULT).part(RELINK_WITHIN)
    }

    /// The promises of speed and calm hold while commits are faster than this.
    pub fn slowest_commit(self) -> Duration {
        self.part(SLOWEST_COMMIT)
    }
}
