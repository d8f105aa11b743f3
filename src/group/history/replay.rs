//! Applying a replica's history again: to see the state at one entry, or to see that it leads to what is stored.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};
use tenure_client::types::{IndexRange, RaftSlot, RaftState, VerifiedReplica};
use tenure_lease::{PolicyState, Span};

use super::chronicle::CHECKPOINTS;
use super::compare::{Digests, digest};
use super::lines::describe;
use super::{Entry, Tape};
use crate::group::types::entry_id;
use crate::group::{Applied, State};

const MOST_FAULTS: usize = 10;
/// Renewals share the thread.
const YIELD_EVERY: usize = 64;

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub replica: VerifiedReplica,
    pub digests: Digests,
}

/// In the order in which they are taken at one index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Gap,
    Entry,
    Checkpoint,
    Snapshot,
    Memory,
}

enum Piece {
    /// From here on, the state is unknown until one is given.
    Gap,
    /// With whether the chronicle has it among the routine renewals.
    Entry(Box<Entry>, bool),
    State(Box<PolicyState>),
}

struct Reel {
    pieces: BTreeMap<(u64, Stage), Piece>,
    faults: Vec<String>,
    events: Vec<(u64, u64)>,
}

fn apply(state: &mut PolicyState, entry: &Entry) {
    if let openraft::EntryPayload::Normal(command) = &entry.payload {
        state.execute(entry_id(&entry.log_id), command);
    }
}

impl Tape {
    /// All that the replica has stored, in order. Of the log, only what the state at `wanted` needs.
    async fn reel(&self, wanted: Option<u64>) -> io::Result<Reel> {
        let mut reel = Reel { pieces: BTreeMap::new(), faults: Vec::new(), events: Vec::new() };
        // Named leases are in no checkpoint, and their renewals cannot be folded, so only the log itself will do.
        let is_chronicled = self.state.config().is_none_or(|config| config.settings.workload().is_some());
        let mut bases: Vec<(u64, Stage, PolicyState)> = Vec::new();
        let chapters = if is_chronicled { self.chapters(0).await? } else { Vec::new() };
        if is_chronicled {
            let checkpoints: Vec<(u64, PolicyState)> = self.log.notes(CHECKPOINTS, 0..self.end()).await?;
            bases.extend(checkpoints.into_iter().map(|(index, state)| (index, Stage::Checkpoint, state)));
        }
        let snapshot: Option<Applied<PolicyState>> = self.log.snapshot().await?;
        if let Some(snapshot) = snapshot {
            // One from before there were chronicles was made by rules that recorded less.
            reel.pieces
                .extend((snapshot.chronicle.next == 0).then_some(((snapshot.index, Stage::Checkpoint), Piece::Gap)));
            reel.events = snapshot.events().kept().map(|event| (event.id, digest(event))).collect();
            bases.extend((snapshot.index < self.end()).then_some((snapshot.index, Stage::Snapshot, snapshot.state)));
        }
        let base = bases.iter().map(|(index, ..)| *index).filter(|index| Some(*index) <= wanted).max();
        let unpurged = self.unpurged();
        let in_full = unpurged.start.max(base.map_or(0, |base| base + 1))..wanted.map_or(unpurged.end, |at| at + 1);
        let mut in_log: BTreeMap<_, _> =
            self.read(in_full, |it| Some((it.log_id.index, it))).await?.into_iter().collect();
        // Compaction may have got there first.
        let log_from = in_log.first_key_value().map_or(self.end(), |(first, _)| *first);

        let open = is_chronicled
            .then(|| (self.chronicle.from..self.end(), self.chronicle.runs.values().cloned().collect(), None));
        let closed = chapters.into_iter().map(|it| (it.from..it.entry.log_id.index + 1, it.runs, Some(it.entry)));
        let mut next = 0;
        for (span, runs, closing) in closed.chain(open) {
            if next < span.start.min(log_from) {
                reel.pieces.insert((next, Stage::Gap), Piece::Gap);
            }
            next = span.end;
            let routine = span.start..span.end - u64::from(closing.is_some());
            for entry in runs.into_iter().map(|run| run.entry).chain(closing) {
                let index = entry.log_id.index;
                match in_log.get(&index) {
                    Some(logged) if *logged != entry => reel.faults.push(format!(
                        "entry {index} has been altered: the log has {:?}, and when it was applied it was {:?}",
                        describe(logged).text,
                        describe(&entry).text
                    )),
                    Some(_) => {}
                    None => _ = reel.pieces.insert((index, Stage::Entry), Piece::Entry(Box::new(entry), false)),
                }
            }
            let routine = in_log.extract_if(routine, |_, _| true);
            reel.pieces
                .extend(routine.map(|(index, entry)| ((index, Stage::Entry), Piece::Entry(Box::new(entry), true))));
        }
        if next < log_from {
            reel.pieces.insert((next, Stage::Gap), Piece::Gap);
        }
        reel.pieces
            .extend(in_log.into_iter().map(|(index, it)| ((index, Stage::Entry), Piece::Entry(Box::new(it), false))));
        reel.pieces
            .extend(bases.into_iter().map(|(index, stage, state)| ((index, stage), Piece::State(Box::new(state)))));
        Ok(reel)
    }

    /// `Err` inside says why it cannot be told.
    pub async fn state_at(&self, at: Option<u64>) -> io::Result<Result<RaftState, String>> {
        let last = self.end().saturating_sub(1);
        let at = at.unwrap_or(last);
        if at >= last {
            let unknown = || format!("the last entry that {} has applied is {last}", self.node);
            return Ok((at == last).then(|| self.show(at, &self.state)).ok_or_else(unknown));
        }
        let mut pieces = self.reel(Some(at)).await?.pieces;
        pieces.split_off(&(at + 1, Stage::Gap));
        let base = pieces.iter().rfind(|(_, piece)| matches!(piece, Piece::State(_))).map(|(place, _)| *place);
        let mut state = PolicyState::default();
        for (count, piece) in pieces.split_off(&base.unwrap_or((0, Stage::Gap))).into_values().enumerate() {
            match piece {
                Piece::Gap => return Ok(Err(format!("{} no longer has the history of entry {at}", self.node))),
                Piece::Entry(entry, _) => apply(&mut state, &entry),
                Piece::State(stored) => state = *stored,
            }
            if count % YIELD_EVERY == 0 {
                tokio::task::yield_now().await;
            }
        }
        Ok(Ok(self.show(at, &state)))
    }

    fn show(&self, index: u64, state: &PolicyState) -> RaftState {
        let slots = state.slots().map(|(slot, it)| {
            let claim = it.lease.as_ref().and_then(|lease| lease.claim);
            RaftSlot {
                slot,
                node_id: it.lease.as_ref().map(|lease| lease.node.name.clone()),
                token: it.lease.as_ref().map(|lease| lease.token),
                since: claim.map(|claim| claim.since),
                ttl: claim.map(|claim| Span(claim.ttl)),
                former: it.former.as_ref().map(|(node, reason)| format!("{node} ({reason})")),
            }
        });
        let candidates = state.config().into_iter().flat_map(|config| &config.candidates);
        RaftState {
            group_id: self.group.0,
            answered_by: self.node.clone(),
            stale: self.stale,
            index,
            settings: state.config().map(|config| config.settings.redacted()),
            revision: state.revision(),
            stopped: state.is_stopped(),
            deleting: state.is_deleting(),
            recovering: state.is_embargoed(),
            voters: state.voters().to_vec(),
            last_token: state.last_token(),
            last_event_id: state.events().last_id(),
            slots: slots.collect(),
            reports: candidates.filter_map(|node| Some(format!("{node} {}", state.condition(node.id)?.1))).collect(),
            operation: state.operations().running().map(|it| format!("operation {}, to {}", it.id, it.task)),
        }
    }

    /// A store that cannot be read is a fault like any other.
    pub async fn verify(&self) -> Report {
        let mut replica = VerifiedReplica { node_id: self.node.clone(), ..VerifiedReplica::default() };
        let mut digests = Digests::default();
        match self.reel(None).await {
            Ok(reel) => self.replay(reel, &mut replica, &mut digests).await,
            Err(error) => replica.faults.push(format!("its store cannot be read: {error}")),
        }
        replica.faults.truncate(MOST_FAULTS);
        Report { replica, digests }
    }

    async fn replay(
        &self,
        Reel { mut pieces, faults, events }: Reel,
        replica: &mut VerifiedReplica,
        digests: &mut Digests,
    ) {
        (replica.faults, digests.events) = (faults, events);
        let last = self.end().saturating_sub(1);
        pieces.insert((last, Stage::Memory), Piece::State(Box::new(self.state.clone())));
        let (mut known, mut term) = (Some(PolicyState::default()), 0);
        for (count, ((index, stage), piece)) in pieces.into_iter().enumerate() {
            let mut fault = |what: &str| replica.faults.push(format!("at entry {index} {what}"));
            let earlier = known.as_ref().map_or_default(PolicyState::last_token);
            let mut is_notable = true;
            match piece {
                Piece::Gap => known = None,
                Piece::Entry(entry, was_routine) => {
                    digests.entries.push((index, digest(&entry)));
                    if std::mem::replace(&mut term, entry.log_id.leader_id.term) > term {
                        fault("the term falls");
                    }
                    let Some(state) = &mut known else { continue };
                    is_notable = !matches!(&entry.payload, openraft::EntryPayload::Normal(it) if state.is_quiet(it));
                    if was_routine && is_notable {
                        fault(&format!("the log has {:?} in place of a routine renewal", describe(&entry).text));
                    }
                    apply(state, &entry);
                    replica.replayed.get_or_insert(IndexRange { from: index, to: last });
                }
                Piece::State(stored) => {
                    if known.as_ref().is_some_and(|state| !agree(state, &stored)) {
                        let place = if stage == Stage::Memory {
                            "in memory"
                        } else if stage == Stage::Snapshot {
                            "in its snapshot"
                        } else {
                            "in a checkpoint"
                        };
                        fault(&format!("the state {place} is not the one that its entries lead to"));
                    }
                    // Only a snapshot has everything. And one fault should not be found again at every later step.
                    known = known.filter(|state| stage != Stage::Snapshot && agree(state, &stored)).or(Some(*stored));
                }
            }
            if let Some(state) = &known {
                state
                    .broken_invariants(earlier)
                    .for_each(|broken| replica.faults.push(format!("at entry {index} {broken}")));
                if is_notable {
                    digests.states.insert(index, digest(&state.apart_from_renewals()));
                }
            }
            if count % YIELD_EVERY == 0 {
                tokio::task::yield_now().await;
            }
        }
    }
}

/// As far back as both have their audit events.
fn agree(one: &PolicyState, other: &PolicyState) -> bool {
    one.apart_from_renewals() == other.apart_from_renewals()
        && one.events().kept().rev().zip(other.events().kept().rev()).all(|(a, b)| a == b)
}
