//! From single probes to a verdict on a running copy.

use std::time::Duration;

use crate::Moment;
use crate::settings::Health;
use crate::traffic::Report;

/// A handoff waits for the first pass, so a starting copy is asked more often.
const QUICKEST_PAUSE: Duration = Duration::from_millis(25);
const SLOWEST_PAUSE_WHILE_STARTING: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Probe {
    Passed(Report),
    Failed(String),
    /// Failed, while the image's own HEALTHCHECK still gives the copy time to start.
    Early(String),
    /// It could not be run. That counts only against a copy that has never been ready.
    NotRun(String),
    /// dockerd did not answer. That counts against no copy, and the time does not count toward the start period.
    Delayed(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Starting,
    Ready,
    /// Still passing at the end of its probation.
    Proven,
    /// With what the last probe found.
    Unhealthy(String),
}

/// For one run of one copy.
#[derive(Debug)]
pub struct Tracker {
    health: Health,
    probation: Duration,
    checked_since: Moment,
    last_probe: Moment,
    start_period_ends: Moment,
    first_pass: Option<Moment>,
    failures: u32,
    verdict: Verdict,
}

impl Tracker {
    /// A copy that was ready under an earlier run of the agent stays so through a start period.
    pub fn new(health: Health, probation: Duration, was_ready: bool, now: Moment) -> Self {
        let verdict = if was_ready { Verdict::Ready } else { Verdict::Starting };
        let (checked_since, last_probe, start_period_ends) = (now, now, now + health.start_period.0);
        Self { health, probation, checked_since, last_probe, start_period_ends, first_pass: None, failures: 0, verdict }
    }

    pub fn observe(&mut self, probe: Probe, now: Moment) -> &Verdict {
        let last_probe = std::mem::replace(&mut self.last_probe, now);
        match probe {
            _ if matches!(self.verdict, Verdict::Unhealthy(_)) => {}
            Probe::Delayed(_) => self.start_period_ends = self.start_period_ends + now.since(last_probe),
            Probe::Passed(_) => {
                let is_proven = now.since(*self.first_pass.get_or_insert(now)) >= self.probation;
                (self.failures, self.verdict) = (0, if is_proven { Verdict::Proven } else { Verdict::Ready });
            }
            Probe::Early(_) if self.first_pass.is_none() => {}
            Probe::NotRun(_) if self.verdict != Verdict::Starting => {}
            _ if self.is_in_start_period(now) => {}
            Probe::Failed(why) | Probe::Early(why) | Probe::NotRun(why) => {
                self.failures += 1;
                if self.failures >= self.health.failures {
                    self.verdict = Verdict::Unhealthy(why);
                }
            }
        }
        &self.verdict
    }

    /// From the end of one probe to the start of the next.
    pub fn pause(&self, now: Moment) -> Duration {
        let interval = self.health.interval.0;
        if self.verdict == Verdict::Ready {
            return interval.min(self.probation);
        }
        if self.verdict != Verdict::Starting || !self.is_in_start_period(now) {
            return interval;
        }
        (now.since(self.checked_since) / 4).clamp(QUICKEST_PAUSE, SLOWEST_PAUSE_WHILE_STARTING).min(interval)
    }

    fn is_in_start_period(&self, now: Moment) -> bool {
        self.first_pass.is_none() && now < self.start_period_ends
    }
}
