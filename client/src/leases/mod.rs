//! Named leases and the bus, through whichever node answers.

mod calls;
mod guard;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tenure_lease::named::DEFAULT_POLICY;
use tenure_lease::{Span, Timing};
use tokio::time::{Instant, sleep};

use crate::types::{AcquireRequest, MessagePage, PublishRequest, ReleaseRequest};
use crate::{Client, Error, Read};
pub use guard::{Guard, Standing};

/// How long one request waits at a node. A longer wait is made of several.
const WAIT_AT_ONCE: Duration = Duration::from_secs(15);
/// Longer than an election, or an agent's restart.
const OUTAGE: Duration = Duration::from_secs(10);

/// One policy's leases and bus. Clones share their connections.
#[derive(Clone)]
pub struct Leases {
    nodes: Arc<[Client]>,
    /// The node that answered last.
    favourite: Arc<AtomicUsize>,
    policy: Arc<str>,
}

/// What to acquire. The default is to be the only holder, for the policy's ttl, however long the wait.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// Who this is, for people.
    pub holder: Option<String>,
    pub ttl: Option<Duration>,
    /// `None` waits for ever, and through any outage. Zero does not wait.
    pub wait: Option<Duration>,
    pub limit: Option<u32>,
    pub once_per: Option<Duration>,
}

impl Error {
    /// Whether the same request may fare better later, or at another node. If so, it may also have taken effect.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Problem(problem) => matches!(problem.status, 408 | 429 | 500..),
            Self::Transport { .. } | Self::Remote { .. } | Self::Unanswered => true,
            _ => false,
        }
    }
}

fn random_id() -> String {
    format!("{:032x}", rand::random::<u128>())
}

impl Leases {
    /// Of the policy `default`. `others` are asked when `first` fails or is slow.
    pub fn new(first: Client, others: impl IntoIterator<Item = Client>) -> Self {
        let nodes = std::iter::once(first).chain(others).collect();
        Self { nodes, favourite: Arc::default(), policy: DEFAULT_POLICY.into() }
    }

    #[must_use]
    pub fn of_policy(self, policy: &str) -> Self {
        Self { policy: policy.into(), ..self }
    }

    /// Asks one node after another, a new one each `pace` without giving up on the last, until one says yes or no.
    /// Every request here is safe to repeat.
    async fn ask<'a, T, Call: Future<Output = Result<T, Error>>>(
        &'a self,
        pace: Duration,
        until: Option<Instant>,
        call: impl Fn(&'a Client) -> Call,
    ) -> Result<T, Error> {
        let (mut attempts, mut busy) = (FuturesUnordered::new(), vec![false; self.nodes.len()]);
        let (first, mut failure) = (self.favourite.load(Ordering::Relaxed), Error::Unanswered);
        for node in (0..self.nodes.len()).cycle().skip(first) {
            if until.is_some_and(|until| Instant::now() >= until) {
                break;
            }
            if !std::mem::replace(&mut busy[node], true) {
                let attempt = call(&self.nodes[node]);
                attempts.push(async move { (node, attempt.await) });
            }
            match tokio::time::timeout(pace, attempts.next()).await {
                Ok(Some((node, Err(error)))) if error.may_pass() => {
                    (busy[node], failure) = (false, error);
                    sleep(pace.min(Timing::DEFAULT.retry_every()) / self.nodes.len() as u32).await;
                }
                Ok(Some((node, answer))) => {
                    self.favourite.store(node, Ordering::Relaxed);
                    return answer;
                }
                Ok(None) | Err(_) => {}
            }
        }
        Err(failure)
    }

    /// Fails with the problem `held` if the wait runs out, and with `window_used` if `once_per` says no.
    /// If this is dropped halfway, its place in the line runs out by itself.
    pub async fn acquire(&self, key: &str, wanted: &Wanted) -> Result<Guard, Error> {
        self.attempt(key).acquire(wanted).await
    }

    /// For a caller that may want to leave the line at once.
    pub fn attempt(&self, key: &str) -> Attempt {
        Attempt { leases: self.clone(), key: key.to_owned(), id: random_id() }
    }

    /// Returns the message's id.
    pub async fn publish(&self, sender: Option<&str>, body: &str) -> Result<u64, Error> {
        let request = PublishRequest { id: Some(random_id()), sender: sender.map(Into::into), body: body.into() };
        let (pace, until) = (Timing::DEFAULT.renew_every(), Instant::now() + OUTAGE);
        Ok(self.ask(pace, Some(until), |node| node.publish(&self.policy, &request)).await?.id)
    }

    /// Waits, through any outage, until there are messages after the cursor. `None` means all that are kept.
    pub async fn next_messages(&self, after: Option<u64>) -> Result<MessagePage, Error> {
        let read = |node| Client::messages(node, &self.policy, after, Some(Span(WAIT_AT_ONCE)), Read::Linearizable);
        loop {
            let page = self.ask(Duration::from_secs(1), None, read).await?;
            if !page.messages.is_empty() || Some(page.cursor) < after {
                return Ok(page);
            }
        }
    }
}

/// One try for a lease, however many requests it takes.
#[derive(Clone)]
pub struct Attempt {
    leases: Leases,
    key: String,
    id: String,
}

impl Attempt {
    pub async fn acquire(&self, wanted: &Wanted) -> Result<Guard, Error> {
        let Self { leases, key, id } = self;
        let until = wanted.wait.and_then(|wait| Instant::now().checked_add(wait));
        let left = || until.map_or(WAIT_AT_ONCE, |until| until.saturating_duration_since(Instant::now()));
        let timing = wanted.ttl.map_or(Timing::DEFAULT, Timing::from).min(Timing::DEFAULT);
        loop {
            // Made anew for each node and each retry, or a retry would wait the whole time again.
            let request = || AcquireRequest {
                id: Some(id.clone()),
                holder: wanted.holder.clone(),
                ttl: wanted.ttl.map(Span),
                wait: Some(Span(left().min(WAIT_AT_ONCE))),
                limit: wanted.limit,
                once_per: wanted.once_per.map(Span),
            };
            let reading = guard::now();
            // A node that has died says as little as one at which we are waiting, so the others are asked too.
            let (pace, patience) = (timing.ttl() / 4, until.and_then(|until| until.checked_add(OUTAGE)));
            match leases
                .ask(pace, patience, |node| async move { node.acquire(&leases.policy, key, &request()).await })
                .await
            {
                Ok(grant) => return Guard::start(self.clone(), grant, reading).await,
                Err(error) if error.is("held") && !left().is_zero() => {}
                Err(error) => {
                    if error.may_pass() || error.is("held") && wanted.wait != Some(Duration::ZERO) {
                        _ = self.withdraw(timing.retry_every()).await;
                    }
                    return Err(error);
                }
            }
        }
    }

    /// Leaves the line, and gives the lease up if it was granted: no work may be going on under it.
    pub async fn withdraw(&self, patience: Duration) -> Result<(), Error> {
        let request = ReleaseRequest { token: None, id: Some(self.id.clone()) };
        let (pace, until) = (patience.min(Timing::DEFAULT.retry_every()), Instant::now() + patience);
        self.leases.ask(pace, Some(until), |node| node.release(&self.leases.policy, &self.key, &request)).await
    }
}
