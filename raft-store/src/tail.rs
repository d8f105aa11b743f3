//! The newest entries of one log, in memory.
//!
//! An entry must be readable before it is durable, and applying or replicating it must not wait for a disk that
//! may be stalled. So whatever is not durable is here, and what is not here is durable.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

/// What is kept of applied entries, for followers a little behind. Every busy group pays this.
const RECENT_BYTES: usize = 4 << 10;
/// What is kept of durable entries that wait to be applied.
const UNAPPLIED_BYTES: usize = 4 << 20;

struct Held {
    bytes: Arc<[u8]>,
    /// Which append brought it. An index would not do: truncation reuses those.
    append: u64,
}

impl Held {
    fn weight(&self) -> usize {
        size_of::<Self>() + self.bytes.len()
    }
}

#[derive(Default)]
pub struct Tail {
    /// The index of the first entry held, or of the next to come.
    start: u64,
    held: VecDeque<Held>,
    weight: usize,
    appends: u64,
    durable_appends: u64,
    applied_end: u64,
}

impl Tail {
    pub fn starting_at(start: u64) -> Self {
        Self { start, ..Self::default() }
    }

    pub fn indexes(&self) -> Range<u64> {
        self.start..self.start + self.held.len() as u64
    }

    /// Those of `indexes` that are held.
    pub fn get(&self, indexes: Range<u64>) -> impl Iterator<Item = &Arc<[u8]>> {
        let end = self.position(indexes.end);
        self.held.range(self.position(indexes.start).min(end)..end).map(|held| &held.bytes)
    }

    /// Returns the number to give to `mark_durable`.
    pub fn append(&mut self, entries: Vec<Arc<[u8]>>) -> u64 {
        self.appends += 1;
        for bytes in entries {
            let held = Held { bytes, append: self.appends };
            self.weight += held.weight();
            self.held.push_back(held);
        }
        self.appends
    }

    pub fn mark_durable(&mut self, append: u64) {
        self.durable_appends = append;
        self.evict();
    }

    pub fn mark_applied(&mut self, index: u64) {
        self.applied_end = index + 1;
        self.evict();
    }

    pub fn drop_from(&mut self, index: u64) {
        self.drop_positions(self.position(index)..self.held.len());
        self.start = self.start.min(index);
    }

    pub fn drop_before(&mut self, index: u64) {
        self.drop_positions(0..self.position(index));
        self.start = self.start.max(index);
    }

    fn position(&self, index: u64) -> usize {
        index.saturating_sub(self.start).min(self.held.len() as u64) as usize
    }

    fn drop_positions(&mut self, positions: Range<usize>) {
        self.weight -= self.held.drain(positions).map(|held| held.weight()).sum::<usize>();
        // Give back the room that a stall or a burst took.
        if self.held.capacity() > 4 * self.held.len() {
            self.held.shrink_to(2 * self.held.len());
        }
    }

    /// The last entry always stays, however large: a slower follower is about to ask for it.
    fn evict(&mut self) {
        while self.held.len() > 1 && self.held[0].append <= self.durable_appends {
            if self.weight <= if self.start < self.applied_end { RECENT_BYTES } else { UNAPPLIED_BYTES } {
                return;
            }
            self.drop_before(self.start + 1);
        }
    }
}
