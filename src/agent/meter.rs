//! How close this node's leases come to their deadlines. A fence is too late a time to learn that.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tenure_lease::{GroupId, Moment, Timing};

use super::Agent;

/// The least headroom is that of the present period and the one before, so that no scrape misses a dip.
const PERIOD: Duration = Duration::from_secs(60);

pub struct Meter {
    /// What was left of the time until SIGTERM when a renewal was accepted, as a part of the whole.
    pub headroom: Histogram,
    pub renewal_seconds: Histogram,
    least: Mutex<BTreeMap<(u64, GroupId), f64>>,
}

impl Default for Meter {
    fn default() -> Self {
        Self {
            headroom: Histogram::new([0.0, 0.1, 0.25, 0.5, 0.65, 0.75, 0.8]),
            renewal_seconds: Histogram::new(exponential_buckets(0.0005, 2.0, 14)),
            least: Mutex::default(),
        }
    }
}

fn period(now: Moment) -> u64 {
    now.uptime().as_secs() / PERIOD.as_secs()
}

impl Meter {
    /// `term_at` is the deadline that has just been moved, or has passed.
    pub(super) fn note_headroom(&self, group: GroupId, term_at: Moment, timing: Timing, now: Moment) {
        let ratio = term_at.since(now).div_duration_f64(timing.deadline(now).term_at.since(now)).min(1.0);
        self.headroom.observe(ratio);
        let mut least = self.least.lock();
        least.entry((period(now), group)).and_modify(|least| *least = least.min(ratio)).or_insert(ratio);
        while least.first_entry().filter(|first| first.key().0 + 1 < period(now)).map(|old| old.remove()).is_some() {}
    }
}

impl Agent {
    /// `None` unless this node has lately held a slot of the policy.
    pub fn least_headroom(&self, group: GroupId) -> Option<f64> {
        let (now, least) = (period(self.node.clock.now()), self.meter.least.lock());
        [now.saturating_sub(1), now].iter().filter_map(|&period| least.get(&(period, group)).copied()).reduce(f64::min)
    }
}
