//! At most one grant of a key in each aligned window of time.
//!
//! This is the one rule that reads the time of day. A caller's own clock will not do: one that is an hour fast would
//! run the next hour's job in this one. So the leader puts in the entry what the nodes' clocks say together.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Key, MAX_LEASES, Named, Refusal};
use crate::{TOLERATED_WALL_ERROR, WallTime};

pub const LONGEST_WINDOW: Duration = Duration::from_secs(366 * 24 * 3600);
/// In seconds: how often windows that are over are looked for, and how long they are kept first.
const FORGET_AFTER: i64 = 600;

/// Two readings between which a right clock lies, so long as fewer than half are wrong, or one of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clocks {
    pub earliest: WallTime,
    pub latest: WallTime,
}

impl Clocks {
    pub const TOLERATED: Duration = TOLERATED_WALL_ERROR.unsigned_abs();

    /// `None` if there is no telling which of them is right.
    pub fn agreed(mut readings: Vec<WallTime>) -> Option<Self> {
        readings.sort();
        let (latest, earliest) = (*readings.get(readings.len() / 2)?, readings[(readings.len() - 1) / 2]);
        (latest.duration_since(earliest).unsigned_abs() <= Self::TOLERATED).then_some(Self { earliest, latest })
    }
}

/// In seconds since 1970, UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    start: i64,
    end: i64,
}

fn time(second: i64) -> WallTime {
    WallTime::from_second(second).unwrap_or(WallTime::MAX)
}

impl Window {
    pub fn around(moment: WallTime, period: Duration) -> Self {
        let period = period.min(LONGEST_WINDOW).as_secs().max(1) as i64;
        let start = moment.as_second().div_euclid(period) * period;
        Self { start, end: start + period }
    }

    pub fn start(self) -> WallTime {
        time(self.start)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Windows {
    /// Each key's last.
    used: BTreeMap<Key, Window>,
    /// The latest of the ends that were dropped. Should the clocks go back before it, no window is known to be free.
    forgotten_until: i64,
    swept_at: i64,
    /// Every window that began before this counts as used.
    unknown_until: i64,
}

impl Named {
    /// After a recovery there is no telling which windows the lost voters gave out.
    pub(crate) fn use_windows_begun_by(&mut self, at: WallTime) {
        self.windows.unknown_until = at.as_second() + TOLERATED_WALL_ERROR.as_secs() + 1;
    }
}

impl Windows {
    pub fn len(&self) -> usize {
        self.used.len()
    }

    /// The present window, if it is free. While the clocks straddle a boundary, both sides must be.
    pub fn open(&mut self, key: &str, period: Duration, clocks: Option<Clocks>) -> Result<Window, Refusal> {
        let Clocks { earliest, latest } = clocks.ok_or(Refusal::ClocksDisagree)?;
        self.sweep(earliest.as_second());
        let present = Window::around(earliest, period);
        match self.used.get(key) {
            Some(used) if used.start > latest.as_second() + Clocks::TOLERATED.as_secs() as i64 => {
                Err(Refusal::ClocksWentBack(time(used.end)))
            }
            Some(used) if present.start < used.end => Err(Refusal::WindowUsed(time(used.end.max(present.end)))),
            _ if present.start < self.unknown_until => Err(Refusal::WindowUsed(time(present.end))),
            None if earliest.as_second() < self.forgotten_until => {
                Err(Refusal::ClocksWentBack(time(self.forgotten_until)))
            }
            None if self.len() >= MAX_LEASES => Err(Refusal::TooManyLeases),
            _ => Ok(Window::around(latest, period)),
        }
    }

    pub fn spend(&mut self, key: &Key, window: Window) {
        self.used.insert(key.clone(), window);
    }

    fn sweep(&mut self, now: i64) {
        if (now - self.swept_at).abs() >= FORGET_AFTER {
            self.swept_at = now;
            let over = self.used.extract_if(.., |_, used| used.end + FORGET_AFTER <= now);
            self.forgotten_until = over.map(|(_, used)| used.end).fold(self.forgotten_until, i64::max);
        }
    }
}
