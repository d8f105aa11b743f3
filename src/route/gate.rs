//! The holder's end of a route. It believes nothing that an ingress says but which policy it wants.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use http::{Request, Response};
use parking_lot::Mutex;
use tenure_lease::settings::Endpoint;
use tenure_lease::traffic::Miss;
use tenure_lease::{GroupId, NodeId};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::Budget;
use super::protocol::{Ask, DEAD_AFTER, LARGEST_FRAME, STREAM_WINDOW, TRUNK_WINDOW, status_of};
use super::pump::{Backlog, Broken, Observer, Stream, pump, reset};
use crate::agent::{Agent, Opening, Pass};
use crate::catalog::{MAX_POLICIES, Published};
use crate::peer::wire::{Duplex, Heard};
use crate::runtime::Inlet;

/// A copy whose backlog is full drops the SYN, and the next would come only after a second.
const CONNECT_WITHIN: Duration = Duration::from_millis(500);

pub struct Gate {
    agent: Arc<Agent>,
    budget: Budget,
    places: Semaphore,
    inlets: Mutex<BTreeMap<GroupId, KnownInlet>>,
}

/// The way to a port of one run of a copy.
struct KnownInlet {
    run: Weak<Opening>,
    port: u16,
    inlet: Arc<Inlet>,
}

struct Fence<'a>(&'a Agent, &'a Pass);

impl Observer for Fence<'_> {
    const HALF_CLOSED_FOR: Duration = Duration::from_secs(60);

    fn may_write(&self) -> bool {
        self.1.is_live(self.0.now())
    }
}

impl Gate {
    pub fn new(agent: Arc<Agent>, budget: Budget) -> Arc<Self> {
        Arc::new(Self { agent, budget, places: Semaphore::new(budget.connections), inlets: Mutex::default() })
    }

    /// Serves a trunk until it ends.
    pub async fn serve(self: &Arc<Self>, ingress: NodeId, stream: impl Duplex + 'static) -> anyhow::Result<()> {
        let (wire, heard) = Heard::on(stream);
        let streams = 2 * self.budget.connections + MAX_POLICIES;
        let backlog = Backlog::default();
        let serving = async {
            let mut trunk = h2::server::Builder::new()
                .initial_window_size(STREAM_WINDOW)
                .initial_connection_window_size(TRUNK_WINDOW)
                .max_frame_size(LARGEST_FRAME)
                .max_header_list_size(1024)
                .max_concurrent_streams(streams as u32)
                // Clients that hang up by the thousand are no fault of the trunk, which others share.
                .max_pending_accept_reset_streams(streams)
                .max_local_error_reset_streams(None)
                .handshake(wire)
                .await?;
            while let Some((request, reply)) = trunk.accept().await.transpose()? {
                tokio::spawn(self.clone().answer(ingress, backlog.clone(), request, reply));
            }
            Ok(())
        };
        tokio::select! { biased; ended = serving => ended, () = heard.until_silent_for(DEAD_AFTER) => Ok(()) }
    }

    /// `None` unless `ingress` is one of the route's.
    fn route(&self, group: GroupId, ingress: NodeId) -> Option<Arc<Published>> {
        self.agent.read_catalog(|catalog| {
            let name = &catalog.nodes().get(&ingress)?.name;
            catalog.routes().get(group).filter(|it| it.route.ingress.contains(name)).cloned()
        })
    }

    async fn answer(
        self: Arc<Self>,
        ingress: NodeId,
        backlog: Backlog,
        request: Request<RecvStream>,
        mut reply: SendResponse<Bytes>,
    ) {
        let asked = Ask::read(&request).and_then(|(ask, group)| Some((ask, group, self.route(group, ingress)?)));
        let from = request.into_body();
        let missed = match asked {
            Some((Ask::Connect, group, published)) => {
                self.carry(group, &published, (from, backlog), &mut reply).await.err()
            }
            Some((Ask::Offers, group, _)) => {
                _ = Box::pin(self.tell_offers(group, &mut reply)).await;
                None
            }
            None => Some(Miss::Closed),
        };
        if let Some(miss) = missed {
            let mut response = Response::new(());
            *response.status_mut() = status_of(miss);
            _ = reply.send_response(response, true);
        }
    }

    async fn tell_offers(&self, group: GroupId, reply: &mut SendResponse<Bytes>) -> anyhow::Result<()> {
        let (mut to, mut door) = (reply.send_response(Response::new(()), false)?, self.agent.door(group).watch());
        loop {
            let offer = door.borrow_and_update().offer(self.agent.now());
            to.send_data(format!("{}\n", serde_json::to_string(&offer)?).into(), false)?;
            tokio::select! {
                changed = door.changed() => changed?,
                _ = poll_fn(|context| to.poll_reset(context)) => return Ok(()),
            }
        }
    }

    /// Fails only before anything has been admitted.
    async fn carry(
        &self,
        group: GroupId,
        Published { route, .. }: &Published,
        (from, backlog): (RecvStream, Backlog),
        reply: &mut SendResponse<Bytes>,
    ) -> Result<(), Miss> {
        let _place = self.places.try_acquire().or(Err(Miss::Full))?;
        let admission = self.agent.door(group).admit(route.max_connections, self.agent.now())?;
        let (opening, pass) = (&admission.opening, &*admission.opening.pass);
        let connected = Box::pin(timeout(CONNECT_WITHIN, self.connect(group, opening, route.port))).await;
        let mut socket = connected.context("no answer").flatten().map_err(|error| {
            tracing::debug!(policy = opening.copy.policy, error = format!("{error:#}"), "cannot reach the copy");
            Miss::Failed
        })?;
        let fence = Fence(&self.agent, pass);
        if !fence.may_write() {
            return Err(Miss::Closed);
        }
        let Ok(to) = reply.send_response(Response::new(()), false) else { return Ok(()) };
        let carried = tokio::select! {
            biased;
            () = pass.ended() => {
                reply.send_reset(h2::Reason::CANCEL);
                Err(Broken::Forbidden)
            }
            carried = pump(&mut socket, Stream { to, from, backlog }, &fence) => carried,
        };
        if carried.is_err() {
            reset(socket);
        }
        Ok(())
    }

    async fn connect(&self, group: GroupId, opening: &Arc<Opening>, port: u16) -> anyhow::Result<TcpStream> {
        let run = Arc::downgrade(opening);
        let known = self
            .inlets
            .lock()
            .get(&group)
            .filter(|it| it.run.ptr_eq(&run) && it.port == port)
            .map(|it| it.inlet.clone());
        let inlet = match known {
            Some(inlet) => inlet,
            None => {
                let finding = self.agent.runtime(&opening.copy)?.inlet(&opening.copy, Endpoint { address: None, port });
                let inlet = Arc::new(finding.await?);
                let mut inlets = self.inlets.lock();
                inlets.retain(|_, known| known.run.strong_count() > 0);
                inlets.insert(group, KnownInlet { run, port, inlet: inlet.clone() });
                inlet
            }
        };
        let socket = inlet.connect()?.await?;
        socket.set_nodelay(true)?;
        Ok(socket)
    }
}
