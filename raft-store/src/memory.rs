//! A disk that is never slow and never loses anything, for tests and as the base of a simulated one.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::disk::{Disk, Done, Key, Op, Pair, budget};

/// Every write is durable at once. Clones share their contents.
#[derive(Clone, Default)]
pub struct MemoryDisk(Arc<Mutex<BTreeMap<Key, Arc<[u8]>>>>);

fn owned((key, value): (&Key, &Arc<[u8]>)) -> Pair {
    (key.clone(), value.to_vec())
}

#[async_trait]
impl Disk for MemoryDisk {
    fn write(&self, ops: Vec<Op>, done: Done) {
        self.write_lazily(ops);
        done();
    }

    fn write_lazily(&self, ops: Vec<Op>) {
        let mut map = self.0.lock();
        for op in ops {
            match op {
                Op::Put(key, value) => drop(map.insert(key, value)),
                Op::DeleteRange(keys) => map.extract_if(keys, |_, _| true).for_each(drop),
            }
        }
    }

    async fn get(&self, key: Key) -> io::Result<Option<Vec<u8>>> {
        Ok(self.0.lock().get(&key).map(|value| value.to_vec()))
    }

    async fn scan(&self, keys: Range<Key>, max_bytes: usize) -> io::Result<Vec<Pair>> {
        let mut fits = budget(max_bytes);
        Ok(self.0.lock().range(keys).take_while(|(_, value)| fits(value.len())).map(owned).collect())
    }

    async fn last(&self, keys: Range<Key>) -> io::Result<Option<Pair>> {
        Ok(self.0.lock().range(keys).next_back().map(owned))
    }
}
