//! What the agent's logic needs of its host in order to run a copy. The simulator has its own of each.

use async_trait::async_trait;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_lease::health::Probe;
use tenure_lease::settings::{Endpoint, Health, Workload};
use tenure_lease::{Deadline, Exit, PlacementId, Slot, Token};
use tenure_watchdog::rules::Armed;

use super::Inlet;

#[derive(Debug, thiserror::Error)]
pub enum GuardError {
    /// The token was ended, by the agent or the watchdog, or its `term_at` has passed. It stays ended.
    #[error("token {0} has ended")]
    Ended(Token),
    #[error("cannot reach the watchdog: {0}")]
    Io(#[from] std::io::Error),
}

/// The watchdog and the kernel: the side that decides whether anything *can* run in a placement.
///
/// A placement has a gate, closed except between `arm` and the end of that token. Nothing here waits
/// on a disk or on dockerd, and only `arm` waits on the watchdog.
#[async_trait]
pub trait Guard: Send + Sync {
    /// Since the watchdog's last sign of life. `Duration::MAX` if it never gave one.
    fn watchdog_silence(&self) -> Duration;

    /// One that has missed a few beats would keep a new copy waiting.
    fn watchdog_is_prompt(&self) -> bool {
        self.watchdog_silence() < 4 * tenure_watchdog::BEAT_EVERY
    }

    /// Every placement with something left on this host since it booted.
    fn placements(&self) -> Vec<PlacementId>;

    /// What an earlier agent left armed. `None` if that has ended, is past `term_at`, or is from another boot.
    fn armed(&self, placement: PlacementId) -> Option<Armed>;

    /// Writes the lease file, hands the watchdog the deadline, and returns once the *watchdog* has opened the
    /// gate. The deadline is recorded on the first poll, so `set_deadline` may be called while this waits.
    /// Fails with `Ended` when `term_at` passes first, and for any token at or below one that has ended.
    async fn arm(&self, placement: PlacementId, armed: Armed) -> Result<(), GuardError>;

    /// Moves an armed token's deadline, either way. Once this returns, the watchdog will act on the new one.
    /// The watchdog sends SIGTERM at `term_at`, and closes the gate and kills at `kill_at`.
    fn set_deadline(&self, placement: PlacementId, token: Token, deadline: Deadline) -> Result<(), GuardError>;

    fn has_annex(&self, placement: PlacementId) -> std::io::Result<bool>;

    /// Fails as `annex` would, and changes nothing.
    fn vet_annex(&self, placement: PlacementId, token: Token, adoptee: &Adoptee) -> std::io::Result<()>;

    /// Makes a container that is running already a part of the placement, which `arm` has opened for `token`.
    /// Nothing has changed if this fails.
    fn annex(&self, placement: PlacementId, token: Token, adoptee: &Adoptee) -> std::io::Result<()>;

    /// Sends the copy SIGTERM. Safe to call when nothing runs.
    fn terminate(&self, placement: PlacementId);

    /// Whether the kernel shows any process in the placement. True if it cannot tell.
    fn is_occupied(&self, placement: PlacementId) -> bool;

    /// Returns once the kernel shows no process in the placement. Cheap to leave waiting for months.
    async fn vacated(&self, placement: PlacementId);

    /// Ends `token` and all below it for good, closes the gate, and kills without the watchdog's help.
    /// Returns only when the gate is closed and the kernel shows the placement empty, however long that takes.
    /// The token need never have been armed.
    async fn end(&self, placement: PlacementId, token: Token);

    /// Forgets a placement. Call it only after `end` and `Runtime::remove`.
    fn forget(&self, placement: PlacementId) -> std::io::Result<()>;
}

/// A running container that Tenure did not start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Adoptee {
    pub id: String,
    /// Of its main process.
    pub pid: i64,
}

/// One version of a policy's workload, on this node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CopySpec {
    pub placement: PlacementId,
    pub node: String,
    pub policy: String,
    pub workload: Workload,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutputRequest {
    /// The cursor of an earlier `Output`. One for another container, or from before a reboot, means the beginning.
    pub after: Option<String>,
    /// If there are more, the last are given.
    pub most_lines: usize,
}

impl OutputRequest {
    pub fn nothing_new(&self) -> Output {
        Output { lines: Vec::new(), cursor: self.after.clone().unwrap_or_default(), skipped: false }
    }
}

/// Whole lines, with secrets hidden.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Output {
    pub lines: Vec<String>,
    pub cursor: String,
    /// Some lines that were asked for, before these, are missing.
    pub skipped: bool,
}

/// Says the cause and, where there is one, the cure. It is shown in the status.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RuntimeError {
    /// The runtime did not answer. It may still do what it was asked.
    #[error("{0}")]
    Unavailable(String),
    /// The runtime refused, or the workload cannot run here.
    #[error("{0}")]
    Refused(String),
}

impl From<RuntimeError> for Probe {
    fn from(error: RuntimeError) -> Self {
        match error {
            RuntimeError::Unavailable(why) => Self::Delayed(why),
            RuntimeError::Refused(why) => Self::NotRun(why),
        }
    }
}

/// Docker, or bare processes: the side that starts things. It is never trusted to stop them.
///
/// Every call ends by a timeout of its own, and any may be dropped halfway.
#[async_trait]
pub trait Runtime: Send + Sync {
    /// Makes `start` quick and independent of any registry. Runs nothing, leaves a running copy of any version
    /// alone, and changes nothing if all is in place. A placement that is not armed has its gate closed first.
    async fn prepare(&self, copy: &CopySpec) -> Result<(), RuntimeError>;

    /// Starts a prepared copy behind an open gate, or starts it again after it has exited. Returns when it has
    /// been started. Never yields a second copy, however often it is called.
    async fn start(&self, copy: &CopySpec, slot: Slot, token: Token) -> Result<(), RuntimeError>;

    /// Whether the runtime's daemon, if it has one, is there and prompt.
    async fn answers(&self) -> bool {
        true
    }

    /// Finds the container of this name, if it can become the copy. Changes nothing about it.
    async fn adoptee(&self, _copy: &CopySpec, _container: &str) -> Result<Adoptee, RuntimeError> {
        Err(RuntimeError::Refused("only a container can be adopted".into()))
    }

    /// How the copy ended, as far as can be learned in a few seconds. Call it after `Guard::vacated`.
    async fn exited(&self, copy: &CopySpec) -> Exit;

    /// Checks the running copy once. What that starts is inside the gate, and is gone before the next check.
    async fn probe(&self, copy: &CopySpec, health: &Health) -> Probe;

    /// The way to a port of the running copy. Finding it waits for no daemon.
    async fn inlet(&self, _copy: &CopySpec, endpoint: Endpoint) -> Result<Inlet, RuntimeError> {
        Ok(Inlet::here(endpoint))
    }

    /// What the placement's latest copy has printed.
    async fn output(&self, placement: PlacementId, request: &OutputRequest) -> Result<Output, RuntimeError>;

    /// Removes all that `prepare` made for the placement, of every version.
    async fn remove(&self, placement: PlacementId) -> Result<(), RuntimeError>;

    /// Every placement that has something prepared, even from before a reboot.
    async fn placements(&self) -> Result<Vec<PlacementId>, RuntimeError>;
}
