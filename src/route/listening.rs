//! Keeping an ingress node's ports and offers what the catalog's routes call for.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use rustix::net::sockopt;
use tenure_lease::settings::Listen;
use tenure_lease::{GroupId, NodeId};
use tokio::net::TcpListener;
use tokio::time::sleep;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;
use tokio_util::task::AbortOnDropHandle;

use super::protocol::Ask;
use super::pump::Stream;
use super::trunk::Line;
use super::{Ingress, accept};
use crate::catalog::Published;
use crate::daemon::bind;

const RETRY_EVERY: Duration = Duration::from_millis(250);
const LONGEST_OFFER: usize = 1024;
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);

type Task = AbortOnDropHandle<()>;

/// What runs for one route. A change of settings replaces only the parts that it concerns.
#[derive(Default)]
struct Running {
    published: Option<Arc<Published>>,
    listener: Option<(Listen, Task)>,
    offers: BTreeMap<NodeId, Task>,
}

impl Ingress {
    pub(super) async fn follow_routes(self: &Arc<Self>) -> ! {
        let (mut changes, mut running) = (self.agent.catalog_changes(), BTreeMap::<GroupId, Running>::new());
        loop {
            let wanted = self.routes();
            for (group, _) in running.extract_if(.., |group, _| !wanted.contains_key(group)) {
                self.change(|board, _| board.remove_route(group));
                self.agent.set_ingress_trouble(group, None);
            }
            for (group, published) in wanted {
                let running = running.entry(group).or_default();
                if running.published.replace(published.clone()).as_ref() != Some(&published) {
                    self.adjust(group, &published, running);
                }
            }
            changes.next().await;
        }
    }

    /// Those that this node is an ingress of.
    pub(super) fn routes(&self) -> BTreeMap<GroupId, Arc<Published>> {
        self.agent.read_catalog(|catalog| {
            let own = catalog.routes().iter().filter(|(_, it)| it.route.ingress.contains(&self.agent.me().name));
            // A group that a recovery is still filling does not have its name yet.
            let is_named = |group| {
                catalog.policies().get(&group).is_some_and(|it| catalog.groups_by_name().get(&it.name) == Some(&group))
            };
            own.filter(|(group, _)| is_named(*group)).map(|(group, published)| (group, published.clone())).collect()
        })
    }

    fn adjust(self: &Arc<Self>, group: GroupId, Published { route, nodes }: &Published, running: &mut Running) {
        self.change(|board, _| board.set_route(group, route));
        for (node, _) in running.offers.extract_if(.., |node, _| !nodes.contains(node)) {
            self.change(|board, now| board.set_offer(group, node, None, now));
        }
        for &node in nodes {
            running
                .offers
                .entry(node)
                .or_insert_with(|| Task::new(tokio::spawn(self.clone().follow_offers(group, node))));
        }
        if running.listener.as_ref().map(|(listen, _)| *listen) != route.listen {
            running.listener = route.listen.map(|it| (it, Task::new(tokio::spawn(self.clone().listen(group, it)))));
        }
    }

    async fn listen(self: Arc<Self>, group: GroupId, address: Listen) {
        let listening = async {
            let listener = loop {
                let bound = listen_for_clients(address);
                let trouble = bound.as_ref().err().map(|error| format!("cannot listen on {address}: {error}"));
                if let (true, Some(trouble)) = (self.agent.set_ingress_trouble(group, trouble.clone()), trouble) {
                    tracing::error!(%group, "this ingress {trouble}");
                }
                match bound {
                    Ok(listener) => break listener,
                    Err(_) => sleep(RETRY_EVERY).await,
                }
            };
            tracing::info!(%group, %address, "listening for a route");
            loop {
                let client = accept(&listener).await;
                self.change(|board, now| board.arrive(group, client, now));
            }
        };
        self.closing.run_until_cancelled(listening).await;
    }

    async fn follow_offers(self: Arc<Self>, group: GroupId, node: NodeId) {
        let trunk = self.trunk(node);
        loop {
            let line = trunk.until_up().await;
            // A gate whose catalog has yet to get the route refuses.
            let was_refused =
                tokio::select! { () = line.lost() => false, _ = self.read_offers(&line, group, node) => true };
            self.change(|board, now| board.set_offer(group, node, None, now));
            if was_refused {
                sleep(RETRY_EVERY / 5).await;
            }
        }
    }

    async fn read_offers(self: &Arc<Self>, line: &Line, group: GroupId, node: NodeId) -> Option<()> {
        let Stream { to: _to, mut from, .. } = line.open(Ask::Offers, group).await.ok()?;
        let mut window = from.flow_control().clone();
        let chunks = futures::stream::poll_fn(|context| from.poll_data(context));
        let chunks = chunks.inspect_ok(|chunk| _ = window.release_capacity(chunk.len())).map_err(io::Error::other);
        let mut lines = FramedRead::new(StreamReader::new(chunks), LinesCodec::new_with_max_length(LONGEST_OFFER));
        loop {
            let offer = serde_json::from_str(&lines.next().await?.ok()?).ok()?;
            self.change(|board, now| board.set_offer(group, node, offer, now));
        }
    }
}

/// Accepted sockets inherit the options. Keepalives free the places of clients that have vanished.
fn listen_for_clients(Listen(address): Listen) -> io::Result<TcpListener> {
    let listener = bind(address)?;
    sockopt::set_tcp_nodelay(&listener, true)?;
    sockopt::set_socket_keepalive(&listener, true)?;
    sockopt::set_tcp_keepidle(&listener, KEEPALIVE_AFTER)?;
    sockopt::set_tcp_keepintvl(&listener, KEEPALIVE_AFTER / 6)?;
    Ok(listener)
}
