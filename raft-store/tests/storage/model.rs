//! Random histories of two groups, compared after every step with a plain list of entries.

use std::sync::Arc;

use openraft::entry::RaftEntry;
use openraft::storage::RaftLogStorage;
use openraft::{LogIdOptionExt, RaftLogReader};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use tenure_raft_store::Store;

use crate::fixture::{Entry, Group, LogId, ManualDisk, create, log_id, reopen, seeded};

#[derive(Clone, Debug)]
enum Step {
    Append(Vec<usize>),
    Truncate(Index),
    /// Perhaps past the end, as after a snapshot was installed.
    Purge(Index),
    /// Lets entries leave memory.
    Apply,
    Reopen,
    Remove,
    /// So many writes become durable.
    Progress(usize),
    Restart,
}

fn histories() -> impl Strategy<Value = Vec<(usize, Step, Index)>> {
    let step = prop_oneof![
        8 => vec(select(&[0, 100, 9_000, 40_000]), 1..5).prop_map(Step::Append),
        2 => any::<Index>().prop_map(Step::Truncate),
        2 => any::<Index>().prop_map(Step::Purge),
        3 => Just(Step::Apply),
        1 => Just(Step::Reopen),
        1 => Just(Step::Remove),
        4 => (1..5usize).prop_map(Step::Progress),
        1 => Just(Step::Restart),
    ];
    vec((0..2usize, step, any::<Index>()), 1..60)
}

#[derive(Clone, Default, PartialEq)]
struct Model {
    purged: Option<LogId>,
    entries: Vec<Entry>,
}

impl Model {
    fn last(&self) -> Option<LogId> {
        self.entries.last().map(|entry| entry.log_id).or(self.purged)
    }

    async fn of(group: &mut Group) -> Self {
        let state = group.log.get_log_state().await.unwrap();
        let model = Self { purged: state.last_purged_log_id, entries: group.entries().await };
        assert_eq!(state.last_log_id, model.last());
        model
    }
}

struct World {
    store: Store,
    groups: Vec<Group>,
    models: [Model; 2],
    term: u64,
}

impl World {
    async fn open(store: Store, term: u64) -> Self {
        let mut groups = vec![Group::open(&store, 0).await, Group::open(&store, 1).await];
        let models = [Model::of(&mut groups[0]).await, Model::of(&mut groups[1]).await];
        Self { store, groups, models, term }
    }

    async fn take(&mut self, id: usize, step: &Step, from: Index) {
        let (group, model) = (&mut self.groups[id], &mut self.models[id]);
        self.term += 1;
        match step {
            Step::Append(sizes) => {
                let ids = (model.last().next_index()..).map(|index| log_id(self.term, index));
                let new: Vec<_> = ids.zip(sizes).map(|(id, size)| Entry::new_normal(id, ".".repeat(*size))).collect();
                model.entries.extend(new.clone());
                group.append(new).await;
            }
            Step::Truncate(kept) => {
                model.entries.truncate(kept.index(model.entries.len() + 1));
                group.log.truncate_after(model.last()).await.unwrap();
            }
            Step::Purge(upto) => {
                let at = upto.index(model.entries.len() + 2);
                let beyond = log_id(self.term, model.purged.next_index() + at as u64);
                let upto = model.entries.get(at).map_or(beyond, |entry| entry.log_id);
                model.entries.retain(|entry| entry.index() > upto.index());
                model.purged = Some(upto);
                group.log.purge(upto).await.unwrap();
            }
            Step::Apply => group.apply(model.entries.clone()).await,
            Step::Reopen => *group = Group::open(&self.store, id as u64).await,
            Step::Remove => {
                self.store.remove_group(id as u64).await.unwrap();
                (*group, *model) = (Group::open(&self.store, id as u64).await, Model::default());
            }
            Step::Progress(_) | Step::Restart => {}
        }
        for (group, model) in self.groups.iter_mut().zip(&self.models) {
            assert!(Model::of(group).await == *model, "the log differs from its model after {step:?}");
            let start = from.index(model.last().next_index() as usize + 2) as u64;
            let expected = model.entries.iter().filter(|entry| (start..start + 3).contains(&entry.index()));
            assert!(group.log.limited_get_log_entries(start, start + 3).await.unwrap().iter().eq(expected));
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn run_with_crashes(history: Vec<(usize, Step, Index)>) {
    let mut disk = Arc::<ManualDisk>::default();
    let mut world = disk.serve(World::open(Store::new(disk.clone()), 0)).await;
    let mut past = Vec::new();
    for (id, step, from) in history {
        past.push(world.models.clone());
        match step {
            Step::Progress(writes) => disk.complete(writes),
            Step::Restart => {
                disk = Arc::new(disk.crashed());
                world = disk.serve(World::open(Store::new(disk.clone()), world.term)).await;
                assert!(past.contains(&world.models), "a crash left a state that never was");
                past.clear();
            }
            Step::Reopen | Step::Remove => past.clear(),
            _ => {}
        }
        disk.serve(tokio::task::unconstrained(world.take(id, &step, from))).await;
    }
}

#[tokio::main(flavor = "current_thread")]
async fn run_on_rocksdb(history: Vec<(usize, Step, Index)>) {
    let dir = tempfile::tempdir().unwrap();
    let mut world = World::open(create(dir.path()), 0).await;
    for (id, step, from) in history {
        if let Step::Restart = step {
            let (models, term) = (world.models.clone(), world.term);
            drop(world);
            world = World::open(reopen(dir.path()), term).await;
            assert!(world.models == models, "closing lost a write");
        }
        world.take(id, &step, from).await;
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_slow_disk_changes_nothing_and_a_crash_keeps_a_prefix(history in histories()) {
        run_with_crashes(history);
    }
}

proptest! {
    #![proptest_config(seeded(20))]

    #[test]
    fn rocksdb_follows_the_model(history in histories()) {
        run_on_rocksdb(history);
    }
}
