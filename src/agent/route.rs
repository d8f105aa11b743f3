//! Getting a question to a group's leader.
//!
//! Sending to the leader that this node knows of is not enough. The link to it may be the one link that is cut,
//! or this node's own replica may be stuck on its disk and know nothing. So when the short way fails, the
//! question goes to every voter, each passes it to the leader that *it* knows, and the way that worked is kept.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tenure_lease::{Effort, GroupId, NodeId, Outcome, Proposal, Timing};

use super::{Agent, Answer, Question};
use crate::group::{self, Instance};
use crate::peer::{Reply, Request};

/// A question that has been under way for this long is given up, on both sides.
pub(super) const LONGEST_QUESTION: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    LastWay,
    Voters,
    /// For a node that does not follow the group, or has fallen so far behind that it knows none of its voters.
    Everyone,
}

pub(super) struct Detour {
    via: NodeId,
    /// News of another leader is worth more than the detour.
    leader_then: Option<NodeId>,
}

impl Agent {
    pub(super) fn instance(&self, group: GroupId) -> Option<Instance> {
        if group == GroupId::CATALOG { self.catalog.instance() } else { self.policy(group)?.instance() }
    }

    /// Asks until there is an answer, or the group is known to be gone. Callers bound the wait.
    pub(super) async fn ask(&self, group: GroupId, question: &Question) -> Option<Answer> {
        let timing = self.policy(group).map_or(Timing::DEFAULT, |policy| policy.timing().min(Timing::DEFAULT));
        let mut attempts = FuturesUnordered::new();
        let mut pause = Duration::from_millis(5);
        for number in 0_u64.. {
            if self.catalog.state.read(|catalog| catalog.is_dropped(group)) {
                break;
            }
            let reach = match number {
                0 => Reach::LastWay,
                _ if !self.node.may(Effort::Question) => Reach::LastWay,
                _ if number % 4 == 0 => Reach::Everyone,
                _ => Reach::Voters,
            };
            if reach != Reach::LastWay || attempts.is_empty() {
                attempts.push(self.try_ask(group, question, reach));
            }
            let next_attempt = tokio::time::sleep(timing.retry_every());
            tokio::select! {
                biased;
                Some(answer) = attempts.next() => match answer {
                    Some(answer) => return Some(answer),
                    // Refused outright, as a new group does for the few milliseconds before its first election.
                    None => tokio::time::sleep(pause).await,
                },
                () = next_attempt => {}
            }
            pause = (pause * 2).min(timing.retry_every());
        }
        None
    }

    pub(super) async fn try_ask(&self, group: GroupId, question: &Question, reach: Reach) -> Option<Answer> {
        let me = self.me().id;
        let instance = self.instance(group);
        let leader = instance.as_ref().and_then(Instance::leader);
        if reach == Reach::LastWay {
            let detour =
                self.detours.lock().get(&group).filter(|detour| detour.leader_then == leader).map(|detour| detour.via);
            let is_local = instance.is_some() && matches!(question, Question::Stale(_));
            if let Some(answer) = self.ask_via(detour.filter(|_| !is_local).unwrap_or(me), group, question).await {
                return Some(answer);
            }
        }

        let mut ways = if reach == Reach::Everyone { self.node.presence.peers(true) } else { self.known_voters(group) };
        ways.retain(|&way| way != me && Some(way) != leader);
        ways.extend((reach != Reach::LastWay || self.detours.lock().contains_key(&group)).then_some(me));
        let mut answers: FuturesUnordered<_> =
            ways.into_iter().map(|via| async move { Some((via, self.ask_via(via, group, question).await?)) }).collect();
        while let Some(reply) = answers.next().await {
            let Some((via, answer)) = reply else { continue };
            let mut detours = self.detours.lock();
            if via == me {
                detours.remove(&group);
            } else {
                detours.insert(group, Detour { via, leader_then: leader });
            }
            return Some(answer);
        }
        None
    }

    pub(super) async fn ask_via(&self, via: NodeId, group: GroupId, question: &Question) -> Option<Answer> {
        if via == self.me().id {
            tokio::time::timeout(LONGEST_QUESTION, self.answer_or_forward(group, question.clone())).await.ok()?
        } else {
            self.call(via, Request::Ask(group, question.clone())).await
        }
    }

    pub(super) async fn answer_or_forward(&self, group: GroupId, question: Question) -> Option<Answer> {
        if !matches!(question, Question::Stale(_)) {
            let leader = self.instance(group)?.leader()?;
            if leader != self.me().id {
                return self.call(leader, Request::Forwarded(group, question)).await;
            }
        }
        self.answer(group, question).await
    }

    async fn call(&self, node: NodeId, request: Request) -> Option<Answer> {
        match tokio::time::timeout(LONGEST_QUESTION, self.node.peers.call(node, request)).await {
            Ok(Ok(Reply::Answer(answer))) => Some(answer),
            _ => None,
        }
    }

    pub(super) fn known_voters(&self, group: GroupId) -> Vec<NodeId> {
        let voters = self.instance(group).map(|instance| instance.voters()).filter(|voters| !voters.is_empty());
        let first = || self.catalog.state.read(|catalog| Some(catalog.policies().get(&group)?.first_voters.clone()));
        match voters.or_else(first) {
            Some(voters) => voters.iter().map(|voter| voter.id).collect(),
            None => self.node.presence.peers(true),
        }
    }

    pub(super) fn proposal(&self, command: tenure_lease::Command) -> group::Command {
        let (at, is_doubtful) = self.node.presence.checked_wall();
        Proposal { at, is_doubtful, command }.into()
    }

    /// Sends a command until it is committed, or the group is gone.
    pub(super) async fn commit(&self, group: GroupId, command: tenure_lease::Command) -> Option<Outcome> {
        self.ask(group, &Question::Propose(self.proposal(command))).await?.into_policy_outcome()
    }
}

impl Answer {
    pub(super) fn into_policy_outcome(self) -> Option<Outcome> {
        if let Self::Outcome(group::Outcome::Policy(outcome)) = self { Some(outcome) } else { None }
    }
}
