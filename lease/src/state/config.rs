//! The settings, and the versions of the workload that they have called for.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{PolicyState, SlotState};
use crate::audit::{Action, Details};
use crate::settings::{PartitionMode, Settings};
use crate::{NodeId, NodeRef, Preparation, Rejection, Revision, Timing, WallTime};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    pub settings: Settings,
    pub candidates: Vec<NodeRef>,
    pub revision: Revision,
    /// The revision that brought this workload and its health check.
    pub version: Revision,
    pub since: WallTime,
}

impl Config {
    pub fn timing(&self) -> Timing {
        Timing::new(self.settings.lease_ttl.0)
    }

    pub fn is_candidate(&self, node: NodeId) -> bool {
        self.rank(node).is_some()
    }

    /// Its place in the takeover order.
    pub fn rank(&self, node: NodeId) -> Option<usize> {
        self.candidates.iter().position(|candidate| candidate.id == node)
    }

    pub fn is_strict(&self) -> bool {
        self.settings.partition_mode == PartitionMode::Strict
    }

    /// A wrong health check would take every replica down at once, so it is rolled out like a new image.
    fn runs_the_same_as(&self, settings: &Settings) -> bool {
        self.settings.workload() == settings.workload() && self.settings.health == settings.health
    }
}

impl PolicyState {
    pub fn config(&self) -> Option<&Arc<Config>> {
        self.config.as_ref()
    }

    pub fn revision(&self) -> Revision {
        self.config.as_ref().map_or_else(Revision::default, |config| config.revision)
    }

    /// `None` for a version that no copy runs and none may start.
    pub fn config_of(&self, version: Revision) -> Option<&Arc<Config>> {
        self.config.as_ref().filter(|config| config.version == version).or(self.former_configs.get(&version))
    }

    pub fn is_good(&self, version: Revision) -> bool {
        self.good == Some(version)
    }

    /// What a rollback would put back. `None` unless the present version has yet to prove itself.
    pub fn fallback(&self) -> Option<&Arc<Config>> {
        self.former_configs.get(&self.good?)
    }

    /// A takeover does not wait for a rollout: a node that lacks the new version starts the last good one.
    pub fn version_to_start(&self, preparation: &Preparation) -> Option<Revision> {
        match *preparation {
            Preparation::None => None,
            Preparation::Prepared(version) if self.is_present(version) => Some(version),
            _ => self.fallback().map(|good| good.version),
        }
    }

    pub(super) fn is_present(&self, version: Revision) -> bool {
        self.config.as_ref().is_some_and(|config| config.version == version)
    }

    pub fn promoted(&self) -> &[NodeId] {
        &self.promoted
    }

    pub(super) fn configure(
        &mut self,
        at: WallTime,
        base: Revision,
        settings: &Settings,
        candidates: &[NodeRef],
        actor: &str,
    ) -> Result<(), Rejection> {
        if self.deleting {
            return Err(Rejection::Deleting);
        }
        let old = self.config.clone();
        if old.as_ref().is_some_and(|old| old.settings == *settings && old.candidates == candidates) {
            return Ok(());
        }
        if base != self.revision() {
            return Err(Rejection::Outdated);
        }
        if old.as_ref().is_some_and(|old| old.settings.has_workload() != settings.has_workload()) {
            return Err(Rejection::Impossible);
        }
        let revision = base.next();
        let same = old.iter().chain(self.former_configs.values()).find(|known| known.runs_the_same_as(settings));
        let version = same.map_or(revision, |known| known.version);
        let config =
            Config { settings: settings.clone(), candidates: candidates.to_vec(), revision, version, since: at };

        if let Some(old) = old {
            if old.candidates != candidates {
                self.promoted = self.promoted_by(&old, &config);
            }
            let has_same_nodes =
                old.candidates.len() == candidates.len() && candidates.iter().all(|node| old.is_candidate(node.id));
            if !has_same_nodes || old.settings.witness != settings.witness {
                self.voters_asked_by = Some(actor.to_owned());
            }
            if old.version != version {
                self.retire(at, &old, &config);
            }
            let mut nodes = std::mem::take(&mut self.nodes);
            nodes.retain(|&node, _| config.is_candidate(node) || old.is_candidate(node) || self.may_run_on(node));
            self.nodes = nodes;
        }
        self.slots.resize_with(self.slots.len().max(settings.replica_count()), SlotState::default);
        self.config = Some(Arc::new(config));
        self.was_routed |= settings.route.is_some();
        let details = Details { revision: Some(revision), ..Details::default() };
        self.record(at, Action::SettingsChanged, Some(actor), details);
        Ok(())
    }

    fn retire(&mut self, at: WallTime, old: &Arc<Config>, new: &Config) {
        if self.operations.running().is_some_and(|operation| operation.task.changes_version()) {
            self.end_operation(at, Some(format!("revision {} has taken its place", new.revision)));
        }
        let needed: Vec<_> = self.leases().filter_map(|(_, lease)| lease.version()).chain(self.good).collect();
        self.former_configs.insert(old.version, old.clone());
        self.former_configs.retain(|version, _| *version != new.version && needed.contains(version));
    }

    /// Only a node that has overtaken a holder counts, so adding or replacing a candidate moves no copy.
    fn promoted_by(&self, old: &Config, new: &Config) -> Vec<NodeId> {
        let is_ahead = |config: &Config, node, of| config.rank(node).zip(config.rank(of)).is_some_and(|(a, b)| a < b);
        let has_overtaken = |node| {
            let mut holders = self.leases().map(|(_, lease)| lease.node.id);
            holders.any(|holder| is_ahead(old, holder, node) && is_ahead(new, node, holder))
        };
        let firsts = new.candidates.iter().take(new.settings.replica_count()).map(|node| node.id);
        let outsiders = firsts.filter(|&node| self.lease_of(node).is_none());
        outsiders.filter(|&node| has_overtaken(node) || self.promoted.contains(&node)).collect()
    }

    /// Puts the last good workload back under its own version, so that the copies that still run it are left alone.
    pub(super) fn roll_back(&mut self, at: WallTime) {
        let Some((config, good)) = self.config.clone().zip(self.fallback()) else { return };
        let Settings { container, process, health, .. } = good.settings.clone();
        let settings = Settings { container, process, health, ..config.settings.clone() };
        _ = self.configure(at, config.revision, &settings, &config.candidates, "the rollback");
    }
}
