//! How much traffic a copy can take, as far as its health check tells.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::smoothed;
use crate::health::Probe;

pub const FULL_WEIGHT: u8 = 100;
/// A check may take twice its usual time and this much more before that counts.
const JITTER: Duration = Duration::from_millis(10);

/// What a workload says of itself, in the headers of the reply to its HTTP check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub weight: Option<u8>,
    pub max_connections: Option<u32>,
    /// A header that was there, and could not be read.
    pub unreadable: Option<&'static str>,
}

impl Report {
    pub fn read<'a>(header: impl Fn(&str) -> Option<&'a [u8]>) -> Self {
        let mut unreadable = None;
        let mut number = |name, range: std::ops::RangeInclusive<u32>| {
            let value = str::from_utf8(header(name)?).ok().and_then(|it| it.trim().trim_end_matches('%').parse().ok());
            let value = value.filter(|value| range.contains(value));
            unreadable = unreadable.or(value.is_none().then_some(name));
            value
        };
        let weight = number("Tenure-Weight", 0..=FULL_WEIGHT.into()).map(|weight| weight as u8);
        Self { weight, max_connections: number("Tenure-Max-Connections", 1..=u32::MAX), unreadable }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grade {
    reported_weight: u8,
    reported_limit: Option<u32>,
    /// In percent of the check's usual speed. 0 while it fails.
    speed: u8,
}

impl Default for Grade {
    fn default() -> Self {
        Self { reported_weight: FULL_WEIGHT, reported_limit: None, speed: 100 }
    }
}

impl Grade {
    /// Only the workload's own word makes it 0, so one failed check never leaves a policy with nowhere to send.
    pub fn weight(self) -> u8 {
        (u32::from(self.reported_weight) * u32::from(self.speed.max(1))).div_ceil(100).min(FULL_WEIGHT.into()) as u8
    }

    /// A slow check halves it at most: a copy that is merely busy must be kept busy.
    pub fn limit(self, configured: u32) -> u32 {
        let stated = self.reported_limit.map_or(configured, |reported| reported.min(configured));
        (u64::from(stated) * u64::from(self.speed.clamp(50, 100))).div_ceil(100) as u32
    }
}

/// For one run of one copy.
#[derive(Debug, Default)]
pub struct Grader {
    grade: Grade,
    recent: Option<Duration>,
    /// Falls at once, and rises slowly.
    usual: Option<Duration>,
}

impl Grader {
    pub fn observe(&mut self, probe: &Probe, took: Duration) -> Grade {
        match probe {
            Probe::Passed(report) => {
                let recent = smoothed(self.recent, took).min(took);
                let usual = self.usual.map_or(recent, |usual| recent.min(usual + usual / 64));
                (self.recent, self.usual) = (Some(recent), Some(usual));
                let speed = (2 * usual + JITTER).div_duration_f64(recent).min(1.0);
                self.grade = Grade {
                    reported_weight: report.weight.unwrap_or(FULL_WEIGHT),
                    reported_limit: report.max_connections,
                    speed: (speed * 100.0) as u8,
                };
            }
            Probe::Failed(_) | Probe::Early(_) => self.grade.speed = 0,
            // A hung dockerd says nothing of the copy.
            Probe::NotRun(_) | Probe::Delayed(_) => {}
        }
        self.grade
    }
}
