//! The real disk under kills, without space, and over a long life.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use futures::future::join_all;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::{LogIdOptionExt, RaftLogReader};
use tokio::time::{sleep, timeout};

use crate::fixture::{Group, child, child_dir, create, entries, files, isolated, log_id, reopen};

const ENTRY_BYTES: usize = 5000;

/// Appends to four groups at once, and prints the index each has made durable.
async fn write_until_killed(dir: &Path) {
    let store = &reopen(dir);
    let writers = (0..4).map(|id| async move {
        let mut group = Group::open(store, id).await;
        let start = group.log.get_log_state().await.unwrap().last_log_id.next_index();
        for index in start..start + 10_000 {
            group.append_durably(entries(index..index + 1, ENTRY_BYTES)).await;
            println!("durable {id} {index}");
        }
    });
    join_all(writers).await;
}

#[tokio::test]
async fn a_killed_process_loses_nothing_acknowledged() {
    if let Some(dir) = child_dir() {
        return write_until_killed(&dir).await;
    }
    let dir = tempfile::tempdir().unwrap();
    drop(create(dir.path()));
    for kill_after in [1, 7, 30, 450, 2, 90, 13, 500, 3, 200] {
        let mut writer = child(dir.path()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(writer.stdout.take().unwrap()).lines().map(Result::unwrap);
        let (mut acknowledged, mut count) = ([0; 4], 0);
        for line in lines {
            let Some((id, index)) = line.strip_prefix("durable ").and_then(|rest| rest.split_once(' ')) else {
                continue;
            };
            acknowledged[id.parse::<usize>().unwrap()] = index.parse::<u64>().unwrap() + 1;
            count += 1;
            if count == kill_after {
                writer.kill().unwrap();
            }
        }
        assert!(writer.wait().unwrap().code().is_none(), "the writer ended by itself");

        let store = reopen(dir.path());
        for (id, acknowledged) in (0..).zip(acknowledged) {
            let found = Group::open(&store, id).await.entries().await;
            assert!(found.len() as u64 >= acknowledged, "group {id} has {} of {acknowledged} entries", found.len());
            assert!(found == entries(0..found.len() as u64, ENTRY_BYTES));
        }
    }
}

#[tokio::test]
async fn a_full_disk_is_a_stall_that_ends_when_space_returns() {
    isolated(async |mount| {
        let mounted = Command::new("mount").args(["-t", "tmpfs", "-o", "size=32m", "tmpfs"]).arg(mount).status();
        assert!(mounted.unwrap().success());
        let (dir, ballast) = (mount.join("store"), mount.join("ballast"));
        let store = create(&dir);
        store.put_meta("name", &"a").await.unwrap();
        let mut group = Group::open(&store, 1).await;
        let mut next = 0;

        // With a little room left, it is a flush of RocksDB's own that fails first.
        for room in [0, 3 << 20, 100 << 10] {
            fs::write(&ballast, vec![1; 32 << 20]).unwrap_err();
            let file = fs::File::options().write(true).open(&ballast).unwrap();
            file.set_len(file.metadata().unwrap().len() - room).unwrap();
            drop(file);

            let mut stalled = false;
            while !stalled {
                let append = group.log.blocking_append(entries(next..next + 4, ENTRY_BYTES));
                stalled = timeout(Duration::from_secs(2), append).await.map(Result::unwrap).is_err();
                next += 4;
            }
            group.append(entries(next..next + 4, ENTRY_BYTES)).await;
            next += 4;
            let file_count = files(&dir).len();
            sleep(Duration::from_secs(2)).await;
            assert!(store.write_stall() > Duration::from_secs(3));
            assert!(files(&dir).len() <= file_count + 1, "retries leave files: {:?}", files(&dir).keys());
            assert_eq!(store.get_meta::<String>("name").await.unwrap().unwrap(), "a");
            assert!(group.entries().await == entries(0..next, ENTRY_BYTES));

            fs::remove_file(&ballast).unwrap();
            timeout(Duration::from_secs(10), store.put_meta("room", &room)).await.unwrap().unwrap();
            assert_eq!(store.write_stall(), Duration::ZERO);
        }

        fs::write(&ballast, vec![1; 32 << 20]).unwrap_err();
        group.append(entries(next..next + 4, ENTRY_BYTES)).await;
        drop((group, store));
        fs::remove_file(&ballast).unwrap();
        let mut group = Group::open(&reopen(&dir), 1).await;
        assert!(group.log.try_get_log_entries(..next).await.unwrap() == entries(0..next, ENTRY_BYTES));
    })
    .await;
}

fn heap_mib() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with("RssAnon:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() >> 10
}

#[tokio::test]
async fn disk_and_memory_level_off() {
    isolated(async |dir| {
        let store = create(dir);
        let mut groups = join_all((0..20).map(|id| Group::open(&store, id))).await;
        // 400 MB and 10,000 range tombstones in all, with under 1 MB live.
        for round in 0..500 {
            let batch = entries(round * 8..round * 8 + 8, ENTRY_BYTES);
            let steps = groups.iter_mut().map(|group| async {
                group.append_durably(batch.clone()).await;
                group.log.purge(log_id(1, round * 8 + 3)).await.unwrap();
                group.journal.arrivals.lock().clear();
            });
            join_all(steps).await;
            if round % 25 == 24 {
                let files = fs::read_dir(dir.join("rocksdb")).unwrap().filter_map(|file| file.ok()?.metadata().ok());
                let sizes: Vec<u64> = files.map(|file| file.len()).collect();
                let (files, disk, heap) = (sizes.len(), sizes.iter().sum::<u64>() >> 20, heap_mib());
                eprintln!("round {round}: {files} files, {disk} MiB on disk, {heap} MiB of memory");
                assert!(files < 50 && disk < 64 && heap < 48);
            }
        }
    })
    .await;
}
