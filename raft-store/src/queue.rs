//! The way from the groups to the disk: who may write, and how far behind the disk is.
//!
//! A Raft that was shut down can leave a task behind, such as a snapshot being built. If that wrote after the group
//! was reopened or removed, it would put an old snapshot over a newer one, or bring the group back. So only the
//! latest opening of a group may write.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::codec::{decode, encode};
use crate::disk::{Disk, Done, Key, Op};
use crate::keys::{self, Record};

/// Raft goes on appending while a disk is stalled. Past this, its groups stop rather than take all memory.
const MAX_BACKLOG_BYTES: usize = 128 << 20;

pub struct Queue {
    pub disk: Arc<dyn Disk>,
    /// Held while a group writes, so that nothing slips in after its opening has ended.
    openings: Mutex<Openings>,
    backlog: Arc<Mutex<Backlog>>,
}

#[derive(Default)]
struct Openings {
    count: u64,
    latest: BTreeMap<u64, u64>,
}

#[derive(Default)]
struct Backlog {
    since: VecDeque<Instant>,
    bytes: usize,
    latency: Duration,
}

impl Queue {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk, openings: Mutex::default(), backlog: Arc::default() }
    }

    /// Ends the group's earlier opening, if any, and starts another.
    pub fn open(self: &Arc<Self>, group: u64) -> Opening {
        let mut openings = self.openings.lock();
        openings.count += 1;
        let number = openings.count;
        openings.latest.insert(group, number);
        Opening { queue: self.clone(), group, number }
    }

    pub fn open_groups(&self) -> usize {
        self.openings.lock().latest.len()
    }

    pub async fn remove(&self, group: u64) -> io::Result<()> {
        let (done, durable) = completion();
        {
            let mut openings = self.openings.lock();
            openings.latest.remove(&group);
            self.write(vec![Op::DeleteRange(keys::group(group))], done);
        }
        durable.await
    }

    pub async fn write_and_wait(&self, ops: Vec<Op>) -> io::Result<()> {
        let (done, durable) = completion();
        self.write(ops, done);
        durable.await
    }

    pub async fn get<T: DeserializeOwned>(&self, key: Key) -> io::Result<Option<T>> {
        self.disk.get(key).await?.map(|bytes| decode(&bytes)).transpose()
    }

    pub fn latency(&self) -> Duration {
        self.backlog.lock().latency
    }

    pub fn stall(&self) -> Duration {
        self.backlog.lock().since.front().map_or(Duration::ZERO, Instant::elapsed)
    }

    fn write(&self, ops: Vec<Op>, done: Done) {
        let bytes: usize = ops.iter().map(Op::weight).sum();
        {
            let mut backlog = self.backlog.lock();
            backlog.since.push_back(Instant::now());
            backlog.bytes += bytes;
        }
        let backlog = self.backlog.clone();
        let settle = move || {
            {
                let mut backlog = backlog.lock();
                let took = backlog.since.pop_front().map_or(Duration::ZERO, |since| since.elapsed());
                backlog.latency = (backlog.latency * 7 + took) / 8;
                backlog.bytes -= bytes;
            }
            done();
        };
        self.disk.write(ops, Box::new(settle));
    }
}

/// A callback for a write, and the wait for it to be called.
pub fn completion() -> (Done, impl Future<Output = io::Result<()>> + Send) {
    let (sender, receiver) = oneshot::channel();
    let done = Box::new(move || sender.send(()).unwrap_or_default());
    (done, async { receiver.await.map_err(|_| io::Error::other("the store was closed before a write was durable")) })
}

/// One Raft instance's access to its group.
#[derive(Clone)]
pub struct Opening {
    pub queue: Arc<Queue>,
    pub group: u64,
    number: u64,
}

impl Opening {
    pub fn put<T: Serialize>(&self, record: Record, value: &T) -> io::Result<Op> {
        Ok(Op::Put(keys::record(self.group, record), encode(value)?.into()))
    }

    pub async fn get<T: DeserializeOwned>(&self, record: Record) -> io::Result<Option<T>> {
        self.queue.get(keys::record(self.group, record)).await
    }

    pub fn write(&self, ops: Vec<Op>, done: Done) -> io::Result<()> {
        self.admit(|| self.queue.write(ops, done))
    }

    pub fn write_lazily(&self, ops: Vec<Op>) -> io::Result<()> {
        self.admit(|| self.queue.disk.write_lazily(ops))
    }

    /// Fails if the disk may hold what a later opening wrote.
    pub fn check_latest(&self) -> io::Result<()> {
        self.check_among(&self.queue.openings.lock())
    }

    fn check_among(&self, openings: &Openings) -> io::Result<()> {
        if openings.latest.get(&self.group) == Some(&self.number) {
            return Ok(());
        }
        Err(io::Error::other(format!("the storage of group {} was reopened, removed or stopped", self.group)))
    }

    fn admit(&self, write: impl FnOnce()) -> io::Result<()> {
        let mut openings = self.queue.openings.lock();
        self.check_among(&openings)?;
        if self.queue.backlog.lock().bytes > MAX_BACKLOG_BYTES {
            // A write accepted after a refused one would leave a hole.
            openings.latest.remove(&self.group);
            return Err(io::Error::other(format!(
                "group {} stops: over {} MiB of writes wait for the disk, which is full, failing or too slow",
                self.group,
                MAX_BACKLOG_BYTES >> 20
            )));
        }
        write();
        Ok(())
    }
}
