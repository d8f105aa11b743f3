//! The only way that the agent's logic learns the time.

use tenure_lease::{Moment, WallTime};

pub trait Clock: Send + Sync {
    fn now(&self) -> Moment;
    fn wall(&self) -> WallTime;
}

impl dyn Clock {
    /// Tokio's timer does not count suspend, so callers read the clock again when this returns.
    pub async fn sleep_until(&self, moment: Moment) {
        tokio::time::sleep(moment.since(self.now())).await;
    }
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Moment {
        tenure_watchdog::now()
    }

    fn wall(&self) -> WallTime {
        WallTime::now()
    }
}
