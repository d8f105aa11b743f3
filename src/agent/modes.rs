//! Changes of mode: an operator's requests, and what a leader does by itself.

use std::time::Duration;

use futures::{StreamExt, stream};
use tenure_client::types::NodeDown;
use tenure_lease::mode::Request;
use tenure_lease::planner::{Fleet, Participant, Role};
use tenure_lease::succession::Situation;
use tenure_lease::{Command, Config, NodeRef, Slot};
use tokio::time::timeout;

use super::admin::{NO_SETTINGS, READS_AT_ONCE, WRITE_PATIENCE};
use super::members::{OBSTACLES_SHOWN, find};
use super::question::{Query, pick};
use super::{AdminError, Agent, PolicyGroup, Question};
use crate::group::Instance;

/// A request is vetted again after each entry that it led to, until it has been met.
const MOST_ROUNDS: usize = 5;

impl Agent {
    pub(super) fn fleet(&self, config: &Config, voters: &[NodeRef]) -> Fleet {
        let with = |role| move |node| (node, role);
        let candidates = config.candidates.iter().cloned().map(with(Role::Candidate));
        let witnesses = voters.iter().filter(|node| !config.is_candidate(node.id)).cloned().map(with(Role::Witness));
        let others: Vec<_> = self.read_catalog(|catalog| {
            let ingress = config.settings.route.iter().flat_map(|route| &route.ingress);
            let relays = catalog.nodes().iter().filter(|(_, node)| node.is_relay);
            let relays = relays.map(|(&id, node)| NodeRef { id, name: node.name.clone() }).map(with(Role::Relay));
            ingress.filter_map(|name| catalog.node_named(name)).map(with(Role::Ingress)).chain(relays).collect()
        });
        let participant = |(node, role): (NodeRef, Role)| {
            let is_me = node.id == self.me().id;
            let known_for = if is_me { self.now().since(self.began) } else { self.node.presence.known_for(node.id) };
            let presence = self.vitals(node.id, config.timing()).map(|vitals| (known_for, vitals.is_capable()));
            Participant { silence: self.silence(node.id), node, role, presence }
        };
        Fleet {
            voters: voters.to_vec(),
            participants: candidates.chain(witnesses).chain(others).map(participant).collect(),
        }
    }

    /// A new leader waits from the start before it falls back, which only keeps the promise for longer.
    pub(super) async fn keep_mode(&self, policy: &PolicyGroup, instance: &Instance) {
        let mut news = self.news(&policy.state);
        let mut hindered_since = None;
        loop {
            let voters = instance.voters();
            let next = self.consider(policy, |situation| {
                let (modes, now) = (situation.state.modes(), self.now());
                hindered_since = modes.obstacle.map(|_| hindered_since.unwrap_or(now));
                let hindered_for = now.since(hindered_since.unwrap_or(now));
                let switch = situation.next_switch(&self.fleet(situation.config, &voters), hindered_for)?;
                Ok(Command::Mode { turn: modes.turn, switch, actor: None, note: None })
            });
            let pause = match next.unwrap_or(Err(None)) {
                Ok(command) if self.is_finalized() => {
                    self.decree(policy, instance, command).await;
                    Some(instance.timing.retry_every())
                }
                Ok(_) => None,
                Err(pause) => pause,
            };
            match pause {
                Some(pause) => _ = timeout(pause, news.next()).await,
                None => news.next().await,
            }
        }
    }

    pub(super) fn vet_mode(
        &self,
        policy: &PolicyGroup,
        voters: &[NodeRef],
        (request, actor, note): Asked,
    ) -> Result<Option<Command>, String> {
        let vet = |situation: Situation| {
            let age = |slot: Slot| {
                let changed = situation.state.slots().find(|(other, _)| *other == slot).map(|(_, it)| it.changed);
                changed.map_or(Duration::ZERO, |entry| self.now().since(policy.state.arrival(entry)))
            };
            situation.vet_mode(&request, &self.fleet(situation.config, voters), age, actor, note)
        };
        let waits_for_nobody = || matches!(request, Request::Down(_)).then_some(None).ok_or(NO_SETTINGS.to_owned());
        self.consider(policy, vet).unwrap_or_else(waits_for_nobody)
    }

    async fn entry_for(&self, name: &str, asked: &Asked) -> Result<Option<Command>, AdminError> {
        let vetted = self.query(name, Query::VetMode(asked.clone()), false, pick!(VetMode)).await?;
        vetted.map(|command| command.map(|it| *it)).map_err(|why| AdminError::Conflict(format!("policy {name}: {why}")))
    }

    /// Whether the group accepted it.
    async fn submit(&self, name: &str, command: Command) -> Result<bool, AdminError> {
        let answer = self.ask_policy(name, Question::Propose(self.proposal(command)), WRITE_PATIENCE).await?;
        Ok(matches!(answer.into_policy_outcome(), Some(Ok(_))))
    }

    /// Returns once the request is committed. The group does the rest.
    pub async fn change_mode(
        &self,
        name: &str,
        request: Request,
        actor: &str,
        note: Option<String>,
    ) -> Result<(), AdminError> {
        self.require_finalized("a change of mode")?;
        let asked = (request, actor.to_owned(), note);
        for _ in 0..MOST_ROUNDS {
            let Some(command) = self.entry_for(name, &asked).await? else { return Ok(()) };
            // An entry can be sent twice, and the refusal of the second come first.
            let may_have_worked = matches!(asked.0, Request::FailOver { from: None, .. });
            if self.submit(name, command).await? || may_have_worked {
                return Ok(());
            }
        }
        Err(AdminError::Conflict(format!("policy {name} keeps changing; ask again")))
    }

    /// Takes the operator's word that the node's host is off, in every policy that waits for it.
    pub async fn declare_down(&self, node: &str, actor: &str, note: Option<String>) -> Result<NodeDown, AdminError> {
        self.require_finalized("`node down`")?;
        // The policies that still have a quorum are worth freeing even if the catalog has none.
        _ = self.refresh_catalog().await;
        let known = self.read_catalog(|catalog| find(catalog, node));
        let asked = &(Request::Down(node.to_owned()), actor.to_owned(), note);
        let clear = |name: String| async move { (self.clear_node(&name, asked).await, name) };
        let outcomes: Vec<_> = stream::iter(self.policy_names()).map(clear).buffered(READS_AT_ONCE).collect().await;

        let (mut policies, mut failures) = (Vec::new(), Vec::new());
        for (outcome, name) in outcomes {
            match outcome {
                Ok(true) => policies.push(name),
                Ok(false) | Err(AdminError::NotFound(_)) => {}
                Err(error) => failures.push(error.to_string()),
            }
        }
        if !failures.is_empty() {
            failures.truncate(OBSTACLES_SHOWN);
            let (done, failures) = (policies.len(), failures.join("; "));
            return Err(AdminError::Unavailable(format!("{done} policies took it, and others did not: {failures}")));
        }
        if policies.is_empty() && self.is_online(known?.id) {
            return Err(AdminError::Conflict(format!("node {node} is online, so its host is not off")));
        }
        Ok(NodeDown { policies })
    }

    /// Whether the policy was waiting for the node.
    async fn clear_node(&self, name: &str, asked: &Asked) -> Result<bool, AdminError> {
        let mut was_waiting = false;
        for _ in 0..MOST_ROUNDS {
            // The leader may only be cut off from it.
            let is_silent = |command: &Command| command.node().is_some_and(|node| !self.is_online(node.id));
            let Some(command) = self.entry_for(name, asked).await?.filter(is_silent) else { break };
            was_waiting |= self.submit(name, command).await?;
        }
        Ok(was_waiting)
    }
}

/// With the actor and the note.
pub(super) type Asked = (Request, String, Option<String>);
