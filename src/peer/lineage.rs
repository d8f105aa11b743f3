//! Telling a node from a backup or a clone of it.
//!
//! A voter restored from a backup has forgotten votes and entries that others rely on, yet its certificate is good
//! and its store is whole. It cannot know by itself. So every message carries a mark that rises with the sender's
//! durable writes, and each peer remembers the run and the highest mark that it saw. At every handshake a node is
//! shown what the peer remembers, and looks for it in its own history.
//!
//! A mark is shown only once it is durable, so no crash can make an honest node fail this. And a node only ever
//! judges itself, because what it is shown is certain to be from its past.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tenure_lease::NodeId;
use tenure_raft_store::Store;

const HISTORY: &str = "history";
const SIGHTINGS: &str = "sightings";
const RUNS_KEPT: usize = 1024;
/// Saving raises this node's own mark, which its peers then save. So even an idle node soon outgrows a copy of it.
const SAVE_EVERY: Duration = Duration::from_secs(1);
/// Pings come five times as often.
const ALIVE_FOR: Duration = Duration::from_secs(1);

/// One start of an agent. Two copies of a store count alike, and differ in the id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    number: u64,
    id: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighting {
    run: Run,
    mark: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct History {
    /// Oldest first, each with its last mark.
    ended: VecDeque<Sighting>,
    current: Run,
}

impl History {
    fn continuing(earlier: Option<Self>, mark: u64, id: u64) -> Self {
        let Some(Self { mut ended, current }) = earlier else {
            return Self { ended: VecDeque::new(), current: Run { number: 1, id } };
        };
        if ended.len() == RUNS_KEPT {
            ended.pop_front();
        }
        ended.push_back(Sighting { run: current, mark });
        Self { ended, current: Run { number: current.number + 1, id } }
    }

    fn includes(&self, seen: Sighting, mark: u64) -> bool {
        let is_forgotten = self.ended.front().is_some_and(|oldest| seen.run.number < oldest.run.number);
        let mut runs = self.ended.iter().copied().chain([Sighting { run: self.current, mark }]);
        is_forgotten || runs.any(|known| known.run == seen.run && known.mark >= seen.mark)
    }
}

struct Known {
    sighting: Sighting,
    /// `None` once the link has been closed.
    heard: Option<Instant>,
}

pub struct Lineage {
    store: Store,
    mark: Box<dyn Fn() -> u64 + Send + Sync>,
    history: History,
    others: Mutex<BTreeMap<NodeId, Known>>,
}

impl Lineage {
    /// Begins a run. `mark` counts the store's durable writes, and never waits for the disk.
    pub async fn open(store: Store, mark: impl Fn() -> u64 + Send + Sync + 'static) -> io::Result<Self> {
        let history = History::continuing(store.get_meta(HISTORY).await?, mark(), rand::random());
        store.put_meta(HISTORY, &history).await?;
        let sightings: BTreeMap<NodeId, Sighting> = store.get_meta(SIGHTINGS).await?.unwrap_or_default();
        let others = sightings.into_iter().map(|(node, sighting)| (node, Known { sighting, heard: None }));
        Ok(Self { store, mark: Box::new(mark), history, others: Mutex::new(others.collect()) })
    }

    pub async fn keep_saved(&self, is_removed: impl Fn(NodeId) -> bool) -> io::Error {
        let mut saved = BTreeMap::new();
        loop {
            tokio::time::sleep(SAVE_EVERY).await;
            let sightings: BTreeMap<NodeId, Sighting> = {
                let mut others = self.others.lock();
                others.retain(|&node, _| !is_removed(node));
                others.iter().map(|(&node, known)| (node, known.sighting)).collect()
            };
            if sightings != saved
                && let Err(error) = self.store.put_meta(SIGHTINGS, &sightings).await
            {
                return error;
            }
            saved = sightings;
        }
    }

    pub(super) fn run(&self) -> Run {
        self.history.current
    }

    pub(super) fn mark(&self) -> u64 {
        (self.mark)()
    }

    /// Whether this node has all that it had when a peer saw it.
    pub(super) fn descends_from(&self, seen: Sighting) -> bool {
        self.history.includes(seen, self.mark())
    }

    pub(super) fn last_seen(&self, node: NodeId) -> Option<Sighting> {
        self.others.lock().get(&node).map(|known| known.sighting)
    }

    /// Takes `run`, which descends from `shown`, to be the node from now on. False while another run is alive:
    /// a clone that was made a moment ago passes for its original's successor, and must not displace it.
    pub(super) fn follow(&self, node: NodeId, run: Run, shown: Option<Sighting>) -> bool {
        let mut others = self.others.lock();
        let mark = match others.get(&node) {
            Some(known) if known.sighting.run == run => known.sighting.mark,
            Some(known) if known.heard.is_some_and(|at| at.elapsed() < ALIVE_FOR) => return false,
            Some(known) if Some(known.sighting) != shown => return false,
            _ => 0,
        };
        others.insert(node, Known { sighting: Sighting { run, mark }, heard: Some(Instant::now()) });
        true
    }

    /// False if the run has been succeeded, so that what it says no longer counts.
    pub(super) fn heard(&self, node: NodeId, run: Run, mark: u64) -> bool {
        self.with_run(node, run, |known| {
            known.sighting.mark = known.sighting.mark.max(mark);
            known.heard = Some(Instant::now());
        })
    }

    pub(super) fn hung_up(&self, node: NodeId, run: Run) {
        self.with_run(node, run, |known| known.heard = None);
    }

    fn with_run(&self, node: NodeId, run: Run, change: impl FnOnce(&mut Known)) -> bool {
        self.others.lock().get_mut(&node).filter(|known| known.sighting.run == run).map(change).is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;
    use tenure_raft_store::MemoryDisk;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        /// Each step is a write or a restart, and the backup is taken after one of them.
        #[test]
        fn a_node_includes_its_whole_past_and_a_backup_nothing_later(
            restarts in prop::collection::vec(any::<bool>(), 1..40),
            backup_at: prop::sample::Index,
            writes_since_restore in 0..100_u64,
        ) {
            let mut history = History::continuing(None, 0, 0);
            let mut past = Vec::new();
            for (mark, restart) in (1..).zip(restarts) {
                if restart {
                    history = History::continuing(Some(history), mark - 1, mark);
                }
                past.push((history.clone(), Sighting { run: history.current, mark }));
            }
            let backup_at = backup_at.index(past.len());
            let (backup, Sighting { mark, .. }) = past[backup_at].clone();
            let restored = History::continuing(Some(backup), mark, u64::MAX);
            for (step, (_, seen)) in past.iter().enumerate() {
                prop_assert!(history.includes(*seen, past.len() as u64));
                prop_assert_eq!(restored.includes(*seen, mark + writes_since_restore), step <= backup_at);
            }
        }
    }

    #[test]
    fn a_peer_that_was_away_for_more_runs_than_are_kept_refuses_nobody() {
        let first = History::continuing(None, 0, 0);
        let seen = Sighting { run: first.current, mark: 1 };
        let last = (1..2 * RUNS_KEPT as u64).fold(first, |history, run| History::continuing(Some(history), run, run));
        assert_eq!(last.ended.len(), RUNS_KEPT);
        assert!(last.includes(seen, u64::MAX));
    }

    #[tokio::test]
    async fn a_run_is_succeeded_only_once_it_is_gone() {
        let lineage = Lineage::open(Store::new(Arc::new(MemoryDisk::default())), || 0).await.unwrap();
        let (node, original, next) = (NodeId(2), Run { number: 1, id: 7 }, Run { number: 2, id: 8 });
        assert!(lineage.follow(node, original, None));
        let early = lineage.last_seen(node);
        assert!(!lineage.follow(node, next, early), "the original is alive");
        assert!(lineage.heard(node, original, 5));
        lineage.hung_up(node, original);
        assert!(!lineage.follow(node, next, early), "it was not shown the original's last mark");
        assert!(lineage.follow(node, next, lineage.last_seen(node)));
        assert!(!lineage.heard(node, original, 6));
    }
}
