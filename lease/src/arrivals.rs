//! When entries reached this voter's log, on this voter's clock.
//!
//! The obvious way, restarting every lease's timer when a leader is elected, adds an election and a whole ttl
//! to the takeover whenever the holder was also the leader. Here every voter runs the timers all along.
//! That is safe because an entry arrives only after its sender has read its own clock.

use std::collections::BTreeMap;

use crate::{EntryId, Moment};

#[derive(Debug, Default)]
pub struct Arrivals {
    by_entry: BTreeMap<EntryId, Moment>,
}

impl Arrivals {
    pub fn note(&mut self, entry: EntryId, now: Moment) {
        self.by_entry.entry(entry).or_insert(now);
    }

    /// An entry that came before a restart, or inside a snapshot, counts as arriving when it is first asked about.
    pub fn of(&mut self, entry: EntryId, now: Moment) -> Moment {
        *self.by_entry.entry(entry).or_insert(now)
    }

    /// Keeps only the entries that a slot is timed from, and those yet to be applied.
    pub fn applied(&mut self, index: u64, timed: impl Iterator<Item = EntryId>, now: Moment) {
        let unapplied = self.by_entry.split_off(&EntryId { index: index + 1, ..EntryId::default() });
        let applied = std::mem::replace(&mut self.by_entry, unapplied);
        for entry in timed {
            self.note(entry, applied.get(&entry).copied().unwrap_or(now));
        }
    }
}
