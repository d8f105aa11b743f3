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
use tokio::sync::{SetOnce, broadcast, mpsc};
use tokio::time::timeout;
use tokio_rustls::TlsStream;
use tokio_util::codec::{Framed, LengthDelimitedCodec};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::dial::Dialer;
use super::greeting::{self, Disowned, LARGEST_GREETING, Refused};
use super::lineage::{Lineage, Run};
use super::relay::Ring;
use super::wire::{Lane, Wire};
use super::{Inbox, Network};

/// A snapshot travels as one message.
const LARGEST_MESSAGE: usize = 64 << 20;
/// Begins a message that is for the link itself. MessagePack never uses this byte.
const RING: u8 = 0xc1;
const QUEUED_MESSAGES: usize = 16_384;
pub const HANDSHAKE_WITHIN: Duration = Duration::from_secs(3);
const WRITE_WITHIN: Duration = Duration::from_secs(10);
/// Long enough for a large message that was under way to arrive.
const REPLACED_LINK_LINGERS: Duration = WRITE_WITHIN;

pub type Connection = Framed<TlsStream<Wire>, LengthDelimitedCodec>;

pub fn frame(stream: impl Into<TlsStream<Wire>>, largest: usize) -> Connection {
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
    pub dialer: Arc<Dialer>,
    /// From relays.
    rings: mpsc::Sender<(NodeId, Ring)>,
    pub(super) new_links: broadcast::Sender<NodeId>,
    /// Cancelled to end the links that exist at the time.
    era: Mutex<CancellationToken>,
    pub lineage: Lineage,
    /// Once set, nothing is sent or delivered.
    pub disowned: SetOnce<Disowned>,
    inbox: OnceLock<Weak<dyn Inbox>>,
    peers: Mutex<BTreeMap<NodeId, Peer>>,
}

#[derive(Default)]
struct Peer {
    /// The newest connection's queue, and what tells that connection when it has been replaced.
    link: Option<(mpsc::Sender<Bytes>, DropGuard)>,
    dials: CancellationToken,
    /// Logged only when it changes.
    last_error: String,
}

impl Links {
    pub fn new(dialer: Arc<Dialer>, lineage: Lineage, rings: mpsc::Sender<(NodeId, Ring)>) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            dialer,
            rings,
            new_links: broadcast::Sender::new(64),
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

    /// Returns when a connection that is made now has to end.
    pub fn outlived(&self) -> impl Future<Output = ()> + use<> {
        let era = self.era.lock().clone();
        async move {
            era.cancelled().await;
            tokio::time::sleep(HANDSHAKE_WITHIN).await;
        }
    }

    /// Serves a connection that `node` dialled, until it ends. `stranger` is dropped once the node is accepted.
    pub async fn accept(
        &self,
        node: NodeId,
        stream: impl Into<TlsStream<Wire>>,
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

    async fn connect(&self, node: NodeId, address: &str) -> anyhow::Result<(Connection, Run)> {
        let connector = self.dialer.tls.borrow().connector.clone();
        // Only the way that won is greeted, or the peer might take one that was given up for the newest link.
        let stream = self.dialer.connect((node, address), &connector, Lane::Control).await?;
        timeout(HANDSHAKE_WITHIN, self.greet(node, stream)).await.map_err(|_| anyhow!("no answer"))?
    }

    /// False for want of a link.
    pub(super) fn ring(&self, node: NodeId, ring: &Ring) -> bool {
        tenure_raft_store::encode(ring).is_ok_and(|ring| self.send(node, [&[RING][..], &ring].concat().into()))
    }

    async fn greet(&self, node: NodeId, stream: impl Into<TlsStream<Wire>>) -> anyhow::Result<(Connection, Run)> {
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

        _ = self.new_links.send(node);

        let outlived = self.outlived();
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
                match message.split_first() {
                    Some((&RING, ring)) => _ = self.rings.try_send((node, tenure_raft_store::decode(ring)?)),
                    _ => inbox.clone().deliver(node, message),
                }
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
        // A relay could ring such a node only over the link that it lacks.
        if address.is_empty() && self.dialer.desk.get().is_some() {
            return;
        }
        let cancelled = self.peers.lock().entry(to).or_default().dials.clone();
        let (Some(links), address) = (self.this.upgrade(), address.to_owned()) else { return };
        tokio::spawn(async move {
            match cancelled.run_until_cancelled(links.connect(to, &address)).await {
                Some(Ok(connection)) => links.carry(to, connection).await,
                Some(Err(error)) => links.failed(to, &address, &error),
                None => {}
            }
        });
    }
}
