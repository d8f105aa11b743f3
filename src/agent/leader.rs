//! What a node does for a group while it leads it. All of it works from the log, so any leader can take over.

use std::collections::BTreeMap;
use std::time::Duration;

use tenure_lease::settings::Settings;
use tenure_lease::succession::{Situation, protected_for};
use tenure_lease::voters::{self, Choice, Prospect};
use tenure_lease::{Command, Config, GroupId, Moment, NodeId, NodeRef, PolicyState, Preparation, Timing};

use super::news::News;
use super::{Agent, PolicyGroup, Question};
use crate::catalog::{self, Catalog};
use crate::group::{Instance, Members, Outcome, Step};

const RETRY_MEMBERS_EVERY: Duration = Duration::from_millis(500);

impl Agent {
    pub(super) async fn lead_catalog(&self, instance: Instance) {
        let wanted = || {
            self.catalog.state.read(|catalog| {
                let prospects = self.prospects(catalog, catalog.nodes().keys().copied(), &instance.voters());
                let all = catalog.nodes().iter().map(|(&id, node)| NodeRef { id, name: node.name.clone() }).collect();
                Some(Members { voters: voters::for_catalog(&prospects).into_iter().collect(), all })
            })
        };
        let news = self.news(&self.catalog.state);
        tokio::join!(keep_members(&instance, news, wanted), instance.place_leadership(|| None));
    }

    pub(super) async fn lead_policy(&self, policy: &PolicyGroup, instance: Instance) {
        let wanted = || policy.state.read(|state| self.members_of(state, &instance.voters()));
        // A leader that holds the slot saves a hop, and no other voter's death costs it an election.
        let holder = || {
            let claimed =
                |state: &PolicyState| state.leases().find_map(|(_, lease)| lease.claim.map(|_| lease.node.id));
            policy.state.read(|state| claimed(state)).filter(|_| self.leader_follows_holder)
        };
        tokio::join!(
            self.pass_slots_on(policy, &instance),
            keep_members(&instance, self.news(&policy.state), wanted),
            instance.place_leadership(holder),
            self.follow_replaced_nodes(policy, &instance),
            self.finish_deletion(policy),
        );
    }

    /// Runs `decide` on the policy's state and this node's view of the others. `None` until it has settings.
    pub(super) fn consider<T>(&self, policy: &PolicyGroup, decide: impl FnOnce(Situation) -> T) -> Option<T> {
        policy.state.read(|state| {
            let config = state.config()?;
            let standing = |node| self.standing(node, config.timing());
            Some(decide(Situation { state, config, standing: &standing }))
        })
    }

    async fn pass_slots_on(&self, policy: &PolicyGroup, instance: &Instance) {
        let mut news = self.news(&policy.state);
        let (clock, timing) = (&self.node.clock, instance.timing);
        let mut offers = BTreeMap::new();
        loop {
            let now = clock.now();
            let mut look_again: Moment = now + timing.ttl();
            let command = self.consider(policy, |situation| {
                situation.state.slots().find_map(|(slot, state)| {
                    let mut since = policy.state.arrival(state.changed);
                    if state.lease.as_ref().is_some_and(|lease| lease.claim.is_none()) {
                        // A grant cannot be claimed before it is committed, however long that took.
                        offers.retain(|&(other, entry), _| other != slot || entry == state.changed);
                        since = *offers.entry((slot, state.changed)).or_insert(now);
                    }
                    let free_at = since + protected_for(state, situation.config.timing());
                    if now < free_at {
                        look_again = look_again.min(free_at);
                        return None;
                    }
                    situation.pass_on(slot, state)
                })
            });
            if let Some(command) = command.flatten() {
                look_again = look_again.min(now + timing.retry_every());
                let description = command.to_string();
                let outcome =
                    tokio::time::timeout(timing.renew_every(), instance.propose(self.proposal(command))).await;
                if let Ok(Some(Outcome::Policy(Ok(_)))) = outcome {
                    tracing::info!(group = %policy.id, "{description}");
                }
            }
            tokio::select! {
                biased;
                () = news.next() => {}
                () = clock.sleep_until(look_again) => {}
            }
        }
    }

    fn prospects<'a>(
        &self,
        catalog: &'a Catalog,
        nodes: impl Iterator<Item = NodeId>,
        voters: &[NodeRef],
    ) -> Vec<Prospect<'a>> {
        let prospect = |id| {
            let is_offline = self.vitals(id, Timing::DEFAULT).is_none();
            Some(Prospect {
                id,
                host: &catalog.nodes().get(&id)?.host_id,
                offline_for: is_offline.then(|| self.node.presence.silence(id)),
                votes_now: voters.iter().any(|voter| voter.id == id),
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
            let choice = voters::for_policy(
                &self.prospects(catalog, candidates.iter().map(|node| node.id), voters),
                &self.prospects(catalog, others, voters),
                settings.configured_witness().map(|name| catalog.node_named(name).map(|node| node.id)),
            );
            let named = |&id| Some(NodeRef { id, name: catalog.nodes().get(&id)?.name.clone() });
            (choice.voters.iter().filter_map(named).collect(), choice)
        })
    }

    /// `None` while this node's catalog and the policy disagree on who exists. One of them is about to catch up.
    fn members_of(&self, state: &PolicyState, voters: &[NodeRef]) -> Option<Members> {
        let config = state.config()?;
        let leavers: Vec<NodeRef> = self.catalog.state.read(|catalog| {
            let agree = config.candidates.iter().all(|node| catalog.nodes().contains_key(&node.id))
                && voters.iter().all(|node| catalog.has_seen(node.id));
            // A former candidate follows the log for as long as it has a copy or a standby to give up.
            let has_standby = |id| {
                state.condition(id).is_some_and(|(_, condition)| condition.preparation != Preparation::None)
                    && self.vitals(id, Timing::DEFAULT).is_some()
            };
            let leavers = catalog.nodes().iter().filter(|(id, _)| state.lease_of(**id).is_some() || has_standby(**id));
            agree.then(|| leavers.map(|(&id, node)| NodeRef { id, name: node.name.clone() }).collect())
        })?;
        let (chosen, choice) = self.choose_voters(&config.settings, &config.candidates, voters);
        let all = chosen.into_iter().chain(config.candidates.iter().cloned()).chain(leavers).collect();
        Some(Members { voters: choice.voters.into_iter().collect(), all })
    }

    /// A node that lost its data comes back under its old name with a new id, and takes its place as a candidate.
    async fn follow_replaced_nodes(&self, policy: &PolicyGroup, instance: &Instance) {
        let update = |config: &Config| {
            let newest = |node: &NodeRef| {
                let named = self.catalog.state.read(|catalog| catalog.node_named(&node.name));
                named.filter(|named| named.id > node.id).unwrap_or_else(|| node.clone())
            };
            let candidates: Vec<_> = config.candidates.iter().map(newest).collect();
            (candidates != config.candidates).then(|| Command::Configure {
                base: config.revision,
                settings: Box::new(config.settings.clone()),
                candidates,
                token_floor: Default::default(),
                actor: format!("node {}", self.me()),
            })
        };
        let mut news = self.news(&policy.state);
        loop {
            if let Some(command) = policy.state.read(|state| update(state.config()?)) {
                instance.propose(self.proposal(command)).await;
            }
            news.next().await;
        }
    }

    async fn finish_deletion(&self, policy: &PolicyGroup) {
        let last_token = policy.state.until(|state| state.is_finished().then(|| state.last_token())).await;
        let command = catalog::Command::DropPolicy { group: policy.id, last_token };
        self.ask(GroupId::CATALOG, &Question::Propose(command.into())).await;
    }
}

async fn keep_members<S>(instance: &Instance, mut news: News<S>, wanted: impl Fn() -> Option<Members>) {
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
