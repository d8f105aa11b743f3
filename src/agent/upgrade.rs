//! Finalizing an upgrade: taking the cluster to a newer format, after which no node can go back.
//!
//! A store cannot wait for the catalog to tell it. The catalog's entry is itself new, and a policy's entries may
//! overtake it. So the format travels with the data:
//!
//! 1. The node that is asked sees that every node knows the format, and raises its own store. That decides it.
//! 2. Each request names its sender's format. Whoever gets one raises its store before it looks further, and a
//!    store migrates before any later write. Pongs spread the news too.
//! 3. The catalog's leader records the format of its store, so a crash anywhere only delays the end.
//!
//! An older agent cannot decode such a request, so it stores none of it. Its own requests name an older format, and
//! are refused, except for those that keep its leases.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tenure_client::types::{ClusterFormat, Node};
use tenure_lease::{GroupId, NodeId, Timing};
use tenure_migrations::Format;
use tokio::time::timeout;

use super::admin::WRITE_PATIENCE;
use super::{AdminError, Agent};
use crate::catalog;
use crate::group::Instance;
use crate::peer::Release;

const ROLL_CALL_WITHIN: Duration = Duration::from_secs(2);

impl Agent {
    /// Of all that this node writes and sends. It is never behind the catalog's.
    pub fn format(&self) -> Format {
        self.node.store.format()
    }

    /// Whether this node may write and send what the previous release cannot read. It never turns false again.
    pub fn is_finalized(&self) -> bool {
        self.format() >= Format::MODES
    }

    /// `what` is the subject of the error's sentence, such as "adopting a container".
    pub fn require_finalized(&self, what: &str) -> Result<(), AdminError> {
        if self.is_finalized() {
            return Ok(());
        }
        Err(AdminError::Conflict(format!(
            "{what} needs format {}, and the cluster's upgrade is not finalized; \
             upgrade every node, then run `tenure upgrade finalize`",
            Format::MODES
        )))
    }

    /// Takes up the format that a peer is in. False if this release does not know it.
    pub(super) fn follow_format(&self, peer: NodeId, format: Format) -> bool {
        if format <= Format::NEWEST {
            self.node.store.raise_format(format);
        } else if !self.is_too_old.swap(true, Ordering::Relaxed) {
            tracing::error!(%peer, %format, "the cluster is in a format that this release does not know; upgrade Tenure here");
        }
        format <= Format::NEWEST
    }

    pub(super) fn own_release(&self) -> Release {
        Release {
            is_too_old: self.is_too_old.load(Ordering::Relaxed),
            ..Release::this(self.node.store.durable_format())
        }
    }

    pub(super) fn judge_release(&self, peer: NodeId, release: &mut Release) {
        self.follow_format(peer, release.store_format);
        release.is_too_old = release.newest_format < self.format();
        if release.is_too_old && (self.can_vote(peer) || !self.is_online(peer)) {
            tracing::error!(%peer, format = %self.format(), "a node is too old for the cluster's format, and is excluded; upgrade Tenure there");
        }
    }

    /// Online, and able to follow a log.
    pub(super) fn can_vote(&self, node: NodeId) -> bool {
        self.vitals(node, Timing::DEFAULT).is_some_and(|vitals| !vitals.release.is_too_old)
    }

    pub(super) async fn record_format(&self, instance: &Instance) {
        loop {
            let format = self.node.store.until_format_above(self.read_catalog(|catalog| catalog.format())).await;
            if instance.propose(catalog::Command::Finalize { format }.into()).await.is_none() {
                tokio::time::sleep(instance.timing.retry_every()).await;
            }
        }
    }

    pub fn cluster_format(&self) -> ClusterFormat {
        let (format, nodes) = (self.format(), self.nodes());
        let is_recorded = self.read_catalog(|catalog| catalog.format()) >= format;
        ClusterFormat {
            format: format.0,
            newest_format: Format::NEWEST.0,
            finalizing: !is_recorded || nodes.iter().any(|node| node.store_format.is_some_and(|it| it < format.0)),
            obstacles: nodes.iter().filter(|_| format < Format::NEWEST).filter_map(obstacle).collect(),
            nodes,
            stale: self.misses_majority(GroupId::CATALOG),
        }
    }

    /// Returns when every store has migrated, or it has been waited for long enough.
    pub async fn finalize(&self, actor: &str) -> Result<ClusterFormat, AdminError> {
        let (format, presence) = (Format::NEWEST, &self.node.presence);
        if self.format() < format {
            self.require_all_ready().await?;
            tracing::warn!(actor, %format, "finalizing the upgrade; no node can go back from now on");
            self.node.store.raise_format(format);
        }
        let recorded = self.catalog.state.until(|catalog| (catalog.format() >= format).then_some(()));
        timeout(WRITE_PATIENCE, recorded).await.map_err(|_| {
            AdminError::NoQuorum(
                "the upgrade is being finalized, and no node can go back; it ends by itself once a majority of the \
                 catalog's voters run this release and answer"
                    .into(),
            )
        })?;
        _ = timeout(ROLL_CALL_WITHIN, presence.until(|| !self.cluster_format().finalizing)).await;
        Ok(self.cluster_format())
    }

    async fn require_all_ready(&self) -> Result<(), AdminError> {
        // A node counts as online for a moment after it has been stopped, perhaps to be taken back.
        let (asked, clock) = (self.node.clock.now(), &self.node.clock);
        let is_heard = |node: NodeId| self.silence(node) <= clock.now().since(asked);
        let has_quorum = self.refresh_catalog().await;
        let all_are_heard = || self.read_catalog(|catalog| catalog.nodes().keys().all(|&node| is_heard(node)));
        _ = timeout(ROLL_CALL_WITHIN, self.node.presence.until(all_are_heard)).await;
        match &self.cluster_format().obstacles[..] {
            [] => has_quorum,
            obstacles => {
                Err(AdminError::Conflict(format!("the upgrade cannot be finalized: {}", obstacles.join("; "))))
            }
        }
    }
}

fn obstacle(Node { name, newest_format, .. }: &Node) -> Option<String> {
    match *newest_format {
        None => Some(format!("node {name} is offline, so start it or remove it")),
        Some(known) if known < Format::NEWEST.0 => {
            Some(format!("node {name} knows only format {known}, so upgrade it"))
        }
        Some(_) => None,
    }
}
