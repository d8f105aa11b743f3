//! openraft's own tests of a store, on both disks.

use std::io;
use std::path::Path;
use std::sync::Arc;

use openraft::StorageError;
use openraft::entry::RaftEntry;
use openraft::storage::RaftStateMachine;
use openraft::testing::log::{ApplicationStoreBuilder, ApplicationSuite, StoreBuilder, Suite};
use openraft::{RaftSnapshotBuilder, testing};
use tempfile::TempDir;
use tenure_raft_store::{LogStore, MemoryDisk, StateMachine, Store, decode};

use crate::fixture::{Entry, Group, Types, create, entries, log_id};

struct Builder(fn(&Path) -> Store);

impl StoreBuilder<Types, LogStore<Types>, StateMachine<Types>, TempDir> for Builder {
    async fn build(&self) -> Result<(TempDir, LogStore<Types>, StateMachine<Types>), StorageError<Types>> {
        let dir = tempfile::tempdir().unwrap();
        let group = Group::open(&self.0(dir.path()), 7).await;
        Ok((dir, group.log, group.state))
    }
}

impl ApplicationStoreBuilder<Types, LogStore<Types>, StateMachine<Types>, TempDir> for Builder {
    type State = Vec<String>;

    fn entries(&self) -> Vec<Entry> {
        let members = testing::membership_ent::<Types>(1, 1, 3, vec![[1, 2].into()]);
        [vec![Entry::new_blank(log_id(1, 0))], entries(1..3, 0), vec![members], entries(4..6, 0)].concat()
    }

    fn expected_responses(&self) -> Vec<usize> {
        vec![0, 1, 2, 0, 3, 4]
    }

    fn expected_state(&self) -> Vec<String> {
        ["1", "2", "4", "5"].map(String::from).into()
    }

    async fn read_state(&self, state: &mut StateMachine<Types>) -> io::Result<Vec<String>> {
        decode(&state.get_snapshot_builder().await.build_snapshot().await?.snapshot)
    }
}

async fn pass(builder: Builder) {
    ApplicationSuite::test_all(&builder).await.unwrap();
    Suite::test_all(builder).await.unwrap();
}

#[tokio::test]
async fn pass_in_memory() {
    pass(Builder(|_| Store::new(Arc::new(MemoryDisk::default())))).await;
}

#[tokio::test]
async fn pass_on_rocksdb() {
    pass(Builder(create)).await;
}
