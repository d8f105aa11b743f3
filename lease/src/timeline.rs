//! [`crate::Arrivals`] for 100,000 leases, where a moment for each would have to be sifted at every entry.
//!
//! Entries reach a log in order, so the arrival of any later committed entry is a safe stand-in for an entry's own.
//! One mark in every few milliseconds is enough, and none older than the longest lease.

use std::collections::VecDeque;
use std::time::Duration;

use crate::{Moment, Timing};

/// The most by which a lease is timed late.
const GRAIN: Duration = Duration::from_millis(20);

#[derive(Debug, Default)]
pub struct Timeline {
    /// Every committed entry up to this index had arrived by this moment.
    marks: VecDeque<(u64, Moment)>,
    /// The first arrival that the last mark stands for.
    opened: Moment,
}

impl Timeline {
    /// For committed entries, in order.
    pub fn note(&mut self, index: u64, arrival: Moment) {
        match self.marks.back_mut() {
            Some(last) if arrival < self.opened + GRAIN => *last = (index, arrival.max(last.1)),
            _ => {
                self.opened = arrival;
                self.marks.push_back((index, arrival));
            }
        }
        while self.marks.get(1).is_some_and(|(_, second)| arrival.since(*second) > Timing::MAX_TTL) {
            self.marks.pop_front();
        }
    }

    /// A moment by which the committed entry had arrived.
    pub fn of(&self, index: u64, now: Moment) -> Moment {
        self.marks.get(self.marks.partition_point(|(upto, _)| *upto < index)).map_or(now, |(_, moment)| *moment)
    }
}
