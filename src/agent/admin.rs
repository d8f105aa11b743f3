//! What an operator can ask of any node, about any policy.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::StreamExt;
use tenure_client::types::{ListRequest, Policy, PolicyList, TokenCheck, UnavailablePolicy};
use tenure_lease::audit::CursorTooOld;
use tenure_lease::named;
use tenure_lease::settings::{Invalid, did_you_mean};
use tenure_lease::voters::majority;
use tenure_lease::{GroupId, Token};
use tokio::time::timeout;

use super::question::{Query, pick};
use super::{Agent, Answer, Question};
use crate::catalog::{self, Refusal};
use crate::group::Outcome;

/// Long enough to ride out an election at the default ttl.
pub(super) const READ_PATIENCE: Duration = Duration::from_secs(2);
pub(super) const WRITE_PATIENCE: Duration = Duration::from_secs(8);
/// Enough for a voter that can still be reached to pass a question on to some that cannot.
const PATIENCE_WITHOUT_MAJORITY: Duration = Duration::from_millis(300);
pub(super) const READS_AT_ONCE: usize = 256;
pub(super) const NO_SETTINGS: &str =
    "it has no settings yet; if its first apply was cut short, apply it again or delete it";

#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    PreconditionFailed(String),
    #[error("{0}")]
    Unavailable(String),
    #[error(transparent)]
    CursorTooOld(#[from] CursorTooOld),
    #[error("{0}")]
    NoQuorum(String),
    #[error(transparent)]
    Lease(named::Refusal),
    #[error("the lease is held, and {0} wait ahead of this request; send it again with the same id to keep its place")]
    StillWaiting(usize),
    #[error("the messages after {cursor} are no longer all kept; the oldest is {oldest}")]
    MessagesGone { cursor: u64, oldest: u64 },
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

impl Agent {
    /// Returns once this node's catalog has everything that was committed before the call.
    pub async fn refresh_catalog(&self) -> Result<(), AdminError> {
        let refreshed = async {
            let Answer::AppliedIndex(index) = self.ask(GroupId::CATALOG, &Question::Fresh(Query::AppliedIndex)).await?
            else {
                return None;
            };
            self.catalog.state.until(|catalog| (catalog.index >= index).then_some(Some(()))).await
        };
        let patience = self.read_patience(GroupId::CATALOG);
        timeout(patience, refreshed).await.ok().flatten().ok_or_else(|| no_quorum("the catalog"))
    }

    pub(super) async fn refresh_catalog_unless(&self, stale: bool) -> Result<(), AdminError> {
        if stale { Ok(()) } else { self.refresh_catalog().await }
    }

    /// Whether most of the group's voters, as far as this node knows them, have been silent for longer than a blip.
    pub fn misses_majority(&self, group: GroupId) -> bool {
        let voters = self.instance(group).map_or_default(|instance| instance.voters());
        let heard = voters.iter().filter(|voter| self.silence(voter.id) < READ_PATIENCE).count();
        !voters.is_empty() && heard < majority(voters.len())
    }

    fn read_patience(&self, group: GroupId) -> Duration {
        let is_hopeless =
            self.misses_majority(group) && self.instance(group).is_some_and(|it| it.has_member(self.me().id));
        if is_hopeless { PATIENCE_WITHOUT_MAJORITY } else { READ_PATIENCE }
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
    pub(super) async fn find_group(&self, name: &str, stale: bool) -> Result<GroupId, AdminError> {
        let known = || self.read_catalog(|catalog| catalog.groups_by_name().get(name).copied());
        self.refresh_catalog_unless(stale || known().is_some()).await?;
        known().ok_or_else(|| self.not_found(name))
    }

    pub(super) async fn ask_policy(
        &self,
        name: &str,
        question: Question,
        patience: Duration,
    ) -> Result<Answer, AdminError> {
        let group = self.find_group(name, matches!(question, Question::Stale(_))).await?;
        self.ask_group(group, name, question, patience).await
    }

    pub(super) async fn ask_group(
        &self,
        group: GroupId,
        name: &str,
        question: Question,
        patience: Duration,
    ) -> Result<Answer, AdminError> {
        let answer = timeout(patience, self.ask(group, &question)).await;
        let unanswered = |_| match no_quorum(&format!("policy {name}")) {
            error if matches!(question, Question::Propose(_) | Question::Errand(_)) => {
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
        let group = self.find_group(name, stale).await?;
        let question = if stale { Question::Stale(query) } else { Question::Fresh(query) };
        let patience = if stale { READ_PATIENCE } else { self.read_patience(group) };
        let answer = self.ask_group(group, name, question, patience).await?;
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
        with_settings(name, self.query(name, Query::Status, stale, pick!(Status)).await?)
    }

    /// Marked as stale, if that is the best that can be had soon.
    pub async fn best_status(&self, name: &str) -> Result<Policy, AdminError> {
        with_settings(name, self.inspect(name, Query::Status, pick!(Status)).await?)
    }

    pub async fn statuses(&self, stale: bool) -> Result<PolicyList, AdminError> {
        self.list(ListRequest { stale, ..ListRequest::default() }).await
    }

    pub async fn list(&self, ListRequest { after, limit, stale }: ListRequest) -> Result<PolicyList, AdminError> {
        self.refresh_catalog_unless(stale).await?;
        let mut names = self.policy_names();
        names.retain(|name| Some(name) > after.as_ref());
        let rest = names.split_off(limit.unwrap_or(usize::MAX).min(names.len()));
        let next = names.last().filter(|_| !rest.is_empty()).cloned();
        Ok(PolicyList { next, ..gather(names, |name| async move { self.status(&name, stale).await }).await })
    }

    pub(super) fn policy_names(&self) -> Vec<String> {
        self.read_catalog(|catalog| catalog.groups_by_name().keys().cloned().collect())
    }

    pub(super) async fn best_statuses(&self, names: Vec<String>) -> PolicyList {
        // Waiting for a silent majority once is enough, however many policies miss it.
        let has_waited = &AtomicBool::new(false);
        let read = |name: String| async move {
            if has_waited.load(Ordering::Relaxed) && self.misses_majority(self.find_group(&name, true).await?) {
                return self.status(&name, true).await;
            }
            self.best_status(&name).await.inspect(|status| _ = has_waited.fetch_or(status.stale, Ordering::Relaxed))
        };
        gather(names, read).await
    }

    pub async fn check_fencing_token(&self, name: &str, token: Token) -> Result<TokenCheck, AdminError> {
        self.query(name, Query::Token(token), false, pick!(Token)).await
    }
}

fn with_settings(name: &str, status: Option<Box<Policy>>) -> Result<Policy, AdminError> {
    let why = || format!("policy {name}: {NO_SETTINGS}");
    status.map(|status| *status).ok_or_else(|| AdminError::Conflict(why()))
}

async fn gather<Read>(names: Vec<String>, read: impl Fn(String) -> Read) -> PolicyList
where
    Read: Future<Output = Result<Policy, AdminError>>,
{
    let statuses: Vec<_> = futures::stream::iter(names.clone()).map(read).buffered(READS_AT_ONCE).collect().await;
    let mut list = PolicyList { policies: Vec::new(), unavailable: Vec::new(), next: None };
    for (name, status) in names.into_iter().zip(statuses) {
        match status {
            Ok(policy) => list.policies.push(policy),
            Err(AdminError::NotFound(_)) => {}
            Err(error) => list.unavailable.push(UnavailablePolicy { name, detail: error.to_string() }),
        }
    }
    list
}
