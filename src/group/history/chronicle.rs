//! What outlasts compaction: every entry but the routine renewals, and of each run of those its length and its last.
//!
//! Keeping the log itself for a night would cost a thousand groups gigabytes. A run of renewals only moves a slot's
//! timer on, so its last entry alone leaves the same state behind. A chronicle can therefore be replayed like the
//! log, from the nearest of the checkpoints that are stored along with it.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use tenure_lease::{Token, WallTime};
use tenure_raft_store::{Note, encode};

use super::Entry;

pub const CHAPTERS: u8 = b'h';
pub const CHECKPOINTS: u8 = b'k';

/// About fifty chapters, or seven takeovers.
const CHECKPOINT_AFTER_BYTES: usize = 24 << 10;
const MOST_CHECKPOINTS_PER_GROUP: usize = 64;
const MOST_CHECKPOINTS_PER_NODE: usize = 4000;
const FEWEST_CHECKPOINTS: usize = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub first: (u64, WallTime),
    pub last: (u64, WallTime),
    pub count: u64,
    /// The last that restarted the slot's timer, or else the first. Repeats and stragglers change nothing.
    pub entry: Entry,
}

/// The entries from `from` on, up to the next one that is not routine.
#[derive(Debug, Serialize, Deserialize)]
pub struct Chapter {
    pub from: u64,
    pub runs: Vec<Run>,
    pub entry: Entry,
    pub rejected: Option<String>,
    /// The state's last token afterwards, which for a grant is the one that it gave.
    pub last_token: Token,
}

/// The chapter that is being written. It is part of each snapshot, so that a restart goes on with it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Chronicle {
    pub(super) from: u64,
    /// The index after the last entry seen.
    pub next: u64,
    /// By lane.
    pub(super) runs: BTreeMap<u8, Run>,
    last_at: Option<WallTime>,
    bytes_since_checkpoint: usize,
    checkpoints: VecDeque<u64>,
}

impl Chronicle {
    fn reach(&mut self, index: u64) {
        if std::mem::replace(&mut self.next, index + 1) != index {
            (self.from, self.runs) = (index, BTreeMap::new());
        }
    }

    pub fn renewed(&mut self, lane: u8, (index, at): (u64, WallTime), took_effect: bool, entry: impl Fn() -> Entry) {
        self.reach(index);
        self.last_at = Some(at);
        let new = || Run { first: (index, at), last: (index, at), count: 0, entry: entry() };
        let run = self.runs.entry(lane).or_insert_with(new);
        (run.last, run.count) = ((index, at), run.count + 1);
        if took_effect && run.count > 1 {
            run.entry = entry();
        }
    }

    pub fn close(&mut self, entry: Entry, rejected: Option<String>, last_token: Token) -> Note {
        let index = entry.log_id.index;
        self.reach(index);
        if let openraft::EntryPayload::Normal(command) = &entry.payload {
            self.last_at = command.at();
        }
        let (from, runs) = (std::mem::replace(&mut self.from, index + 1), std::mem::take(&mut self.runs));
        let chapter = Chapter { from, runs: runs.into_values().collect(), entry, rejected, last_token };
        let bytes = encode(&chapter).unwrap_or_default();
        self.bytes_since_checkpoint += bytes.len();
        Note::Put { series: CHAPTERS, index, bytes }
    }

    pub fn last_at(&self) -> Option<WallTime> {
        self.last_at
    }

    pub fn wants_checkpoint(&self) -> bool {
        self.bytes_since_checkpoint >= CHECKPOINT_AFTER_BYTES
    }

    /// Also drops the oldest history, by what one of `groups` on a node may keep.
    pub fn checkpoint(&mut self, state: &impl Serialize, groups: usize) -> Vec<Note> {
        let index = self.next.saturating_sub(1);
        let mut notes =
            vec![Note::Put { series: CHECKPOINTS, index, bytes: encode(&(index, state)).unwrap_or_default() }];
        self.bytes_since_checkpoint = 0;
        self.checkpoints.push_back(index);
        let kept = (MOST_CHECKPOINTS_PER_NODE / groups.max(1)).clamp(FEWEST_CHECKPOINTS, MOST_CHECKPOINTS_PER_GROUP);
        // Several at a time, because each removal leaves a range tombstone.
        if self.checkpoints.len() > kept + kept / 4 {
            self.checkpoints.drain(..self.checkpoints.len() - kept);
            let oldest = self.checkpoints[0];
            notes.push(Note::DropBefore { series: CHECKPOINTS, index: oldest });
            notes.push(Note::DropBefore { series: CHAPTERS, index: oldest + 1 });
        }
        notes
    }
}
