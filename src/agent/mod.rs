//! A node's logic. It reaches the world only through the seams in [`Parts`], so a simulator can run all of it.
//!
//! For each policy that it belongs to, a node runs the Raft group ([`crate::group`]), the leader's duties
//! whenever it leads (`leader`), and its own side as a candidate (`placement`, and `tenure` for each holding).

mod admin;
mod adoption;
mod apply;
mod conductor;
mod controller;
mod copy;
mod debugger;
mod door;
mod events;
mod examine;
mod feed;
mod founding;
mod health;
mod leader;
mod logs;
mod members;
mod meter;
mod mode_view;
mod modes;
mod named;
mod news;
mod operate;
mod placement;
mod question;
mod recover;
mod roster;
mod route;
mod salvage;
mod serve;
mod standby;
mod tenure;
mod tokens;
mod traffic;
mod upgrade;
mod view;
mod voters;
mod watches;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tenure_lease::settings::RuntimeKind;
use tenure_lease::{
    Deadline, Exclusion, GroupId, Incarnation, Moment, NodeId, NodeRef, PolicyState, Pulse, Standing, Timing,
};
use tenure_raft_store::Store;
use tokio::sync::{SetOnce, broadcast, watch};
use tokio_util::task::TaskTracker;

use crate::catalog::Catalog;
use crate::clock::Clock;
use crate::group::{Changes, Group, Services};
use crate::peer::{Network, Vitals};
use crate::runtime::{Guard, Runtime};
pub use admin::AdminError;
pub use apply::Precondition;
pub use door::{Admission, Door, DoorState, Opening, Pass};
pub use examine::Examiner;
pub use feed::{Changed, Mark};
pub use founding::{found_cluster, restore_cluster};
pub use logs::LogRequest;
pub use meter::Meter;
pub use question::{Answer, Question};
pub use salvage::{Salvage, Salvaged};
pub use watches::Watcher;

const LONGEST_WAIT_FOR_RESTART_GRACE: Duration = Duration::from_secs(5);

pub struct Parts {
    pub me: NodeRef,
    pub clock: Arc<dyn Clock>,
    pub network: Arc<dyn Network>,
    pub store: Store,
    pub guard: Arc<dyn Guard>,
    pub runtimes: BTreeMap<RuntimeKind, Arc<dyn Runtime>>,
    pub capabilities: Arc<[String]>,
    /// Addresses to try until this node's own replica of the catalog has some.
    pub seeds: BTreeMap<NodeId, String>,
    pub leader_follows_holder: bool,
    /// Random, and new at each start.
    pub salt: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The agent will be back: copies run on, under a lease this long.
    Restart(Duration),
    /// The host is going down: copies are stopped and their slots handed off.
    HostShutdown,
}

type PolicyGroup = Group<PolicyState>;

pub struct Agent {
    node: Arc<Services>,
    guard: Arc<dyn Guard>,
    runtimes: BTreeMap<RuntimeKind, Arc<dyn Runtime>>,
    capabilities: Arc<[String]>,
    began: Moment,
    pulse: Mutex<Pulse>,
    leader_follows_holder: bool,
    catalog: Group<Catalog>,
    roll: Mutex<roster::Roll>,
    turns: conductor::Turns,
    policies: Mutex<BTreeMap<GroupId, roster::Running>>,
    detours: Mutex<BTreeMap<GroupId, route::Detour>>,
    desks: named::Desks,
    /// Set once the policy `default` is known to exist.
    has_default: SetOnce<()>,
    /// Of the active controller, as its lease has it.
    controller_host: Mutex<Option<String>>,
    traffic: traffic::Traffic,
    stopping: watch::Sender<Option<Stop>>,
    /// Has a token for each holding that is not ready for the agent to exit.
    holdings: TaskTracker,
    /// One replay of a history at a time, which leaves a thread for renewals.
    replays: tokio::sync::Semaphore,
    pub meter: Meter,
    /// Set once the host and its keys are at hand.
    pub examiner: OnceLock<Box<dyn Examiner>>,
    recovering: salvage::Turn,
    /// A peer is in a format that this release does not know.
    is_too_old: AtomicBool,
}

impl Agent {
    /// Reads what is stored. Nothing is done for any policy until `run`.
    pub async fn open(parts: Parts) -> std::io::Result<Arc<Self>> {
        let Parts { me, clock, network, store, guard, runtimes, capabilities, seeds, leader_follows_holder, salt } =
            parts;
        let Incarnation(last) = store.get_meta("incarnation").await?.unwrap_or_default();
        // Two clones of one store count alike. The salt keeps them from both claiming one grant.
        let incarnation = Incarnation((((last >> u32::BITS) + 1) << u32::BITS) | u64::from(salt));
        store.put_meta("incarnation", &incarnation).await?;

        let node = Services::new(me, clock, network, store, incarnation);
        for (&id, address) in seeds.iter().filter(|(id, _)| **id != node.me.id) {
            node.presence.introduce(id, address);
        }
        Ok(Arc::new(Self {
            catalog: Group::new(&node, GroupId::CATALOG, Timing::DEFAULT),
            began: node.clock.now(),
            node,
            guard,
            runtimes,
            capabilities,
            pulse: Mutex::default(),
            roll: Mutex::default(),
            turns: conductor::Turns::default(),
            leader_follows_holder,
            policies: Mutex::default(),
            detours: Mutex::default(),
            desks: Mutex::default(),
            has_default: SetOnce::new(),
            controller_host: Mutex::default(),
            traffic: Default::default(),
            stopping: watch::Sender::default(),
            holdings: TaskTracker::new(),
            replays: tokio::sync::Semaphore::new(1),
            meter: Meter::default(),
            examiner: OnceLock::new(),
            recovering: salvage::Turn::default(),
            is_too_old: AtomicBool::new(false),
        }))
    }

    /// Returns only if the store cannot be read.
    pub async fn run(self: &Arc<Self>) -> std::io::Error {
        tokio::select! {
            biased;
            never = self.catalog.run(&[], |instance| self.lead_catalog(instance)) => never,
            never = self.node.presence.run(|| self.standing(self.me().id, Timing::DEFAULT)) => never,
            never = self.journal_standings() => never,
            never = self.follow_controller() => never,
            error = self.follow_catalog() => error,
        }
    }

    /// Makes the holdings ready for the agent to exit. `run` must go on until this returns.
    pub async fn stop(&self, stop: Stop) {
        self.stopping.send_replace(Some(stop));
        self.holdings.close();
        let patience = if stop == Stop::HostShutdown { Timing::MAX_TTL } else { LONGEST_WAIT_FOR_RESTART_GRACE };
        if tokio::time::timeout(patience, self.holdings.wait()).await.is_err() {
            let holdings = self.holdings.len();
            tracing::warn!(holdings, "some groups did not answer; their copies stop when their present leases run out");
        }
    }

    /// For a node that the cluster has put out. No lease can be renewed, and an unfenced copy would run on for minutes.
    pub fn abandon_copies(&self) {
        let now = self.node.clock.now();
        let soon = Deadline { term_at: now, kill_at: now + Timing::DEFAULT.fence_grace() };
        for placement in self.guard.placements() {
            if let Some(armed) = self.guard.armed(placement)
                && let Err(error) = self.guard.set_deadline(placement, armed.token, armed.deadline.earliest(soon))
            {
                tracing::error!(%placement, %error, "the copy runs until its deadline");
            }
        }
    }

    pub fn me(&self) -> &NodeRef {
        &self.node.me
    }

    pub fn now(&self) -> Moment {
        self.node.clock.now()
    }

    pub fn read_catalog<T>(&self, look: impl FnOnce(&Catalog) -> T) -> T {
        self.catalog.state.read(|catalog| look(catalog))
    }

    pub fn catalog_changes(&self) -> Changes<Catalog> {
        self.catalog.state.changes()
    }

    /// From this node's own replica. `None` if it has none.
    pub fn read_policy<T>(&self, group: GroupId, look: impl FnOnce(&PolicyState) -> T) -> Option<T> {
        Some(self.policy(group)?.state.read(|state| look(state)))
    }

    /// Since the node last answered, or since this agent started. Zero for this node itself.
    pub fn silence(&self, node: NodeId) -> Duration {
        self.node.presence.silence(node)
    }

    /// Yields the time that this host's clock is found to have lost.
    pub fn freezes(&self) -> broadcast::Receiver<Duration> {
        self.node.presence.freezes()
    }

    fn watchdog_is_lost(&self) -> bool {
        self.pulse.lock().is_lost(self.guard.watchdog_silence(), self.node.clock.now())
    }

    pub fn watchdog_is_missing(&self) -> bool {
        !self.runtimes.is_empty() && self.watchdog_is_lost()
    }

    fn own_vitals(&self) -> Vitals {
        let identity_pending = !self.roll.lock().has_me;
        Vitals {
            runtimes: self.runtimes.keys().copied().collect(),
            capabilities: self.capabilities.clone(),
            watchdog_missing: self.watchdog_is_missing(),
            identity_pending,
            release: self.own_release(),
            ingress_troubles: self.traffic.troubles(),
            ..self.node.vitals()
        }
    }

    /// `None` while the node is offline.
    fn vitals(&self, node: NodeId, timing: Timing) -> Option<Vitals> {
        if node == self.me().id { Some(self.own_vitals()) } else { self.node.presence.vitals(node, timing) }
    }

    /// Such a peer answers pings, and follows no log. This node's own stall costs it its leadership instead.
    fn is_stalled(&self, node: NodeId) -> bool {
        self.node.presence.vitals(node, Timing::DEFAULT).is_some_and(|vitals| vitals.is_stalled())
    }

    fn standing(&self, node: NodeId, timing: Timing) -> Standing {
        let run = self.vitals(node, timing).ok_or(Exclusion::Offline)?.standing()?;
        if self.roll.lock().draining.contains(&node) { Err(Exclusion::Draining) } else { Ok(run) }
    }

    /// A node that is too old for the cluster's format follows no log, and would never hear that it should stop.
    fn can_be_drained(&self, node: NodeId) -> bool {
        let is_draining = self.roll.lock().draining.contains(&node);
        is_draining && self.vitals(node, Timing::DEFAULT).is_some_and(|vitals| !vitals.release.is_too_old)
    }
}
