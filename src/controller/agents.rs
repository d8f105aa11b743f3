//! The agents that a controller may ask, and which of them it asks now.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tenure_client::{Client, Error, Leases};
use tenure_lease::controller::POLICY;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

const PROBE_EVERY: Duration = Duration::from_millis(500);
const ANSWER_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Agents {
    clients: Arc<[Client]>,
    /// Marked as changed, too, when calls to it are to be given up.
    current: watch::Sender<usize>,
    /// Moves on by itself, and sooner.
    pub leases: Leases,
}

/// The best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Health {
    Sound,
    CutOff,
    Silent,
}

impl Agents {
    pub fn new(first: Client, others: Vec<Client>) -> Self {
        let leases = Leases::new(first.clone(), others.clone()).of_policy(POLICY);
        Self { clients: [first].into_iter().chain(others).collect(), current: watch::Sender::new(0), leases }
    }

    /// Fails as soon as the agent is given up. A call to a host that has died would otherwise wait for minutes.
    pub async fn ask<T, E: From<Error>>(&self, call: impl AsyncFnOnce(&Client) -> Result<T, E>) -> Result<T, E> {
        let mut current = self.current.subscribe();
        let client = &self.clients[*current.borrow_and_update()];
        tokio::select! {
            biased;
            answer = call(client) => answer,
            _ = current.changed() => Err(Error::Unanswered.into()),
        }
    }

    async fn health(&self, agent: usize) -> (Health, usize) {
        match timeout(ANSWER_WITHIN, self.clients[agent].nodes()).await {
            Ok(Ok(nodes)) if !nodes.stale => (Health::Sound, agent),
            Ok(Ok(_) | Err(Error::Problem(_))) => (Health::CutOff, agent),
            _ => (Health::Silent, agent),
        }
    }

    /// Moves on from an agent that is silent or has lost the majority, if another does better.
    pub async fn choose(&self) {
        let current = *self.current.borrow();
        let (health, _) = self.health(current).await;
        if health == Health::Sound {
            return;
        }
        let others = (0..self.clients.len()).filter(|other| *other != current).map(|other| self.health(other));
        match join_all(others).await.into_iter().min().filter(|(better, _)| *better < health) {
            Some((_, other)) => {
                tracing::info!(server = other + 1, "asking another of the servers from now on");
                self.current.send_replace(other);
            }
            None if health == Health::Silent => self.current.send_modify(|_| {}),
            None => {}
        }
    }

    pub async fn keep_choosing(&self) -> ! {
        loop {
            sleep(PROBE_EVERY).await;
            self.choose().await;
        }
    }
}
