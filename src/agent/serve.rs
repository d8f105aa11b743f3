//! Answering other nodes.

use std::sync::Arc;

use tenure_client::types::EventRequest;
use tenure_lease::succession::Situation;
use tenure_lease::{GroupId, NodeId, Stamp};
use tenure_migrations::Format;

use super::admin::NO_SETTINGS;
use super::events::page;
use super::question::Query;
use super::route::{LONGEST_QUESTION, Reach};
use super::view::check_token;
use super::{Agent, Answer, PolicyGroup, Question};
use crate::group::{Command, Instance};
use crate::peer::{Inbox, Message, Reply, Request};

impl Inbox for Agent {
    fn is_removed(&self, node: NodeId) -> bool {
        self.catalog.state.read(|catalog| catalog.is_removed(node))
    }

    fn connected(&self, node: NodeId) {
        self.node.presence.connected(node);
    }

    fn deliver(self: Arc<Self>, from: NodeId, message: &[u8]) {
        if self.is_removed(from) {
            return;
        }
        let peers = &self.node.peers;
        match tenure_raft_store::decode(message) {
            Ok(Message::Ping(incarnation, sent)) => {
                _ = peers.send(from, &Message::Pong(incarnation, sent, self.own_vitals()))
            }
            Ok(Message::Pong(incarnation, sent, mut vitals)) if incarnation == peers.incarnation => {
                self.judge_release(from, &mut vitals.release);
                self.node.presence.pong(from, sent, vitals);
            }
            Ok(Message::Pong(..)) => {}
            Ok(Message::Reply(id, reply)) => peers.replied(from, id, reply),
            Ok(Message::Request(id, request)) => self.take_request(from, Format::FIRST, id, request),
            Ok(Message::RequestIn(format, id, request)) => self.take_request(from, format, id, request),
            Err(error) => tracing::warn!(%from, %error, "dropped a message that cannot be read"),
        }
    }
}

impl Agent {
    fn take_request(self: Arc<Self>, from: NodeId, format: Format, id: Stamp, request: Request) {
        let is_readable = self.follow_format(from, format);
        let suits_any_format = suits_any_format(from, &request);
        tokio::spawn(async move {
            // Asked again afterwards, for the reply may hold what came with a change of format in the meantime.
            let may_serve = || is_readable && (suits_any_format || format >= self.format());
            let serving = async { if may_serve() { self.reply(from, request).await } else { None } };
            let reply = tokio::time::timeout(LONGEST_QUESTION, serving).await.ok().flatten().filter(|_| may_serve());
            self.node.peers.send(from, &Message::Reply(id, reply.unwrap_or(Reply::Cannot)));
        });
    }

    async fn reply(self: &Arc<Self>, from: NodeId, request: Request) -> Option<Reply> {
        match request {
            Request::Raft(group, timing, call)
                if call.speaker() == from && self.read_catalog(|catalog| catalog.may_have(group)) =>
            {
                let instance = match group {
                    GroupId::CATALOG => self.catalog.started().await,
                    // Being called is how a node learns that it has been added to a group.
                    _ => self.ensure_policy(group, timing)?.started().await,
                };
                // Boxed, like the questions below, to keep the task of an ordinary call small.
                if !instance.has_member(from) && Box::pin(self.is_outsider(from, group, &instance)).await {
                    tracing::warn!(%from, %group, "refused a Raft call from a node that is not in the group");
                    return None;
                }
                instance.serve(call).await.map(Reply::Raft)
            }
            Request::Ask(group, question) if may_ask(from, &question) => {
                Box::pin(self.answer_or_forward(group, question)).await.map(Reply::Answer)
            }
            Request::Forwarded(group, question) if self.may_forward(from, group, &question) => {
                Box::pin(self.answer(group, question)).await.map(Reply::Answer)
            }
            Request::Changes(mark) => Some(Reply::Changes(Box::pin(self.own_changes(mark)).await)),
            Request::Checkup => Some(Reply::Checkup(Box::new(Box::pin(self.checkup()).await))),
            Request::Salvage(request) => Some(Reply::Salvaged(Box::pin(self.salvage(from, request)).await)),
            Request::Output(group, request) => Some(Reply::Output(Box::pin(self.own_output(group, request)).await)),
            Request::Repair(group) => Box::pin(self.repair_now(group)).await.map(Reply::Repaired),
            _ => None,
        }
    }

    /// A replica that lags must obey a leader, and vote for a candidate, that it has never heard of. So it takes a
    /// leader with a quorum to say that a node is not in the group.
    async fn is_outsider(&self, node: NodeId, group: GroupId, instance: &Instance) -> bool {
        if instance.leader().is_none_or(|leader| leader == node) {
            return false;
        }
        let question = Question::Fresh(Query::HasMember(node));
        let answer =
            tokio::time::timeout(instance.timing.retry_every(), self.try_ask(group, &question, Reach::LastWay));
        matches!(answer.await, Ok(Some(Answer::HasMember(false))))
    }

    /// A former member may still have a copy or a standby to report on.
    fn has_part_in(&self, node: NodeId, group: GroupId, instance: &Instance) -> bool {
        let has_reported = |policy: Arc<PolicyGroup>| policy.state.read(|state| state.condition(node).is_some());
        instance.has_member(node) || self.policy(group).is_some_and(has_reported)
    }

    /// Only a member of the group is trusted to have checked who was speaking.
    fn may_forward(&self, from: NodeId, group: GroupId, question: &Question) -> bool {
        let is_member = self.instance(group).is_some_and(|instance| instance.has_member(from));
        may_ask(speaker(question).filter(|_| is_member).unwrap_or(from), question)
    }

    pub(super) async fn answer(&self, group: GroupId, question: Question) -> Option<Answer> {
        let instance = self.instance(group)?;
        if speaker(&question).is_some_and(|node| !self.has_part_in(node, group, &instance)) {
            return None;
        }
        match question {
            Question::Propose(command) => instance.propose(command).await.map(Answer::Outcome),
            Question::Fresh(query) if instance.confirm_leadership().await => {
                Box::pin(self.read(&instance, group, query, false)).await
            }
            Question::Fresh(_) => None,
            Question::Errand(errand) => self.run_errand(group, errand).await.map(Answer::Errand),
            Question::Stale(query) => Box::pin(self.read(&instance, group, query, true)).await,
        }
    }

    async fn read(&self, instance: &Instance, group: GroupId, query: Query, stale: bool) -> Option<Answer> {
        let is_replay = matches!(query, Query::State(Some(_)) | Query::Verify);
        let _turn = if is_replay { self.replays.acquire().await.ok() } else { None };
        Some(match query {
            Query::AppliedIndex => Answer::AppliedIndex(self.catalog.state.read(|catalog| catalog.index)),
            Query::HasMember(node) => Answer::HasMember(instance.has_member(node)),
            Query::Status => {
                Answer::Status(self.status_of(&*self.policy(group)?, &instance.voters(), stale).map(Box::new))
            }
            Query::Preview(settings, candidates) => {
                let preview = |state: &_| self.preview(state, &instance.voters(), &settings, &candidates);
                Answer::Preview(self.policy(group)?.state.read(|state| preview(state)))
            }
            Query::Vet(request) => {
                let vet = |it: Situation| Ok((it.state.operations().next_id(), it.vet(&request)?));
                Answer::Vet(self.consider(&*self.policy(group)?, vet).unwrap_or_else(|| Err(NO_SETTINGS.into())))
            }
            Query::Operation(id) => Answer::Operation(self.consider(&*self.policy(group)?, |situation| {
                Some(super::view::operation(situation, situation.state.operations().get(id)?))
            })?),
            Query::Whereabouts(slot) => {
                Answer::Whereabouts(self.consider(&*self.policy(group)?, |it| super::logs::whereabouts(it, slot))?)
            }
            Query::Events(request) => Answer::Events(
                self.policy(group)?.state.read(|state| page(group, state.events(), EventRequest { stale, ..request })),
            ),
            Query::Token(token) => Answer::Token(self.policy(group)?.state.read(|state| check_token(state, token))),
            Query::Named(look) => Answer::Named(self.see(instance, group, look, stale)?),
            Query::Raft => Answer::Raft(instance.status(stale)),
            Query::Log(request) => {
                let log = instance.tape(&self.policy(group)?.state, stale).lines(&request).await;
                Answer::Log(log.map_err(|error| error.to_string()))
            }
            Query::State(at) => {
                let state = instance.tape(&self.policy(group)?.state, stale).state_at(at).await;
                Answer::State(state.unwrap_or_else(|error| Err(error.to_string())).map(Box::new))
            }
            Query::Verify => Answer::Verify(Box::new(instance.tape(&self.policy(group)?.state, stale).verify().await)),
            Query::Explain => Answer::Explain(self.explanation(&*self.policy(group)?, instance, stale).map(Box::new)),
            Query::VetMode(asked) => {
                let vetted = self.vet_mode(&*self.policy(group)?, &instance.voters(), asked);
                Answer::VetMode(vetted.map(|command| command.map(Box::new)))
            }
            Query::PlannedStop(slot, token) => {
                Answer::PlannedStop(self.policy(group)?.state.read(|state| state.planned_stop(slot, token)))
            }
            Query::Seed => Answer::Seed((self.policy(group)?.state.read(|state| state.seed()).map(Box::new), stale)),
        })
    }
}

fn speaker(question: &Question) -> Option<NodeId> {
    match question {
        Question::Propose(Command::Policy(proposal)) => proposal.command.speaker().map(|node| node.id),
        Question::Propose(Command::Catalog(command)) => command.speaker(),
        _ => None,
    }
}

/// What a node that is behind in format may still ask: all that keeps its own leases, and the doctor's checkup.
fn suits_any_format(from: NodeId, request: &Request) -> bool {
    match request {
        Request::Ask(_, question) | Request::Forwarded(_, question) => {
            matches!(question, Question::Errand(_)) || speaker(question) == Some(from)
        }
        request => matches!(request, Request::Checkup),
    }
}

/// A node speaks only for itself, and only a leader's own timer takes a slot away.
fn may_ask(from: NodeId, question: &Question) -> bool {
    let takes_slot = match question {
        Question::Propose(Command::Policy(proposal)) => proposal.command.is_for_leaders(),
        Question::Propose(Command::Catalog(command)) => matches!(command, crate::catalog::Command::Reopen { .. }),
        Question::Fresh(_) | Question::Stale(_) | Question::Errand(_) => false,
    };
    !takes_slot && speaker(question).is_none_or(|speaker| speaker == from)
}
