//! What a group can and cannot do while the disk stands still. `now_or_never` fails if a call waits.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::{FutureExt, poll};
use openraft::entry::RaftEntry;
use openraft::storage::{IOFlushed, RaftLogStorage, RaftStateMachine};
use openraft::type_config::TypeConfigExt;
use openraft::{RaftLogReader, RaftSnapshotBuilder, Vote};
use tenure_raft_store::Store;

use crate::fixture::{Entry, Group, ManualDisk, Types, entries, log_id};

async fn start() -> (Arc<ManualDisk>, Store, Group) {
    let disk = Arc::<ManualDisk>::default();
    let store = Store::new(disk.clone());
    let group = disk.serve(Group::open(&store, 1)).await;
    (disk, store, group)
}

#[tokio::test]
async fn only_a_vote_and_a_snapshot_wait() {
    let (disk, store, mut group) = start().await;
    let (sender, mut flushed) = Types::oneshot();
    group.log.append(entries(0..9, 0), IOFlushed::signal(sender)).now_or_never().unwrap().unwrap();
    assert_eq!(group.journal.arrivals.lock().len(), 9);
    group.log.save_committed(Some(log_id(1, 3))).now_or_never().unwrap().unwrap();
    group.log.truncate_after(Some(log_id(1, 6))).now_or_never().unwrap().unwrap();
    group.log.purge(log_id(1, 1)).now_or_never().unwrap().unwrap();
    assert_eq!(group.entries().now_or_never().unwrap(), entries(2..7, 0));

    let vote = Vote::new(2, 1);
    let mut voting = pin!(group.log.save_vote(&vote));
    let mut builder = group.state.get_snapshot_builder().await;
    let mut building = pin!(builder.build_snapshot());
    assert!(poll!(&mut voting).is_pending() && poll!(&mut building).is_pending() && poll!(&mut flushed).is_pending());
    tokio::time::sleep(Duration::from_millis(20)).await;
    assert!(store.write_stall() >= Duration::from_millis(20));

    disk.complete_all();
    flushed.await.unwrap().unwrap();
    voting.await.unwrap();
    building.await.unwrap();
    assert_eq!(store.write_stall(), Duration::ZERO);
}

#[tokio::test]
async fn unapplied_and_recent_entries_are_read_from_memory_and_old_ones_are_not() {
    let (disk, _store, mut group) = start().await;
    let scans = || disk.scans.swap(0, Ordering::Relaxed);
    group.append(entries(0..1000, 1000)).await;
    disk.complete_all();
    scans();
    let all = group.entries().await;
    group.apply(all.clone()).await;
    assert_eq!(group.log.try_get_log_entries(997..).await.unwrap(), entries(997..1000, 1000));
    assert_eq!(scans(), 0);
    assert_eq!(group.log.try_get_log_entries(900..).await.unwrap(), all[900..]);
    assert_eq!(scans(), 1);
}

#[tokio::test]
async fn a_read_overtaken_by_a_truncation_does_not_mix_two_logs() {
    let (disk, store, mut group) = start().await;
    group.append(entries(0..4, 0)).await;
    let mut group = disk.serve(Group::open(&store, 1)).await;
    group.append(entries(4..6, 0)).await;

    let gate = disk.scan_gate.lock().await;
    let mut reader = group.log.clone();
    let mut reading = pin!(reader.try_get_log_entries(..));
    assert!(poll!(&mut reading).is_pending());
    let replacement = vec![Entry::new_blank(log_id(2, 2)), Entry::new_blank(log_id(2, 3))];
    group.log.truncate_after(Some(log_id(1, 1))).await.unwrap();
    group.append(replacement.clone()).await;
    disk.complete_all();
    drop(gate);
    assert_eq!(reading.await.unwrap(), [entries(0..2, 0), replacement].concat());
}

#[tokio::test]
async fn a_late_snapshot_replaces_neither_a_newer_one_nor_another_openings() {
    let (disk, store, mut group) = start().await;
    group.apply(entries(0..2, 0)).await;
    let mut late = group.state.get_snapshot_builder().await;
    group.apply(entries(2..4, 0)).await;
    disk.serve(group.snapshot()).await;
    disk.serve(late.build_snapshot()).await.unwrap();

    group.apply(entries(4..6, 0)).await;
    let mut orphan = group.state.get_snapshot_builder().await;
    let group = disk.serve(Group::open(&store, 1)).await;
    assert_eq!(group.journal.commands.lock().len(), 4);
    disk.serve(orphan.build_snapshot()).await.unwrap_err();
}

#[tokio::test]
async fn neither_a_gap_nor_a_commit_point_past_the_end_is_stored() {
    let (disk, store, mut group) = start().await;
    group.append(entries(0..2, 0)).await;
    group.log.append(entries(3..4, 0), IOFlushed::noop()).await.unwrap_err();
    group.log.save_committed(Some(log_id(1, 1))).await.unwrap();
    group.log.save_committed(Some(log_id(1, 2))).await.unwrap();
    let mut group = disk.serve(Group::open(&store, 1)).await;
    assert_eq!(group.log.read_committed().await.unwrap(), Some(log_id(1, 1)));
    assert_eq!(group.entries().await, entries(0..2, 0));
}

#[tokio::test]
async fn an_endless_stall_stops_the_group_before_it_takes_all_memory() {
    let (disk, store, mut group) = start().await;
    for index in 0..128 {
        group.append(entries(index..index + 1, 1 << 20)).await;
    }
    let refusal = group.log.append(entries(128..129, 0), IOFlushed::noop()).await.unwrap_err();
    assert!(refusal.to_string().contains("128 MiB"), "{refusal}");
    disk.complete_all();
    group.log.append(entries(129..130, 0), IOFlushed::noop()).await.unwrap_err();

    let mut group = disk.serve(Group::open(&store, 1)).await;
    assert_eq!(group.log.get_log_state().await.unwrap().last_log_id, Some(log_id(1, 127)));
    group.append(entries(128..129, 0)).await;
}
