//! The node's one TCP port, and the connections that come through relays. TLS's protocol negotiation says what
//! each is for, and so which threads serve it.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustls::server::Acceptor;
use tenure_lease::NodeId;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::StartHandshake;
use tokio_util::sync::CancellationToken;

use super::notary::{Caller, Notary};
use super::petition::{LARGEST_PETITION, LARGEST_PETITION_OF_A_NODE};
use super::strangers::{Stranger, Strangers};
use super::threads::{Threads, move_socket};
use crate::api::RemoteApi;
use crate::peer::Inbox;
use crate::peer::link::{HANDSHAKE_WITHIN, Links, frame};
use crate::peer::relay::Ring;
use crate::peer::tls::{Purpose, node_of};
use crate::peer::wire::Wire;
use crate::route::Gate;

const TICKETS_REMEMBERED: usize = 256;

pub struct Port {
    pub links: Arc<Links>,
    pub notary: Arc<Notary>,
    pub api: RemoteApi,
    pub gate: Arc<Gate>,
    pub threads: Threads,
}

/// A connection that has yet to say who it is.
struct Visit {
    from: SocketAddr,
    stranger: Stranger,
    deadline: Instant,
}

impl Port {
    /// A node with no address has no `listener`.
    pub async fn serve(self, listener: Option<TcpListener>, mut rings: mpsc::Receiver<(NodeId, Ring)>) -> ! {
        let (port, strangers) = (Arc::new(self), Strangers::default());
        let enter = |from: SocketAddr| {
            let (stranger, evicted) = strangers.enter(from.ip());
            (Visit { from, stranger, deadline: Instant::now() + HANDSHAKE_WITHIN }, evicted)
        };
        let mut answered = VecDeque::new();
        loop {
            tokio::select! {
                Some(accepted) = async { Some(listener.as_ref()?.accept().await) } => match accepted {
                    Ok((stream, from)) => {
                        let (visit, evicted) = enter(from);
                        tokio::spawn(attend(from, evicted.clone(), port.clone().sort(stream, visit, evicted)));
                    }
                    Err(error) => {
                        tracing::error!(%error, "cannot accept a connection");
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                },
                Some((relay, ring)) = rings.recv() => {
                    // After a blip it comes over the new link, and later over the old one too.
                    if answered.contains(&ring.ticket) {
                        continue;
                    }
                    answered.truncate(TICKETS_REMEMBERED);
                    answered.push_front(ring.ticket);
                    // Only nodes can call through a relay, and where from is the relay's to know.
                    let (visit, evicted) = enter((Ipv4Addr::UNSPECIFIED, 0).into());
                    let threads = port.threads.of(ring.lane);
                    threads.spawn(attend(visit.from, evicted, port.clone().answer(relay, ring, visit)));
                }
            }
        }
    }

    /// Reads no more than the client's hello, so that even the handshake is done by the right threads.
    async fn sort(self: Arc<Self>, stream: TcpStream, visit: Visit, evicted: CancellationToken) -> anyhow::Result<()> {
        stream.set_nodelay(true)?;
        let mut start = timeout_at(visit.deadline, LazyConfigAcceptor::new(Acceptor::default(), stream)).await??;
        let purpose = Purpose::of(start.client_hello().alpn().and_then(|mut offered| offered.next()));
        let threads = purpose.lane().map_or(&self.threads.api, |lane| self.threads.of(lane)).clone();
        move_socket(&mut start.io, &threads)?;
        let start = StartHandshake::from_parts(start.accepted, Box::new(start.io) as Wire);
        threads.spawn(attend(visit.from, evicted, async move { self.serve_one(start, purpose, visit).await }));
        Ok(())
    }

    async fn answer(self: Arc<Self>, relay: NodeId, ring: Ring, visit: Visit) -> anyhow::Result<()> {
        let wire = self.links.dialer.answer(relay, &ring).await?;
        let start = timeout_at(visit.deadline, LazyConfigAcceptor::new(Acceptor::default(), wire)).await??;
        let purpose = Purpose::of(start.client_hello().alpn().and_then(|mut offered| offered.next()));
        ensure!(purpose.lane() == Some(ring.lane), "a connection for {purpose:?} came in the wrong lane");
        self.serve_one(start, purpose, visit).await
    }

    async fn serve_one(&self, mut start: StartHandshake<Wire>, purpose: Purpose, visit: Visit) -> anyhow::Result<()> {
        let Visit { from, stranger, deadline } = visit;
        if let Some(lane) = purpose.lane() {
            start.io = lane.equip(start.io);
        }
        let secret = self.notary.secret.as_ref().filter(|_| purpose == Purpose::Enroll);
        let acceptor = secret.map_or_else(|| self.notary.credentials.tls().acceptor, |it| it.0.acceptor.clone());
        let config = acceptor.config().clone();
        let stream = timeout_at(deadline, start.into_stream(config)).await??;
        let (_, session) = stream.get_ref();
        ensure!(Purpose::of(session.alpn_protocol()) == purpose, "the caller offered several protocols");
        let caller = session.peer_certificates().and_then(<[_]>::first).and_then(node_of);
        let node = caller.as_ref().map(|(node, _)| *node).context("no node's certificate");
        let member = |node: anyhow::Result<NodeId>| {
            node.and_then(|node| (!self.notary.agent.is_removed(node)).then_some(node).context("it has been removed"))
        };
        match purpose {
            Purpose::Peer => {
                self.links.accept(node?, stream, from, stranger).await;
                Ok(())
            }
            Purpose::Petition => {
                let largest = if caller.is_some() { LARGEST_PETITION_OF_A_NODE } else { LARGEST_PETITION };
                self.notary.serve(caller.map(|(node, key)| Caller { node, key }), frame(stream, largest)).await
            }
            Purpose::Enroll => {
                secret.context("this node has no secret")?.serve(stream, |request| self.notary.sponsor(request)).await
            }
            Purpose::Relay(lane) => {
                let (node, desk) = (member(node)?, self.links.dialer.desk.get().context("this node is no relay")?);
                drop(stranger);
                desk.serve(node, Box::new(stream), lane).await
            }
            Purpose::Route => {
                let node = member(node)?;
                drop(stranger);
                tokio::select! { ended = self.gate.serve(node, stream) => ended, () = self.links.outlived() => Ok(()) }
            }
            Purpose::Api => self.api.serve(stream, stranger).await,
        }
    }
}

async fn attend(from: SocketAddr, evicted: CancellationToken, serving: impl Future<Output = anyhow::Result<()>>) {
    if let Some(Err(error)) = evicted.run_until_cancelled(serving).await {
        tracing::debug!(%from, error = format!("{error:#}"), "a connection ended");
    }
}
