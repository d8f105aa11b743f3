//! Gathering what `tenure doctor` judges, from every node.

use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use tenure_client::types::{Diagnosis, Policy, RaftStatus};
use tenure_lease::{GroupId, NodeId};
use tokio::time::timeout;

use super::Agent;
use crate::catalog::Generation;
use crate::diagnosis::{self, Checkup, Cluster, HostFacts, PeerFacts};
use crate::peer::{Reply, Request};

/// Longer than a node waits for its dockerd.
const CHECKUP_WITHIN: Duration = Duration::from_secs(3);

#[async_trait]
pub trait Examiner: Send + Sync {
    /// `None` for a simulated host.
    async fn examine(&self) -> Option<HostFacts>;
    fn newest_signing_key(&self) -> Option<Generation>;
}

impl Agent {
    pub(super) async fn checkup(&self) -> Checkup {
        let host = match self.examiner.get() {
            Some(examiner) => examiner.examine().await,
            None => None,
        };
        Checkup { host, ..self.own_readings() }
    }

    /// What takes no time to learn.
    pub fn own_readings(&self) -> Checkup {
        let (presence, store) = (&self.node.presence, &self.node.store);
        let peers = self.node_names().into_iter().filter(|(id, _)| *id != self.me().id).map(|(id, name)| PeerFacts {
            name,
            round_trip: self.is_online(id).then(|| presence.round_trip(id)),
            clock_ahead: presence.wall_offset(id),
        });
        Checkup {
            node: self.me().name.clone(),
            host: None,
            watchdog_silence: (!self.runtimes.is_empty()).then(|| self.guard.watchdog_silence()),
            write_latency: store.write_latency(),
            write_stall: store.write_stall(),
            peers: peers.collect(),
        }
    }

    fn node_names(&self) -> Vec<(NodeId, String)> {
        self.read_catalog(|catalog| catalog.nodes().iter().map(|(&id, node)| (id, node.name.clone())).collect())
    }

    /// The policies that this node has a part in, by its own replicas, and how their groups stand.
    pub fn own_policies(&self) -> impl Iterator<Item = (Policy, RaftStatus, tenure_lease::audit::Tally)> {
        let groups: Vec<GroupId> = self.read_catalog(|catalog| catalog.groups_by_name().values().copied().collect());
        groups.into_iter().filter_map(|group| {
            let policy = self.policy(group)?;
            let instance = policy.instance().filter(|instance| instance.has_member(self.me().id))?;
            let tally = policy.state.read(|state| state.events().tally());
            Some((self.status_of(&policy, &instance.voters(), true)?, instance.status(false), tally))
        })
    }

    pub async fn doctor(&self) -> Diagnosis {
        let check = |(id, name): (NodeId, String)| async move {
            if id == self.me().id {
                return Ok(self.checkup().await);
            }
            let call = async {
                self.is_online(id).then_some(())?;
                self.node.peers.call(id, Request::Checkup).await.ok()
            };
            if let Ok(Some(Reply::Checkup(checkup))) = timeout(CHECKUP_WITHIN, call).await {
                Ok(*checkup)
            } else {
                Err(name)
            }
        };
        let (has_quorum, policies, checkups) = tokio::join!(
            async { self.refresh_catalog().await.is_ok() },
            self.best_statuses(self.policy_names()),
            join_all(self.node_names().into_iter().map(check).collect::<Vec<_>>()),
        );
        let key_holders = self.read_catalog(|catalog| {
            catalog.nodes().values().filter(|node| node.signer.is_some()).map(|node| node.name.clone()).collect()
        });
        let stale = !has_quorum || policies.policies.iter().any(|policy| policy.stale);
        let cluster = Cluster {
            now: self.node.presence.wall(),
            has_quorum,
            nodes: self.nodes(),
            format: self.cluster_format(),
            key_holders,
            checkups,
            policies,
        };
        Diagnosis { findings: diagnosis::of_cluster(&cluster), stale }
    }
}
