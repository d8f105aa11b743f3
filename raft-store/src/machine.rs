//! One group's state machine. It lives in memory, so a restart needs a snapshot and the entries after it: openraft
//! purges only what a finished snapshot covers, and here a snapshot is finished only once it is durable.

use std::io;
use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{
    DefaultEntryOf, EntryPayloadOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf,
};
use openraft::{EntryPayload, OptionalSend, RaftSnapshotBuilder, RaftTypeConfig};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::disk::Op;
use crate::keys::{self, Record};
use crate::log::Log;
use crate::queue::{Opening, completion};

/// A record beside the log, which no purge removes and no snapshot carries.
pub enum Note {
    Put { series: u8, index: u64, bytes: Vec<u8> },
    DropBefore { series: u8, index: u64 },
}

/// The application's state, in memory. No method may block.
pub trait Machine<C: RaftTypeConfig>: Send + Sync + 'static {
    /// Called as each entry enters the local log, before it is durable. Not called for entries found at a restart.
    fn appended(&self, log_id: &LogIdOf<C>);

    /// Called for normal entries only. The others are answered with the default response.
    fn apply(&self, log_id: &LogIdOf<C>, command: &C::D) -> C::R;

    /// Lets a large state put off a snapshot that openraft's count of entries calls for.
    fn is_snapshot_due(&self) -> bool {
        true
    }

    /// Called for those others.
    fn witness(&self, _entry: &C::Entry) {}

    /// Called after `restore` if the snapshot is a leader's, so that the entries before it were never applied here.
    fn installed(&self) {}

    /// What to write down since the last call. It is durable before any later snapshot is.
    fn take_notes(&self) -> Vec<Note> {
        Vec::new()
    }

    fn snapshot(&self) -> io::Result<Vec<u8>>;

    /// Replaces the whole state, or fails and changes nothing.
    fn restore(&self, snapshot: &[u8]) -> io::Result<()>;
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct Image<C: RaftTypeConfig> {
    meta: SnapshotMetaOf<C>,
    #[serde(with = "serde_bytes")]
    pub data: Vec<u8>,
}

impl<C: RaftTypeConfig> Image<C> {
    fn into_snapshot(self) -> SnapshotOf<C, Vec<u8>> {
        SnapshotOf::<C, _> { meta: self.meta, snapshot: self.data }
    }
}

/// Where the group's one snapshot is kept.
#[derive(Clone)]
struct Shelf<C: RaftTypeConfig> {
    opening: Opening,
    newest: Arc<Mutex<Option<LogIdOf<C>>>>,
}

impl<C: RaftTypeConfig> Shelf<C> {
    /// Returns once `image`, or a newer one, is durable. A build can finish after the leader's snapshot was installed.
    async fn keep(&self, image: &Image<C>) -> io::Result<()> {
        let put = self.opening.put(Record::Snapshot, image)?;
        let (done, durable) = completion();
        {
            let mut newest = self.newest.lock();
            let mut ops = Vec::new();
            if image.meta.last_log_id >= *newest {
                newest.clone_from(&image.meta.last_log_id);
                ops.push(put);
            }
            self.opening.write(ops, done)?;
        }
        durable.await
    }
}

pub struct StateMachine<C: RaftTypeConfig> {
    machine: Arc<dyn Machine<C>>,
    applied: SnapshotMetaOf<C>,
    shelf: Shelf<C>,
    log: Arc<Mutex<Log<C>>>,
}

impl<C: RaftTypeConfig> StateMachine<C> {
    /// Restores the snapshot itself, because openraft would do it by installing it, which writes it again.
    pub(crate) async fn load(
        opening: Opening,
        machine: Arc<dyn Machine<C>>,
        log: Arc<Mutex<Log<C>>>,
    ) -> io::Result<Self> {
        let mut applied = SnapshotMetaOf::<C>::default();
        if let Some(image) = opening.get::<Image<C>>(Record::Snapshot).await? {
            machine.restore(&image.data)?;
            applied = image.meta;
        }
        let shelf = Shelf { opening, newest: Arc::new(Mutex::new(applied.last_log_id.clone())) };
        Ok(Self { machine, applied, shelf, log })
    }

    fn write_notes(&self) -> io::Result<()> {
        let opening = &self.shelf.opening;
        let op = |note| match note {
            Note::Put { series, index, bytes } => {
                Op::Put(keys::notes(opening.group, series, index..index).start, bytes.into())
            }
            Note::DropBefore { series, index } => Op::DeleteRange(keys::notes(opening.group, series, 0..index)),
        };
        let ops: Vec<_> = self.machine.take_notes().into_iter().map(op).collect();
        if ops.is_empty() { Ok(()) } else { opening.write_lazily(ops) }
    }
}

impl<C> RaftStateMachine<C> for StateMachine<C>
where
    C: RaftTypeConfig<Payload = EntryPayloadOf<C>, Entry = DefaultEntryOf<C>, R: Default>,
{
    type SnapshotData = Vec<u8>;
    type SnapshotBuilder = SnapshotBuilder<C>;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<C>>, StoredMembershipOf<C>)> {
        Ok((self.applied.last_log_id.clone(), self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<C>>> + Unpin + OptionalSend,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            if let EntryPayload::Membership(members) = &entry.payload {
                self.applied.last_membership =
                    StoredMembershipOf::<C>::new(Some(entry.log_id.clone()), members.clone());
            }
            let response = if let EntryPayload::Normal(command) = &entry.payload {
                self.machine.apply(&entry.log_id, command)
            } else {
                self.machine.witness(&entry);
                C::R::default()
            };
            self.log.lock().tail.mark_applied(entry.log_id.index());
            self.applied.last_log_id = Some(entry.log_id);
            if let Some(responder) = responder {
                responder.send(response);
            }
        }
        self.write_notes()
    }

    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<SnapshotBuilder<C>> {
        if force || self.machine.is_snapshot_due() { Some(self.get_snapshot_builder().await) } else { None }
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder<C> {
        let image = self.machine.snapshot().map(|data| Image { meta: self.applied.clone(), data });
        SnapshotBuilder { image: Some(image), shelf: self.shelf.clone() }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<C>, data: Vec<u8>) -> io::Result<()> {
        // Restoring first keeps off the disk a snapshot that the next start could not read.
        self.machine.restore(&data)?;
        self.machine.installed();
        self.write_notes()?;
        self.applied = meta.clone();
        self.shelf.keep(&Image { meta: meta.clone(), data }).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<C, Vec<u8>>>> {
        Ok(self.shelf.opening.get(Record::Snapshot).await?.map(Image::<C>::into_snapshot))
    }
}

/// Holds the state as it was when the builder was made, while later entries are applied.
pub struct SnapshotBuilder<C: RaftTypeConfig> {
    image: Option<io::Result<Image<C>>>,
    shelf: Shelf<C>,
}

impl<C: RaftTypeConfig> RaftSnapshotBuilder<C> for SnapshotBuilder<C> {
    type SnapshotData = Vec<u8>;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<C, Vec<u8>>> {
        let image = self.image.take().ok_or_else(|| io::Error::other("a snapshot builder builds once"))??;
        self.shelf.keep(&image).await?;
        Ok(image.into_snapshot())
    }
}
