//! How often a copy is restarted in place before its slot goes to the next candidate.

use std::time::Duration;

use crate::Timing;

const RESTARTS_IN_PLACE: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const FIRST_START_WITHIN: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct Restarts {
    in_a_row: u32,
    /// Holdings given up since the last steady run. A workload that fails everywhere goes round ever more slowly.
    given_up: u32,
}

impl Restarts {
    /// A copy that has run for this long has its earlier failures forgiven.
    pub const STEADY_AFTER: Duration = Duration::from_secs(10);

    /// How long a copy must stay ready before a rollout trusts it.
    pub fn probation(timing: Timing) -> Duration {
        timing.min(Timing::DEFAULT).ttl()
    }

    /// A start that takes longer counts as hung. It grows, so that a workload that is slow everywhere gets its turn.
    pub fn start_within(&self) -> Duration {
        (FIRST_START_WITHIN * (1 << self.given_up.min(10))).min(LONGEST_PAUSE)
    }

    /// The pause before the next start, or `None` to give the slot up.
    pub fn failed(&mut self, is_hopeless: bool) -> Option<Duration> {
        if is_hopeless || self.in_a_row == RESTARTS_IN_PLACE {
            *self = Self { in_a_row: 0, given_up: self.given_up.saturating_add(1) };
            return None;
        }
        let doublings = 2 * self.in_a_row + self.given_up.min(10);
        self.in_a_row += 1;
        Some((FIRST_PAUSE * (1 << doublings)).min(LONGEST_PAUSE))
    }
}
