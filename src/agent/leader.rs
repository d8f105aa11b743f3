//! What a node does for a group while it leads it. All of it works from the log, so any leader can take over.

use std::collections::BTreeMap;

use tenure_lease::succession::{Situation, protected_for};
use tenure_lease::{Command, Config, GroupId, Moment, NodeRef, PolicyState};

use super::voters::keep_members;
use super::{Agent, PolicyGroup, Question};
use crate::catalog;
use crate::group::{Instance, Outcome};

impl Agent {
    pub(super) async fn lead_catalog(&self, instance: Instance) {
        let wanted = || Some(self.members_of_catalog(&instance.voters()));
        let news = self.news(&self.catalog.state);
        tokio::join!(
            keep_members(&instance, news, wanted),
            instance.place_leadership(|| None),
            self.record_format(&instance),
            self.wait_recoveries_out(&instance)
        );
    }

    pub(super) async fn lead_policy(&self, policy: &PolicyGroup, instance: Instance) {
        let wanted = || policy.state.read(|state| self.members_of(state, &instance.voters()));
        // A leader that holds the slot saves a hop, and no other voter's death costs it an election.
        let holder = || {
            let holder = |state: &PolicyState| {
                let holders =
                    || state.leases().filter(|(_, lease)| lease.claim.is_some()).map(|(_, lease)| lease.node.id);
                holders().find(|&id| id == self.me().id).or_else(|| holders().find(|&id| instance.has_voter(id)))
            };
            policy.state.read(|state| holder(state)).filter(|_| self.leader_follows_holder)
        };
        tokio::join!(
            self.pass_slots_on(policy, &instance),
            self.carry_operations_out(policy, &instance),
            keep_members(&instance, self.news(&policy.state), wanted),
            instance.place_leadership(holder),
            self.follow_replaced_nodes(policy, &instance),
            self.keep_mode(policy, &instance),
            self.lift_embargo(policy, &instance),
            self.audit_voters(policy, &instance),
            self.publish_route(policy),
            self.finish_deletion(policy),
            self.keep_desk(policy, &instance),
        );
    }

    /// Runs `decide` on the policy's state and this node's view of the others. `None` until it has settings.
    pub(super) fn consider<T>(&self, policy: &PolicyGroup, decide: impl FnOnce(Situation) -> T) -> Option<T> {
        policy.state.read(|state| {
            let config = state.config()?;
            let standing = |node| self.standing(node, config.timing());
            Some(decide(Situation {
                state,
                config,
                standing: &standing,
                is_stalled: &|node| self.is_stalled(node),
                is_also_draining: &|node| self.can_be_drained(node),
            }))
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
                self.decree(policy, instance, command).await;
            }
            tokio::select! {
                biased;
                () = news.next() => {}
                () = clock.sleep_until(look_again) => {}
            }
        }
    }

    /// One try at committing a decision. The loops that make them look at the state again afterwards.
    pub(super) async fn decree(&self, policy: &PolicyGroup, instance: &Instance, command: Command) {
        let description = command.to_string();
        let proposed = instance.propose(self.proposal(command));
        if let Ok(Some(Outcome::Policy(Ok(_)))) = tokio::time::timeout(instance.timing.renew_every(), proposed).await {
            tracing::info!(group = %policy.id, "{description}");
        }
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
            // A node that takes another's name is started on that one's host, and clears it, or the host is gone.
            let is_gone = |node: &NodeRef| {
                let (is_removed, heir) = self.read_catalog(|it| (it.is_removed(node.id), it.node_named(&node.name)));
                is_removed && heir.is_none_or(|heir| self.is_online(heir.id))
            };
            let forget = |state: &PolicyState| {
                let (_, stray) = state.strays().find(|(_, stray)| !stray.is_reserved() && is_gone(&stray.node))?;
                Some(Command::Forget { node: stray.node.clone() })
            };
            // The group would reject that again and again.
            let update = |state: &PolicyState| update(state.config().filter(|_| !state.adoption_is_under_way())?);
            if let Some(command) = policy.state.read(|state| update(state).or_else(|| forget(state))) {
                instance.propose(self.proposal(command)).await;
            }
            news.next().await;
        }
    }

    async fn audit_voters(&self, policy: &PolicyGroup, instance: &Instance) {
        policy.state.until(|state| state.config().map(drop)).await;
        loop {
            let settled = instance.voters_other_than(|names| policy.state.read(|state| state.voters() == names)).await;
            if instance.propose(self.proposal(Command::Voters { names: settled })).await.is_none() {
                tokio::time::sleep(instance.timing.retry_every()).await;
            }
        }
    }

    async fn finish_deletion(&self, policy: &PolicyGroup) {
        let last =
            policy.state.until(|state| state.is_finished().then(|| (state.last_token(), state.events().clone())));
        let (last_token, events) = last.await;
        let command = catalog::Command::DropPolicy { group: policy.id, last_token, events };
        self.ask(GroupId::CATALOG, &Question::Propose(command.into())).await;
    }
}
