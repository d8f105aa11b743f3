//! The real disk: a directory with a RocksDB in it, written by one thread and read on tokio's blocking pool.

mod database;
mod ledger;
mod options;
mod writer;

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use rocksdb::{DB, DBIterator, IteratorMode, ReadOptions};
use tenure_migrations::{Format, FormatError, Runner};

use crate::disk::{Disk, Done, Key, Op, Pair, budget};
use database::Database;
use writer::Writer;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("there is no store in {0}; check the path")]
    Missing(PathBuf),
    #[error("cannot make a store in {0}, which is not empty; use another directory")]
    NotEmpty(PathBuf),
    #[error("the store in {0} is in use by another process; stop that one, or use another directory")]
    InUse(PathBuf),
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error("the store in {dir} is corrupt: {cause}; remove this node from its cluster and join it again, empty")]
    Corrupt { dir: PathBuf, cause: String },
    #[error("cannot open the store in {dir}: {cause}")]
    Io { dir: PathBuf, cause: io::Error },
}

/// Dropping it finishes the pending writes, waiting a few seconds at most, and closes the database.
pub struct RocksDisk {
    database: Arc<Database>,
    /// `None` if it is only being looked at.
    writer: Option<Writer>,
}

impl RocksDisk {
    /// Makes a store in `dir`, which must be empty or absent.
    pub fn create(dir: &Path) -> Result<Self, OpenError> {
        Self::create_in_format(dir, Format::NEWEST)
    }

    pub fn create_in_format(dir: &Path, format: Format) -> Result<Self, OpenError> {
        Self::start(Database::create(dir, format)?)
    }

    /// Opens the store in `dir`, once it has proved whole. It keeps its format. One that is refused is left untouched.
    pub fn open(dir: &Path) -> Result<Self, OpenError> {
        Self::open_with(dir, Runner::OF_THIS_RELEASE)
    }

    /// Like `open`, for a release with other formats.
    pub fn open_with(dir: &Path, runner: Runner) -> Result<Self, OpenError> {
        Self::start(Database::open(dir, runner)?)
    }

    /// Changes no file, and drops every write. Also returns what `open` would refuse the store for, if anything.
    pub fn open_read_only(dir: &Path) -> Result<(Self, Option<String>), OpenError> {
        let (database, damage) = Database::open_read_only(dir)?;
        Ok((Self { database: Arc::new(database), writer: None }, damage))
    }

    /// Rises before any write is reported durable, and no crash lowers it. It never waits for the disk.
    pub fn durable_batches(&self) -> u64 {
        self.database.batches.load(Ordering::Acquire)
    }

    fn start(database: Database) -> Result<Self, OpenError> {
        let database = Arc::new(database);
        let writer = Writer::spawn(database.clone()).map_err(|cause| database::refusal(database.dir(), cause))?;
        Ok(Self { database, writer: Some(writer) })
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&DB) -> Result<T, rocksdb::Error> + Send + 'static,
    ) -> io::Result<T> {
        let database = self.database.clone();
        tokio::task::spawn_blocking(move || database.read(read)).await?
    }
}

fn iterate<'a>(db: &'a DB, keys: Range<Key>, from: IteratorMode) -> DBIterator<'a> {
    let mut options = ReadOptions::default();
    options.set_iterate_range(keys);
    db.iterator_opt(from, options)
}

fn owned((key, value): (Box<[u8]>, Box<[u8]>)) -> Pair {
    (key.into(), value.into())
}

#[async_trait]
impl Disk for RocksDisk {
    fn write(&self, ops: Vec<Op>, done: Done) {
        if let Some(writer) = &self.writer {
            writer.submit(ops, Some(done));
        }
    }

    fn write_lazily(&self, ops: Vec<Op>) {
        if let Some(writer) = &self.writer {
            writer.submit(ops, None);
        }
    }

    fn format(&self) -> Format {
        self.database.format()
    }

    fn migrate(&self, format: Format) {
        if let Some(writer) = &self.writer {
            writer.migrate(format);
        }
    }

    async fn get(&self, key: Key) -> io::Result<Option<Vec<u8>>> {
        self.read(|db| db.get(key)).await
    }

    async fn scan(&self, keys: Range<Key>, max_bytes: usize) -> io::Result<Vec<Pair>> {
        self.read(move |db| {
            let mut fits = budget(max_bytes);
            iterate(db, keys, IteratorMode::Start)
                .take_while(|pair| fits(pair.as_ref().map_or(0, |(_, value)| value.len())))
                .map(|pair| pair.map(owned))
                .collect()
        })
        .await
    }

    async fn last(&self, keys: Range<Key>) -> io::Result<Option<Pair>> {
        self.read(|db| Ok(iterate(db, keys, IteratorMode::End).next().transpose()?.map(owned))).await
    }
}
