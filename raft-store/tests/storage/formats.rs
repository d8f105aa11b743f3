//! A store changes its format while it is in use, between two writes.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use tenure_migrations::{Format, FormatError, Runner, Step};
use tenure_raft_store::{OpenError, RocksDisk, Store};

use crate::fixture::{Group, create, entries, files, reopen};

const OLDER_RELEASE: Runner = Runner::new(&[]);
const REWRITING_RELEASE: Runner = Runner::new(&[Step::Rewrite(double), Step::Stamp, Step::Rewrite(double)]);

fn create_first(dir: &Path) -> Store {
    Store::new(Arc::new(RocksDisk::create_in_format(dir, Format::FIRST).unwrap()))
}

fn double(store: &Path, staged: &Path) -> io::Result<()> {
    let parts = ["FORMAT", "ACKNOWLEDGED", "rocksdb"].map(|name| store.join(name));
    assert!(Command::new("cp").arg("-r").args(parts).arg(staged).status()?.success());
    tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
        let copy = Store::new(Arc::new(RocksDisk::open_with(staged, REWRITING_RELEASE).unwrap()));
        copy.put_meta("number", &(2 * copy.get_meta::<u32>("number").await?.unwrap())).await
    })?;
    fs::remove_file(staged.join("FORMAT"))
}

#[tokio::test]
async fn a_store_keeps_its_format_until_it_is_raised_and_an_older_release_then_refuses_it() {
    let dir = tempfile::tempdir().unwrap();
    Group::open(&create_first(dir.path()), 1).await.append_durably(entries(0..5, 100)).await;
    Group::open(&reopen(dir.path()), 1).await.append_durably(entries(5..7, 100)).await;
    drop(RocksDisk::open_with(dir.path(), OLDER_RELEASE).unwrap());

    let store = reopen(dir.path());
    let mut group = Group::open(&store, 1).await;
    store.raise_format(Format::NEWEST);
    group.append_durably(entries(7..9, 100)).await;
    assert_eq!(store.durable_format(), Format::NEWEST);
    drop((group, store));

    let before = files(dir.path());
    let refusal = RocksDisk::open_with(dir.path(), OLDER_RELEASE).err();
    assert!(matches!(refusal, Some(OpenError::Format(FormatError::Newer { .. }))));
    assert!(files(dir.path()) == before);
    assert_eq!(Group::open(&reopen(dir.path()), 1).await.entries().await, entries(0..9, 100));
}

#[tokio::test]
async fn no_write_overtakes_a_migration_that_fails() {
    let dir = tempfile::tempdir().unwrap();
    let (store, in_the_way) = (create_first(dir.path()), dir.path().join("FORMAT.new"));
    fs::create_dir(&in_the_way).unwrap();
    store.raise_format(Format::NEWEST);
    let mut write = Box::pin(store.put_meta("new", &true));
    assert!(tokio::time::timeout(Duration::from_millis(300), &mut write).await.is_err());
    assert_eq!((store.format(), store.durable_format()), (Format::NEWEST, Format::FIRST));
    assert_eq!(store.get_meta::<bool>("new").await.unwrap(), None);

    fs::remove_dir(in_the_way).unwrap();
    write.await.unwrap();
    assert_eq!(store.durable_format(), Format::NEWEST);
}

#[tokio::test]
async fn steps_rewrite_what_came_before_them_and_nothing_that_came_after() {
    let dir = tempfile::tempdir().unwrap();
    drop(create_first(dir.path()));
    let open = || Store::new(Arc::new(RocksDisk::open_with(dir.path(), REWRITING_RELEASE).unwrap()));
    let store = open();
    let mut group = Group::open(&store, 1).await;
    group.append_durably(entries(0..5, 100)).await;

    let raise_then_read = async {
        store.raise_format(Format(4));
        while store.durable_format() < Format(4) {
            store.get_meta::<u32>("number").await.expect("reads wait while the database is closed");
        }
        group.append_durably(entries(5..9, 100)).await;
    };
    tokio::join!(biased; async { store.put_meta("number", &3).await.unwrap() }, raise_then_read);
    drop((group, store));

    let store = open();
    assert_eq!((store.format(), store.get_meta("number").await.unwrap()), (Format(4), Some(12)));
    assert_eq!(Group::open(&store, 1).await.entries().await, entries(0..9, 100));
}

#[tokio::test]
async fn only_a_writer_finishes_a_step_that_was_cut_short() {
    let dir = tempfile::tempdir().unwrap();
    create(dir.path()).put_meta("number", &3).await.unwrap();
    let staged = dir.path().join(format!("migration/{}", Format::NEWEST));
    fs::create_dir_all(&staged).unwrap();
    fs::rename(dir.path().join("rocksdb"), staged.join("rocksdb")).unwrap();

    let before = files(dir.path());
    assert!(matches!(RocksDisk::open_read_only(dir.path()), Err(OpenError::Format(FormatError::Unfinished(_)))));
    assert!(files(dir.path()) == before);
    assert_eq!(reopen(dir.path()).get_meta("number").await.unwrap(), Some(3));
}
