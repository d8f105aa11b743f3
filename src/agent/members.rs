//! Who belongs to the cluster: letting nodes in, and putting them out.

use std::time::Duration;

use tenure_client::types::Policy;
use tenure_lease::settings::{Invalid, did_you_mean};
use tenure_lease::voters::majority;
use tenure_lease::{Exclusion, NodeId, NodeRef, Timing, WallTime};

use super::{AdminError, Agent};
use crate::catalog::{self, Applicant, Catalog, Done, Fingerprint, Refusal};

pub(super) const OBSTACLES_SHOWN: usize = 10;

impl Agent {
    pub fn is_online(&self, node: NodeId) -> bool {
        self.vitals(node, Timing::DEFAULT).is_some()
    }

    /// False while the node is offline.
    pub fn has_runtime(&self, node: NodeId) -> bool {
        self.vitals(node, Timing::DEFAULT).is_some_and(|vitals| !vitals.runtimes.is_empty())
    }

    /// Returns once the catalog has been read from disk.
    pub async fn until_loaded(&self) {
        self.catalog.started().await;
    }

    /// Returns once this node's own catalog says that it is out.
    pub async fn until_removed(&self) {
        self.catalog.state.until(|catalog| catalog.is_removed(self.me().id).then_some(())).await;
    }

    /// Returns when the token expires.
    pub async fn offer_join(&self, secret: Fingerprint, ttl: Duration) -> Result<WallTime, AdminError> {
        let at = self.node.presence.wall();
        let expires_at = at.checked_add(ttl).map_err(|error| Invalid::at("/ttl", error.to_string()))?;
        self.record(catalog::Command::OfferJoin { secret, at, expires_at }).await?;
        Ok(expires_at)
    }

    pub async fn admit(&self, secret: Fingerprint, applicant: Applicant) -> Result<NodeId, AdminError> {
        self.refresh_catalog().await?;
        let at = self.node.presence.wall();
        // Vetted here first, so that a stranger cannot make the catalog's log grow.
        self.read_catalog(|catalog| catalog.vet(&secret, at, &applicant))?;
        let replaced = self.read_catalog(|catalog| {
            catalog.node_named(&applicant.name).filter(|old| catalog.nodes()[&old.id].key != applicant.key)
        });
        if replaced.is_some_and(|old| self.is_online(old.id)) {
            return Err(AdminError::Conflict(format!(
                "node {} is online; stop its agent before replacing it",
                applicant.name
            )));
        }
        match self.change_catalog(catalog::Command::Admit { secret, at, applicant }).await?? {
            Done::Admitted(id) => Ok(id),
            _ => Err(Refusal::Outdated.into()),
        }
    }

    /// No lease is touched: one that the node holds runs out as it would have.
    pub async fn remove_node(&self, name: &str) -> Result<(), AdminError> {
        self.refresh_catalog().await?;
        let (node, removals_seen) =
            self.read_catalog(|catalog| find(catalog, name).map(|node| (node, catalog.removals())))?;
        let list = self.statuses(false).await?;
        let mut obstacles: Vec<_> = self.catalog_needs(&node).into_iter().collect();
        obstacles.extend(self.read_catalog(|catalog| is_the_last_relay(catalog, &node)));
        obstacles.extend(list.policies.iter().filter_map(|policy| policy_needs(policy, name)));
        for unread in list.unavailable {
            // A policy without a quorum matters only if the node has a part in it.
            obstacles.extend(match self.status(&unread.name, true).await {
                Ok(policy) => policy_needs(&policy, name),
                // Without settings, it has only its founders.
                Err(AdminError::Conflict(_)) if !self.has_founded(&node, &unread.name) => None,
                Err(_) => Some(format!("policy {} may need it, and cannot be read ({})", unread.name, unread.detail)),
            });
            if obstacles.len() >= OBSTACLES_SHOWN {
                break;
            }
        }
        if !obstacles.is_empty() {
            obstacles.truncate(OBSTACLES_SHOWN);
            return Err(AdminError::Conflict(format!("node {name} cannot be removed: {}", obstacles.join("; "))));
        }
        if node == *self.me() {
            return Err(AdminError::Conflict(format!("node {name} cannot remove itself; ask another node")));
        }
        self.record(catalog::Command::Remove { node: node.id, removals_seen }).await
    }

    fn has_founded(&self, node: &NodeRef, policy: &str) -> bool {
        self.read_catalog(|catalog| {
            catalog.groups_by_name().get(policy).is_some_and(|id| catalog.policies()[id].first_voters.contains(node))
        })
    }

    fn catalog_needs(&self, node: &NodeRef) -> Option<String> {
        let voters = self.catalog.instance()?.voters();
        let left = voters.iter().filter(|voter| *voter != node && self.is_online(voter.id)).count();
        (voters.contains(node) && left < majority(voters.len())).then(|| quorum_lost("the catalog", left, voters.len()))
    }
}

pub(super) fn find(catalog: &Catalog, name: &str) -> Result<NodeRef, AdminError> {
    catalog.node_named(name).ok_or_else(|| {
        let hint = did_you_mean(name, catalog.nodes().values().map(|node| node.name.as_str()));
        AdminError::NotFound(format!("there is no node named {name:?}{hint}"))
    })
}

fn is_the_last_relay(catalog: &Catalog, node: &NodeRef) -> Option<String> {
    let relays = catalog.nodes().iter().filter(|(_, record)| record.is_relay).map(|(&id, _)| id);
    let stranded =
        catalog.nodes().values().find(|record| record.address.is_empty()).filter(|_| relays.eq([node.id]))?;
    Some(format!("it is the only relay, and node {} has no address, so first add another relay", stranded.name))
}

fn quorum_lost(group: &str, left: usize, voters: usize) -> String {
    format!("{group} would lose its quorum, with {left} of {voters} voters online, so first start or add other nodes")
}

fn policy_needs(status @ Policy { settings, lease, .. }: &Policy, node: &str) -> Option<String> {
    let policy = format!("policy {}", settings.name);
    if settings.candidates.iter().any(|name| name == node) {
        return Some(format!("it is a candidate of {policy}, so first apply that without it"));
    }
    if settings.configured_witness() == Some(node) {
        return Some(format!("it is the configured witness of {policy}, so first apply that with another"));
    }
    if settings.route.iter().flat_map(|route| &route.ingress).any(|name| name == node) {
        return Some(format!("it is an ingress of {policy}, so first apply that without it"));
    }
    if lease.retained_holders.iter().any(|retained| retained.holder_node_id == node) {
        return Some(format!(
            "it may run a copy of {policy} with no deadline; if its host is off, first `tenure node down` it"
        ));
    }
    let is_offline = lease.excluded_nodes.iter().any(|out| out.node_id == node && out.reason == Exclusion::Offline);
    if !is_offline && status.is_held_by(node) {
        return Some(format!("it still holds a slot of {policy}, so wait until it has handed that off"));
    }
    let margin = lease.voter_margin;
    let left = margin.reachable.saturating_sub(usize::from(!is_offline));
    (lease.voters.iter().any(|name| name == node) && left < margin.required)
        .then(|| quorum_lost(&policy, left, margin.voters))
}
