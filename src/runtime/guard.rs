//! The agent's side of the gates and records. The files hold all that matters, so a restart loses nothing.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tenure_lease::{Deadline, Moment, PlacementId, Token};
use tenure_watchdog::rules::{Record, Verdict};
use tenure_watchdog::{Annex, BEAT_EVERY, Cgroup, Found, Gate, NodeCgroup, Placement, RunDir, now, unless_missing};
use tokio::net::unix::pipe::Receiver;
use tokio::time::{sleep, timeout};

use super::{Adoptee, Armed, Guard, GuardError, RuntimeError};

/// A process can leave a cgroup without exiting, and nothing announces that.
const RECOUNT_EVERY: Duration = Duration::from_secs(5);
const COMPLAIN_EVERY: Duration = Duration::from_secs(5);

pub(super) struct HostGuard {
    pub run_dir: RunDir,
    /// `None` where there is no cgroup to be had.
    cgroup: Option<NodeCgroup>,
    turns: Mutex<HashMap<PlacementId, Arc<Mutex<Memory>>>>,
    /// The watchdog's last sign of life that was read.
    sign_of_life: Mutex<Option<Moment>>,
    annexing: Mutex<()>,
    /// `None` in `tenure run`, which writes only its own placement's record.
    _agent_lock: Option<File>,
}

/// What this agent knows of a placement that its files cannot say.
#[derive(Default)]
struct Memory {
    /// The watchdog is sure to look by this deadline. A record proves less: its wake-up may have failed.
    told: Option<Armed>,
    /// What was armed when last seen, for when the files cannot be read.
    running: Option<Armed>,
}

fn running(verdict: Verdict) -> Option<Armed> {
    match verdict {
        Verdict::Run(holding) => Some(holding),
        Verdict::Terminate(_) | Verdict::Kill => None,
    }
}

/// Pauses for something that usually takes under a millisecond, and may take for ever.
fn pauses() -> impl Iterator<Item = Duration> {
    std::iter::successors(Some(Duration::from_micros(200)), |pause| Some(Duration::from_millis(25).min(*pause * 3 / 2)))
}

impl HostGuard {
    pub fn new(run_dir: RunDir, cgroup: Option<NodeCgroup>) -> io::Result<Self> {
        Ok(Self { _agent_lock: Some(run_dir.lock_as_agent()?), cgroup, ..Self::beside_the_agent(run_dir) })
    }

    /// For a placement that the agent has given its gate.
    pub fn beside_the_agent(run_dir: RunDir) -> Self {
        let (turns, sign_of_life, annexing) = Default::default();
        Self { _agent_lock: None, run_dir, cgroup: None, turns, sign_of_life, annexing }
    }

    /// Those of `tenure run` too.
    pub fn all_placements(&self) -> BTreeSet<PlacementId> {
        let lists = self.cgroup.iter().map(NodeCgroup::placements).chain([self.run_dir.placements()]);
        let read = lists.filter_map(|list| list.inspect_err(|error| tracing::error!(%error, "cannot list gates")).ok());
        read.flatten().collect()
    }

    /// Runs one change to a placement at a time. Only this agent's tasks take turns: never the watchdog.
    fn change<T>(&self, id: PlacementId, change: impl FnOnce(&Placement, &mut Memory) -> T) -> T {
        let turn = Arc::clone(self.turns.lock().entry(id).or_default());
        change(&self.run_dir.placement(id), &mut turn.lock())
    }

    /// A placement keeps the gate that it has, even if the agent now has another `--cgroup`.
    pub fn gate(&self, placement: &Placement) -> io::Result<Gate> {
        let new =
            || self.cgroup.as_ref().map_or_else(|| placement.tree(), |node| Gate::Cgroup(node.gate(placement.id)));
        Ok(unless_missing(placement.gate())?.unwrap_or_else(new))
    }

    fn close_unless_armed(&self, placement: &Placement, memory: &mut Memory) -> io::Result<Gate> {
        let (gate, verdict) = (self.gate(placement)?, placement.verdict()?);
        memory.running = running(verdict);
        if verdict == Verdict::Kill {
            gate.cgroup().map_or(Ok(()), Cgroup::close)?;
        }
        placement.enrol(&gate)?;
        Ok(gate)
    }

    /// Makes sure that the placement has a gate, that the watchdog knows it, and that it is closed unless armed.
    pub fn secure(&self, id: PlacementId) -> io::Result<Gate> {
        self.change(id, |placement, memory| self.close_unless_armed(placement, memory))
    }

    /// Docker creates a container only if the source of its mount exists.
    pub fn lend_lease_dir(&self, id: PlacementId) -> io::Result<LentLeaseDir<'_>> {
        self.change(id, |placement, memory| {
            self.close_unless_armed(placement, memory).and_then(|_| placement.make_lease_dir())
        })?;
        Ok(LentLeaseDir { guard: self, id })
    }

    /// Does the agent's part of opening the gate, if the watchdog has done its own. Returns whether it is open.
    fn unlatch(&self, placement: &Placement, token: Token) -> io::Result<bool> {
        let Some(holding) = placement.admitted(token)? else { return Ok(false) };
        placement.write_lease(&holding)?;
        self.gate(placement)?.cgroup().map_or(Ok(()), Cgroup::lift_latch)?;
        // We may have been held up for so long that the watchdog has since taken the lease directory away.
        if placement.verdict()? == Verdict::Kill {
            return placement.remove_lease_dir().map(|()| false);
        }
        Ok(true)
    }

    /// For a runtime about to start a copy. It also finishes an `arm` that an earlier agent did not live to finish.
    pub fn require_open(&self, id: PlacementId, token: Token) -> Result<(), RuntimeError> {
        if self.change(id, |placement, _| self.unlatch(placement, token))? {
            return Ok(());
        }
        Err(RuntimeError::Refused(format!("the gate is not open for token {token}")))
    }

    fn record_holding(
        placement: &Placement,
        memory: &mut Memory,
        before: Record,
        holding: Armed,
    ) -> Result<(), GuardError> {
        let status = placement.status()?;
        let deadline_of = |armed: Option<Armed>| Some(armed.filter(|armed| armed.token == holding.token)?.deadline);
        let (earlier, told) = (deadline_of(before.armed), deadline_of(memory.told.take()));
        if let Some(after) = before.arming(holding, &status, now()) {
            if told.is_some_and(|told| told.latest(holding.deadline) == holding.deadline) {
                placement.write_record(&after)?;
            } else {
                placement.announce(&after)?;
            }
            // Otherwise the watchdog may have acted on the earlier deadline just before the write.
            if earlier.is_none_or(|earlier| now() < earlier.first_signal_at()) {
                // After a silent write too: the watchdog may read it at any time, and then sleep until its deadline.
                *memory = Memory { told: Some(holding), running: Some(holding) };
                return Ok(());
            }
        }
        if let Some(earlier) = earlier {
            memory.running = None;
            let deadline = earlier.earliest(holding.deadline);
            placement.announce(&Record { armed: Some(Armed { deadline, ..holding }), ..before })?;
        }
        Err(GuardError::Ended(holding.token))
    }

    fn vetted_annex(&self, placement: &Placement, token: Token, adoptee: &Adoptee) -> io::Result<Annex> {
        let annex = Annex::of(&adoptee.id, adoptee.pid)?;
        for other in self.placements().into_iter().filter(|other| *other != placement.id) {
            if self.run_dir.placement(other).annex()?.as_ref() == Some(&annex) {
                return Err(io::Error::other("another policy has adopted it"));
            }
        }
        match placement.admitted(token)? {
            None => Err(io::Error::other(format!("the gate is not open for token {token}"))),
            Some(_) if !placement.status()?.guards_annex => {
                Err(io::Error::other("the running watchdog is of an earlier release; restart tenure-watchdog"))
            }
            Some(_) => Ok(annex),
        }
    }

    /// One attempt at ending. Each step is tried whatever became of those before it.
    fn shut(&self, placement: &Placement, memory: &mut Memory, token: Token) -> io::Result<Found> {
        *memory = Memory::default();
        let gate = self.gate(placement)?;
        let closed = gate.cgroup().map_or(Ok(()), Cgroup::close);
        let ended = placement.record().and_then(|before| {
            let after = before.ending(token);
            let record = || placement.enrol(&gate).and_then(|()| placement.announce(&after));
            // With its record missing or void, a placement admits nothing.
            if after == before { Ok(()) } else { record().or_else(|_| placement.void_record()) }
        });
        let barred = placement.remove_lease_dir();
        let found = gate.kill();
        closed.and(unless_missing(ended)).and(barred).and(found)
    }

    /// Waits for the main process, if there is one. Returns whether the placement is empty.
    async fn outlast(&self, placement: &Placement) -> io::Result<bool> {
        let gate = self.gate(placement)?;
        // The keeper does this too, unless it was killed or stopped.
        placement.clear_leftovers(&gate)?;
        let Some(main) = placement.main_process(&gate)? else { return Ok(!gate.is_occupied()?) };
        // Not a pipe, but it is only polled, and `AsyncFd` would need `unsafe`.
        let exit = Receiver::from_owned_fd_unchecked(main.into())?;
        let _ = timeout(RECOUNT_EVERY, exit.readable()).await;
        Ok(false)
    }
}

/// Takes the lease directory away again, unless the placement is armed by then.
pub(super) struct LentLeaseDir<'a> {
    guard: &'a HostGuard,
    id: PlacementId,
}

impl Drop for LentLeaseDir<'_> {
    fn drop(&mut self) {
        self.guard.change(self.id, |placement, _| {
            let remove = |verdict| if verdict == Verdict::Kill { placement.remove_lease_dir() } else { Ok(()) };
            if let Err(error) = placement.verdict().and_then(remove) {
                tracing::warn!(placement = %placement.id, %error, "cannot remove a standby's lease directory");
            }
        });
    }
}

#[async_trait]
impl Guard for HostGuard {
    fn watchdog_silence(&self) -> Duration {
        let silence = |sign: Option<Moment>| sign.map_or(Duration::MAX, |sign| now().since(sign));
        let mut sign = self.sign_of_life.lock();
        // Every renewal asks, and no newer sign is due before this.
        if silence(*sign) >= BEAT_EVERY {
            *sign = self.run_dir.last_sign_of_life();
        }
        silence(*sign)
    }

    fn placements(&self) -> Vec<PlacementId> {
        self.all_placements().into_iter().filter(|id| !super::runs::is_run(*id)).collect()
    }

    fn armed(&self, id: PlacementId) -> Option<Armed> {
        self.run_dir.placement(id).verdict().map(running).unwrap_or_else(|error| {
            tracing::warn!(placement = %id, %error, "going by the last deadline that was read");
            let last = self.change(id, |_, memory| memory.running);
            last.filter(|last| now() < last.deadline.first_signal_at())
        })
    }

    async fn arm(&self, id: PlacementId, holding: Armed) -> Result<(), GuardError> {
        let token = holding.token;
        self.change(id, |placement, memory| {
            self.close_unless_armed(placement, memory)?;
            Self::record_holding(placement, memory, placement.record()?, holding)
        })?;
        for pause in pauses() {
            if self.change(id, |placement, _| self.unlatch(placement, token))? {
                return Ok(());
            }
            if self.armed(id).is_none_or(|armed| armed.token != token) {
                break;
            }
            sleep(pause).await;
        }
        Err(GuardError::Ended(token))
    }

    fn set_deadline(&self, id: PlacementId, token: Token, deadline: Deadline) -> Result<(), GuardError> {
        self.change(id, |placement, memory| {
            let before = placement.record()?;
            let armed = before.armed.filter(|armed| armed.token == token).ok_or(GuardError::Ended(token))?;
            Self::record_holding(placement, memory, before, Armed { deadline, ..armed })
        })
    }

    fn has_annex(&self, id: PlacementId) -> io::Result<bool> {
        Ok(self.run_dir.placement(id).annex()?.is_some())
    }

    fn vet_annex(&self, id: PlacementId, token: Token, adoptee: &Adoptee) -> io::Result<()> {
        self.vetted_annex(&self.run_dir.placement(id), token, adoptee).map(drop)
    }

    fn annex(&self, id: PlacementId, token: Token, adoptee: &Adoptee) -> io::Result<()> {
        // Or two policies could each find the container free.
        let _alone = self.annexing.lock();
        self.change(id, |placement, _| placement.set_annex(&self.vetted_annex(placement, token, adoptee)?))
    }

    fn terminate(&self, id: PlacementId) {
        let placement = self.run_dir.placement(id);
        if let Err(error) = self.gate(&placement).and_then(|gate| placement.terminate(&gate)) {
            tracing::warn!(placement = %id, %error, "cannot send the copy SIGTERM");
        }
    }

    fn is_occupied(&self, id: PlacementId) -> bool {
        self.gate(&self.run_dir.placement(id)).and_then(|gate| gate.is_occupied()).unwrap_or(true)
    }

    async fn vacated(&self, id: PlacementId) {
        let placement = self.run_dir.placement(id);
        for (attempt, pause) in pauses().enumerate() {
            match self.outlast(&placement).await {
                Ok(true) => return,
                Ok(false) => {}
                Err(error) => {
                    tracing::warn!(placement = %id, %error, "cannot tell whether the copy runs");
                    sleep(COMPLAIN_EVERY.min(pause * attempt as u32)).await;
                }
            }
            sleep(pause.min(Duration::from_millis(5))).await;
        }
    }

    async fn end(&self, id: PlacementId, token: Token) {
        let mut complain_at = now() + Duration::from_secs(1);
        for pause in pauses() {
            let outcome = self.change(id, |placement, memory| self.shut(placement, memory, token));
            if matches!(outcome, Ok(Found::Nothing)) {
                return;
            }
            if now() >= complain_at {
                let cause = outcome.map_or_else(|error| error.to_string(), |_| "a process outlives SIGKILL".into());
                tracing::error!(placement = %id, %token, cause, "cannot confirm that the copy is gone");
                complain_at = now() + COMPLAIN_EVERY;
            }
            sleep(pause).await;
        }
    }

    fn forget(&self, id: PlacementId) -> io::Result<()> {
        self.change(id, |placement, _| {
            let gate = self.gate(placement)?;
            if placement.verdict()? != Verdict::Kill || gate.is_occupied()? {
                return Err(io::Error::other(format!("{id} is still armed or occupied; end it first")));
            }
            placement.remove(&gate)
        })?;
        self.turns.lock().retain(|other, turn| *other != id || Arc::strong_count(turn) > 1);
        Ok(())
    }
}
