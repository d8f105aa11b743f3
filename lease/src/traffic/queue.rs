//! The connections that wait for one route.
//!
//! A queue that absorbs a burst or a takeover is worth having. One that never empties only makes every answer
//! late, which CoDel tells by the delay staying above a target for a whole interval. Its usual slow rise in drops
//! suits senders that back off. Clients do not, so from then on all that have waited twice the target are shed.

use std::collections::BTreeMap;

use super::{Call, Refusal};
use crate::Moment;
use crate::settings::{QueueOrder, Route};

/// In targets.
const INTERVAL: u32 = 10;

#[derive(Debug)]
pub(super) struct Queue<C> {
    /// By order of arrival, so a connection that comes back from a miss keeps its place.
    calls: BTreeMap<u64, Call<C>>,
    /// Waiting for a holder to be ready is no sign of overload, so delay counts from here at the earliest.
    serving_since: Option<Moment>,
    above_target_since: Option<Moment>,
}

impl<C> Default for Queue<C> {
    fn default() -> Self {
        Self { calls: BTreeMap::new(), serving_since: None, above_target_since: None }
    }
}

impl<C> Queue<C> {
    pub fn len(&self) -> usize {
        self.calls.len()
    }

    pub fn push(&mut self, call: Call<C>) {
        self.calls.insert(call.number, call);
    }

    pub fn pop_next(&mut self, order: QueueOrder) -> Option<Call<C>> {
        let next = match order {
            QueueOrder::Fifo => self.calls.pop_first(),
            QueueOrder::Lifo => self.calls.pop_last(),
        };
        if self.calls.is_empty() {
            self.above_target_since = None;
        }
        next.map(|(_, call)| call)
    }

    /// The one that would have been served last.
    pub fn pop_last(&mut self, order: QueueOrder) -> Option<Call<C>> {
        self.pop_next(if order == QueueOrder::Fifo { QueueOrder::Lifo } else { QueueOrder::Fifo })
    }

    /// The next that has waited too long.
    pub fn pop_overdue(&mut self, route: &Route, is_serving: bool, now: Moment) -> Option<(Call<C>, Refusal)> {
        self.serving_since = is_serving.then(|| self.serving_since.unwrap_or(now));
        let (arrived, target) = (self.calls.first_key_value()?.1.arrived, route.queue_delay.0);
        let delay = self.serving_since.map_or_default(|since| now.since(since.max(arrived)));
        self.above_target_since = (delay > target).then(|| self.above_target_since.unwrap_or(now));
        let is_overloaded = self.above_target_since.is_some_and(|since| now.since(since) >= target * INTERVAL);
        let why = match () {
            () if now.since(arrived) >= route.queue_timeout.0 => Refusal::Timeout,
            () if is_overloaded && delay > 2 * target => Refusal::Shed,
            () => return None,
        };
        Some((self.pop_next(QueueOrder::Fifo)?, why))
    }
}
