//! Proof that no acknowledged write is gone.
//!
//! RocksDB cannot tell a torn last write from damage to earlier ones, in any recovery mode:
//!
//! - `AbsoluteConsistency` refuses a torn write, so a power loss would need an operator.
//! - `TolerateCorruptedTailRecords` refuses a torn write whose length reached the disk before its data, yet takes a
//!   damaged length for the end of the log.
//! - `PointInTime` drops everything after the first damage, in silence.
//! - All of them accept a newest log file that is missing or cut short, and can skip a zeroed stretch.
//!
//! So batches are numbered. Each stores its number and adds one to a count, which differ if a batch in the middle is
//! lost. And before a batch is acknowledged its number goes into a file outside RocksDB, which shows a lost end.
//!
//! Syncing that file for each batch would double the latency, so it is synced at most once a second. It outlives a
//! killed process exactly. After a power loss it may be behind, never ahead: only damage to the very last batches,
//! together with the power loss, can pass for a torn write.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rocksdb::{DB, MergeOperands, Options, WriteBatch};

use super::database::io_error;
use crate::codec::invalid;

const FILE: &str = "ACKNOWLEDGED";
const LAST_BATCH: &[u8] = b"~last";
const BATCH_COUNT: &[u8] = b"~count";
const SYNC_INTERVAL: Duration = Duration::from_secs(1);

pub fn configure(options: &mut Options) {
    options.set_merge_operator_associative("sum", |_: &[u8], sum: Option<&[u8]>, terms: &MergeOperands| {
        let sum: Option<u64> = sum.into_iter().chain(terms).map(number).sum();
        sum.map(|sum| sum.to_be_bytes().to_vec())
    });
}

fn number(bytes: &[u8]) -> Option<u64> {
    bytes.try_into().ok().map(u64::from_be_bytes)
}

fn stored(db: &DB, key: &[u8]) -> io::Result<u64> {
    let bytes = db.get(key).map_err(io_error)?;
    bytes.map_or(Some(0), |bytes| number(&bytes)).ok_or_else(|| invalid("a batch number is garbled"))
}

pub struct Ledger {
    file: File,
    last_batch: u64,
    synced_at: Instant,
}

impl Ledger {
    pub fn create(dir: &Path) -> io::Result<Self> {
        let ledger = Self::with(File::create_new(dir.join(FILE))?);
        ledger.record(0)?;
        ledger.sync()?;
        Ok(ledger)
    }

    pub fn open(dir: &Path, is_written: bool) -> io::Result<Self> {
        match File::options().read(true).write(is_written).open(dir.join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(invalid(format!("{FILE} is missing"))),
            file => Ok(Self::with(file?)),
        }
    }

    fn with(file: File) -> Self {
        Self { file, last_batch: 0, synced_at: Instant::now() }
    }

    /// Checks that `db` has every acknowledged batch, and numbers the next after its last.
    pub fn audit(&mut self, db: &DB) -> io::Result<()> {
        let (last, count) = (stored(db, LAST_BATCH)?, stored(db, BATCH_COUNT)?);
        let written = self.acknowledged()?.max(last);
        if count != written {
            return Err(invalid(format!("it has {count} of the {written} batches that were written")));
        }
        self.last_batch = last;
        Ok(())
    }

    pub fn last_batch(&self) -> u64 {
        self.last_batch
    }

    pub fn number_next(&self, batch: &mut WriteBatch) {
        batch.put(LAST_BATCH, (self.last_batch + 1).to_be_bytes());
        batch.merge(BATCH_COUNT, 1u64.to_be_bytes());
    }

    /// Call when the batch just numbered is durable, before anyone is told.
    pub fn acknowledge(&mut self) -> io::Result<()> {
        self.last_batch += 1;
        self.record(self.last_batch)?;
        if self.synced_at.elapsed() >= SYNC_INTERVAL {
            self.sync()?;
            self.synced_at = Instant::now();
        }
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    /// The number and its complement, in place and within one sector, so the write is atomic and needs no space.
    fn record(&self, batch: u64) -> io::Result<()> {
        self.file.write_all_at([batch.to_be_bytes(), (!batch).to_be_bytes()].as_flattened(), 0)
    }

    fn acknowledged(&self) -> io::Result<u64> {
        let mut halves = [[0; 8]; 2];
        let length = self.file.read_at(halves.as_flattened_mut(), 0)?;
        match halves.map(u64::from_be_bytes) {
            [batch, complement] if length == size_of_val(&halves) && batch == !complement => Ok(batch),
            _ => Err(invalid(format!("{FILE} is garbled"))),
        }
    }
}
