//! Points in time. Nothing here reads a clock: callers pass readings in.

use std::ops::Add;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Time of day, for people. No decision about a lease ever depends on it.
pub type WallTime = jiff::Timestamp;

/// Two times of day that are this close agree.
pub const TOLERATED_WALL_ERROR: jiff::SignedDuration = jiff::SignedDuration::from_secs(2);

/// A reading of one host's `CLOCK_BOOTTIME`. Only comparable with readings from the same boot of that host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Moment {
    nanos: u64,
}

impl Moment {
    pub const NEVER: Self = Self { nanos: u64::MAX };

    pub fn after_boot(uptime: Duration) -> Self {
        Self::default() + uptime
    }

    pub fn uptime(self) -> Duration {
        Duration::from_nanos(self.nanos)
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        self.uptime().saturating_sub(earlier.uptime())
    }

    #[must_use]
    pub fn minus(self, span: Duration) -> Self {
        Self::after_boot(self.uptime().saturating_sub(span))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self { nanos: self.nanos.saturating_add(span.as_nanos().try_into().unwrap_or(u64::MAX)) }
    }
}

/// When a copy must stop unless its lease is renewed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deadline {
    /// SIGTERM. From here on the holding is over, whatever replies still arrive.
    pub term_at: Moment,
    /// SIGKILL.
    pub kill_at: Moment,
}

impl Deadline {
    /// For a copy whose slot is reserved.
    pub const NEVER: Self = Self { term_at: Moment::NEVER, kill_at: Moment::NEVER };

    /// Kill at `moment`, with no grace.
    pub fn abrupt(moment: Moment) -> Self {
        Self { term_at: moment, kill_at: moment }
    }

    /// When the copy's time is up, even by a record that has the kill first.
    pub fn first_signal_at(self) -> Moment {
        self.term_at.min(self.kill_at)
    }

    #[must_use]
    pub fn earliest(self, other: Self) -> Self {
        Self { term_at: self.term_at.min(other.term_at), kill_at: self.kill_at.min(other.kill_at) }
    }

    #[must_use]
    pub fn latest(self, other: Self) -> Self {
        Self { term_at: self.term_at.max(other.term_at), kill_at: self.kill_at.max(other.kill_at) }
    }
}

/// A duration that people write, such as `"500ms"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span(pub Duration);

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        humantime::parse_duration(text.trim())
            .map(Self)
            .map_err(|cause| format!("{text:?} is not a duration ({cause}); write it like \"5s\" or \"500ms\""))
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        span.to_string()
    }
}

impl std::fmt::Display for Span {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}
