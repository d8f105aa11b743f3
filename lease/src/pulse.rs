//! When a silent watchdog counts as lost.
//!
//! The silence alone would not do: after a suspend the agent may look before the watchdog has woken.

use std::time::Duration;

use crate::Moment;

const LOST_AFTER: Duration = Duration::from_secs(10);
const WATCHED_FOR: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Pulse {
    suspected_since: Option<Moment>,
}

impl Pulse {
    pub fn is_lost(&mut self, silence: Duration, now: Moment) -> bool {
        self.suspected_since = (silence >= LOST_AFTER - WATCHED_FOR).then(|| self.suspected_since.unwrap_or(now));
        silence >= LOST_AFTER && self.suspected_since.is_some_and(|since| now.since(since) >= WATCHED_FOR)
    }
}
