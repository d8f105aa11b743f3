//! A small application to store, a disk that the test moves by hand, and a way to run a test in its own process.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs, io, thread};

use async_trait::async_trait;
use openraft::entry::RaftEntry;
use openraft::storage::{IOFlushed, RaftLogStorage, RaftLogStorageExt, RaftStateMachine};
use openraft::type_config::alias::{EntryOf, LogIdOf};
use openraft::{RaftLogReader, RaftSnapshotBuilder};
use parking_lot::Mutex;
use tenure_raft_store::{
    Disk, Done, Key, LogStore, Machine, MemoryDisk, Op, Pair, RocksDisk, StateMachine, Store, decode, encode,
};

openraft::declare_raft_types!(pub Types: D = String, R = usize);

pub type Entry = EntryOf<Types>;
pub type LogId = LogIdOf<Types>;

/// Remembers its commands, and answers each with how many there are.
#[derive(Default)]
pub struct Journal {
    pub commands: Mutex<Vec<String>>,
    pub arrivals: Mutex<Vec<LogId>>,
}

impl Machine<Types> for Journal {
    fn appended(&self, log_id: &LogId) {
        self.arrivals.lock().push(*log_id);
    }

    fn apply(&self, _: &LogId, command: &String) -> usize {
        let mut commands = self.commands.lock();
        commands.push(command.clone());
        commands.len()
    }

    fn snapshot(&self) -> io::Result<Vec<u8>> {
        encode(&*self.commands.lock())
    }

    fn restore(&self, snapshot: &[u8]) -> io::Result<()> {
        *self.commands.lock() = decode(snapshot)?;
        Ok(())
    }
}

pub fn log_id(term: u64, index: u64) -> LogId {
    openraft::testing::log_id::<Types>(term, 1, index)
}

/// Entries of the first term, each `size` bytes or a few more.
pub fn entries(indexes: Range<u64>, size: usize) -> Vec<Entry> {
    indexes.map(|index| Entry::new_normal(log_id(1, index), index.to_string() + &".".repeat(size))).collect()
}

pub struct Group {
    pub log: LogStore<Types>,
    pub state: StateMachine<Types>,
    pub journal: Arc<Journal>,
}

impl Group {
    pub async fn open(store: &Store, group: u64) -> Self {
        let journal = Arc::<Journal>::default();
        let (log, state) = store.open_group(group, journal.clone()).await.unwrap();
        Self { log, state, journal }
    }

    pub async fn append_durably(&mut self, entries: Vec<Entry>) {
        self.log.blocking_append(entries).await.unwrap();
    }

    pub async fn append(&mut self, entries: Vec<Entry>) {
        self.log.append(entries, IOFlushed::noop()).await.unwrap();
    }

    pub async fn apply(&mut self, entries: Vec<Entry>) {
        self.state.apply(futures::stream::iter(entries.into_iter().map(|entry| Ok((entry, None))))).await.unwrap();
    }

    pub async fn snapshot(&mut self) {
        self.state.get_snapshot_builder().await.build_snapshot().await.unwrap();
    }

    pub async fn entries(&mut self) -> Vec<Entry> {
        self.log.try_get_log_entries(..).await.unwrap()
    }
}

pub fn create(dir: &Path) -> Store {
    Store::new(Arc::new(RocksDisk::create(dir).unwrap()))
}

pub fn reopen(dir: &Path) -> Store {
    Store::new(Arc::new(RocksDisk::open(dir).unwrap()))
}

/// Every file under `dir`, with its contents.
pub fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(files(&path));
        } else if let Ok(contents) = fs::read(&path) {
            found.insert(path, contents);
        }
    }
    found
}

/// Writes wait until the test lets them through.
#[derive(Default)]
pub struct ManualDisk {
    durable: MemoryDisk,
    waiting: Mutex<VecDeque<(Vec<Op>, Done)>>,
    pub scans: AtomicUsize,
    /// Scans wait while the test holds this.
    pub scan_gate: tokio::sync::Mutex<()>,
}

impl ManualDisk {
    pub fn complete(&self, writes: usize) {
        for _ in 0..writes {
            let Some((ops, done)) = self.waiting.lock().pop_front() else { return };
            self.durable.write(ops, done);
        }
    }

    pub fn complete_all(&self) {
        self.complete(usize::MAX);
    }

    /// The same disk, without the writes that were waiting.
    pub fn crashed(&self) -> Self {
        Self { durable: self.durable.clone(), ..Self::default() }
    }

    /// Runs `call`, which waits for this disk.
    pub async fn serve<T>(&self, call: impl Future<Output = T>) -> T {
        let mut call = std::pin::pin!(call);
        loop {
            if let std::task::Poll::Ready(output) = futures::poll!(&mut call) {
                return output;
            }
            self.complete_all();
            tokio::task::yield_now().await;
        }
    }
}

#[async_trait]
impl Disk for ManualDisk {
    fn write(&self, ops: Vec<Op>, done: Done) {
        self.waiting.lock().push_back((ops, done));
    }

    fn write_lazily(&self, ops: Vec<Op>) {
        self.write(ops, Box::new(|| ()));
    }

    async fn get(&self, key: Key) -> io::Result<Option<Vec<u8>>> {
        self.durable.get(key).await
    }

    async fn scan(&self, keys: Range<Key>, max_bytes: usize) -> io::Result<Vec<Pair>> {
        self.scans.fetch_add(1, Ordering::Relaxed);
        drop(self.scan_gate.lock().await);
        self.durable.scan(keys, max_bytes).await
    }

    async fn last(&self, keys: Range<Key>) -> io::Result<Option<Pair>> {
        self.durable.last(keys).await
    }
}

const CHILD_DIR: &str = "TENURE_TEST_CHILD_DIR";

/// Runs the calling test again, in a process and a mount namespace of its own, where `child_dir` gives `dir`.
pub fn child(dir: &Path) -> Command {
    let mut command = Command::new("unshare");
    command.arg("--mount").arg(env::current_exe().unwrap()).env(CHILD_DIR, dir);
    command.args(["--exact", thread::current().name().unwrap(), "--nocapture", "--quiet"]);
    command
}

pub fn child_dir() -> Option<PathBuf> {
    env::var_os(CHILD_DIR).map(PathBuf::from)
}

/// Runs `test` in a `child`, with an empty directory.
pub async fn isolated(test: impl AsyncFnOnce(&Path)) {
    if let Some(dir) = child_dir() {
        return test(&dir).await;
    }
    let dir = tempfile::tempdir().unwrap();
    let output = child(dir.path()).output().unwrap();
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "the child ended with {}", output.status);
}

pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
