//! A node's storage: its groups, and a few values of its own.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::RaftTypeConfig;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tenure_migrations::Format;
use tokio::sync::watch;

use crate::codec::encode;
use crate::disk::{Disk, Op};
use crate::keys;
use crate::log::LogStore;
use crate::machine::{Machine, StateMachine};
use crate::queue::Queue;

#[derive(Clone)]
pub struct Store {
    queue: Arc<Queue>,
    format: watch::Sender<Format>,
}

impl Store {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self { format: watch::Sender::new(disk.format()), queue: Arc::new(Queue::new(disk)) }
    }

    /// What may be written from now on.
    pub fn format(&self) -> Format {
        *self.format.borrow()
    }

    /// Behind `format` until the migration is over.
    pub fn durable_format(&self) -> Format {
        self.queue.disk.format()
    }

    /// Never waits. No write that is made afterwards reaches the disk before the migration has.
    pub fn raise_format(&self, to: Format) {
        if to <= self.format() {
            return;
        }
        self.format.send_if_modified(|format| {
            // Queued under the lock, or another thread could see the new format and get its write in first.
            self.queue.disk.migrate(to);
            std::mem::replace(format, to.max(*format)) < to
        });
    }

    pub async fn until_format_above(&self, old: Format) -> Format {
        _ = self.format.subscribe().wait_for(|format| *format > old).await;
        self.format()
    }

    /// Loads `group`, empty if it is new, and restores its snapshot into `machine`, which is in its initial state.
    ///
    /// Waits for every write made so far, so it sees all that an earlier opening of the group submitted. That one
    /// can write no more.
    pub async fn open_group<C: RaftTypeConfig>(
        &self,
        group: u64,
        machine: Arc<dyn Machine<C>>,
    ) -> io::Result<(LogStore<C>, StateMachine<C>)> {
        let opening = self.queue.open(group);
        self.queue.write_and_wait(Vec::new()).await?;
        let log_store = LogStore::load(opening.clone(), machine.clone()).await?;
        let state_machine = StateMachine::load(opening, machine, log_store.log.clone()).await?;
        Ok((log_store, state_machine))
    }

    /// The groups with anything stored, in order.
    pub async fn groups(&self) -> io::Result<Vec<u64>> {
        let mut groups = Vec::new();
        let mut unseen = keys::all_groups();
        while let Some((key, _)) = self.queue.disk.scan(unseen.clone(), 0).await?.pop() {
            let group = keys::group_of(&key)?;
            groups.push(group);
            unseen.start = keys::group(group).end;
        }
        Ok(groups)
    }

    /// Puts all that is stored of `group` into another store, over what is there.
    pub async fn copy_group(&self, group: u64, to: &Self) -> io::Result<()> {
        let pairs = self.queue.disk.scan(keys::group(group), usize::MAX).await?;
        to.queue.write_and_wait(pairs.into_iter().map(|(key, value)| Op::Put(key, value.into())).collect()).await
    }

    /// A running mean of how long recent writes took to become durable.
    pub fn write_latency(&self) -> Duration {
        self.queue.latency()
    }

    pub fn open_groups(&self) -> usize {
        self.queue.open_groups()
    }

    /// Durable on return, and never before any group's earlier writes. If the group is open, it can write no more.
    pub async fn remove_group(&self, group: u64) -> io::Result<()> {
        self.queue.remove(group).await
    }

    pub async fn get_meta<T: DeserializeOwned>(&self, key: &str) -> io::Result<Option<T>> {
        self.queue.get(keys::meta(key)).await
    }

    /// Durable on return.
    pub async fn put_meta<T: Serialize + Sync>(&self, key: &str, value: &T) -> io::Result<()> {
        self.queue.write_and_wait(vec![Op::Put(keys::meta(key), encode(value)?.into())]).await
    }

    /// The age of the oldest write not yet durable, or zero. Lazy writes, which wait on purpose, do not count.
    pub fn write_stall(&self) -> Duration {
        self.queue.stall()
    }
}
