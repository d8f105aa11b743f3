//! Keeping a group's voters and followers what the rules call for.

use std::time::Duration;

use tenure_lease::settings::Settings;
use tenure_lease::voters::{self, Choice, Prospect};
use tenure_lease::{NodeId, NodeRef, PolicyState, Preparation, Timing};

use super::Agent;
use super::news::News;
use crate::catalog::Catalog;
use crate::group::{Instance, Members, Step};

const RETRY_MEMBERS_EVERY: Duration = Duration::from_millis(500);

impl Agent {
    pub(super) fn members_of_catalog(&self, voters: &[NodeRef]) -> Members {
        self.read_catalog(|catalog| {
            let prospects = self.prospects(catalog, catalog.nodes().keys().copied(), voters, &[]);
            let all = catalog.nodes().iter().map(|(&id, node)| NodeRef { id, name: node.name.clone() }).collect();
            Members { voters: voters::for_catalog(&prospects).into_iter().collect(), all }
        })
    }

    fn prospects<'a>(
        &self,
        catalog: &'a Catalog,
        nodes: impl Iterator<Item = NodeId>,
        voters: &[NodeRef],
        candidates: &[NodeRef],
    ) -> Vec<Prospect<'a>> {
        let prospect = |id| {
            let vitals = self.vitals(id, Timing::DEFAULT);
            let distances = vitals.iter().flat_map(|vitals| vitals.distances.iter());
            let to_candidates = distances.filter(|(peer, _)| candidates.iter().any(|node| node.id == *peer));
            let host = &catalog.nodes().get(&id)?.host_id;
            Some(Prospect {
                id,
                host,
                is_beside_controller: self.is_controllers(host),
                offline_for: vitals.is_none().then(|| self.node.presence.silence(id)),
                unfit_for: self.node.presence.unfit_for(id),
                votes_now: voters.iter().any(|voter| voter.id == id),
                distance: to_candidates.map(|&(_, micros)| Duration::from_micros(micros.into())).min(),
            })
        };
        nodes.filter_map(prospect).collect()
    }

    /// The voters that these settings call for, given those that there are.
    pub(super) fn choose_voters(
        &self,
        settings: &Settings,
        candidates: &[NodeRef],
        voters: &[NodeRef],
    ) -> (Vec<NodeRef>, Choice) {
        self.catalog.state.read(|catalog| {
            let others = catalog.nodes().keys().copied().filter(|&id| candidates.iter().all(|node| node.id != id));
            let others = self.prospects(catalog, others, voters, candidates);
            let choice = if candidates.is_empty() {
                Choice { voters: voters::for_catalog(&others), warning: None }
            } else {
                voters::for_policy(
                    &self.prospects(catalog, candidates.iter().map(|node| node.id), voters, &[]),
                    &others,
                    settings.configured_witness().map(|name| catalog.node_named(name).map(|node| node.id)),
                )
            };
            let named = |&id| Some(NodeRef { id, name: catalog.nodes().get(&id)?.name.clone() });
            (choice.voters.iter().filter_map(named).collect(), choice)
        })
    }

    /// `None` while this node's catalog and the policy disagree on who exists. One of them is about to catch up.
    pub(super) fn members_of(&self, state: &PolicyState, voters: &[NodeRef]) -> Option<Members> {
        let config = state.config()?;
        let leavers: Vec<NodeRef> = self.catalog.state.read(|catalog| {
            // A recovery puts candidates out, and none has their names until they are replaced.
            let is_lost = |node: &NodeRef| catalog.is_removed(node.id) && catalog.node_named(&node.name).is_none();
            let agree = config.candidates.iter().all(|node| catalog.nodes().contains_key(&node.id) || is_lost(node))
                && voters.iter().all(|node| catalog.has_seen(node.id));
            // A former candidate follows the log for as long as it has a copy or a standby to give up.
            let has_standby = |id| {
                state.condition(id).is_some_and(|(_, condition)| condition.preparation != Preparation::None)
                    && self.vitals(id, Timing::DEFAULT).is_some()
            };
            let leavers = catalog.nodes().iter().filter(|(id, _)| state.may_run_on(**id) || has_standby(**id));
            agree.then(|| leavers.map(|(&id, node)| NodeRef { id, name: node.name.clone() }).collect())
        })?;
        let (chosen, choice) = self.choose_voters(&config.settings, &config.candidates, voters);
        let present = config.candidates.iter().filter(|node| !self.read_catalog(|catalog| catalog.is_removed(node.id)));
        let all = chosen.into_iter().chain(present.cloned()).chain(leavers).collect();
        Some(Members { voters: choice.voters.into_iter().collect(), all })
    }
}

pub(super) async fn keep_members<S>(instance: &Instance, mut news: News<S>, wanted: impl Fn() -> Option<Members>) {
    loop {
        let step = match wanted().filter(|wanted| !wanted.voters.is_empty()) {
            Some(wanted) => instance.step_toward(&wanted).await,
            None => Step::Arrived,
        };
        match step {
            Step::Taken => {}
            Step::Blocked => _ = tokio::time::timeout(RETRY_MEMBERS_EVERY, news.next()).await,
            Step::Arrived => news.next().await,
        }
    }
}
