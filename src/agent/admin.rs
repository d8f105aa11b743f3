//! What an operator can ask of any node, about any policy.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use tenure_client::types::{Applied, Change, EventPage, Policy, PolicyList, RaftLog, RaftStatus, UnavailablePolicy};
use tenure_lease::audit::CursorTooOld;
use tenure_lease::settings::{Invalid, Settings, closest};
use tenure_lease::voters::majority;
use tenure_lease::{Command, GroupId, Incarnation, NodeId, NodeRef, PolicyState, Rejection, Timing};
use tenure_raft_store::Store;
use tokio::time::timeout;

use super::question::Query;
use super::{Agent, Answer, Question};
use crate::catalog::{self, Applicant, Catalog, PolicyRecord, Refusal};
use crate::clock::Clock;
use crate::group::{Group, Outcome, Services};
use crate::peer::Network;

/// Long enough to ride out an election at the default ttl.
const READ_PATIENCE: Duration = Duration::from_secs(2);
pub(super) const WRITE_PATIENCE: Duration = Duration::from_secs(8);
const READS_AT_ONCE: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Unavailable(String),
    #[error(transparent)]
    CursorTooOld(#[from] CursorTooOld),
    #[error("{0}")]
    NoQuorum(String),
}

impl From<Refusal> for AdminError {
    fn from(refusal: Refusal) -> Self {
        Self::Conflict(refusal.to_string())
    }
}

fn no_quorum(what: &str) -> AdminError {
    AdminError::NoQuorum(format!(
        "a majority of {what}'s voters did not answer; `tenure node list` shows who is offline"
    ))
}

pub(super) fn being_deleted(name: &str) -> AdminError {
    AdminError::Conflict(format!("policy {name} is being deleted; apply it again once it has gone"))
}

pub(super) fn did_you_mean<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    closest(typed, known).map(|word| format!("; did you mean {word:?}?")).unwrap_or_default()
}

impl Agent {
    pub fn read_catalog<T>(&self, look: impl FnOnce(&Catalog) -> T) -> T {
        self.catalog.state.read(|catalog| look(catalog))
    }

    /// Returns once this node's catalog has everything that was committed before the call.
    pub async fn refresh_catalog(&self) -> Result<(), AdminError> {
        let refreshed = async {
            let Answer::AppliedIndex(index) = self.ask(GroupId::CATALOG, &Question::Fresh(Query::AppliedIndex)).await?
            else {
                return None;
            };
            self.catalog.state.until(|catalog| (catalog.index >= index).then_some(Some(()))).await
        };
        timeout(READ_PATIENCE, refreshed).await.ok().flatten().ok_or_else(|| no_quorum("the catalog"))
    }

    /// Returns once the change is in this node's own catalog too.
    pub async fn record(&self, command: catalog::Command) -> Result<(), AdminError> {
        self.change_catalog(command).await??;
        self.refresh_catalog().await
    }

    pub(super) async fn change_catalog(&self, command: catalog::Command) -> Result<catalog::Outcome, AdminError> {
        match timeout(WRITE_PATIENCE, self.ask(GroupId::CATALOG, &Question::Propose(command.into()))).await {
            Ok(Some(Answer::Outcome(Outcome::Catalog(outcome)))) => Ok(outcome),
            _ => Err(no_quorum("the catalog")),
        }
    }

    pub(super) fn not_found(&self, name: &str) -> AdminError {
        let hint = self.read_catalog(|catalog| did_you_mean(name, catalog.groups_by_name().keys().map(String::as_str)));
        AdminError::NotFound(format!("there is no policy named {name:?}{hint}"))
    }

    /// The catalog's quorum is needed only to say that a policy does *not* exist.
    pub(super) async fn ask_policy(
        &self,
        name: &str,
        question: Question,
        patience: Duration,
    ) -> Result<Answer, AdminError> {
        let known = || self.read_catalog(|catalog| catalog.groups_by_name().get(name).copied());
        if known().is_none() && !matches!(question, Question::Stale(_)) {
            self.refresh_catalog().await?;
        }
        let group = known().ok_or_else(|| self.not_found(name))?;
        let answer = timeout(patience, self.ask(group, &question)).await;
        let unanswered = |_| match no_quorum(&format!("policy {name}")) {
            error if matches!(question, Question::Propose(_)) => {
                AdminError::NoQuorum(format!("{error}. The change may still take effect when they are back"))
            }
            error => error,
        };
        answer.map_err(unanswered)?.ok_or_else(|| self.not_found(name))
    }

    pub(super) async fn query<T>(
        &self,
        name: &str,
        query: Query,
        stale: bool,
        pick: fn(Answer) -> Option<T>,
    ) -> Result<T, AdminError> {
        let question = if stale { Question::Stale(query) } else { Question::Fresh(query) };
        let answer = self.ask_policy(name, question, READ_PATIENCE).await?;
        pick(answer)
            .ok_or_else(|| AdminError::Conflict(format!("a node gave the wrong kind of answer about policy {name}")))
    }

    /// From the leader while there is one, and otherwise from any replica, which the answer names.
    pub(super) async fn inspect<T>(
        &self,
        name: &str,
        query: Query,
        pick: fn(Answer) -> Option<T>,
    ) -> Result<T, AdminError> {
        match timeout(READ_PATIENCE / 4, self.query(name, query.clone(), false, pick)).await {
            Ok(Err(AdminError::NoQuorum(_))) | Err(_) => self.query(name, query, true, pick).await,
            Ok(result) => result,
        }
    }

    pub async fn status(&self, name: &str, stale: bool) -> Result<Policy, AdminError> {
        let pick = |answer| if let Answer::Status(status) = answer { Some(status) } else { None };
        let unfinished = || {
            AdminError::Conflict(format!(
                "policy {name} has no settings yet: its first apply is under way, or was cut short"
            ))
        };
        Ok(*self.query(name, Query::Status, stale, pick).await?.ok_or_else(unfinished)?)
    }

    pub async fn statuses(&self, stale: bool) -> Result<PolicyList, AdminError> {
        if !stale {
            self.refresh_catalog().await?;
        }
        let names: Vec<String> = self.read_catalog(|catalog| catalog.groups_by_name().keys().cloned().collect());
        let reads = futures::stream::iter(names).map(|name| async move { (self.status(&name, stale).await, name) });
        let mut reads = reads.buffered(READS_AT_ONCE);
        let mut list = PolicyList { policies: Vec::new(), unavailable: Vec::new() };
        while let Some((status, name)) = reads.next().await {
            match status {
                Ok(policy) => list.policies.push(policy),
                Err(AdminError::NotFound(_)) => {}
                Err(error) => list.unavailable.push(UnavailablePolicy { name, detail: error.to_string() }),
            }
        }
        Ok(list)
    }

    pub async fn events(&self, name: &str, after: Option<u64>, stale: bool) -> Result<EventPage, AdminError> {
        let pick = |answer| if let Answer::Events(page) = answer { Some(page) } else { None };
        Ok(self.query(name, Query::Events { after }, stale, pick).await??)
    }

    pub async fn raft_status(&self, name: &str) -> Result<RaftStatus, AdminError> {
        self.inspect(name, Query::Raft, |answer| if let Answer::Raft(status) = answer { Some(status) } else { None })
            .await
    }

    pub async fn raft_log(&self, name: &str, from: Option<u64>, limit: u64) -> Result<RaftLog, AdminError> {
        self.inspect(
            name,
            Query::Log { from, limit },
            |answer| if let Answer::Log(log) = answer { Some(log) } else { None },
        )
        .await
    }

    pub async fn delete(&self, name: &str, actor: &str) -> Result<(), AdminError> {
        let command = self.proposal(Command::Delete { actor: actor.to_owned() });
        self.ask_policy(name, Question::Propose(command), WRITE_PATIENCE).await.map(drop)
    }

    pub async fn apply(&self, settings: Settings, dry_run: bool, actor: &str) -> Result<Applied, AdminError> {
        settings.validate()?;
        self.refresh_catalog().await?;
        let candidates = self.read_catalog(|catalog| resolve_nodes(catalog, &settings))?;
        let (name, settings) = (settings.name.clone(), Box::new(settings));
        if !self.read_catalog(|catalog| catalog.groups_by_name().contains_key(&name)) {
            if dry_run {
                return self
                    .preview(&PolicyState::default(), &[], &settings, &candidates)
                    .ok_or_else(|| being_deleted(&name));
            }
            self.create(&settings, &candidates).await?;
        }

        let preview = Question::Fresh(Query::Preview(settings.clone(), candidates.clone()));
        let Answer::Preview(Some(preview)) = self.ask_policy(&name, preview, WRITE_PATIENCE).await? else {
            return Err(being_deleted(&name));
        };
        if dry_run || preview.change == Change::Unchanged {
            return Ok(Applied { dry_run, ..preview });
        }
        let token_floor = self.read_catalog(Catalog::token_floor);
        let command =
            Command::Configure { base: preview.revision, settings, candidates, token_floor, actor: actor.to_owned() };
        let answer = self.ask_policy(&name, Question::Propose(self.proposal(command)), WRITE_PATIENCE).await?;
        match answer.into_policy_outcome() {
            Some(Ok(revision)) => Ok(Applied { dry_run, revision, ..preview }),
            Some(Err(Rejection::Deleting)) => Err(being_deleted(&name)),
            _ => Err(AdminError::Conflict(format!(
                "somebody else changed policy {name} at the same moment; apply again"
            ))),
        }
    }

    async fn create(&self, settings: &Settings, candidates: &[NodeRef]) -> Result<(), AdminError> {
        let (first_voters, _) = self.choose_voters(settings, candidates, &[]);
        let offline: Vec<_> =
            first_voters.iter().filter(|node| self.vitals(node.id, Timing::DEFAULT).is_none()).collect();
        if first_voters.len() - offline.len() < majority(first_voters.len()) {
            let offline: Vec<_> = offline.iter().map(|node| node.name.as_str()).collect();
            let message = format!("the policy would have no quorum; start the agents on {}", offline.join(", "));
            return Err(AdminError::NoQuorum(message));
        }
        let record = PolicyRecord { name: settings.name.clone(), first_voters, first_ttl: settings.lease_ttl.0 };
        loop {
            let create = catalog::Command::CreatePolicy {
                record: record.clone(),
                drops_seen: self.read_catalog(Catalog::drops),
            };
            let outcome = self.change_catalog(create).await?;
            self.refresh_catalog().await?;
            if outcome != Err(Refusal::Outdated) {
                return Ok(outcome.map(drop)?);
            }
        }
    }
}

fn resolve_nodes(catalog: &Catalog, settings: &Settings) -> Result<Vec<NodeRef>, Invalid> {
    let resolve = |name: &str, pointer: String| {
        catalog.node_named(name).ok_or_else(|| {
            let known: Vec<&str> = catalog.nodes().values().map(|node| node.name.as_str()).collect();
            let hint = did_you_mean(name, known.iter().copied());
            Invalid::at(pointer, format!("unknown node {name:?} (the cluster has {}){hint}", known.join(", ")))
        })
    };
    if let Some(witness) = settings.configured_witness() {
        resolve(witness, "/witness".into())?;
    }
    let candidates = settings.candidates.iter().enumerate();
    candidates.map(|(position, name)| resolve(name, format!("/candidates/{position}"))).collect()
}

/// Writes the first entries of a new cluster's catalog, whose only voter is `founder`.
pub async fn found_cluster(clock: Arc<dyn Clock>, store: Store, founder: Applicant) -> anyhow::Result<NodeRef> {
    struct Alone;
    impl Network for Alone {
        fn send(&self, _: NodeId, _: Bytes) -> bool {
            false
        }
        fn dial(&self, _: NodeId, _: &str) {}
    }

    let me = NodeRef { id: NodeId::default().next(), name: founder.name.clone() };
    let node = Services::new(me.clone(), clock, Arc::new(Alone), store, Incarnation::default());
    let catalog = Group::<Catalog>::new(&node, GroupId::CATALOG, Timing::DEFAULT);
    let found = |instance: crate::group::Instance| {
        let command = catalog::Command::Found(founder.clone());
        async move { _ = instance.propose(command.into()).await }
    };
    let founded = catalog.state.until(|catalog| catalog.has_seen(me.id).then_some(()));
    tokio::select! {
        biased;
        founded = timeout(WRITE_PATIENCE, founded) => founded.map_err(|_| anyhow::anyhow!("the disk did not take the first entry"))?,
        never = catalog.run(std::slice::from_ref(&me), found) => never,
    }
    catalog.stop().await?;
    Ok(me)
}
