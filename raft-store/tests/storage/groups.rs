//! Many groups on one real disk.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use openraft::storage::{RaftLogStorage, RaftStateMachine};
use openraft::{RaftLogReader, Vote};
use tenure_raft_store::{Disk, RocksDisk, Store};

use crate::fixture::{Group, create, entries, log_id, reopen};

#[tokio::test]
async fn everything_is_there_after_closing_without_waiting() {
    let dir = tempfile::tempdir().unwrap();
    {
        let store = create(dir.path());
        store.put_meta("name", &"a").await.unwrap();
        let mut group = Group::open(&store, 1).await;
        group.log.save_vote(&Vote::new(3, 2)).await.unwrap();
        group.apply(entries(0..3, 0)).await;
        group.snapshot().await;
        group.append(entries(0..10, 0)).await;
        group.log.purge(log_id(1, 2)).await.unwrap();
        group.log.truncate_after(Some(log_id(1, 7))).await.unwrap();
        group.log.save_committed(Some(log_id(1, 5))).await.unwrap();
    }
    let store = reopen(dir.path());
    let mut group = Group::open(&store, 1).await;
    assert_eq!(store.get_meta::<String>("name").await.unwrap().unwrap(), "a");
    assert_eq!(store.get_meta::<String>("other").await.unwrap(), None);
    assert_eq!(group.log.read_vote().await.unwrap(), Some(Vote::new(3, 2)));
    assert_eq!(group.log.read_committed().await.unwrap(), Some(log_id(1, 5)));
    assert_eq!(group.entries().await, entries(3..8, 0));
    assert_eq!(group.state.applied_state().await.unwrap().0, Some(log_id(1, 2)));
    assert_eq!(*group.journal.commands.lock(), ["0", "1", "2"]);
}

#[tokio::test]
async fn removing_a_group_leaves_its_neighbours() {
    let dir = tempfile::tempdir().unwrap();
    let store = create(dir.path());
    let ids = [0, 254, 255, 256, u64::MAX];
    store.put_meta("", &1).await.unwrap();
    for (size, id) in ids.into_iter().enumerate() {
        let mut group = Group::open(&store, id).await;
        group.append(entries(0..5, size)).await;
        group.log.save_vote(&Vote::new(1, id)).await.unwrap();
        group.snapshot().await;
    }
    assert_eq!(store.groups().await.unwrap(), ids);

    let mut removed = Group::open(&store, 255).await;
    store.remove_group(255).await.unwrap();
    removed.log.save_vote(&Vote::new(2, 1)).await.unwrap_err();
    assert_eq!(store.groups().await.unwrap(), [0, 254, 256, u64::MAX]);
    for (size, id) in ids.into_iter().enumerate().filter(|(_, id)| *id != 255) {
        let mut group = Group::open(&store, id).await;
        assert_eq!(group.entries().await, entries(0..5, size));
        assert_eq!(group.log.read_vote().await.unwrap(), Some(Vote::new(1, id)));
    }
}

#[tokio::test]
async fn writes_that_gather_share_one_sync_and_a_commit_point_needs_none() {
    let dir = tempfile::tempdir().unwrap();
    let syncs = || u64::from_be_bytes(*std::fs::read(dir.path().join("ACKNOWLEDGED")).unwrap().first_chunk().unwrap());
    let disk = Arc::new(RocksDisk::create(dir.path()).unwrap());
    let store = Store::new(disk.clone());
    let mut groups = futures::future::join_all((0..500).map(|id| Group::open(&store, id))).await;

    let (held, is_held) = mpsc::channel();
    let (release, released) = mpsc::channel();
    disk.write(Vec::new(), Box::new(move || held.send(()).map(|()| released.recv().unwrap()).unwrap()));
    is_held.recv().unwrap();
    for group in &mut groups {
        group.append(entries(0..2, 100)).await;
        group.log.save_committed(Some(log_id(1, 0))).await.unwrap();
    }
    release.send(()).unwrap();
    Group::open(&store, 500).await;
    assert_eq!(syncs(), 1);

    for group in &mut groups {
        group.log.save_committed(Some(log_id(1, 1))).await.unwrap();
    }
    assert_eq!(store.write_stall(), Duration::ZERO);
    tokio::time::sleep(Duration::from_millis(2500)).await;
    assert!((2..=3).contains(&syncs()), "commit points alone are written once a second, not in {} syncs", syncs());
}

#[tokio::test]
async fn a_batch_for_a_follower_is_about_a_mebibyte() {
    let dir = tempfile::tempdir().unwrap();
    let mut group = Group::open(&create(dir.path()), 1).await;
    let all = entries(0..30, 256 << 10);
    group.append_durably(all.clone()).await;
    for start in 0..30 {
        let batch = group.log.limited_get_log_entries(start as u64, 30).await.unwrap();
        assert!(batch == all[start..30.min(start + 4)], "{} entries from {start}", batch.len());
    }
}
