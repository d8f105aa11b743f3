//! One group's Raft log. Memory changes at once and the disk follows, so only `save_vote` ever waits for a write.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use openraft::entry::RaftEntry;
use openraft::storage::{IOFlushed, LogState, RaftLogStorage};
use openraft::type_config::alias::{LogIdOf, VoteOf};
use openraft::{LogIdOptionExt, OptionalSend, RaftLogReader, RaftTypeConfig};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::codec::{decode, encode, invalid};
use crate::disk::{Op, budget};
use crate::keys::{self, Record};
use crate::machine::{Image, Machine};
use crate::queue::{Opening, completion};
use crate::tail::Tail;

/// A batch for a follower ends with the entry that reaches this size.
const BATCH_BYTES: usize = 1 << 20;

/// A clone is a reader of the same log.
#[derive(Clone)]
pub struct LogStore<C: RaftTypeConfig> {
    opening: Opening,
    machine: Arc<dyn Machine<C>>,
    pub(crate) log: Arc<Mutex<Log<C>>>,
}

/// The log as it will be once the disk has caught up.
pub(crate) struct Log<C: RaftTypeConfig> {
    vote: Option<VoteOf<C>>,
    committed: Option<LogIdOf<C>>,
    purged: Option<LogIdOf<C>>,
    /// `purged` if there are no entries.
    last: Option<LogIdOf<C>>,
    first_index: u64,
    /// Counts truncations and purges, so that a read of the disk can tell that one overtook it.
    removals: u64,
    pub tail: Tail,
}

impl<C: RaftTypeConfig> Log<C> {
    fn indexes(&self) -> Range<u64> {
        self.first_index..self.tail.indexes().end
    }
}

impl<C: RaftTypeConfig> LogStore<C> {
    pub(crate) async fn load(opening: Opening, machine: Arc<dyn Machine<C>>) -> io::Result<Self> {
        let disk = &opening.queue.disk;
        let all = keys::entries(opening.group, 0..u64::MAX);
        let purged: Option<LogIdOf<C>> = opening.get(Record::Purged).await?;
        let first_index = match disk.scan(all.clone(), 0).await?.first() {
            Some((key, _)) => keys::index_of(key)?,
            None => purged.next_index(),
        };
        let last = match disk.last(all).await? {
            Some((_, bytes)) => Some(decode::<C::Entry>(&bytes)?.log_id()),
            None => purged.clone(),
        };
        let vote = opening.get(Record::Vote).await?;
        let committed = opening.get::<Option<LogIdOf<C>>>(Record::Committed).await?.flatten();
        let tail = Tail::starting_at(last.next_index());
        let log = Log { vote, committed, purged, last, first_index, removals: 0, tail };
        Ok(Self { opening, machine, log: Arc::new(Mutex::new(log)) })
    }

    /// The log's entries among `wanted`, as of one moment, up to the one that reaches `max_bytes`.
    async fn read(&self, wanted: Range<u64>, max_bytes: usize) -> io::Result<Vec<C::Entry>> {
        loop {
            let (on_disk, recent, removals) = {
                let log = self.log.lock();
                let mut fits = budget(max_bytes);
                let recent: Vec<_> =
                    log.tail.get(wanted.clone()).take_while(|bytes| fits(bytes.len())).cloned().collect();
                (wanted.start.max(log.first_index)..wanted.end.min(log.tail.indexes().start), recent, log.removals)
            };
            let mut older = Vec::new();
            if !on_disk.is_empty() {
                let keys = keys::entries(self.opening.group, on_disk.clone());
                older = self.opening.queue.disk.scan(keys, max_bytes).await?;
                self.opening.check_latest()?;
                if self.log.lock().removals != removals {
                    continue;
                }
            }
            let mut fits = budget(max_bytes);
            let mut entries = Vec::new();
            let mut older = older.iter();
            for index in on_disk {
                match older.next() {
                    Some((key, bytes)) if keys::index_of(key)? == index => {
                        fits(bytes.len());
                        entries.push(decode(bytes)?);
                    }
                    None if !fits(0) => return Ok(entries),
                    _ => return Err(invalid(format!("entry {index} of group {} is missing", self.opening.group))),
                }
            }
            for bytes in recent.iter().take_while(|bytes| fits(bytes.len())) {
                entries.push(decode(bytes)?);
            }
            return Ok(entries);
        }
    }

    /// The entries that have not been purged, committed or not.
    pub fn indexes(&self) -> Range<u64> {
        self.log.lock().indexes()
    }

    /// The stored notes among `indexes`, oldest first. The newest are there only after a `sync`.
    pub async fn notes<T: DeserializeOwned>(&self, series: u8, indexes: Range<u64>) -> io::Result<Vec<T>> {
        let keys = keys::notes(self.opening.group, series, indexes.start..indexes.end.max(indexes.start));
        self.opening.queue.disk.scan(keys, usize::MAX).await?.iter().map(|(_, bytes)| decode(bytes)).collect()
    }

    pub async fn sync(&self) -> io::Result<()> {
        self.opening.queue.write_and_wait(Vec::new()).await
    }

    /// The state in the stored snapshot.
    pub async fn snapshot<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        self.opening.get::<Image<C>>(Record::Snapshot).await?.map(|image| decode(&image.data)).transpose()
    }

    /// Covers no more than was there: overlapping range tombstones slow every read until they are compacted.
    fn deletion(&self, indexes: Range<u64>) -> Option<Op> {
        (!indexes.is_empty()).then(|| Op::DeleteRange(keys::entries(self.opening.group, indexes)))
    }
}

impl<C: RaftTypeConfig> RaftLogReader<C> for LogStore<C> {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<C::Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + OptionalSend,
    {
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&index) => index.saturating_add(1),
            Bound::Excluded(&index) => index,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end, usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<C::Entry>> {
        self.read(start..end, BATCH_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<C>>> {
        Ok(self.log.lock().vote.clone())
    }
}

impl<C: RaftTypeConfig> RaftLogStorage<C> for LogStore<C> {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<C>> {
        let log = self.log.lock();
        Ok(LogState { last_purged_log_id: log.purged.clone(), last_log_id: log.last.clone() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<C>) -> io::Result<()> {
        let (done, durable) = completion();
        self.opening.write(vec![self.opening.put(Record::Vote, vote)?], done)?;
        durable.await?;
        self.log.lock().vote = Some(vote.clone());
        Ok(())
    }

    async fn save_committed(&mut self, committed: Option<LogIdOf<C>>) -> io::Result<()> {
        let put = self.opening.put(Record::Committed, &committed)?;
        {
            let mut log = self.log.lock();
            log.committed = committed;
            // A restart replays up to the stored point: it may lag, but must not pass the entries queued before it.
            if log.committed.next_index() > log.indexes().end {
                return Ok(());
            }
        }
        self.opening.write_lazily(vec![put])
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<C>>> {
        Ok(self.log.lock().committed.clone())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<C>) -> io::Result<()>
    where
        I: IntoIterator<Item = C::Entry> + OptionalSend,
        I::IntoIter: OptionalSend,
    {
        let group = self.opening.group;
        let (mut ids, mut encoded, mut puts) = (Vec::new(), Vec::new(), Vec::new());
        for entry in entries {
            let bytes: Arc<[u8]> = encode(&entry)?.into();
            ids.push(entry.log_id());
            puts.push(Op::Put(keys::entry(group, entry.index()), bytes.clone()));
            encoded.push(bytes);
        }
        let append = {
            let mut log = self.log.lock();
            // A log that never had an entry may begin anywhere.
            let start = log.last.as_ref().map(|last| last.index() + 1).or(ids.first().map(|first| first.index()));
            if let Some((id, due)) = ids.iter().zip(start.unwrap_or(0)..).find(|(id, due)| id.index() != *due) {
                return Err(invalid(format!("group {group} got entry {id} where index {due} was due")));
            }
            if let (None, Some(start)) = (&log.last, start) {
                log.first_index = start;
                log.tail.drop_from(start);
                log.tail.drop_before(start);
            }
            log.last = ids.last().cloned().or(log.last.take());
            log.tail.append(encoded)
        };
        ids.iter().for_each(|id| self.machine.appended(id));
        let log = self.log.clone();
        let done = move || {
            log.lock().tail.mark_durable(append);
            callback.io_completed(Ok(()));
        };
        self.opening.write(puts, Box::new(done))
    }

    async fn truncate_after(&mut self, last_kept: Option<LogIdOf<C>>) -> io::Result<()> {
        let removed = {
            let mut log = self.log.lock();
            let removed = last_kept.next_index().max(log.first_index)..log.indexes().end;
            if removed.is_empty() {
                return Ok(());
            }
            log.last = if removed.start == log.first_index { log.purged.clone() } else { last_kept };
            log.tail.drop_from(removed.start);
            log.removals += 1;
            removed
        };
        self.opening.write_lazily(self.deletion(removed).into_iter().collect())
    }

    async fn purge(&mut self, upto: LogIdOf<C>) -> io::Result<()> {
        let mut ops = vec![self.opening.put(Record::Purged, &upto)?];
        {
            let mut log = self.log.lock();
            let first_kept = upto.index() + 1;
            if first_kept <= log.purged.next_index() {
                return Ok(());
            }
            ops.extend(self.deletion(log.first_index..first_kept.min(log.indexes().end)));
            if first_kept >= log.indexes().end {
                log.last = Some(upto.clone());
            }
            log.purged = Some(upto);
            log.first_index = log.first_index.max(first_kept);
            log.tail.drop_before(first_kept);
            log.removals += 1;
        }
        self.opening.write_lazily(ops)
    }
}
