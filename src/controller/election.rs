//! Working only while a named lease is held.

use anyhow::Context;
use tenure_client::{Attempt, Error, Guard, Read, Wanted};
use tenure_lease::Timing;
use tenure_lease::controller::POLICY;
use tenure_lease::settings::Settings;

use super::Agents;
use super::trouble::Trouble;

/// Makes the policy unless it exists. One that somebody has applied is left as it is.
pub async fn provide_policy(agents: &Agents) -> Result<(), Error> {
    let provided = agents.ask(async |client| match client.policy(POLICY, Read::Linearizable).await {
        Err(error) if error.is("not_found") || error.is("conflict") => client.create(&Settings::named(POLICY)).await,
        found => found.map(drop),
    });
    provided.await.or_else(|error| if error.is("precondition_failed") { Ok(()) } else { Err(error) })
}

pub struct Election<'a> {
    agents: &'a Agents,
    key: &'static str,
    wanted: Wanted,
    attempt: Option<Attempt>,
}

impl<'a> Election<'a> {
    pub fn new(agents: &'a Agents, key: &'static str, wanted: Wanted) -> Self {
        Self { agents, key, wanted, attempt: None }
    }

    /// Runs `work` whenever the lease is held, and drops it when that is lost. Returns only if the token will not do.
    pub async fn serve(&mut self, work: impl AsyncFn()) -> anyhow::Error {
        let mut trouble = Trouble::with("election");
        loop {
            let won = self.win().await;
            if won.as_ref().is_err_and(|error| error.is("unauthorized") || error.is("forbidden")) {
                return won.context("this takes a token with the role admin").err().expect("it is an error");
            }
            if let Some(guard) = trouble.outlast(won).await {
                tracing::info!(lease = self.key, token = %guard.token(), "in charge");
                tokio::select! {
                    biased;
                    reason = guard.lost() => tracing::warn!(lease = self.key, %reason, "no longer in charge"),
                    () = work() => {}
                }
            }
            self.resign().await;
        }
    }

    async fn win(&mut self) -> Result<Guard, Error> {
        provide_policy(self.agents).await?;
        self.attempt.insert(self.agents.leases.attempt(self.key)).acquire(&self.wanted).await
    }

    /// Once `serve` has been dropped, this lets the next in at once. If it fails, the lease runs out by itself.
    pub async fn resign(&mut self) {
        if let Some(attempt) = self.attempt.take() {
            _ = attempt.withdraw(Timing::DEFAULT.offline_after()).await;
        }
    }
}
