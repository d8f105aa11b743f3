//! What an application can ask of any node: named leases and the bus.

mod desk;
mod view;

use std::time::Duration;

use tenure_client::types::{
    AcquireRequest, Bus, LeaseGrant, LeaseList, MessagePage, NamedLease, PublishRequest, Published, ReleaseRequest,
};
use tenure_lease::named::{
    Acquire, Clocks, DEFAULT_POLICY, Done, Key, Op, Publication, Refusal, Ticket, Which, Window,
};
use tenure_lease::settings::{Invalid, MAX_NAME_LENGTH, Settings, check_name};
use tenure_lease::{Span, Token};
use tenure_watchdog::fingerprint;
use tokio::time::{Instant, sleep, timeout};

use super::admin::WRITE_PATIENCE;
use super::question::{Query, pick};
use super::route::Reach;
use super::{AdminError, Agent, Answer, Precondition, Question};
pub use desk::{Desks, Errand};
pub use view::{Look, Sight};

/// A request is given 30 s in all, and may need a quorum's patience on top of this.
pub const LONGEST_WAIT: Duration = Duration::from_secs(20);
/// Covers the difference between this node's idea of the others' clocks and the leader's.
const CLOCK_MARGIN: Duration = Duration::from_millis(50);

fn end_of_wait(wait: Option<Span>) -> Result<Instant, Invalid> {
    match wait.map_or(Duration::ZERO, |wait| wait.0) {
        wait if wait <= LONGEST_WAIT => Ok(Instant::now() + wait),
        _ => Err(Invalid::at("/wait", format!("one request may wait {}; repeat it to wait on", Span(LONGEST_WAIT)))),
    }
}

fn unexpected(done: Done) -> AdminError {
    AdminError::Conflict(format!("the leader gave the wrong kind of answer: {done:?}"))
}

impl Agent {
    /// `scope` keeps one id that is used for two keys from meaning the same.
    fn ticket(&self, scope: &str, id: Option<&str>) -> Result<Ticket, Invalid> {
        let id = match id {
            None => format!("\0{} {}", self.me().id, self.node.peers.stamp()),
            Some(id) if (1..=MAX_NAME_LENGTH).contains(&id.len()) && !id.contains('\0') => id.to_owned(),
            Some(_) => {
                return Err(Invalid::at("/id", format!("an id has from 1 to {MAX_NAME_LENGTH} bytes, and no NUL")));
            }
        };
        Ok(Ticket(fingerprint(&[scope.as_bytes(), id.as_bytes()])))
    }

    fn lacks_default(&self, name: &str) -> bool {
        name == DEFAULT_POLICY
            && !(self.has_default.initialized() && self.read_catalog(|it| it.groups_by_name().contains_key(name)))
    }

    /// The policy `default` is made when it is first used. One that somebody has applied is left as it is.
    pub async fn provide_default(&self) -> Result<(), AdminError> {
        // A stale read will do to see that it exists, and needs no quorum of the catalog.
        if self.status(DEFAULT_POLICY, true).await.is_err() {
            let actor = format!("node {}", self.me());
            match self.apply_if(Settings::named(DEFAULT_POLICY), false, &actor, Precondition::Absent).await {
                Ok(_) | Err(AdminError::PreconditionFailed(_)) => {}
                Err(error) => return Err(error),
            }
        }
        _ = self.has_default.set(());
        Ok(())
    }

    async fn provide_if_default(&self, name: &str) -> Result<(), AdminError> {
        if self.lacks_default(name) { Box::pin(self.provide_default()).await } else { Ok(()) }
    }

    async fn perform(&self, name: &str, op: Op) -> Result<Done, AdminError> {
        op.check()?;
        self.provide_if_default(name).await?;
        match self.ask_policy(name, Question::Errand(Errand::Do(op)), WRITE_PATIENCE).await? {
            Answer::Errand(reply) => Ok(reply?),
            _ => Err(unexpected(Done::Noted)),
        }
    }

    /// Returns when the leader gives the hint, and in any case after `limit` or a second, for it may have died.
    async fn await_hint(&self, name: &str, limit: Duration, errand: impl FnOnce(Duration) -> Errand) {
        let Some(group) = self.read_catalog(|catalog| catalog.groups_by_name().get(name).copied()) else { return };
        let limit = limit.min(Duration::from_secs(1));
        let question = Question::Errand(errand(limit));
        if let Ok(None) = timeout(limit, self.try_ask(group, &question, Reach::LastWay)).await {
            sleep(limit / 8).await;
        }
    }

    /// cron goes by this host's clock, which may enter a window a moment before the cluster's does.
    async fn let_the_clocks_catch_up(&self, period: Duration) {
        let Some(Clocks { earliest, .. }) = Clocks::agreed(self.node.presence.walls()) else { return };
        let ahead = Window::around(self.node.clock.wall(), period).start().duration_since(earliest);
        let pause = ahead.saturating_add(CLOCK_MARGIN.try_into().unwrap_or_default()).try_into().unwrap_or_default();
        if pause <= Clocks::TOLERATED + CLOCK_MARGIN {
            sleep(pause).await;
        }
    }

    pub async fn acquire(
        &self,
        name: &str,
        key: &str,
        request: AcquireRequest,
        actor: &str,
    ) -> Result<LeaseGrant, AdminError> {
        let AcquireRequest { id, holder, ttl, wait, limit, once_per } = request;
        let (key, ticket, until) = (Key::from(key), self.ticket(key, id.as_deref())?, end_of_wait(wait)?);
        let holder = holder.unwrap_or_else(|| actor.chars().take(MAX_NAME_LENGTH).collect()).into();
        let (ttl, once_per, waits) =
            (ttl.map(|it| it.0), once_per.map(|it| it.0), wait.is_some_and(|it| !it.0.is_zero()));
        let acquire = Acquire { ticket, holder, ttl, limit: limit.unwrap_or(1), waits, once_per };
        let op = Op::Acquire(key.clone(), Box::new(acquire));
        if let Some(period) = once_per {
            self.let_the_clocks_catch_up(period).await;
        }
        loop {
            // Each round renews the place in the line.
            let (ahead, pace) = match self.perform(name, op.clone()).await? {
                Done::Granted(grant) => return Ok(grant.into()),
                Done::Waiting(ahead, timing) => (ahead, timing.ttl() / 4),
                other => return Err(unexpected(other)),
            };
            let left = until.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Err(AdminError::StillWaiting(ahead));
            }
            self.await_hint(name, left.min(pace), |limit| Errand::AwaitTurn(key.clone(), ticket, limit)).await;
        }
    }

    pub async fn renew(&self, name: &str, key: &str, token: Token) -> Result<LeaseGrant, AdminError> {
        match self.perform(name, Op::Renew(key.into(), token)).await? {
            Done::Granted(grant) => Ok(grant.into()),
            other => Err(unexpected(other)),
        }
    }

    pub async fn release(&self, name: &str, key: &str, request: ReleaseRequest) -> Result<(), AdminError> {
        let which = match request {
            ReleaseRequest { token: Some(token), id: None } => Which::Token(token),
            ReleaseRequest { token: None, id: Some(id) } => Which::Ticket(self.ticket(key, Some(&id))?),
            _ => {
                return Err(
                    Invalid::at("", "give either the lease's token, or the id that it was asked for with").into()
                );
            }
        };
        self.perform(name, Op::Release(key.into(), which)).await.map(drop)
    }

    /// Returns the key as it is afterwards. Its holders keep their places until they release them or run out.
    pub async fn break_lease(
        &self,
        name: &str,
        key: &str,
        only: Option<Token>,
        actor: &str,
    ) -> Result<NamedLease, AdminError> {
        let holders = self.named_lease(name, key, false).await?.holders;
        let tokens: Vec<_> =
            holders.iter().map(|it| it.token).filter(|it| only.is_none_or(|only| only == *it)).collect();
        if tokens.is_empty() {
            let with = only.map_or_default(|token| format!(" with token {token}"));
            return Err(AdminError::Conflict(format!("nobody holds lease {key}{with}")));
        }
        self.perform(name, Op::Break(key.into(), tokens, actor.to_owned())).await?;
        self.named_lease(name, key, false).await
    }

    pub async fn publish(&self, name: &str, request: PublishRequest, actor: &str) -> Result<Published, AdminError> {
        let PublishRequest { id, sender, body } = request;
        let sender = sender.unwrap_or_else(|| actor.chars().take(MAX_NAME_LENGTH).collect());
        let message = Publication { ticket: self.ticket("", id.as_deref())?, sender, body: body.into() };
        match self.perform(name, Op::Publish(Box::new(message))).await? {
            Done::Published(id) => Ok(Published { id }),
            other => Err(unexpected(other)),
        }
    }

    async fn look<T>(
        &self,
        name: &str,
        look: Look,
        stale: bool,
        pick: fn(Sight) -> Option<T>,
    ) -> Result<T, AdminError> {
        if !stale {
            self.provide_if_default(name).await?;
        }
        pick(self.query(name, Query::Named(look), stale, pick!(Named)).await?).ok_or_else(|| unexpected(Done::Noted))
    }

    pub async fn named_lease(&self, name: &str, key: &str, stale: bool) -> Result<NamedLease, AdminError> {
        check_name(key).map_err(|message| Invalid::at("", message))?;
        self.look(name, Look::Lease(key.into()), stale, |it| if let Sight::Lease(it) = it { Some(it) } else { None })
            .await
    }

    pub async fn named_leases(&self, name: &str, after: Option<String>, stale: bool) -> Result<LeaseList, AdminError> {
        let look = Look::Leases { after: after.unwrap_or_default() };
        self.look(name, look, stale, |it| if let Sight::Leases(it) = it { Some(it) } else { None }).await
    }

    pub async fn bus(&self, name: &str, stale: bool) -> Result<Bus, AdminError> {
        self.look(name, Look::Bus, stale, |it| if let Sight::Bus(it) = it { Some(it) } else { None }).await
    }

    /// If there are none after the cursor, waits for one.
    pub async fn messages(
        &self,
        name: &str,
        after: Option<u64>,
        wait: Option<Span>,
        stale: bool,
    ) -> Result<MessagePage, AdminError> {
        let until = end_of_wait(wait)?;
        loop {
            let pick = |it| if let Sight::Messages(it) = it { Some(it) } else { None };
            let page = self.look(name, Look::Messages { after }, stale, pick).await?;
            let page = page.map_err(|oldest| AdminError::MessagesGone { cursor: after.unwrap_or(0), oldest })?;
            let left = until.saturating_duration_since(Instant::now());
            if !page.messages.is_empty() || left.is_zero() {
                return Ok(page);
            }
            self.await_hint(name, left, |limit| Errand::AwaitMessage(page.cursor, limit)).await;
        }
    }
}

impl From<Refusal> for AdminError {
    fn from(refusal: Refusal) -> Self {
        Self::Lease(refusal)
    }
}
