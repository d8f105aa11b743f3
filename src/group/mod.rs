//! One Raft group on this node, kept running. Nothing here knows what the group's commands mean.

mod inspect;
mod network;
mod replica;
mod steward;
mod types;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use openraft::async_runtime::WatchReceiver;
use openraft::{Config, ReadPolicy, ServerState, SnapshotPolicy};
use parking_lot::Mutex;
use tenure_lease::{GroupId, Moment, NodeId, NodeRef, Timing};
use tenure_raft_store::{LogStore, Store};
use tokio::sync::watch;

use crate::clock::Clock;
use crate::peer::{Peers, Presence};
use network::GroupNetwork;
pub use network::{RaftCall, RaftReply};
pub use replica::{Applied, Changes, Replica, State};
pub use steward::{Members, Step};
pub use types::{Command, Outcome};
use types::{Member, Raft, Seeded, Types};

const SNAPSHOT_EVERY: u64 = 2000;
/// About an hour of renewals at the default ttl, for `tenure raft log` and for voters that were away.
const ENTRIES_KEPT: u64 = 8000;

/// What all groups on a node share.
pub struct Services {
    pub me: NodeRef,
    pub clock: Arc<dyn Clock>,
    pub store: Store,
    pub peers: Arc<Peers>,
    pub presence: Presence,
}

/// A running Raft instance. It can stop at any time, and its calls then fail.
#[derive(Clone)]
pub struct Instance {
    services: Arc<Services>,
    group: GroupId,
    raft: Raft,
    log: LogStore<Types>,
    pub timing: Timing,
    /// Until when the vote that follows a granted pre-vote is waited for.
    vote_due: Arc<Mutex<Moment>>,
}

pub struct Group<S> {
    pub id: GroupId,
    pub state: Arc<Replica<S>>,
    services: Arc<Services>,
    first_timing: Timing,
    instance: watch::Sender<Option<Instance>>,
}

impl<S: State> Group<S> {
    pub fn new(services: &Arc<Services>, id: GroupId, first_timing: Timing) -> Self {
        let state = Arc::new(Replica::new(services.clock.clone()));
        Self { id, state, services: services.clone(), first_timing, instance: watch::Sender::default() }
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
        let (log, machine) = services.store.open_group(group.0, self.state.clone()).await?;
        let network = GroupNetwork { services: services.clone(), group, timing };
        let config = Arc::new(raft_config(group, timing).validate()?);
        // Only has to differ between nodes and between starts.
        let seed = services.clock.now().uptime().as_nanos() as u64 ^ (services.me.id.0 << 48) ^ (group.0 << 32);
        let raft = Seeded::scope(seed, Raft::new(services.me.id, config, network, log.clone(), machine)).await?;
        Ok(Instance { services, group, raft, log, timing, vote_due: Arc::default() })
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
            if instance.voters() == std::slice::from_ref(&self.services.me) {
                _ = instance.raft.trigger().elect(false).await;
            }
            while instance.until_leading(true).await {
                tracing::debug!(group = %self.id, "leading");
                tokio::select! {
                    biased;
                    _ = instance.until_leading(false) => {}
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

    pub fn has_member(&self, node: NodeId) -> bool {
        self.raft.server_metrics().borrow_watched().membership_config.get_node(&node).is_some()
    }

    pub async fn serve(&self, call: RaftCall) -> Option<RaftReply> {
        // A leader that is back from a blip and a follower that has given up on it can spoil each other's turn:
        // the candidate wins its pre-vote, a heartbeat makes the voters refuse the real vote, and the new term
        // deposes the leader all the same. So a leader grants no pre-vote, and whoever grants one keeps heartbeats
        // waiting until the vote has had time to come.
        match call {
            RaftCall::PreVote(_) if self.raft.server_metrics().borrow_watched().state == ServerState::Leader => {
                return None;
            }
            RaftCall::Append(_) => {
                let (clock, vote_due) = (&self.services.clock, *self.vote_due.lock());
                if clock.now() < vote_due {
                    clock.sleep_until(vote_due).await;
                }
            }
            _ => {}
        }
        let is_pre_vote = matches!(call, RaftCall::PreVote(_));
        let reply = call.serve(&self.raft).await?;
        if let RaftReply::Vote(response) = &reply {
            let wait = if is_pre_vote && response.vote_granted { self.timing.slowest_commit() } else { Duration::ZERO };
            *self.vote_due.lock() = self.services.clock.now() + wait;
        }
        Some(reply)
    }

    /// `None` says nothing of whether the command will be committed. It has no timeout of its own.
    pub async fn propose(&self, command: Command) -> Option<Outcome> {
        self.raft.client_write(command).await.ok()?.data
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
        heartbeat_interval: millis(timing.heartbeat_every()),
        election_timeout_min: millis(timing.election_min()),
        election_timeout_max: millis(timing.election_max()),
        // Without these two, a node that is cut off from only some voters deposes or blocks a working leader.
        enable_pre_vote: Some(true),
        quorum_loss_probe_interval: Some(millis(timing.probe_phase())),
        // So does a former leader that campaigns as it starts, for it skips the pre-vote.
        enable_leader_restore: Some(false),
        install_snapshot_timeout: 60_000,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(SNAPSHOT_EVERY),
        max_in_snapshot_log_to_keep: ENTRIES_KEPT,
        ..Config::default()
    }
}
