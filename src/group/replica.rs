//! This node's copy of a group's state, for the agent's tasks to read and wait on.
//!
//! It outlives the Raft instance that feeds it, which is restarted when the ttl changes. A new instance replays
//! the log from its snapshot; what was applied before is skipped, so that readers never see time run backwards.

use std::io;
use std::sync::Arc;

use openraft::EntryPayload;
use openraft::type_config::alias::{EntryOf, LogIdOf};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenure_lease::{Arrivals, EntryId, GroupId, Moment, NodeId, PolicyState, Timeline, Timing};
use tenure_raft_store::{Machine, Note, Store};
use tokio::sync::watch;

use super::history::Chronicle;
use super::journal::Journal;
use super::retention::Scales;
use super::types::{Command, Outcome, Types, entry_id};
use crate::catalog::Catalog;
use crate::clock::Clock;

pub trait State: Default + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// `None` for a command of the other kind of group.
    fn execute(&mut self, entry: EntryId, command: &Command) -> Option<Outcome>;
    /// Whether nobody needs waking for this command.
    fn is_quiet(&self, command: &Command) -> bool;
    /// The entries whose arrival still matters.
    fn timed_entries(&self) -> impl Iterator<Item = EntryId>;
    fn timing(&self) -> Option<Timing>;
    /// Voters with a lower rank campaign first.
    fn rank(&self, node: NodeId) -> usize;
    /// Roughly the bytes of a snapshot, beyond an ordinary one's.
    fn extra_weight(&self) -> usize {
        0
    }

    /// `None` for a kind of group that keeps no chronicle.
    fn chronicled(&self) -> Option<&PolicyState>;
}

#[derive(Default, Serialize, Deserialize, derive_more::Deref)]
pub struct Applied<S> {
    #[deref]
    pub(super) state: S,
    /// Of the last entry applied; in the catalog, of the last command. Entry 0 is always a membership.
    pub index: u64,
    #[serde(default)]
    pub(super) chronicle: Chronicle,
}

pub struct Replica<S> {
    clock: Arc<dyn Clock>,
    group: GroupId,
    journal: Arc<Journal>,
    applied: watch::Sender<Applied<S>>,
    arrivals: Mutex<Arrivals>,
    timeline: Mutex<Timeline>,
    pub(super) scales: Mutex<Scales>,
    store: Store,
    notes: Mutex<Vec<Note>>,
}

impl<S: State> Replica<S> {
    pub(super) fn new(clock: Arc<dyn Clock>, group: GroupId, journal: Arc<Journal>, store: Store) -> Self {
        let (applied, arrivals, timeline, scales, notes) = Default::default();
        Self { clock, group, journal, applied, arrivals, timeline, scales, store, notes }
    }

    pub fn read<T>(&self, look: impl FnOnce(&Applied<S>) -> T) -> T {
        look(&self.applied.borrow())
    }

    pub fn changes(&self) -> Changes<S> {
        Changes(self.applied.subscribe())
    }

    /// Waits until `look` finds something.
    pub async fn until<T>(&self, mut look: impl FnMut(&Applied<S>) -> Option<T>) -> T {
        let mut changes = self.changes();
        loop {
            if let Some(found) = self.read(&mut look) {
                return found;
            }
            changes.next().await;
        }
    }

    pub fn arrival(&self, entry: EntryId) -> Moment {
        self.arrivals.lock().of(entry, self.clock.now())
    }

    /// For an entry that changed a named lease.
    pub fn arrived_by(&self, index: u64) -> Moment {
        self.timeline.lock().of(index, self.clock.now())
    }

    fn chronicle(
        &self,
        applied: &mut Applied<S>,
        log_id: &LogIdOf<Types>,
        command: &Command,
        outcome: Option<&Outcome>,
        is_quiet: bool,
    ) {
        let Command::Policy(proposal) = command else { return };
        let entry = || EntryOf::<Types> { log_id: *log_id, payload: EntryPayload::Normal(command.clone()) };
        match (proposal.command.lane().filter(|_| is_quiet), outcome) {
            (Some(lane), _) => {
                let took_effect = applied.state.timed_entries().any(|timed| timed.index == log_id.index);
                applied.chronicle.renewed(lane, (log_id.index, proposal.at), took_effect, entry);
            }
            (None, Some(Outcome::Policy(Err(rejection)))) => {
                self.close_chapter(applied, entry(), Some(rejection.to_string()))
            }
            (None, _) => self.close_chapter(applied, entry(), None),
        }
    }

    fn close_chapter(&self, applied: &mut Applied<S>, entry: EntryOf<Types>, rejected: Option<String>) {
        let Some(state) = applied.state.chronicled() else { return };
        self.notes.lock().push(applied.chronicle.close(entry, rejected, state.last_token()));
        if applied.chronicle.wants_checkpoint() {
            self.checkpoint(applied);
        }
    }

    fn checkpoint(&self, applied: &mut Applied<S>) {
        let Some(state) = applied.state.chronicled() else { return };
        let notes = applied.chronicle.checkpoint(&state.checkpoint(), self.store.open_groups());
        self.notes.lock().extend(notes);
    }

    fn prune_arrivals(&self, applied: &Applied<S>) {
        self.arrivals.lock().applied(applied.index, applied.timed_entries(), self.clock.now());
    }
}

pub struct Changes<S>(watch::Receiver<Applied<S>>);

impl<S> Changes<S> {
    /// Returns once the state has changed since the last call. Routine renewals do not count.
    pub async fn next(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

impl<S: State> Machine<Types> for Replica<S> {
    fn appended(&self, log_id: &LogIdOf<Types>) {
        self.arrivals.lock().note(entry_id(log_id), self.clock.now());
    }

    fn apply(&self, log_id: &LogIdOf<Types>, command: &Command) -> Option<Outcome> {
        let mut outcome = None;
        let is_news = self.applied.send_if_modified(|applied| {
            if log_id.index <= applied.index {
                return false;
            }
            let is_quiet = applied.is_quiet(command);
            outcome = applied.state.execute(entry_id(log_id), command);
            applied.index = log_id.index;
            if let Some(Outcome::Named(_)) = outcome {
                self.timeline.lock().note(log_id.index, self.arrival(entry_id(log_id)));
            }
            self.scales.lock().add(command);
            self.chronicle(applied, log_id, command, outcome.as_ref(), is_quiet);
            self.prune_arrivals(applied);
            !is_quiet
        });
        if is_news {
            self.journal.note(Some(self.group));
        }
        outcome
    }

    fn is_snapshot_due(&self) -> bool {
        let state = self.read(|applied| applied.extra_weight());
        self.scales.lock().outweighs(state)
    }

    fn witness(&self, entry: &EntryOf<Types>) {
        self.applied.send_if_modified(|applied| {
            if entry.log_id.index >= applied.chronicle.next.max(applied.index) && applied.state.chronicled().is_some() {
                applied.index = entry.log_id.index;
                self.close_chapter(applied, entry.clone(), None);
            }
            false
        });
    }

    fn installed(&self) {
        self.applied.send_if_modified(|applied| {
            self.checkpoint(applied);
            false
        });
    }

    fn take_notes(&self) -> Vec<Note> {
        std::mem::take(&mut self.notes.lock())
    }

    fn snapshot(&self) -> io::Result<Vec<u8>> {
        self.scales.lock().reset();
        self.read(tenure_raft_store::encode)
    }

    fn restore(&self, snapshot: &[u8]) -> io::Result<()> {
        let restored: Applied<S> = tenure_raft_store::decode(snapshot)?;
        self.applied.send_modify(|applied| {
            if restored.index > applied.index {
                *applied = restored;
                self.timeline.lock().note(applied.index, self.clock.now());
                self.prune_arrivals(applied);
            }
        });
        self.journal.note(Some(self.group));
        Ok(())
    }
}

impl State for PolicyState {
    fn execute(&mut self, entry: EntryId, command: &Command) -> Option<Outcome> {
        let Command::Policy(proposal) = command else { return None };
        Some(match &proposal.command {
            tenure_lease::Command::Named(batch) => Outcome::Named(self.apply_batch(entry, proposal.at, batch)),
            _ => Outcome::Policy(self.apply(entry, proposal)),
        })
    }

    fn is_quiet(&self, command: &Command) -> bool {
        matches!(command, Command::Policy(proposal) if self.is_routine(&proposal.command))
    }

    fn timed_entries(&self) -> impl Iterator<Item = EntryId> {
        self.slots().map(|(_, slot)| slot.changed)
    }

    fn timing(&self) -> Option<Timing> {
        self.raft_timing()
    }

    fn extra_weight(&self) -> usize {
        self.named().weight()
    }

    /// Leadership would move to a holder anyway, or to whoever is about to be one.
    fn rank(&self, node: NodeId) -> usize {
        let holders = self.leases().map(|(_, lease)| &lease.node);
        let candidates = self.config().into_iter().flat_map(|config| &config.candidates);
        holders.chain(candidates).position(|other| other.id == node).unwrap_or(usize::MAX)
    }

    fn chronicled(&self) -> Option<&PolicyState> {
        Some(self)
    }
}

impl State for Catalog {
    fn execute(&mut self, _: EntryId, command: &Command) -> Option<Outcome> {
        let Command::Catalog(command) = command else { return None };
        Some(Outcome::Catalog(self.apply(command)))
    }

    fn is_quiet(&self, _: &Command) -> bool {
        false
    }

    fn timed_entries(&self) -> impl Iterator<Item = EntryId> {
        std::iter::empty()
    }

    fn timing(&self) -> Option<Timing> {
        None
    }

    fn rank(&self, _: NodeId) -> usize {
        0
    }

    fn chronicled(&self) -> Option<&PolicyState> {
        None
    }
}
