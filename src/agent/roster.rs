//! Following the catalog: which peers to know, which policies to run, and what to clear away.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tenure_lease::{GroupId, NodeId, PlacementId, Timing, Token};
use tokio::task::JoinSet;

use super::placement::Placement;
use super::standby::Repairs;
use super::{Agent, PolicyGroup};
use crate::group::Group;

pub(super) const REPAIR_EVERY: Duration = Duration::from_secs(15);

pub(super) struct Running {
    group: Arc<PolicyGroup>,
    repairs: Arc<Repairs>,
    tasks: JoinSet<()>,
}

/// What the catalog says of the nodes' standings, for use while the catalog itself is being read.
#[derive(Default)]
pub(super) struct Roll {
    pub has_me: bool,
    pub draining: BTreeSet<NodeId>,
}

impl Agent {
    pub(super) fn call_the_roll(&self) {
        self.read_catalog(|catalog| {
            let draining = catalog.nodes().iter().filter(|(_, node)| node.is_draining()).map(|(&id, _)| id).collect();
            *self.roll.lock() = Roll { has_me: catalog.has_seen(self.me().id), draining };
        });
    }

    pub(super) fn policy(&self, id: GroupId) -> Option<Arc<PolicyGroup>> {
        self.policies.lock().get(&id).map(|running| running.group.clone())
    }

    pub(super) fn repairs(&self, id: GroupId) -> Option<Arc<Repairs>> {
        self.policies.lock().get(&id).map(|running| running.repairs.clone())
    }

    /// While this node was cut off, so was its dockerd from the registry.
    async fn repair_on_reconnecting(&self) -> ! {
        let presence = &self.node.presence;
        let (mut changes, is_connected) = (presence.changes(), || !presence.peers(true).is_empty());
        // Starting is a repair in itself.
        presence.until(is_connected).await;
        loop {
            while is_connected() {
                _ = changes.changed().await;
            }
            presence.until(is_connected).await;
            self.policies.lock().values().for_each(|running| running.repairs.wanted.notify_one());
        }
    }

    /// Starts this node's replica of a policy, unless the policy is gone.
    ///
    /// A replica stays until its policy is deleted, even if this node leaves the group. Wiped and added again,
    /// it would have forgotten its votes, and could help a voter with an old membership to a majority.
    pub(super) fn ensure_policy(self: &Arc<Self>, id: GroupId, first_timing: Timing) -> Option<Arc<PolicyGroup>> {
        let mut policies = self.policies.lock();
        if let Some(running) = policies.get(&id) {
            return Some(running.group.clone());
        }
        let record = self
            .catalog
            .state
            .read(|catalog| (!catalog.is_dropped(id)).then(|| catalog.policies().get(&id).cloned()))?;
        let founders = record.map_or_default(|record| record.first_voters);
        let mut group = Group::new(&self.node, id, first_timing);
        group.is_urgent = self.guard.armed(PlacementId { group: id, node: self.me().id }).is_some();
        let group = Arc::new(group);

        // Two tasks, so that neither is polled whenever the other wakes.
        let mut tasks = JoinSet::new();
        let repairs = Arc::<Repairs>::default();
        let (agent, policy, its_repairs) = (self.clone(), group.clone(), repairs.clone());
        tasks.spawn(async move { Placement::new(&agent, &policy, its_repairs).run().await });
        let (agent, policy) = (self.clone(), group.clone());
        tasks.spawn(
            async move { policy.run(&founders, |instance| Box::pin(agent.lead_policy(&policy, instance))).await },
        );
        policies.insert(id, Running { group: group.clone(), repairs, tasks });
        Some(group)
    }

    pub(super) async fn follow_catalog(self: &Arc<Self>) -> io::Error {
        self.catalog.started().await;
        self.call_the_roll();
        let stored = match self.node.store.groups().await {
            Ok(stored) => stored.into_iter().map(GroupId).filter(|&id| id != GroupId::CATALOG),
            Err(error) => return error,
        };
        for id in stored {
            if self.ensure_policy(id, self.first_timing(id)).is_none() {
                self.remove_stored(id).await;
            }
        }
        let starting = async {
            let mut changes = self.catalog.state.changes();
            let mut nodes = Default::default();
            loop {
                self.start_what_is_new();
                let now = self.read_catalog(|catalog| catalog.nodes().clone());
                if std::mem::replace(&mut nodes, now) != nodes {
                    self.call_the_roll();
                    self.node.presence.announce_change();
                }
                changes.next().await;
            }
        };
        tokio::select! {
            biased;
            never = starting => never,
            never = self.clear_away() => never,
            never = self.repair_on_reconnecting() => never,
        }
    }

    fn start_what_is_new(self: &Arc<Self>) {
        let founded_here: Vec<GroupId> = self.catalog.state.read(|catalog| {
            self.node.presence.forget(|id| catalog.is_removed(id));
            for (&id, record) in catalog.nodes().iter().filter(|(id, _)| **id != self.me().id) {
                self.node.presence.introduce(id, &record.address);
            }
            let founded_here = catalog.policies().iter().filter(|(_, record)| record.first_voters.contains(self.me()));
            founded_here.map(|(&id, _)| id).collect()
        });
        for id in founded_here {
            self.ensure_policy(id, self.first_timing(id));
        }
    }

    /// What a group runs on until its own log says.
    fn first_timing(&self, id: GroupId) -> Timing {
        let ttl = self.catalog.state.read(|catalog| Some(catalog.policies().get(&id)?.first_ttl));
        ttl.map_or(Timing::DEFAULT, Timing::new)
    }

    async fn clear_away(&self) -> ! {
        loop {
            let drops = self.catalog.state.read(|catalog| catalog.drops());
            let is_dropped = |id| self.catalog.state.read(|catalog| catalog.is_dropped(id));
            self.detours.lock().retain(|&id, _| !is_dropped(id));
            self.traffic.doors.lock().retain(|&id, _| !is_dropped(id));
            let dropped: Vec<_> = self.policies.lock().extract_if(.., |&id, _| is_dropped(id)).collect();
            for (id, Running { group, mut tasks, .. }) in dropped {
                tasks.shutdown().await;
                if let Err(error) = group.stop().await {
                    tracing::warn!(group = %id, %error, "a deleted policy's group did not stop cleanly");
                }
                self.remove_stored(id).await;
            }
            self.remove_orphans(|placement| placement.node != self.me().id || is_dropped(placement.group)).await;
            let next_drop = self.catalog.state.until(|catalog| (catalog.drops() != drops).then_some(()));
            _ = tokio::time::timeout(REPAIR_EVERY, next_drop).await;
        }
    }

    async fn remove_stored(&self, id: GroupId) {
        if let Err(error) = self.node.store.remove_group(id.0).await {
            tracing::error!(group = %id, %error, "cannot remove a deleted policy's log");
        }
    }

    /// Placements of deleted policies, and of the node that this one replaced.
    async fn remove_orphans(&self, is_orphan: impl Fn(&PlacementId) -> bool) {
        let mut placements: BTreeSet<_> = self.guard.placements().into_iter().collect();
        for runtime in self.runtimes.values() {
            // A runtime that does not answer is asked again at the next repair.
            placements.extend(runtime.placements().await.unwrap_or_default());
        }
        for placement in placements.into_iter().filter(is_orphan) {
            let token = self.guard.armed(placement).map_or_else(Token::default, |armed| armed.token);
            let removal = async {
                self.guard.end(placement, token).await;
                self.remove_prepared(placement, None).await?;
                anyhow::Ok(self.guard.forget(placement)?)
            };
            if let Err(error) =
                tokio::time::timeout(REPAIR_EVERY, removal).await.unwrap_or_else(|late| Err(late.into()))
            {
                tracing::warn!(%placement, %error, "cannot remove a leftover copy yet");
            }
        }
    }
}
