//! The store's directory and the RocksDB in it. Everything here blocks.
//!
//! Opening RocksDB for writing discards whatever follows damage in its log. So it is always opened read-only and
//! audited first, and a damaged store stays as it was found.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};
use rocksdb::{DB, ErrorKind, WriteBatch, WriteOptions};
use tenure_migrations::{Format, Runner};

use super::OpenError;
use super::ledger::Ledger;
use super::options::options;
use crate::codec::invalid;
use crate::disk::Op;

const ROCKSDB_DIR: &str = "rocksdb";

pub struct Database {
    dir: PathBuf,
    /// Read-only while it cannot be reopened for writing. `None` once closed.
    db: RwLock<Option<DB>>,
    /// Keeps readers waiting while a migration has `db` closed.
    rewriting: RwLock<()>,
    runner: Runner,
    format: Mutex<Format>,
    ledger: Mutex<Ledger>,
    /// The ledger's count, to be read while a write has the ledger.
    pub batches: AtomicU64,
    lock: DirLock,
}

impl Database {
    pub fn create(dir: &Path, format: Format) -> Result<Self, OpenError> {
        let refuse = |cause| refusal(dir, cause);
        DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(refuse)?;
        let lock = DirLock::take(dir)?;
        if fs::read_dir(dir).map_err(refuse)?.next().is_some() {
            return Err(OpenError::NotEmpty(dir.into()));
        }
        let database = Self::closed(dir, (Runner::OF_THIS_RELEASE, format), Ledger::create(dir).map_err(refuse)?, lock);
        database.fill().map_err(refuse)?;
        Ok(database)
    }

    pub fn open(dir: &Path, runner: Runner) -> Result<Self, OpenError> {
        let refuse = |cause| refusal(dir, cause);
        let lock = DirLock::take(dir)?;
        let format = runner.settle(dir)?;
        let database = Self::closed(dir, (runner, format), Ledger::open(dir, true).map_err(refuse)?, lock);
        database.open_audited(verify_checksums).map_err(refuse)?;
        Ok(database)
    }

    pub fn open_read_only(dir: &Path) -> Result<(Self, Option<String>), OpenError> {
        let refuse = |cause| refusal(dir, cause);
        let lock = DirLock::take(dir)?;
        let format = Runner::OF_THIS_RELEASE.check(dir)?;
        let mut ledger = Ledger::open(dir, false).map_err(refuse)?;
        let db = options().and_then(|options| DB::open_for_read_only(&options, dir.join(ROCKSDB_DIR), false));
        let db = db.map_err(io_error).map_err(refuse)?;
        let damage = ledger.audit(&db).err().map(|cause| cause.to_string());
        let database = Self::closed(dir, (Runner::OF_THIS_RELEASE, format), ledger, lock);
        database.replace(Some(db));
        Ok((database, damage))
    }

    fn closed(dir: &Path, (runner, format): (Runner, Format), ledger: Ledger, lock: DirLock) -> Self {
        let (db, rewriting, batches) = Default::default();
        Self {
            dir: dir.into(),
            db,
            rewriting,
            runner,
            format: Mutex::new(format),
            ledger: Mutex::new(ledger),
            batches,
            lock,
        }
    }

    fn fill(&self) -> io::Result<()> {
        let path = self.dir.join(ROCKSDB_DIR);
        DirBuilder::new().mode(0o700).create(&path)?;
        let mut options = options().map_err(io_error)?;
        options.create_if_missing(true);
        self.replace(Some(DB::open(&options, path).map_err(io_error)?));
        self.runner.stamp_new(&self.dir, self.format())?;
        File::open(self.dir.join(".."))?.sync_all()
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn format(&self) -> Format {
        *self.format.lock()
    }

    /// After an error, call it again before anything else. The database is closed only for steps that rewrite it.
    pub fn migrate(&self, to: Format) -> io::Result<()> {
        let from = self.format();
        if to <= from {
            return Ok(());
        }
        if self.runner.rewrites(from, to) {
            let _rewriting = self.rewriting.write();
            self.replace(None);
            self.runner.run(&self.dir, to)?;
            *self.ledger.lock() = Ledger::open(&self.dir, true)?;
            self.open_audited(verify_checksums)?;
        } else {
            self.runner.run(&self.dir, to)?;
        }
        *self.format.lock() = to;
        tracing::info!(dir = %self.dir.display(), %from, %to, "the store has a new format");
        Ok(())
    }

    /// After a failed write, neither RocksDB nor the kernel can be trusted to have what they were given. Opening
    /// again copies the log's contents to new files. Reads go on meanwhile.
    pub fn reopen(&self) -> io::Result<()> {
        if let Some(db) = &*self.db.read() {
            db.cancel_all_background_work(true);
        }
        self.open_audited(|_| Ok(()))
    }

    fn open_audited(&self, verify: fn(&DB) -> Result<(), rocksdb::Error>) -> io::Result<()> {
        let (options, path) = (options().map_err(io_error)?, self.dir.join(ROCKSDB_DIR));
        let mut ledger = self.ledger.lock();
        let read_only = DB::open_for_read_only(&options, &path, false).map_err(io_error)?;
        ledger.audit(&read_only)?;
        verify(&read_only).map_err(io_error)?;
        self.replace(Some(read_only));

        let writable = DB::open(&options, &path).map_err(io_error)?;
        ledger.audit(&writable)?;
        self.replace(Some(writable));
        self.batches.store(ledger.last_batch(), Ordering::Release);
        Ok(())
    }

    /// Closes the old handle without keeping readers waiting.
    fn replace(&self, db: Option<DB>) {
        let old = std::mem::replace(&mut *self.db.write(), db);
        drop(old);
    }

    pub fn read<T>(&self, read: impl FnOnce(&DB) -> Result<T, rocksdb::Error>) -> io::Result<T> {
        let _not_rewriting = self.rewriting.read();
        self.with_db(read).map_err(|cause| {
            io::Error::new(cause.kind(), format!("cannot read the store in {}: {cause}", self.dir.display()))
        })
    }

    fn with_db<T>(&self, call: impl FnOnce(&DB) -> Result<T, rocksdb::Error>) -> io::Result<T> {
        call(self.db.read().as_ref().ok_or_else(|| io::Error::other("it is closed"))?).map_err(io_error)
    }

    /// Makes `ops` durable, all or none. After an error, `reopen` before the next.
    pub fn commit(&self, ops: &[Op]) -> io::Result<()> {
        let mut batch = WriteBatch::default();
        for op in ops {
            match op {
                Op::Put(key, value) => batch.put(key, value),
                Op::DeleteRange(keys) => batch.delete_range(&keys.start, &keys.end),
            }
        }
        let mut ledger = self.ledger.lock();
        ledger.number_next(&mut batch);
        let mut synced = WriteOptions::default();
        synced.set_sync(true);
        self.with_db(|db| db.write_opt(batch, &synced))?;
        ledger.acknowledge()?;
        self.batches.store(ledger.last_batch(), Ordering::Release);
        Ok(())
    }

    /// Frees the directory, even if an abandoned read still refers to `self`.
    pub fn close(&self) -> io::Result<()> {
        self.replace(None);
        let synced = self.ledger.lock().sync();
        self.lock.0.unlock().and(synced)
    }
}

/// Reads everything once, so that a damaged table is refused now and not when a follower needs it.
fn verify_checksums(db: &DB) -> Result<(), rocksdb::Error> {
    let mut cursor = db.raw_iterator();
    cursor.seek_to_first();
    while cursor.valid() {
        cursor.next();
    }
    cursor.status()
}

/// RocksDB's own lock would lapse during a reopening, and does not cover the other files.
struct DirLock(File);

impl DirLock {
    fn take(dir: &Path) -> Result<Self, OpenError> {
        let file = File::open(dir).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => OpenError::Missing(dir.into()),
            _ => refusal(dir, cause),
        })?;
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(OpenError::InUse(dir.into())),
            Err(TryLockError::Error(cause)) => Err(refusal(dir, cause)),
        }
    }
}

impl Drop for DirLock {
    /// Closing the file is not enough: a child between its fork and its exec shares the lock.
    fn drop(&mut self) {
        self.0.unlock().ok();
    }
}

pub fn io_error(error: rocksdb::Error) -> io::Error {
    match error.kind() {
        ErrorKind::Corruption => invalid(error),
        // A file that RocksDB made is gone. Its C interface says so only in words.
        ErrorKind::IOError if error.as_ref().starts_with("IO error: No such file or directory") => invalid(error),
        _ => io::Error::other(error),
    }
}

pub fn refusal(dir: &Path, cause: io::Error) -> OpenError {
    match cause.kind() {
        io::ErrorKind::InvalidData => OpenError::Corrupt { dir: dir.into(), cause: cause.to_string() },
        _ => OpenError::Io { dir: dir.into(), cause },
    }
}
