//! Waiting for a reason to think again. With a thousand policies, no loop can afford to poll.

use tokio::sync::watch;

use super::Agent;
use crate::group::{Changes, Replica, State};

/// All that decisions about a group are made from: its state, and the nodes' standings and records.
pub(super) struct News<S> {
    state: Changes<S>,
    presence: watch::Receiver<()>,
}

impl Agent {
    pub(super) fn news<S: State>(&self, state: &Replica<S>) -> News<S> {
        News { state: state.changes(), presence: self.node.presence.changes() }
    }
}

impl<S> News<S> {
    /// Returns once any of them has changed since the last call, and after a minute at the latest.
    pub async fn next(&mut self) {
        tokio::select! {
            biased;
            () = self.state.next() => {}
            Ok(()) = self.presence.changed() => {}
        }
    }
}
