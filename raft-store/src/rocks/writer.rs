//! The one thread that writes. Whatever gathered during the last sync shares the next.
//!
//! A batch that fails is retried until it succeeds, and nothing overtakes it. Reporting the error would stop every
//! group for good over a disk that was full for a minute, and going on without the batch would leave holes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use parking_lot::{Condvar, Mutex};
use tenure_migrations::Format;

use super::database::Database;
use crate::disk::{Done, Op, budget};

const LAZY_WAIT: Duration = Duration::from_secs(1);
/// Keeps the backlog of a stall from becoming one huge write.
const BATCH_BYTES: usize = 2 << 20;
const FIRST_RETRY: Duration = Duration::from_millis(50);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);
const CLOSE_WAIT: Duration = Duration::from_secs(5);

struct Write {
    ops: Vec<Op>,
    /// `None` for a lazy write.
    done: Option<Done>,
    /// To migrate to. Such a write begins a batch.
    format: Option<Format>,
}

#[derive(Default)]
struct State {
    writes: VecDeque<Write>,
    urgent: bool,
    closing: bool,
    closed: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

pub struct Writer(Arc<Shared>);

impl Writer {
    pub fn spawn(database: Arc<Database>) -> io::Result<Self> {
        let shared = Arc::<Shared>::default();
        let writer = Self(shared.clone());
        thread::Builder::new().name("store-writer".into()).spawn(move || shared.run(&database))?;
        Ok(writer)
    }

    pub fn submit(&self, ops: Vec<Op>, done: Option<Done>) {
        self.push(Write { ops, done, format: None });
    }

    pub fn migrate(&self, format: Format) {
        self.push(Write { ops: Vec::new(), done: Some(Box::new(|| ())), format: Some(format) });
    }

    fn push(&self, write: Write) {
        let mut state = self.0.state.lock();
        let wake = write.done.is_some() && !state.urgent;
        state.urgent |= wake;
        state.writes.push_back(write);
        drop(state);
        if wake {
            self.0.changed.notify_all();
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.closing = true;
        self.0.changed.notify_all();
        if self.0.changed.wait_while_for(&mut state, |state| !state.closed, CLOSE_WAIT).timed_out() {
            tracing::error!("the disk is stalled; not waiting any longer for the store to close");
        }
    }
}

impl Shared {
    fn run(&self, database: &Database) {
        let dir = database.dir().display();
        while let Some(writes) = self.next_batch() {
            let format = writes.first().and_then(|write| write.format);
            let (ops, dones): (Vec<_>, Vec<_>) = writes.into_iter().map(|write| (write.ops, write.done)).unzip();
            let ops: Vec<Op> = ops.into_iter().flatten().collect();
            let migrate = || format.map_or(Ok(()), |format| database.migrate(format));
            let commit = || if ops.is_empty() { Ok(()) } else { database.commit(&ops) };
            let written = self
                .until_closing(database, migrate, migrate)
                .and_then(|()| self.until_closing(database, commit, || database.reopen().and_then(|()| commit())));
            if let Err(error) = written {
                tracing::error!(%dir, %error, "closing the store without its last writes, which were never acknowledged");
                break;
            }
            dones.into_iter().flatten().for_each(|done| done());
        }
        if let Err(error) = database.close() {
            tracing::error!(%dir, %error, "cannot close the store cleanly");
        }
        self.state.lock().closed = true;
        self.changed.notify_all();
    }

    /// Perhaps empty. `None` when closing with nothing left.
    fn next_batch(&self) -> Option<Vec<Write>> {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| !state.urgent && !state.closing, LAZY_WAIT);
        if state.closing && state.writes.is_empty() {
            return None;
        }
        let mut fits = budget(BATCH_BYTES);
        let joins = |&(place, write): &(usize, &Write)| {
            fits(write.ops.iter().map(Op::weight).sum()) && (place == 0 || write.format.is_none())
        };
        let count = state.writes.iter().enumerate().take_while(joins).count();
        state.urgent = count < state.writes.len();
        let batch = state.writes.drain(..count).collect();
        if !state.urgent {
            // Give back the room that a stall took.
            state.writes.shrink_to(1024);
        }
        Some(batch)
    }

    /// A failed attempt may have been written after all. That is harmless: doing the same ops again changes nothing.
    fn until_closing(
        &self,
        database: &Database,
        attempt: impl Fn() -> io::Result<()>,
        retry: impl Fn() -> io::Result<()>,
    ) -> io::Result<()> {
        let Err(mut error) = attempt() else { return Ok(()) };
        let dir = database.dir().display();
        let mut pause = FIRST_RETRY;
        loop {
            tracing::error!(%dir, %error, "cannot write to the store; all writes wait until its disk has space and works");
            let closing =
                !self.changed.wait_while_for(&mut self.state.lock(), |state| !state.closing, pause).timed_out();
            match retry() {
                Ok(()) => break,
                Err(again) if closing => return Err(again),
                Err(again) => error = again,
            }
            pause = SLOWEST_RETRY.min(pause * 2);
        }
        tracing::warn!(%dir, "the store can be written again");
        Ok(())
    }
}
