//! A disk that syncs when the world says so, and forgets the rest in a crash.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use async_trait::async_trait;
use parking_lot::Mutex;
use tenure_raft_store::{Disk, Done, Key, MemoryDisk, Op, Pair};

#[derive(Default)]
pub struct SimDisk {
    durable: MemoryDisk,
    unsynced: Mutex<VecDeque<(Vec<Op>, Option<Done>)>>,
}

impl SimDisk {
    /// Lazy writes go along with the next real one, or when `lazy_too`.
    pub fn sync(&self, lazy_too: bool) {
        let mut unsynced = self.unsynced.lock();
        if !lazy_too && unsynced.iter().all(|(_, done)| done.is_none()) {
            return;
        }
        let writes = std::mem::take(&mut *unsynced);
        drop(unsynced);
        for (ops, done) in writes {
            self.durable.write(ops, done.unwrap_or_else(|| Box::new(|| {})));
        }
    }

    /// The first `kept` writes happen to have reached the platter, though nobody was told.
    pub fn crash(&self, kept: usize) {
        let writes = std::mem::take(&mut *self.unsynced.lock());
        writes.into_iter().take(kept).for_each(|(ops, _)| self.durable.write_lazily(ops));
    }
}

#[async_trait]
impl Disk for SimDisk {
    fn write(&self, ops: Vec<Op>, done: Done) {
        self.unsynced.lock().push_back((ops, Some(done)));
    }

    fn write_lazily(&self, ops: Vec<Op>) {
        self.unsynced.lock().push_back((ops, None));
    }

    async fn get(&self, key: Key) -> io::Result<Option<Vec<u8>>> {
        self.durable.get(key).await
    }

    async fn scan(&self, keys: Range<Key>, max_bytes: usize) -> io::Result<Vec<Pair>> {
        self.durable.scan(keys, max_bytes).await
    }

    async fn last(&self, keys: Range<Key>) -> io::Result<Option<Pair>> {
        self.durable.last(keys).await
    }
}
