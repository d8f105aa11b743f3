//! Reaching a node: at its address if it has one, and through every relay at once if that does not work soon.
//! A certificate, not the way there, says who answers.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tenure_lease::NodeId;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::link::HANDSHAKE_WITHIN;
use super::relay::{self, Desk, Ring};
use super::tls::{Tls, server_name};
use super::wire::{Lane, Wire};

/// So that nodes which can reach each other seldom end up on a relay.
const HEAD_START: Duration = Duration::from_millis(100);

/// Less than the kernel waits to repeat a SYN. Otherwise all the dials of a blip would get through together at its
/// end.
const RELAY_ANSWERS_WITHIN: Duration = Duration::from_millis(900);

type Turns = Arc<tokio::sync::Mutex<()>>;

pub struct Dialer {
    me: NodeId,
    pub tls: watch::Receiver<Tls>,
    /// The other nodes that are relays, and their addresses.
    pub relays: Mutex<BTreeMap<NodeId, String>>,
    /// If this node is one.
    pub desk: OnceLock<Desk>,
    names: Mutex<BTreeMap<NodeId, Arc<Name>>>,
    /// By relay, and the node that is called.
    calls: Mutex<BTreeMap<(NodeId, NodeId, Lane), Turns>>,
}

struct Name {
    /// A lookup blocks a thread, for long if the resolver is down.
    lookups: Semaphore,
    last_resolved: Mutex<Vec<SocketAddr>>,
}

impl Dialer {
    pub fn new(me: NodeId, tls: watch::Receiver<Tls>) -> Self {
        Self {
            me,
            calls: Mutex::default(),
            tls,
            relays: Mutex::default(),
            desk: OnceLock::new(),
            names: Mutex::default(),
        }
    }

    /// `address` is empty for a node that has none.
    pub async fn connect(
        &self,
        (node, address): (NodeId, &str),
        connector: &TlsConnector,
        lane: Lane,
    ) -> anyhow::Result<TlsStream<Wire>> {
        let secure = |wire| async { anyhow::Ok(connector.connect(server_name(node)?, lane.equip(wire)).await?) };
        let mut relays = self.relays.lock().clone();
        let is_relay = relays.remove(&node).is_some();
        let connecting = async {
            let (mut attempts, mut failures) = (FuturesUnordered::new(), Vec::new());
            if !address.is_empty() {
                attempts.push(self.directly(node, address, HANDSHAKE_WITHIN, &secure).boxed());
                match timeout(HEAD_START, attempts.select_next_some()).await {
                    Ok(Ok(stream)) => return Ok(stream),
                    Ok(Err(error)) => failures.push(format!("{error:#}")),
                    Err(_) => {}
                }
            }
            for (relay, address) in relays.into_iter().filter(|_| !is_relay) {
                let secure = &secure;
                let attempt = async move {
                    let through = self.call((relay, &address), node, lane, secure).await;
                    through.with_context(|| format!("through the relay at {address}"))
                };
                attempts.push(attempt.boxed());
            }
            if let Some(desk) = self.desk.get().filter(|_| !is_relay) {
                attempts.push(async { secure(desk.summon(node, lane).await?).await }.boxed());
            }
            while let Some(outcome) = attempts.next().await {
                match outcome {
                    Ok(stream) => return Ok(stream),
                    Err(error) => failures.push(format!("{error:#}")),
                }
            }
            ensure!(!failures.is_empty(), "it has no address, and this node knows of no relay");
            failures.sort();
            bail!(failures.join("; "))
        };
        timeout(HANDSHAKE_WITHIN, connecting).await.map_err(|_| anyhow!("no answer"))?
    }

    /// Returns a wire whose other end is whoever asked the relay for this node.
    pub async fn answer(&self, relay: NodeId, ring: &Ring) -> anyhow::Result<Wire> {
        let answering = async {
            let wire = self.reach_relay(relay, &ring.address).await?;
            relay::answer(self.meet_relay(relay, wire, ring.lane).await?, ring).await
        };
        timeout(HANDSHAKE_WITHIN, answering).await?
    }

    /// Each call costs three handshakes. If dials came faster than those are made, none would ever finish.
    async fn call<T, Securing: Future<Output = anyhow::Result<T>>>(
        &self,
        (relay, address): (NodeId, &str),
        node: NodeId,
        lane: Lane,
        secure: &impl Fn(Wire) -> Securing,
    ) -> anyhow::Result<T> {
        let wire = self.reach_relay(relay, address).await?;
        if lane == Lane::Control && self.me > node {
            // Both ends of a broken link dial, and one is enough.
            sleep(2 * HEAD_START).await;
        }
        let calls = self.calls.lock().entry((relay, node, lane)).or_default().clone();
        let _turn = timeout(RELAY_ANSWERS_WITHIN, calls.lock()).await;
        secure(relay::call(self.meet_relay(relay, wire, lane).await?, node).await?).await
    }

    async fn reach_relay(&self, relay: NodeId, address: &str) -> anyhow::Result<Wire> {
        self.directly(relay, address, RELAY_ANSWERS_WITHIN, &|wire| async { Ok(wire) }).await
    }

    async fn meet_relay(&self, relay: NodeId, wire: Wire, lane: Lane) -> anyhow::Result<Wire> {
        let connector = self.tls.borrow().to_relay(lane).clone();
        Ok(Box::new(connector.connect(server_name(relay)?, lane.equip(wire)).await?))
    }

    /// Tries all of the name's addresses at once.
    async fn directly<T, Securing: Future<Output = anyhow::Result<T>>>(
        &self,
        node: NodeId,
        address: &str,
        patience: Duration,
        secure: &impl Fn(Wire) -> Securing,
    ) -> anyhow::Result<T> {
        let mut attempts = Vec::new();
        for socket in self.resolve(node, address).await? {
            attempts.push(Box::pin(async move {
                let stream =
                    timeout(patience, TcpStream::connect(socket)).await.map_err(|_| anyhow!("no answer"))??;
                stream.set_nodelay(true)?;
                secure(Box::new(stream)).await
            }));
        }
        ensure!(!attempts.is_empty(), "the name has no address");
        Ok(futures::future::select_ok(attempts).await?.0)
    }

    /// While the resolver fails, the last addresses are still tried.
    async fn resolve(&self, node: NodeId, address: &str) -> anyhow::Result<Vec<SocketAddr>> {
        if let Ok(socket) = address.parse() {
            return Ok(vec![socket]);
        }
        let new = || Arc::new(Name { lookups: Semaphore::new(1), last_resolved: Mutex::default() });
        let (name, address) = (self.names.lock().entry(node).or_insert_with(new).clone(), address.to_owned());
        let turn = match name.lookups.try_acquire() {
            Ok(turn) => turn,
            // The blip that cut the link may have swallowed the last lookup too, for seconds.
            Err(_) if !name.last_resolved.lock().is_empty() => return Ok(name.last_resolved.lock().clone()),
            Err(_) => name.lookups.acquire().await?,
        };
        turn.forget();
        // In a task of its own, which keeps the turn even if this dial is given up.
        let lookup = tokio::spawn(async move {
            let resolved = tokio::net::lookup_host(&address).await;
            let mut last = name.last_resolved.lock();
            name.lookups.add_permits(1);
            match resolved {
                Ok(sockets) => *last = sockets.collect(),
                Err(error) if last.is_empty() => return Err(error).context("the name does not resolve"),
                Err(error) => tracing::debug!(%node, address, %error, "dialling where the name last pointed"),
            }
            Ok(last.clone())
        });
        lookup.await?
    }
}
