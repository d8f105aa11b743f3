//! Putting a container that is already running under the watchdog. Until that has worked it is left alone.

use std::time::Duration;

use anyhow::{Context, ensure};
use tenure_lease::{Deadline, PolicyState, Slot, Token};
use tokio::time::timeout;

use super::placement::Placement;
use crate::runtime::{Armed, CopySpec};

const TRY_EVERY: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(5);

impl Placement<'_> {
    fn adoption(&self, state: &PolicyState) -> Option<(Token, String)> {
        let (lease, container) = state.adoption().filter(|(lease, _)| lease.node.id == self.id.node)?;
        Some((lease.token, container.to_owned()))
    }

    pub async fn next_adoption(&self) -> Token {
        self.policy.state.until(|state| Some(self.adoption(state)?.0)).await
    }

    /// Returns once the container is in the gate, or `token` is no longer reserved for it. No renewal may be sent
    /// before that, since the first one tells the group that the container can be killed.
    pub async fn adopt(&self, token: Token) {
        let wanted = |state: &PolicyState| {
            let (_, container) = self.adoption(state).filter(|(reserved, _)| *reserved == token)?;
            Some((self.copy_of(state.config()?)?, container))
        };
        while let Some((copy, container)) = self.policy.state.read(|state| wanted(state)) {
            let Err(error) = self.try_to_adopt(&copy, &container, token).await else {
                tracing::info!(policy = copy.policy, container, %token, "the container is adopted");
                break;
            };
            let failure = Some(Box::new((token, error.to_string())));
            self.update(|condition| {
                condition.running = None;
                if std::mem::replace(&mut condition.cannot_adopt, failure) != condition.cannot_adopt {
                    tracing::warn!(policy = copy.policy, container, why = %error, "cannot adopt the container");
                }
            });
            _ = timeout(TRY_EVERY, self.policy.state.until(|state| wanted(state).is_none().then_some(()))).await;
        }
        self.update(|condition| condition.cannot_adopt = None);
    }

    async fn try_to_adopt(&self, copy: &CopySpec, container: &str, token: Token) -> anyhow::Result<()> {
        let (agent, guard) = (self.agent, &self.agent.guard);
        if guard.has_annex(self.id)? {
            return Ok(());
        }
        ensure!(!self.policy.state.read(|state| state.is_deleting()), "the policy is being deleted");
        ensure!(!self.policy.state.read(|state| state.is_embargoed()), "a recovery is waiting out old leases");
        ensure!(agent.own_vitals().is_capable(), "the node's agent is outdated");
        let adoptee = agent.runtime(copy)?.adoptee(copy, container).await?;
        ensure!(guard.watchdog_is_prompt(), "the node's watchdog is missing");
        let armed = guard.arm(self.id, Armed { slot: Slot(0), token, deadline: Deadline::NEVER });
        timeout(PATIENCE, armed).await.context("the node's watchdog is missing")??;
        guard.vet_annex(self.id, token, &adoptee)?;

        // The log has this first, so that the container is never taken under a reservation that was withdrawn.
        let before = agent.node.peers.stamp();
        self.update(|condition| condition.running = Some(token));
        let heard = self.policy.state.until(|state| {
            let (stamp, condition) = state.condition(self.id.node)?;
            let is_wanted = !state.is_deleting() && self.adoption(state).is_some_and(|(reserved, _)| reserved == token);
            (stamp > before && condition.running == Some(token)).then_some(is_wanted)
        });
        ensure!(timeout(PATIENCE, heard).await == Ok(true), "no majority confirms the adoption");
        Ok(guard.annex(self.id, token, &adoptee)?)
    }
}
