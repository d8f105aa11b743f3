//! Talking to other nodes: requests and replies over a network that may lose, delay and repeat them.

pub mod dial;
pub mod greeting;
pub mod lineage;
pub mod link;
mod message;
mod pinned;
mod presence;
pub mod relay;
mod release;
pub mod tls;
mod vitals;
pub mod wire;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use tenure_lease::{Incarnation, NodeId, Stamp};
use tenure_raft_store::Store;
use tokio::sync::oneshot;

pub use message::{Message, Reply, Request};
pub use presence::Presence;
pub use release::Release;
pub use vitals::Vitals;

/// Carries whole messages between authenticated nodes, or drops them. No call waits.
pub trait Network: Send + Sync {
    /// False if the message was dropped at once, for want of a link.
    fn send(&self, to: NodeId, message: Bytes) -> bool;
    /// Tries for a new link, leaving the present one alone until that succeeds. `address` is empty if the node has none.
    fn dial(&self, to: NodeId, address: &str);
}

/// What a network delivers to.
pub trait Inbox: Send + Sync {
    fn is_removed(&self, node: NodeId) -> bool;
    /// There is a new link. What was on its way over the old one may be lost.
    fn connected(&self, node: NodeId);
    fn deliver(self: Arc<Self>, from: NodeId, message: &[u8]);
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum CallError {
    #[error("there is no link to the node")]
    NoLink,
    #[error("the node did not answer in time")]
    TimedOut,
}

pub struct Peers {
    pub network: Arc<dyn Network>,
    pub incarnation: Incarnation,
    /// Requests are in its format.
    store: Store,
    sequence: AtomicU64,
    /// Keyed by stamp, so that a reply meant for an earlier run of the agent matches nothing.
    waiting: Mutex<BTreeMap<(NodeId, Stamp), oneshot::Sender<Reply>>>,
}

impl Peers {
    pub fn new(network: Arc<dyn Network>, incarnation: Incarnation, store: Store) -> Self {
        Self { network, incarnation, store, sequence: AtomicU64::new(1), waiting: Mutex::default() }
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { incarnation: self.incarnation, sequence: self.sequence.fetch_add(1, Ordering::Relaxed) }
    }

    pub fn send(&self, to: NodeId, message: &Message) -> bool {
        let encoded = tenure_raft_store::encode(message).inspect_err(|error| tracing::error!(%error, "cannot encode"));
        encoded.is_ok_and(|bytes| self.network.send(to, bytes.into()))
    }

    /// Callers bound the wait.
    pub async fn call(&self, to: NodeId, request: Request) -> Result<Reply, CallError> {
        let id = self.stamp();
        let (sender, reply) = oneshot::channel();
        self.waiting.lock().insert((to, id), sender);
        let _waiting = Waiting { peers: self, key: (to, id) };
        if !self.send(to, &Message::request(self.store.format(), id, request)) {
            return Err(CallError::NoLink);
        }
        reply.await.map_err(|_| CallError::TimedOut)
    }

    pub fn replied(&self, from: NodeId, id: Stamp, reply: Reply) {
        if let Some(caller) = self.waiting.lock().remove(&(from, id)) {
            _ = caller.send(reply);
        }
    }
}

/// Cleans up after a call that is dropped halfway.
struct Waiting<'a> {
    peers: &'a Peers,
    key: (NodeId, Stamp),
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.peers.waiting.lock().remove(&self.key);
    }
}
