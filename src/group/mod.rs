//! One Raft group on this node, kept running. Nothing here knows what the group's commands mean.

pub mod history;
mod journal;
mod network;
mod pacemaker;
mod pending;
mod replica;
mod retention;
mod salvage;
mod steward;
mod types;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::VoteOf;
use openraft::{Config, Instant, ReadPolicy, ServerState, SnapshotPolicy};
use parking_lot::Mutex;
use tenure_lease::{Allowance, Effort, GroupId, Incarnation, NodeId, NodeRef, Timing};
use tenure_raft_store::{LogStore, Store};
use tokio::sync::{Semaphore, watch};

use crate::clock::Clock;
use crate::peer::{Network, Peers, Presence, Release, Vitals};
use journal::Journal;
use network::GroupNetwork;
pub use network::{RaftCall, RaftReply};
use pacemaker::Pacemaker;
use pending::Pending;
pub use replica::{Applied, Changes, Replica, State};
pub use salvage::{Forced, Remains};
pub use steward::{Members, Step};
pub use types::{Command, Outcome, Types};
use types::{Member, Raft, Seeded};

/// A thousand groups that all read their logs at once would all be ready last.
const STARTS_AT_ONCE: usize = 16;

/// What all groups on a node share.
pub struct Services {
    pub me: NodeRef,
    pub clock: Arc<dyn Clock>,
    pub store: Store,
    pub peers: Arc<Peers>,
    pub presence: Presence,
    pub journal: Arc<Journal>,
    allowance: Mutex<Allowance>,
    /// Every start takes a turn at `starts`, and one that is not urgent first takes one at `leisurely_starts`.
    starts: Semaphore,
    leisurely_starts: Semaphore,
}

impl Services {
    pub fn new(
        me: NodeRef,
        clock: Arc<dyn Clock>,
        network: Arc<dyn Network>,
        store: Store,
        run: Incarnation,
    ) -> Arc<Self> {
        let peers = Arc::new(Peers::new(network, run, store.clone()));
        let presence = Presence::new(clock.clone(), peers.clone());
        let [starts, leisurely_starts] = [STARTS_AT_ONCE; 2].map(Semaphore::new);
        Arc::new(Self {
            me,
            clock,
            store,
            peers,
            presence,
            journal: Arc::default(),
            allowance: Mutex::default(),
            starts,
            leisurely_starts,
        })
    }

    pub fn may(&self, effort: Effort) -> bool {
        self.allowance.lock().spend(effort, self.store.open_groups() as u32, self.clock.now())
    }

    /// Of a node that only votes.
    pub fn vitals(&self) -> Vitals {
        Vitals {
            protocol: Vitals::PROTOCOL,
            release: Release::this(self.store.durable_format()),
            capabilities: Arc::default(),
            identity_pending: false,
            distances: self.presence.distances(),
            incarnation: self.peers.incarnation,
            uptime: self.clock.now(),
            wall: self.clock.wall(),
            runtimes: Vec::new(),
            watchdog_missing: false,
            ingress_troubles: Vec::new(),
            disk_stall: self.store.write_stall(),
            unreachable: self.presence.peers(false),
        }
    }
}

/// A running Raft instance. It can stop at any time, and its calls then fail.
#[derive(Clone)]
pub struct Instance {
    services: Arc<Services>,
    group: GroupId,
    raft: Raft,
    log: LogStore<Types>,
    pub timing: Timing,
    pacemaker: Arc<Pacemaker>,
    pending: Arc<Pending>,
}

pub struct Group<S> {
    pub id: GroupId,
    pub state: Arc<Replica<S>>,
    services: Arc<Services>,
    first_timing: Timing,
    /// Whether a lease of this node's is waiting for the group to start.
    pub is_urgent: bool,
    instance: watch::Sender<Option<Instance>>,
    /// To be put in place of all that is stored, at the next start.
    forced: watch::Sender<Option<Arc<Forced>>>,
}

impl<S: State> Group<S> {
    pub fn new(services: &Arc<Services>, id: GroupId, first_timing: Timing) -> Self {
        let state =
            Arc::new(Replica::new(services.clock.clone(), id, services.journal.clone(), services.store.clone()));
        Self {
            id,
            state,
            services: services.clone(),
            first_timing,
            is_urgent: true,
            instance: watch::Sender::default(),
            forced: watch::Sender::default(),
        }
    }

    pub fn timing(&self) -> Timing {
        self.state.read(|state| state.timing()).unwrap_or(self.first_timing)
    }

    pub fn instance(&self) -> Option<Instance> {
        self.instance.borrow().clone()
    }

    /// Returns once the state has been read from disk and Raft runs.
    pub async fn started(&self) -> Instance {
        let mut instances = self.instance.subscribe();
        loop {
            if let Some(instance) = instances.borrow_and_update().clone() {
                return instance;
            }
            _ = instances.changed().await;
        }
    }

    /// Keeps Raft running, and runs `lead` whenever this node leads. `founders` comes from the catalog, which is
    /// the only thing that may start a group: an empty disk is no reason to.
    pub async fn run<Lead: Future<Output = ()>>(&self, founders: &[NodeRef], lead: impl Fn(Instance) -> Lead) -> ! {
        loop {
            let timing = self.timing();
            let failure = match self.start(timing).await {
                // The stored log has another ttl than the one this started on.
                Ok(instance) if self.timing() != timing => instance.stop().await,
                Ok(instance) => self.serve(instance, founders, &lead).await,
                Err(error) => Err(error),
            };
            if let Err(error) = failure {
                tracing::error!(group = %self.id, error = format!("{error:#}"), "the group stopped; starting it again");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }

    /// For use once `run` has been dropped.
    pub async fn stop(&self) -> anyhow::Result<()> {
        match self.instance.send_replace(None) {
            Some(instance) => instance.stop().await,
            None => Ok(()),
        }
    }

    async fn start(&self, timing: Timing) -> anyhow::Result<Instance> {
        let (services, group) = (self.services.clone(), self.id);
        let _place = if self.is_urgent { None } else { Some(self.services.leisurely_starts.acquire().await?) };
        let _turn = self.services.starts.acquire().await?;
        let (mut log, mut machine) = services.store.open_group(group.0, self.state.clone()).await?;
        self.plant(&mut log, &mut machine).await?;
        let pacemaker = Arc::new(Pacemaker::new(services.clone(), timing));
        let network = GroupNetwork { services: services.clone(), group, timing, pacemaker: pacemaker.clone() };
        let config = Arc::new(raft_config(group, timing).validate()?);
        // Only has to differ between nodes and between starts.
        let seed = services.clock.now().uptime().as_nanos() as u64 ^ (services.me.id.0 << 48) ^ (group.0 << 32);
        let raft = Seeded::scope(seed, Raft::new(services.me.id, config, network, log.clone(), machine)).await?;
        pacemaker.attach(&raft);
        Ok(Instance { services, group, raft, log, timing, pacemaker, pending: Arc::default() })
    }

    async fn serve<Lead: Future<Output = ()>>(
        &self,
        instance: Instance,
        founders: &[NodeRef],
        lead: impl Fn(Instance) -> Lead,
    ) -> anyhow::Result<()> {
        let _pace = self.services.presence.keep_pace(instance.timing);
        self.instance.send_replace(Some(instance.clone()));
        let leading = async {
            instance.found(founders).await;
            let Instance { raft, pacemaker, .. } = &instance;
            loop {
                raft.runtime_config().elect(false);
                tokio::select! {
                    biased;
                    is_running = instance.until_leading(true) => if !is_running { break },
                    never = pacemaker.campaign(raft, |node| self.state.read(|state| state.rank(node))) => never,
                }
                tracing::debug!(group = %self.id, "leading");
                tokio::select! {
                    biased;
                    _ = instance.until_leading(false) => {}
                    never = pacemaker.beat(raft) => never,
                    _ = async { lead(instance.clone()).await; std::future::pending::<()>().await } => {}
                }
            }
        };
        // openraft's timings are fixed for the life of an instance.
        let retimed = async {
            self.state.until(|state| state.timing().filter(|timing| *timing != instance.timing)).await;
            if instance.leader() == Some(self.services.me.id) {
                // Lets the followers hear that the change is committed before their leader goes.
                tokio::time::sleep(instance.timing.renew_every()).await;
            }
        };
        let result = tokio::select! {
            biased;
            () = leading => instance.raft.metrics().borrow_watched().running_state.clone().context("Raft failed"),
            () = retimed => Ok(()),
            never = instance.trim_log(&self.state.scales) => never,
            () = self.until_forced() => Ok(()),
        };
        self.stop().await?;
        result
    }
}

impl Instance {
    async fn stop(&self) -> anyhow::Result<()> {
        Ok(self.raft.shutdown().await?)
    }

    /// Founders take turns, because campaigning all at once would split the first vote.
    async fn found(&self, founders: &[NodeRef]) {
        let Some(turn) = founders.iter().position(|founder| *founder == self.services.me) else { return };
        if self.raft.is_initialized().await == Ok(false) {
            tokio::time::sleep(self.timing.retry_every() * turn as u32).await;
            // Refused, as it should be, if another founder has called in the meantime.
            _ = self.raft.initialize(members(founders)).await;
        }
    }

    /// False if Raft stopped instead.
    async fn until_leading(&self, leading: bool) -> bool {
        // A follower's metrics change with every entry, and its vote does not.
        let is_elected = |vote: &VoteOf<Types>| vote.committed && vote.leader_id.node_id == self.services.me.id;
        if leading
            && self.raft.watch_vote_progress().wait_until(|vote| vote.as_ref().is_some_and(is_elected)).await.is_err()
        {
            return false;
        }
        let mut metrics = self.raft.server_metrics();
        while (metrics.borrow_watched().state == ServerState::Leader) != leading {
            if metrics.changed().await.is_err() {
                return false;
            }
        }
        metrics.borrow_watched().state != ServerState::Shutdown && self.raft.is_initialized().await.is_ok()
    }

    pub fn leader(&self) -> Option<NodeId> {
        self.raft.server_metrics().borrow_watched().current_leader
    }

    pub fn voters(&self) -> Vec<NodeRef> {
        let stored = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let named = |id| Some(NodeRef { id, name: stored.get_node(&id)?.name.clone() });
        stored.voter_ids().filter_map(named).collect()
    }

    pub fn has_voter(&self, node: NodeId) -> bool {
        self.raft.server_metrics().borrow_watched().membership_config.voter_ids().any(|id| id == node)
    }

    pub fn has_member(&self, node: NodeId) -> bool {
        self.raft.server_metrics().borrow_watched().membership_config.get_node(&node).is_some()
    }

    pub async fn serve(&self, call: RaftCall) -> Option<RaftReply> {
        let (speaker, is_vote) = (call.speaker(), matches!(call, RaftCall::Vote(_)));
        // At its arrival, for the reply may wait on a stalled disk.
        if call.is_from_leader() && self.leader().is_none_or(|leader| leader == speaker) {
            self.pacemaker.note_contact();
        }
        let reply = call.serve(&self.raft).await?;
        match &reply {
            RaftReply::Vote(response) if is_vote && response.vote_granted => self.pacemaker.note_ballot(),
            RaftReply::Append(Ok(_)) => self.pacemaker.note_contact(),
            _ => {}
        }
        Some(reply)
    }

    /// `None` says nothing of whether the command will be committed. It has no timeout of its own.
    pub async fn propose(&self, command: Command) -> Option<Outcome> {
        let is_lapsed = self.raft.metrics().borrow_watched().last_quorum_acked.is_none_or(|acked| {
            acked.into_inner().elapsed() + self.timing.slowest_commit() / 4 >= self.timing.leader_lease()
        });
        // openraft takes no writes from a leader that has not heard from a majority of late.
        if is_lapsed && !self.confirm_leadership().await {
            return None;
        }
        let write = async |command| {
            self.pacemaker.note_contact();
            self.raft.client_write(command).await.ok()?.data
        };
        match &command {
            // A batch of named leases is this leader's own, and is never sent twice.
            Command::Policy(proposal) if !proposal.command.is_named() => {
                self.pending.once(proposal.clone(), write(command)).await
            }
            _ => write(command).await,
        }
    }

    /// True once this node's state is known to include all that was committed before the call.
    pub async fn confirm_leadership(&self) -> bool {
        self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.is_ok()
    }
}

fn members<'a>(nodes: impl IntoIterator<Item = &'a NodeRef>) -> BTreeMap<NodeId, Member> {
    nodes.into_iter().map(|node| (node.id, Member { name: node.name.clone() })).collect()
}

fn raft_config(group: GroupId, timing: Timing) -> Config {
    let millis = |span: Duration| span.as_millis() as u64;
    Config {
        cluster_name: group.to_string(),
        // The pacemaker takes the place of both timers.
        enable_tick: false,
        enable_elect: false,
        // How long a heartbeat may take.
        heartbeat_interval: millis(timing.renew_every()),
        election_timeout_min: millis(timing.heartbeat_after()),
        election_timeout_max: millis(timing.leader_lease()),
        // Without it, a node that is cut off from only some voters deposes a working leader.
        enable_pre_vote: Some(true),
        // So does a former leader that campaigns as it starts, for it skips the pre-vote.
        enable_leader_restore: Some(false),
        install_snapshot_timeout: 60_000,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(retention::SNAPSHOT_EVERY),
        // `trim_log` does the purging.
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    }
}
