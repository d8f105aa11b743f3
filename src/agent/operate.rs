//! An operator's requests to move, stop or start copies. They return once committed; the groups do the rest.

use tenure_client::types::{Operation, Policy};
use tenure_lease::operation::Request;
use tenure_lease::{Command, Rejection};

use super::admin::{WRITE_PATIENCE, being_deleted};
use super::members::{OBSTACLES_SHOWN, find};
use super::question::{Query, pick};
use super::{AdminError, Agent, Question};
use crate::catalog::{self, Drainer};

impl Agent {
    pub async fn operate(
        &self,
        name: &str,
        request: Request,
        actor: &str,
        note: Option<String>,
    ) -> Result<Operation, AdminError> {
        let pick = pick!(Vet);
        let refused = |why| AdminError::Conflict(format!("policy {name}: {why}"));
        let (id, task) = self.query(name, Query::Vet(request), false, pick).await?.map_err(refused)?;
        let begin = self.proposal(Command::Begin { id, task, actor: Some(actor.to_owned()), note });
        match self.ask_policy(name, Question::Propose(begin), WRITE_PATIENCE).await?.into_policy_outcome() {
            Some(Ok(_)) => self.operation(name, id, false).await,
            Some(Err(Rejection::Deleting)) => Err(being_deleted(name)),
            _ => Err(refused("another operation began at the same moment; ask again".into())),
        }
    }

    pub async fn operation(&self, name: &str, id: u64, stale: bool) -> Result<Operation, AdminError> {
        let pick = pick!(Operation);
        let unknown = || AdminError::NotFound(format!("policy {name} has no operation {id}, or no longer keeps it"));
        self.query(name, Query::Operation(id), stale, pick).await?.ok_or_else(unknown)
    }

    /// `None` undrains.
    pub async fn set_draining(&self, name: &str, by: Option<Drainer>) -> Result<(), AdminError> {
        let is_draining = by.is_some();
        self.refresh_catalog().await?;
        let (node, record) =
            self.read_catalog(|catalog| find(catalog, name).map(|node| (node.id, catalog.nodes()[&node.id].clone())))?;
        if record.is_draining() == is_draining {
            return Ok(());
        }
        if is_draining {
            self.require_somewhere_to_go(name).await?;
        }
        self.record(catalog::Command::Drain { node, turn: record.drain_turns + 1, by: by.unwrap_or_default() }).await?;
        self.call_the_roll();
        Ok(())
    }

    async fn require_somewhere_to_go(&self, node: &str) -> Result<(), AdminError> {
        let list = self.statuses(false).await?;
        let mut obstacles: Vec<_> = list.policies.iter().filter_map(|policy| policy.keeps(node)).collect();
        for unread in list.unavailable.iter().take(OBSTACLES_SHOWN) {
            if self.status(&unread.name, true).await.as_ref().is_ok_and(|it: &Policy| it.is_held_by(node)) {
                obstacles.push(format!("policy {} has no quorum", unread.name));
            }
        }
        obstacles.truncate(OBSTACLES_SHOWN);
        if obstacles.is_empty() {
            return Ok(());
        }
        Err(AdminError::Conflict(format!("node {node} cannot be drained: {}", obstacles.join("; "))))
    }
}
