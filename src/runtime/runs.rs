//! The agent's part in `tenure run`: it gives each wrapper a placement with a gate, and keeps an eye on it.
//!
//! The wrapper writes that placement's record, so the agent only reads it until the wrapper is gone. It enforces the
//! deadline all the same, in case the wrapper and the watchdog both hang.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tenure_lease::{GroupId, Moment, NodeId, PlacementId, Token};
use tenure_watchdog::rules::Verdict;
use tenure_watchdog::{Placement, at, now, replace, unless_missing};
use tokio::sync::{Semaphore, broadcast};

use super::Guard;
use super::guard::HostGuard;

/// Far above any policy's group. The rest of a run's number is the uptime at which it was given out, in microseconds,
/// so no number is used twice in one boot.
const FIRST_RUN: u64 = 1 << 62;
const MOST_RUNS: usize = 1000;
/// The wrapper has this file locked for as long as it lives.
const LOCK: &str = "wrapper.lock";
/// All the time that this host's clock has lost since the placement was made, in nanoseconds.
const FROZEN: &str = "frozen";
const LOCKED_WITHIN: Duration = Duration::from_secs(5);
/// Well within the shortest lease, so that a new deadline is seen before it comes.
const LOOK_EVERY: Duration = Duration::from_millis(200);

pub(super) fn is_run(id: PlacementId) -> bool {
    id.group.0 >= FIRST_RUN
}

/// Whoever has the result may write the placement's record. `None` if somebody else does, or it was removed.
pub(super) fn lock(placement: &Placement) -> io::Result<Option<File>> {
    let path = placement.file(LOCK);
    let file = File::open(&path).map_err(at(&path))?;
    match file.try_lock() {
        Ok(()) => Ok((file.metadata()?.nlink() > 0).then_some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(at(path)(error)),
    }
}

pub(super) fn frozen_for(placement: &Placement) -> io::Result<Duration> {
    let path = placement.file(FROZEN);
    let nanos = unless_missing(std::fs::read_to_string(&path))?.map_or(Ok(0), |text| text.parse());
    nanos.map(Duration::from_nanos).map_err(|error| at(path)(io::Error::other(error)))
}

fn add_freeze(placement: &Placement, lost: Duration) -> io::Result<()> {
    let total = (frozen_for(placement)? + lost).as_nanos().to_string();
    replace(&placement.file(FROZEN), &placement.file(FROZEN).with_extension("new"), total.as_bytes(), 0o600)
}

#[derive(Clone)]
pub struct Runs {
    guard: Weak<HostGuard>,
    has_watchdog: bool,
    last: Arc<Mutex<u64>>,
    room: Arc<Semaphore>,
}

impl Runs {
    /// Takes up the runs that began under an earlier agent.
    pub(super) fn resume(guard: &Arc<HostGuard>, has_watchdog: bool) -> Self {
        let room = Arc::new(Semaphore::new(MOST_RUNS));
        let runs = Self { guard: Arc::downgrade(guard), has_watchdog, last: Arc::default(), room };
        for id in guard.all_placements().into_iter().filter(|id| is_run(*id)) {
            tokio::spawn(oversee(runs.guard.clone(), id, runs.room.clone().try_acquire_owned()));
        }
        runs
    }

    /// Only the agent hears the peers whose clocks show that this host was paused.
    pub async fn tell_of_freezes(&self, mut freezes: broadcast::Receiver<Duration>) -> ! {
        loop {
            let (Ok(lost), Some(guard)) = (freezes.recv().await, self.guard.upgrade()) else { continue };
            for id in guard.all_placements().into_iter().filter(|id| is_run(*id)) {
                if let Err(error) = unless_missing(add_freeze(&guard.run_dir.placement(id), lost)) {
                    tracing::error!(placement = %id, %error, "cannot tell `tenure run` that this host was paused");
                }
            }
        }
    }

    /// Returns the run directory, and a placement in it whose gate is closed. `Err` says why there is none.
    pub fn reserve(&self, node: NodeId) -> Result<(PathBuf, PlacementId), String> {
        let guard = self.guard.upgrade().filter(|_| self.has_watchdog);
        let guard = guard.ok_or("this node has no watchdog to guard a command, for it runs with `--runtime none`")?;
        let room = self.room.clone().try_acquire_owned();
        let room = room.map_err(|_| format!("{MOST_RUNS} commands already run or wait here, which is the limit"))?;
        let id = {
            let mut last = self.last.lock();
            *last = (*last + 1).max(FIRST_RUN + now().uptime().as_micros() as u64);
            PlacementId { group: GroupId(*last), node }
        };
        tokio::spawn(oversee(self.guard.clone(), id, room));
        let made = guard.secure(id).and_then(|_| File::create(guard.run_dir.placement(id).file(LOCK)));
        made.map(|_| (guard.run_dir.path().to_owned(), id)).map_err(|error| format!("cannot make a gate: {error}"))
    }
}

/// Returns once the placement has been removed.
async fn oversee(guard: Weak<HostGuard>, id: PlacementId, _room: impl Send) {
    let (mut pause, mut has_complained) = (LOOK_EVERY, false);
    while let Some(guard) = {
        tokio::time::sleep(pause).await;
        guard.upgrade()
    } {
        pause = match look(&guard, id).await {
            Ok(Some(again)) => again.since(now()).min(LOOK_EVERY),
            Ok(None) => return,
            Err(error) => {
                if !std::mem::replace(&mut has_complained, true) {
                    tracing::error!(placement = %id, %error, "cannot look after a command of `tenure run`");
                }
                LOOK_EVERY
            }
        };
    }
}

/// Returns when to look again.
async fn look(guard: &HostGuard, id: PlacementId) -> io::Result<Option<Moment>> {
    let placement = guard.run_dir.placement(id);
    let gate = guard.gate(&placement)?;
    // A placement serves one token. Once that has been let in, a verdict of `Kill` is for good.
    let was_opened = placement.status()?.opened.is_some();
    match placement.verdict()? {
        Verdict::Run(holding) => return Ok(Some(holding.deadline.first_signal_at())),
        Verdict::Terminate(expiry) => {
            // Its failure must not put the kill off.
            _ = placement.terminate(&gate);
            return Ok(Some(expiry.kill_at));
        }
        Verdict::Kill if was_opened => _ = gate.kill()?,
        Verdict::Kill => {}
    }
    let age = now().since(Moment::after_boot(Duration::from_micros(id.group.0 - FIRST_RUN)));
    let lock = if was_opened || age >= LOCKED_WITHIN { unless_missing(lock(&placement))? } else { Some(None) };
    if let Some(None) = lock {
        return Ok(Some(now() + LOOK_EVERY));
    }
    guard.end(id, Token::default()).await;
    guard.forget(id).map(|()| None)
}
