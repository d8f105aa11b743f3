//! What trials found, and the figures that sum them up.

use std::fmt;
use std::time::Duration;

/// From the fault to the new copy's first sign of life. One that never came ranks after all that did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Takeover {
    After(Duration),
    NotWithin(Duration),
}

impl Takeover {
    pub fn at_least(self) -> Duration {
        let (Self::After(span) | Self::NotWithin(span)) = self;
        span
    }

    /// The most that this can be as a part of `other`. `None` if it has no end.
    pub fn part_of(self, other: Self) -> Option<f64> {
        let Self::After(span) = self else { return None };
        Some(span.div_duration_f64(other.at_least()))
    }
}

impl fmt::Display for Takeover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::After(span) => f.write_str(&seconds(span)),
            Self::NotWithin(bound) => write!(f, "none in {} s", bound.as_secs()),
        }
    }
}

/// With three figures.
pub fn seconds(span: Duration) -> String {
    let seconds = span.as_secs_f64();
    let decimals = [100.0, 10.0, 1.0].iter().filter(|&&step| seconds < step).count();
    format!("{seconds:.decimals$} s")
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trial {
    /// `None` if the fault called for none.
    pub takeover: Option<Takeover>,
    pub overlap: Option<Duration>,
    /// Starts of a copy that no fault called for.
    pub needless_restarts: usize,
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(takeover) = self.takeover {
            write!(f, "takeover {takeover}, ")?;
        }
        if let Some(overlap) = self.overlap {
            write!(f, "two copies for {}, ", seconds(overlap))?;
        }
        write!(f, "{} needless restarts", self.needless_restarts)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub trials: usize,
    /// Further trials, in which the test bed failed and nothing was measured.
    pub broken: usize,
    /// Shortest first.
    pub takeovers: Vec<Takeover>,
    pub overlaps: Vec<Duration>,
    pub needless_restarts: usize,
}

impl FromIterator<Option<Trial>> for Tally {
    fn from_iter<I: IntoIterator<Item = Option<Trial>>>(trials: I) -> Self {
        let mut tally = Self::default();
        for trial in trials {
            let Some(trial) = trial else {
                tally.broken += 1;
                continue;
            };
            tally.trials += 1;
            tally.takeovers.extend(trial.takeover);
            tally.overlaps.extend(trial.overlap);
            tally.needless_restarts += trial.needless_restarts;
        }
        tally.takeovers.sort();
        tally
    }
}

impl Tally {
    pub fn median(&self) -> Option<Takeover> {
        let count = self.takeovers.len();
        Some(match (*self.takeovers.get(count.checked_sub(1)? / 2)?, self.takeovers[count / 2]) {
            (Takeover::After(lower), Takeover::After(upper)) => Takeover::After((lower + upper) / 2),
            (_, upper) => upper,
        })
    }

    pub fn worst(&self) -> Option<Takeover> {
        self.takeovers.last().copied()
    }
}
