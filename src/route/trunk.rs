//! An ingress node's connection to one other node, for all routes. It is made before it is needed.
//!
//! One that falls silent gets no new connections, and another is dialled. Those that it has are kept for longer,
//! since a blip must not cut them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use h2::Ping;
use h2::client::SendRequest;
use tenure_lease::traffic::Miss;
use tenure_lease::{GroupId, NodeId};
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::protocol::{Ask, DEAD_AFTER, LARGEST_FRAME, STREAM_WINDOW, TRUNK_WINDOW, miss_of};
use super::pump::{Backlog, Stream};
use crate::agent::Agent;
use crate::peer::dial::Dialer;
use crate::peer::wire::{Heard, Lane};

const PING_EVERY: Duration = Duration::from_millis(200);
const SILENT_AFTER: Duration = Duration::from_secs(1);
const REDIAL_EVERY: Duration = Duration::from_millis(200);

pub struct Trunk {
    line: watch::Receiver<Option<Line>>,
    _keeper: AbortOnDropHandle<()>,
}

/// A connection, for as long as it has answered without a break.
#[derive(Clone)]
pub struct Line {
    requests: SendRequest<Bytes>,
    backlog: Backlog,
    lost: CancellationToken,
    spent: CancellationToken,
}

#[derive(Clone)]
struct Connection {
    requests: SendRequest<Bytes>,
    backlog: Backlog,
    heard: Heard,
    ended: CancellationToken,
}

impl Trunk {
    /// `gate` serves a trunk to this very node, which needs no network.
    pub fn new(agent: Arc<Agent>, dialer: Arc<Dialer>, gate: Arc<super::Gate>, node: NodeId) -> Self {
        let (sender, line) = watch::channel(None);
        let keeper = Keeper { agent, dialer, gate, node };
        Self { line, _keeper: AbortOnDropHandle::new(tokio::spawn(async move { keeper.keep(sender).await })) }
    }

    pub fn line(&self) -> Option<Line> {
        self.line.borrow().clone()
    }

    pub async fn until_up(&self) -> Line {
        match self.line.clone().wait_for(Option::is_some).await.map(|line| line.clone()) {
            Ok(Some(line)) => line,
            _ => std::future::pending().await,
        }
    }
}

impl Line {
    pub async fn lost(&self) {
        self.lost.cancelled().await;
    }

    pub async fn open(&self, ask: Ask, group: GroupId) -> Result<Stream, Miss> {
        let opening = async {
            let request = ask.request(group)?;
            let sent = async { self.requests.clone().ready().await?.send_request(request, false) }.await;
            // One that has used up its stream ids still answers pings.
            let (response, to) = sent.inspect_err(|_| self.spent.cancel())?;
            anyhow::Ok((response.await?, to))
        };
        let (response, to) = self.lost.run_until_cancelled(opening).await.and_then(Result::ok).ok_or(Miss::Failed)?;
        if response.status().is_success() {
            Ok(Stream { to, from: response.into_body(), backlog: self.backlog.clone() })
        } else {
            Err(miss_of(response.status()))
        }
    }
}

struct Keeper {
    agent: Arc<Agent>,
    dialer: Arc<Dialer>,
    gate: Arc<super::Gate>,
    node: NodeId,
}

impl Keeper {
    async fn keep(&self, line: watch::Sender<Option<Line>>) {
        let mut silent = None;
        loop {
            let connection = self.find(silent.take()).await;
            let lost = CancellationToken::new();
            line.send_replace(Some(Line {
                requests: connection.requests.clone(),
                backlog: connection.backlog.clone(),
                lost: lost.clone(),
                spent: connection.ended.clone(),
            }));
            connection.ended.run_until_cancelled(connection.heard.until_silent_for(SILENT_AFTER)).await;
            line.send_replace(None);
            lost.cancel();
            tracing::info!(node = %self.node, "a node of a route has stopped answering");
            silent = Some(connection);
        }
    }

    /// A new connection, or the old one if that speaks again first.
    async fn find(&self, old: Option<Connection>) -> Connection {
        let (mut dials, mut ticks) = (FuturesUnordered::new(), interval(REDIAL_EVERY));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        if old.as_ref().is_some_and(|old| old.ended.is_cancelled()) {
            // A node that hangs up on every connection must not be dialled without a pause.
            ticks.reset_after(REDIAL_EVERY / 4);
        }
        loop {
            tokio::select! {
                Some(dialled) = dials.next() => match dialled {
                    Ok(connection) => return connection,
                    Err::<_, anyhow::Error>(error) => tracing::debug!(node = %self.node, error = format!("{error:#}"), "cannot make a trunk"),
                },
                _ = ticks.tick() => match &old {
                    Some(old) if !old.ended.is_cancelled() && old.heard.silence() < SILENT_AFTER => return old.clone(),
                    _ => dials.push(self.dial()),
                },
            }
        }
    }

    async fn dial(&self) -> anyhow::Result<Connection> {
        let node = self.node;
        let (wire, heard) = if node == self.agent.me().id {
            let ((near, far), gate) = (tokio::io::duplex(LARGEST_FRAME as usize), self.gate.clone());
            tokio::spawn(async move { gate.serve(node, far).await });
            Heard::on(near)
        } else {
            let address = self.agent.read_catalog(|catalog| Some(catalog.nodes().get(&node)?.address.clone()));
            let (address, connector) =
                (address.context("it has been removed")?, self.dialer.tls.borrow().router.clone());
            Heard::on(self.dialer.connect((node, &address), &connector, Lane::Traffic).await?)
        };
        let (requests, mut connection) = h2::client::Builder::new()
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(TRUNK_WINDOW)
            .max_frame_size(LARGEST_FRAME)
            .max_local_error_reset_streams(None)
            .enable_push(false)
            .handshake(wire)
            .await?;
        let mut pings = connection.ping_pong().context("the connection is new")?;
        let (ended, hearing) = (CancellationToken::new(), heard.clone());
        let pinging = async move {
            while pings.ping(Ping::opaque()).await.is_ok() {
                sleep(PING_EVERY).await;
            }
        };
        let running = ended.clone().drop_guard();
        // It ends by itself once it has no streams, and nobody can open more.
        tokio::spawn(async move {
            let (_running, _pinging) = (running, AbortOnDropHandle::new(tokio::spawn(pinging)));
            tokio::select! { biased; _ = connection => {} () = hearing.until_silent_for(DEAD_AFTER) => {} }
        });
        Ok(Connection { requests, backlog: Backlog::default(), heard, ended })
    }
}
