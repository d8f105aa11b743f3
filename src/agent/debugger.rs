//! `raft` and `explain`, for any policy. The leader answers if there is one, and other replicas add what it lacks.

use std::time::Duration;

use futures::future::join_all;
use tenure_client::types::{
    Explanation, Prospect, RaftLog, RaftLogRequest, RaftState, RaftStatus, Verification, VerifiedReplica,
};
use tenure_lease::{GroupId, NodeRef, Timing};
use tokio::time::timeout;

use super::admin::READ_PATIENCE;
use super::members::find;
use super::question::{Query, pick};
use super::route::LONGEST_QUESTION;
use super::{AdminError, Agent, Answer, PolicyGroup, Question};
use crate::diagnosis;
use crate::group::Instance;
use crate::group::history::{Digests, Report, compare, fill_in};

impl Agent {
    pub async fn raft_status(&self, name: &str) -> Result<RaftStatus, AdminError> {
        self.inspect(name, Query::Raft, pick!(Raft)).await
    }

    /// Each member's answer from its own replica. `None` if it gave none.
    async fn ask_members(
        &self,
        status: &RaftStatus,
        query: Query,
        patience: Duration,
    ) -> Vec<(String, Option<Answer>)> {
        let (group, query) = (GroupId(status.group_id), &query);
        let ask = |name: String| async move {
            let node = self.read_catalog(|catalog| catalog.node_named(&name));
            let answer = async { self.ask_replica(&node?, group, query.clone(), patience).await };
            let answer = answer.await;
            (name, answer)
        };
        join_all(status.members.iter().map(|member| member.node_id.clone()).map(ask).collect::<Vec<_>>()).await
    }

    async fn ask_replica(&self, node: &NodeRef, group: GroupId, query: Query, patience: Duration) -> Option<Answer> {
        self.is_online(node.id).then_some(())?;
        timeout(patience, self.ask_via(node.id, group, &Question::Stale(query))).await.ok()?
    }

    pub async fn raft_log(&self, name: &str, request: RaftLogRequest) -> Result<RaftLog, AdminError> {
        let query = Query::Log(Box::new(request.clone()));
        let unreadable = |why| AdminError::Unavailable(format!("the log of policy {name} cannot be read: {why}"));
        if let Some(replica) = &request.replica {
            let (node, group) = (self.read_catalog(|it| find(it, replica))?, self.find_group(name, true).await?);
            let answer = self.ask_replica(&node, group, query, READ_PATIENCE).await.and_then(pick!(Log));
            let absent = || AdminError::Conflict(format!("node {node} is offline, or has no replica of policy {name}"));
            return answer.ok_or_else(absent)?.map_err(unreadable);
        }
        let mut log = self.inspect(name, query.clone(), pick!(Log)).await?.map_err(unreadable)?;
        if !log.missing.is_empty() {
            let mut status = self.query(name, Query::Raft, true, pick!(Raft)).await?;
            status.members.retain(|member| member.node_id != log.answered_by && status.group_id == log.group_id);
            for (_, answer) in self.ask_members(&status, query, READ_PATIENCE).await {
                if let Some(Answer::Log(Ok(other))) = answer {
                    fill_in(&mut log, other, &request);
                }
            }
        }
        Ok(log)
    }

    pub async fn raft_state(&self, name: &str, at: Option<u64>) -> Result<RaftState, AdminError> {
        let why = match self.inspect(name, Query::State(at), pick!(State)).await? {
            Ok(state) => return Ok(*state),
            Err(why) => why,
        };
        let status = self.raft_status(name).await?;
        let answers = self.ask_members(&status, Query::State(at), READ_PATIENCE).await;
        let found = answers.into_iter().find_map(|(_, answer)| answer.and_then(pick!(State))?.ok());
        found.map(|state| RaftState { stale: status.stale, ..*state }).ok_or(AdminError::NotFound(why))
    }

    pub async fn raft_verify(&self, name: &str) -> Result<Verification, AdminError> {
        let status = self.raft_status(name).await?;
        let reports =
            self.ask_members(&status, Query::Verify, LONGEST_QUESTION).await.into_iter().map(|(node_id, answer)| {
                answer.and_then(pick!(Verify)).map_or_else(
                    || {
                        let unchecked = Some("it is offline, or its replica does not run".to_owned());
                        Report {
                            replica: VerifiedReplica { node_id, unchecked, ..Default::default() },
                            digests: Digests::default(),
                        }
                    },
                    |report| *report,
                )
            });
        Ok(compare(reports.collect(), status.stale))
    }

    /// All but the timeline and what follows from it.
    pub(super) fn explanation(&self, policy: &PolicyGroup, instance: &Instance, stale: bool) -> Option<Explanation> {
        let status = self.status_of(policy, &instance.voters(), stale)?;
        self.consider(policy, |situation| {
            let prospect = |node: &NodeRef| Prospect { node_id: node.name.clone(), text: situation.prospect(node) };
            Explanation {
                takeover: situation.state.events().kept().rfind(|event| event.details.takeover_id.is_some()).cloned(),
                candidates: situation.config.candidates.iter().map(prospect).collect(),
                findings: diagnosis::of_policy(&status),
                policy: status,
                cause: None,
                timeline: Vec::new(),
            }
        })
    }

    pub async fn explain(&self, name: &str) -> Result<Explanation, AdminError> {
        let found = self.inspect(name, Query::Explain, pick!(Explain)).await?;
        let mut explanation =
            *found.ok_or_else(|| AdminError::Conflict(format!("policy {name} has no settings yet")))?;
        if let Some(takeover) = &explanation.takeover {
            // A planned stop may take an hour.
            let since = takeover.at.checked_sub(Duration::from_hours(1) + Timing::MAX_TTL).ok();
            let until = takeover.at.checked_add(Timing::MAX_TTL).ok();
            let request =
                RaftLogRequest { fold: true, since, until, limit: Some(RaftLog::MAX_LIMIT), ..Default::default() };
            let log = self.raft_log(name, request).await?.entries;
            explanation.timeline = diagnosis::timeline(takeover, &log, &explanation.policy);
            explanation.cause = Some(diagnosis::cause(takeover));
        }
        Ok(explanation)
    }
}
