//! Work that reads the node's disks, and may therefore hang.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tenure_lease::PlacementId;

use super::RuntimeError;

const PATIENCE: Duration = Duration::from_secs(10);

/// Off the async threads, and one at a time for each placement, because one that hangs on a mount keeps its thread.
#[derive(Default)]
pub(super) struct Errands {
    turns: Mutex<HashMap<PlacementId, Arc<tokio::sync::Mutex<()>>>>,
}

impl Errands {
    pub async fn run<T: Send + 'static>(
        &self,
        placement: PlacementId,
        what: &str,
        work: impl FnOnce() -> Result<T, RuntimeError> + Send + 'static,
    ) -> Result<T, RuntimeError> {
        let turn = Arc::clone(self.turns.lock().entry(placement).or_default());
        let done = async {
            let turn = turn.lock_owned().await;
            let work = move || {
                let _turn = turn;
                work()
            };
            tokio::task::spawn_blocking(work).await
        };
        in_time(what, done).await?.map_err(std::io::Error::from)?
    }

    pub fn forget_idle(&self) {
        self.turns.lock().retain(|_, turn| Arc::strong_count(turn) > 1);
    }
}

pub(super) async fn in_time<T>(what: &str, work: impl Future<Output = T>) -> Result<T, RuntimeError> {
    let late = |_| RuntimeError::Unavailable(format!("{what} took over {PATIENCE:?}; is a disk stalled?"));
    tokio::time::timeout(PATIENCE, work).await.map_err(late)
}
