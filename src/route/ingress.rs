//! The client's end of a route: the I/O around [`Board`].

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tenure_lease::traffic::{Board, Call, Decision, Miss};
use tenure_lease::{GroupId, Moment, NodeId};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::protocol::Ask;
use super::pump::{Broken, Observer, pump, reset};
use super::trunk::Trunk;
use super::{Budget, Gate};
use crate::agent::Agent;
use crate::peer::dial::Dialer;

const TICK: Duration = Duration::from_millis(5);
/// For a gate that answers pings and nothing else.
const ADMITTED_WITHIN: Duration = Duration::from_secs(3);

pub struct Ingress {
    pub(super) agent: Arc<Agent>,
    dialer: Arc<Dialer>,
    gate: Arc<Gate>,
    pub(super) board: Mutex<Board<TcpStream>>,
    /// Each lives for as long as a route has its node.
    trunks: Mutex<BTreeMap<NodeId, Weak<Trunk>>>,
    has_waiting: Notify,
    pub(super) closing: CancellationToken,
    connections: TaskTracker,
}

/// Times a copy's first answer, and keeps a client's bytes from a holder that has been replaced.
struct Escort<'a> {
    ingress: &'a Ingress,
    place: (GroupId, NodeId),
    asked: OnceLock<Moment>,
    answered: OnceLock<()>,
}

impl Observer for Escort<'_> {
    fn may_send(&self) -> bool {
        self.asked.get_or_init(|| self.ingress.agent.now());
        !self.ingress.board.lock().is_superseded(self.place.0, self.place.1)
    }

    fn may_write(&self) -> bool {
        let Self { ingress, place: (group, node), asked, answered } = self;
        // A copy that speaks first shows nothing of its speed.
        answered.get_or_init(|| {
            if let Some(&asked) = asked.get() {
                ingress.board.lock().answered(*group, *node, ingress.agent.now().since(asked));
            }
        });
        true
    }
}

impl Ingress {
    pub fn new(agent: Arc<Agent>, dialer: Arc<Dialer>, gate: Arc<Gate>, budget: Budget) -> Arc<Self> {
        let board = Mutex::new(Board::new(budget.connections, budget.waiting));
        let (trunks, has_waiting, closing, connections) = Default::default();
        Arc::new(Self { agent, dialer, gate, board, trunks, has_waiting, closing, connections })
    }

    pub async fn run(self: Arc<Self>) {
        let ticking = async {
            loop {
                self.has_waiting.notified().await;
                sleep(TICK).await;
                self.change(Board::tick);
            }
        };
        self.agent.until_loaded().await;
        tokio::select! { never = ticking => never, never = self.follow_routes() => never }
    }

    /// Stops listening, and gives the connections up to `limit` to end.
    pub async fn drain(&self, limit: Duration) {
        self.closing.cancel();
        self.connections.close();
        _ = timeout(limit, self.connections.wait()).await;
    }

    pub(super) fn trunk(&self, node: NodeId) -> Arc<Trunk> {
        let mut trunks = self.trunks.lock();
        trunks.retain(|_, trunk| trunk.strong_count() > 0);
        trunks.get(&node).and_then(Weak::upgrade).unwrap_or_else(|| {
            let trunk = Arc::new(Trunk::new(self.agent.clone(), self.dialer.clone(), self.gate.clone(), node));
            trunks.insert(node, Arc::downgrade(&trunk));
            trunk
        })
    }

    /// Tells the board something, and does what it then decides.
    pub(super) fn change(self: &Arc<Self>, tell: impl FnOnce(&mut Board<TcpStream>, Moment)) {
        let mut board = self.board.lock();
        tell(&mut board, self.agent.now());
        while let Some(decision) = board.next_decision() {
            match decision {
                Decision::Try(call, node) => _ = self.connections.spawn(self.clone().forward(call, node)),
                Decision::Refuse(client, _) => reset(client),
            }
        }
        if board.has_waiting() {
            self.has_waiting.notify_one();
        }
    }

    async fn forward(self: Arc<Self>, call: Call<TcpStream>, node: NodeId) {
        let group = call.route;
        let line = self.trunks.lock().get(&node).and_then(Weak::upgrade).and_then(|trunk| trunk.line());
        let opening = async move { line.ok_or(Miss::Closed)?.open(Ask::Connect, group).await };
        let stream = match Box::pin(timeout(ADMITTED_WITHIN, opening)).await.unwrap_or(Err(Miss::Failed)) {
            Ok(stream) => stream,
            Err(miss) => return self.change(|board, now| board.missed(call, node, miss, now)),
        };
        self.change(|board, now| board.admitted(group, node, now));

        let (mut client, (asked, answered)) = (call.client, Default::default());
        let escort = Escort { ingress: &self, place: (group, node), asked, answered };
        let carried = pump(&mut client, stream, &escort).await;
        if carried.is_err() {
            reset(client);
        }
        // Many servers end a finished exchange with a reset, so only one that never answered counts as failed.
        let has_failed = carried == Err(Broken::Stream) && escort.answered.get().is_none();
        self.change(|board, now| board.ended(group, node, has_failed, now));
    }
}
