//! What opens and what is refused. A refusal names the directory and leaves every byte as it was.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tenure_migrations::{Format, FormatError};
use tenure_raft_store::{OpenError, RocksDisk};

use crate::fixture::{Group, create, entries, files, reopen};

const WAL_BLOCK: usize = 32 << 10;

/// A closed store with 50 entries in a table, and 50 only in the write-ahead log, a batch each.
async fn written() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    Group::open(&create(dir.path()), 1).await.append_durably(entries(0..50, 2000)).await;
    let mut group = Group::open(&reopen(dir.path()), 1).await;
    for entry in entries(50..100, 2000) {
        group.append_durably(vec![entry]).await;
    }
    dir
}

fn file(dir: &Path, part: &str) -> PathBuf {
    files(dir).into_keys().rfind(|path| path.file_name().unwrap().to_str().unwrap().contains(part)).unwrap()
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn refusal(dir: &Path) -> OpenError {
    let before = files(dir);
    let error = RocksDisk::open(dir).err().expect("the store opened");
    assert!(error.to_string().contains(dir.to_str().unwrap()), "{error}");
    assert!(files(dir) == before, "the store was changed before: {error}");
    error
}

type Damage = fn(&mut Vec<u8>);

#[tokio::test]
async fn damage_to_acknowledged_data_is_refused() {
    let cases: [(&str, &str, Damage); 11] = [
        ("a bit in the first record", ".log", |bytes| bytes[100] ^= 1),
        ("a bit in the last record", ".log", |bytes| *bytes.last_mut().unwrap() ^= 1),
        ("a record's length", ".log", |bytes| bytes[3 * WAL_BLOCK + 5] = 0x7f),
        ("a zeroed block", ".log", |bytes| bytes[WAL_BLOCK..2 * WAL_BLOCK].fill(0)),
        ("a lost last byte", ".log", |bytes| bytes.truncate(bytes.len() - 1)),
        ("an emptied log", ".log", Vec::clear),
        ("a bit in a table", ".sst", |bytes| bytes[50_000] ^= 1),
        ("a bit in the manifest", "MANIFEST", |bytes| bytes[20] ^= 1),
        ("half a manifest", "MANIFEST", |bytes| bytes.truncate(bytes.len() / 2)),
        ("a bit in the ledger", "ACKNOWLEDGED", |bytes| bytes[7] ^= 1),
        ("an emptied ledger", "ACKNOWLEDGED", Vec::clear),
    ];
    for (what, part, damage) in cases {
        println!("{what}");
        let dir = written().await;
        edit(&file(dir.path(), part), damage);
        let error = refusal(dir.path());
        assert!(matches!(error, OpenError::Corrupt { .. }), "{error}");
    }
}

#[tokio::test]
async fn a_missing_file_is_refused() {
    for part in [".log", ".sst", "MANIFEST", "CURRENT", "ACKNOWLEDGED"] {
        println!("{part}");
        let dir = written().await;
        fs::remove_file(file(dir.path(), part)).unwrap();
        let error = refusal(dir.path());
        assert!(matches!(error, OpenError::Corrupt { .. }), "{error}");
    }
}

/// RocksDB finds nothing wrong with this log, and its last batch is there.
#[tokio::test]
async fn a_batch_lost_from_the_middle_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let store = create(dir.path());
    let wal = file(dir.path(), ".log");
    let length = || fs::metadata(&wal).unwrap().len() as usize;
    store.put_meta("a", &".".repeat(1000)).await.unwrap();
    let first_end = length();
    let overhead = first_end - 1000;
    store.put_meta("b", &".".repeat(WAL_BLOCK - first_end - overhead - 1)).await.unwrap();
    assert_eq!(length(), WAL_BLOCK);
    store.put_meta("c", &"").await.unwrap();
    drop(store);
    edit(&wal, |bytes| bytes[first_end..WAL_BLOCK].fill(0));
    assert!(refusal(dir.path()).to_string().contains("2 of the 3 batches"));
}

#[tokio::test]
async fn a_torn_write_that_was_never_acknowledged_is_dropped() {
    let tears: [fn(&mut Vec<u8>, usize); 5] = [
        |bytes, start| bytes.truncate(start + 3),
        |bytes, start| bytes.truncate(start + 40_000),
        |bytes, start| bytes[start..].fill(0),
        |bytes, start| bytes[start + 100..].fill(0xa5),
        |bytes, start| bytes[start..start + 4096].fill(0),
    ];
    for tear in tears {
        let dir = tempfile::tempdir().unwrap();
        let mut group = Group::open(&create(dir.path()), 1).await;
        group.append_durably(entries(0..5, 100)).await;
        let (wal, ledger) = (file(dir.path(), ".log"), file(dir.path(), "ACKNOWLEDGED"));
        let before = files(dir.path());
        group.append_durably(entries(5..6, 100_000)).await;
        drop(group);
        fs::write(&ledger, &before[&ledger]).unwrap();
        edit(&wal, |bytes| tear(bytes, before[&wal].len()));

        Group::open(&reopen(dir.path()), 1).await.append_durably(entries(5..9, 100)).await;
        assert_eq!(Group::open(&reopen(dir.path()), 1).await.entries().await, entries(0..9, 100));
    }
}

#[tokio::test]
async fn another_format_is_refused() {
    let dir = written().await;
    let format = file(dir.path(), "FORMAT");
    fs::write(&format, "tenure store format 99\n").unwrap();
    assert!(matches!(refusal(dir.path()), OpenError::Format(FormatError::Newer { found: Format(99), .. })));
    fs::remove_file(format).unwrap();
    assert!(matches!(refusal(dir.path()), OpenError::Format(FormatError::Missing(_))));
}

#[test]
fn opening_never_creates_and_creating_never_replaces() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("store");
    assert!(matches!(RocksDisk::open(&dir), Err(OpenError::Missing(_))));
    assert!(!dir.exists());

    let first = RocksDisk::create(&dir).unwrap();
    assert!(matches!(refusal(&dir), OpenError::InUse(_)));
    drop(first);
    assert!(matches!(RocksDisk::create(&dir), Err(OpenError::NotEmpty(_))));
    RocksDisk::open(&dir).unwrap();
}
