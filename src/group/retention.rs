//! How much of its log a group keeps, for `tenure raft log` and for voters that were away.
//!
//! A fixed length would do for a few groups. A thousand would fill gigabytes, which every compaction and every
//! start of the agent then has to read. So the groups share a budget.

use parking_lot::Mutex;

use super::{Command, Instance};

/// A restart replays up to this many entries of every group.
pub(super) const SNAPSHOT_EVERY: u64 = 100;
/// About an hour of renewals at the default ttl.
const MOST_PER_GROUP: u64 = 8000;
const MOST_PER_NODE: u64 = 250_000;
/// An ordinary entry, in bytes. The two limits above count in these.
const ENTRY_WEIGHT: usize = 256;

/// Weighs the log since the last snapshot, for groups whose entries or state can be far larger than ordinary.
#[derive(Default)]
pub(super) struct Scales {
    entries: usize,
    weight: usize,
    /// How many ordinary entries each weighed, between the last two snapshots.
    heaviness: u64,
}

impl Scales {
    pub fn add(&mut self, command: &Command) {
        let extra = if let Command::Policy(proposal) = command { proposal.command.extra_weight() } else { 0 };
        self.entries += 1;
        self.weight += ENTRY_WEIGHT + extra;
    }

    /// A snapshot of 100,000 leases after every 100 entries would be all that the node did.
    pub fn outweighs(&self, state: usize) -> bool {
        self.weight >= 2 * state
    }

    pub fn reset(&mut self) {
        *self = Self { heaviness: (self.weight / ENTRY_WEIGHT / self.entries.max(1)) as u64, ..Self::default() };
    }
}

/// The last entry to remove, if that is worth it. Each purge leaves a range tombstone, which slows reads.
fn purge_upto(snapshot: u64, purged: u64, groups: u64, heaviness: u64) -> Option<u64> {
    let kept = (MOST_PER_NODE / groups.max(1)).min(MOST_PER_GROUP) / heaviness.max(1);
    snapshot.checked_sub(kept).filter(|upto| *upto > purged + kept / 4)
}

impl Instance {
    pub(super) async fn trim_log(&self, scales: &Mutex<Scales>) -> ! {
        let mut snapshots = self.raft.watch_snapshot_progress();
        let mut purged = 0;
        while snapshots.changed().await.is_ok() {
            let snapshot = snapshots.get().map_or(0, |log_id| log_id.index);
            let heaviness = scales.lock().heaviness;
            if let Some(upto) = purge_upto(snapshot, purged, self.services.store.open_groups() as u64, heaviness) {
                purged = upto;
                _ = self.raft.trigger().purge_log(upto).await;
                self.pacemaker.note_purge();
            }
        }
        std::future::pending().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn longest_log(groups: u64) -> u64 {
        let mut purged = 0;
        let lengths = (1..500).map(|count| {
            let snapshot = count * SNAPSHOT_EVERY;
            let length = snapshot - purged;
            purged = purge_upto(snapshot, purged, groups, 1).unwrap_or(purged);
            length
        });
        lengths.max().unwrap()
    }

    #[test]
    fn a_few_groups_keep_an_hour_and_many_share_a_budget() {
        assert_eq!([1, 30, 100, 1000, 5000].map(longest_log), [10_100, 10_100, 3200, 400, 150]);
    }

    #[test]
    fn fewer_heavy_entries_are_kept() {
        let mut scales = Scales { entries: 100, weight: 100 * (64 << 10), heaviness: 0 };
        assert!(scales.outweighs(3 << 20) && !scales.outweighs(10 << 20));
        scales.reset();
        assert_eq!(purge_upto(1000, 0, 1, scales.heaviness), Some(1000 - 31));
    }
}
