//! The seam between the store's logic and whatever keeps its bytes.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use tenure_migrations::Format;

pub type Key = Vec<u8>;
pub type Pair = (Key, Vec<u8>);

/// Called when a write is durable: on any thread, perhaps before `write` returns. It does not block or write.
pub type Done = Box<dyn FnOnce() + Send>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    Put(Key, Arc<[u8]>),
    DeleteRange(Range<Key>),
}

impl Op {
    /// Roughly the memory that it takes while it waits.
    pub(crate) fn weight(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Put(key, value) => key.len() + value.len(),
                Self::DeleteRange(keys) => keys.start.len() + keys.end.len(),
            }
    }
}

/// An ordered map of bytes with one queue of writes.
///
/// Writes never block and never fail: a disk in trouble is only slow. Each is atomic, and they become durable in
/// the order they were made, so a crash keeps a prefix. A read sees every durable write and perhaps later ones.
/// No range is inverted.
#[async_trait]
pub trait Disk: Send + Sync + 'static {
    /// Calls `done` once `ops` and all earlier writes are durable, or drops it if they never will be.
    fn write(&self, ops: Vec<Op>, done: Done);

    /// Becomes durable with the next `write`, or after about a second if none comes.
    fn write_lazily(&self, ops: Vec<Op>);

    async fn get(&self, key: Key) -> io::Result<Option<Vec<u8>>>;

    /// The first pairs in `keys`, as of one moment, up to and including the one whose value reaches `max_bytes` in sum.
    async fn scan(&self, keys: Range<Key>, max_bytes: usize) -> io::Result<Vec<Pair>>;

    /// The last pair in `keys`.
    async fn last(&self, keys: Range<Key>) -> io::Result<Option<Pair>>;

    /// As far as it is durable. A disk that ends with its process was never in any but the newest.
    fn format(&self) -> Format {
        Format::NEWEST
    }

    /// Takes its place among the writes: the disk is in `format` after the earlier ones, and before any later one.
    fn migrate(&self, format: Format) {
        assert!(format <= self.format(), "this disk has no format {format}");
    }
}

/// A `take_while` test that passes the first size, and more until they add up to `max_bytes`.
pub(crate) fn budget(max_bytes: usize) -> impl FnMut(usize) -> bool {
    let mut spent = None;
    move |bytes| {
        let open = spent.is_none_or(|spent| spent < max_bytes);
        spent = Some(spent.unwrap_or(0) + bytes);
        open
    }
}
