//! The real network: one TLS connection per peer, shared by all groups and written in batches.
//!
//! Either side may dial, and each sends on the newest connection that it has. An older one is still read until
//! it falls silent, because after two crossing dials it may be the newest that the other side has.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tenure_lease::NodeId;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SetOnce, mpsc, watch};
use tokio::time::timeout;
use tokio_rustls::TlsStream;
use tokio_util::codec::{Framed, LengthDelimitedCodec};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::greeting::{self, Disowned, LARGEST_GREETING, Refused};
use super::lineage::{Lineage, Run};
use super::tls::{Tls, server_name};
use super::{Inbox, Network};

/// A snapshot travels as one message.
const LARGEST_MESSAGE: usize = 64 << 20;
const QUEUED_MESSAGES: usize = 16_384;
pub const HANDSHAKE_WITHIN: Duration = Duration::from_secs(3);
const WRITE_WITHIN: Duration = Duration::from_secs(10);
/// Long enough for a large message that was under way to arrive.
const REPLACED_LINK_LINGERS: Duration = WRITE_WITHIN;

pub type Connection = Framed<TlsStream<TcpStream>, LengthDelimitedCodec>;

pub fn frame(stream: impl Into<TlsStream<TcpStream>>, largest: usize) -> Connection {
    LengthDelimitedCodec::builder().max_frame_length(largest).new_framed(stream.into())
}

pub async fn send_one(connection: &mut Connection, message: &impl Serialize) -> anyhow::Result<()> {
    Ok(connection.send(Bytes::from(tenure_raft_store::encode(message)?)).await?)
}

pub async fn receive_one<T: DeserializeOwned>(connection: &mut Connection) -> anyhow::Result<T> {
    Ok(tenure_raft_store::decode(&connection.next().await.context("the connection was closed")??)?)
}

pub struct Links {
    this: Weak<Self>,
    tls: watch::Receiver<Tls>,
    /// Cancelled to end the links that exist at the time.
    era: Mutex<CancellationToken>,
    pub lineage: Lineage,
    /// Once set, nothing is sent or delivered.
    pub disowned: SetOnce<Disowned>,
    inbox: OnceLock<Weak<dyn Inbox>>,
    peers: Mutex<BTreeMap<NodeId, Peer>>,
}

struct Peer {
    /// The newest connection's queue, and what tells that connection when it has been replaced.
    link: Option<(mpsc::Sender<Bytes>, DropGuard)>,
    dials: CancellationToken,
    /// A lookup blocks a thread, for long if the resolver is down.
    lookups: Arc<Semaphore>,
    last_resolved: Vec<SocketAddr>,
    /// Logged only when it changes.
    last_error: String,
}

impl Default for Peer {
    fn default() -> Self {
        Self {
            link: None,
            dials: CancellationToken::new(),
            lookups: Arc::new(Semaphore::new(1)),
            last_resolved: Vec::new(),
            last_error: String::new(),
        }
    }
}

impl Links {
    pub fn new(tls: watch::Receiver<Tls>, lineage: Lineage) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            tls,
            lineage,
            era: Mutex::default(),
            disowned: SetOnce::new(),
            inbox: OnceLock::new(),
            peers: Mutex::default(),
        })
    }

    pub fn deliver_to(&self, inbox: Weak<dyn Inbox>) {
        self.inbox.get_or_init(|| inbox);
    }

    fn inbox(&self) -> anyhow::Result<Arc<dyn Inbox>> {
        self.inbox.get().and_then(Weak::upgrade).context("the agent is not running")
    }

    /// For when the CA that vouched for the present links is no longer trusted. There is time to replace them.
    pub fn close_all_soon(&self) {
        std::mem::take(&mut *self.era.lock()).cancel();
    }

    /// Serves a connection that `node` dialled, until it ends. `stranger` is dropped once the node is accepted.
    pub async fn accept(
        &self,
        node: NodeId,
        stream: impl Into<TlsStream<TcpStream>>,
        from: SocketAddr,
        stranger: impl Send,
    ) {
        match timeout(HANDSHAKE_WITHIN, self.greet(node, stream)).await {
            Ok(Ok(link)) => {
                drop(stranger);
                self.carry(node, link).await;
            }
            Ok(Err(error)) if error.is::<Refused>() => self.failed(node, &from.to_string(), &error),
            // Of two crossing dials, one is given up halfway.
            Ok(Err(error)) => tracing::debug!(%node, %from, %error, "a greeting failed"),
            Err(_) => tracing::debug!(%node, %from, "a node dialled and then said nothing"),
        }
    }

    /// While the resolver fails, the last addresses are still tried. A certificate, not an address, says who answers.
    async fn resolve(&self, node: NodeId, address: &str) -> anyhow::Result<Vec<SocketAddr>> {
        let resolved = tokio::net::lookup_host(address).await;
        let mut peers = self.peers.lock();
        let peer = peers.entry(node).or_default();
        match resolved {
            Ok(sockets) => peer.last_resolved = sockets.collect(),
            Err(error) if peer.last_resolved.is_empty() => return Err(error).context("the name does not resolve"),
            Err(error) => tracing::debug!(%node, address, %error, "dialling where the name last pointed"),
        }
        Ok(peer.last_resolved.clone())
    }

    async fn connect(&self, node: NodeId, address: SocketAddr) -> anyhow::Result<(Connection, Run)> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let connector = self.tls.borrow().connector.clone();
        self.greet(node, connector.connect(server_name(node)?, stream).await?).await
    }

    async fn greet(&self, node: NodeId, stream: impl Into<TlsStream<TcpStream>>) -> anyhow::Result<(Connection, Run)> {
        let mut connection = frame(stream, LARGEST_GREETING);
        if self.inbox()?.is_removed(node) {
            return greeting::turn_away(&mut connection).await;
        }
        let shown = self.lineage.last_seen(node);
        let run = greeting::exchange(&mut connection, &self.lineage, shown).await?.inspect_err(|&why| {
            _ = self.disowned.set(why);
        })?;
        ensure!(self.lineage.follow(node, run, shown), Refused::SecondAgent);
        connection.codec_mut().set_max_frame_length(LARGEST_MESSAGE);
        Ok((connection, run))
    }

    async fn carry(&self, node: NodeId, (connection, run): (Connection, Run)) {
        if let Err(error) = self.carry_messages(node, run, connection).await {
            tracing::debug!(%node, error = format!("{error:#}"), "a link ended");
            self.lineage.hung_up(node, run);
        }
    }

    /// Each frame is the sender's mark, and then a message.
    async fn carry_messages(&self, node: NodeId, run: Run, connection: Connection) -> anyhow::Result<()> {
        let (queue, mut queued) = mpsc::channel::<Bytes>(QUEUED_MESSAGES);
        let replaced = CancellationToken::new();
        {
            let mut peers = self.peers.lock();
            let peer = peers.entry(node).or_default();
            peer.link = Some((queue, replaced.clone().drop_guard()));
            std::mem::take(&mut peer.dials).cancel();
            if !std::mem::take(&mut peer.last_error).is_empty() {
                tracing::info!(%node, "connected");
            }
        }
        let inbox = self.inbox()?;
        inbox.connected(node);

        let era = self.era.lock().clone();
        let outlived = async {
            era.cancelled().await;
            tokio::time::sleep(HANDSHAKE_WITHIN).await;
        };
        let (mut writer, mut reader) = connection.split();
        let writing = async {
            let mut batch = Vec::new();
            while queued.recv_many(&mut batch, QUEUED_MESSAGES).await > 0 {
                let mark = self.lineage.mark().to_be_bytes();
                let frames = batch.drain(..).map(|message| Ok(Bytes::from([&mark[..], &message].concat())));
                let mut messages = futures::stream::iter(frames);
                timeout(WRITE_WITHIN, writer.send_all(&mut messages)).await??;
            }
            std::future::pending().await
        };
        let reading = async {
            loop {
                let lingered = async {
                    replaced.cancelled().await;
                    tokio::time::sleep(REPLACED_LINK_LINGERS).await;
                };
                let frame = tokio::select! {
                    biased;
                    frame = reader.next() => frame.context("the peer hung up")??,
                    () = lingered => return Ok(()),
                };
                let (mark, message) = frame.split_first_chunk().context("a frame is too short")?;
                ensure!(self.lineage.heard(node, run, u64::from_be_bytes(*mark)), "the node has a newer agent");
                inbox.clone().deliver(node, message);
            }
        };
        tokio::select! {
            biased;
            why = self.disowned.wait() => bail!(*why),
            () = outlived => Ok(()),
            ended = writing => ended,
            ended = reading => ended,
        }
    }

    fn failed(&self, node: NodeId, address: &str, error: &anyhow::Error) {
        let error = format!("{error:#}");
        let mut peers = self.peers.lock();
        let peer = peers.entry(node).or_default();
        if peer.last_error != error {
            tracing::warn!(%node, address, error, "cannot connect");
            peer.last_error = error;
        }
    }
}

impl Network for Links {
    fn send(&self, to: NodeId, message: Bytes) -> bool {
        let peers = self.peers.lock();
        peers.get(&to).and_then(|peer| peer.link.as_ref()).is_some_and(|(queue, _)| queue.try_send(message).is_ok())
    }

    fn dial(&self, to: NodeId, address: &str) {
        let (cancelled, lookup, last_resolved) = {
            let mut peers = self.peers.lock();
            let peer = peers.entry(to).or_default();
            (peer.dials.clone(), peer.lookups.clone().try_acquire_owned(), peer.last_resolved.clone())
        };
        let (Some(links), address) = (self.this.upgrade(), address.to_owned()) else { return };
        tokio::spawn(async move {
            let resolved = match lookup {
                Ok(_turn) => links.resolve(to, &address).await,
                // The blip that cut the link may have swallowed the last lookup too, for seconds.
                Err(_) if !last_resolved.is_empty() => Ok(last_resolved),
                Err(_) => return,
            };
            let connecting = async {
                let attempts: Vec<_> =
                    resolved?.into_iter().map(|socket| Box::pin(links.connect(to, socket))).collect();
                ensure!(!attempts.is_empty(), "the name has no address");
                let first = timeout(HANDSHAKE_WITHIN, futures::future::select_ok(attempts)).await;
                Ok(first.map_err(|_| anyhow!("no answer"))??.0)
            };
            match cancelled.run_until_cancelled(connecting).await {
                Some(Ok(connection)) => links.carry(to, connection).await,
                Some(Err(error)) => links.failed(to, &address, &error),
                None => {}
            }
        });
    }
}
