//! When a leader holds renewals back for a moment, so that more of them share an entry.
//!
//! A commit costs three syncs however little it carries, and a thousand holders who each renew on their own clock
//! would each get one to themselves. But callers who ask again only once they are answered gain nothing by waiting.
//! The two are told apart by trying: if nobody comes in the second half of the wait, it is not tried again soon.

use std::time::Duration;

use crate::{Moment, Timing};

const LONGEST: Duration = Duration::from_millis(6);
const LONGEST_REST: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Linger {
    /// When the last entry was committed, if it had nothing but renewals.
    last_routine: Option<Moment>,
    rest: Duration,
    rests_until: Moment,
}

impl Linger {
    /// An entry with this many renewals has nothing to gain.
    pub const ENOUGH: usize = 16;

    pub fn committed(&mut self, is_routine: bool, now: Moment) {
        self.last_routine = is_routine.then_some(now);
    }

    /// How long an entry of nothing but renewals should wait for more. One that comes alone never does.
    pub fn wanted(&self, group: Timing, now: Moment) -> Option<Duration> {
        let span = LONGEST.min(group.slowest_commit() / 4);
        (now >= self.rests_until && self.last_routine.is_some_and(|last| now.since(last) < span)).then_some(span)
    }

    /// After a whole wait, in which the last renewal came this far in.
    pub fn waited(&mut self, span: Duration, last_came_after: Duration, now: Moment) {
        self.rest = if last_came_after > span / 2 { Duration::ZERO } else { (2 * self.rest).clamp(span, LONGEST_REST) };
        self.rests_until = now + self.rest;
    }
}
