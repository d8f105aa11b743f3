//! One holding, from its claim to its release: the I/O around [`Holding`].
//!
//! Renewing and running the copy go on side by side, so nothing that dockerd does can delay a renewal.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tenure_lease::audit::{EndReason, TakeoverSource};
use tenure_lease::{
    Command, Deadline, Effort, Holding, Leeway, Moment, Outcome, Rejection, Release, Renewal, Restarts, Revision, Slot,
    Timing, Token,
};
use tokio::sync::watch;

use super::placement::Placement;
use super::route::Reach;
use super::{Pass, Question, Stop};
use crate::runtime::{Armed, GuardError};

pub(super) struct Tenure<'a> {
    pub placement: &'a Placement<'a>,
    pub slot: Slot,
    pub token: Token,
    /// The version that was claimed. `None` if an earlier run of the agent did that.
    pub version: Option<Revision>,
    pub pass: Arc<Pass>,
    holding: watch::Sender<Holding>,
    /// The deadline that the watchdog has. `None` until it is first given one.
    watchdog_has: Mutex<Option<Deadline>>,
    /// The group has said that the token is not current, so there is nothing left to renew.
    is_superseded: AtomicBool,
}

#[derive(Clone, Copy)]
struct Due {
    renewal: Renewal,
    reach: Reach,
    /// Of the clock, before it was sent.
    reading: Moment,
}

impl<'a> Tenure<'a> {
    pub fn new(placement: &'a Placement<'a>, holding: Holding) -> Self {
        Self {
            placement,
            slot: holding.slot(),
            token: holding.token(),
            version: holding.claiming(),
            pass: Arc::default(),
            watchdog_has: Mutex::new(holding.deadline()),
            holding: watch::Sender::new(holding),
            is_superseded: AtomicBool::new(false),
        }
    }

    pub async fn run(&self, restarts: &mut Restarts) {
        let (agent, group) = (self.placement.agent, self.placement.policy.id);
        let mut ready_for_exit = Some(agent.holdings.token());
        let reason = tokio::select! {
            biased;
            never = self.renew(|| ready_for_exit = None) => never,
            reason = self.run_until_gone(restarts) => reason,
            never = self.correct_claim_time() => never,
        };
        let was_claimed = self.holding.borrow().deadline().is_some();
        if was_claimed || !self.is_superseded.load(Ordering::Relaxed) {
            tracing::info!(%group, token = %self.token, %reason, "the copy is gone; releasing the slot");
            let failure = self.placement.condition.borrow().failure.clone().filter(|_| reason == EndReason::Unhealthy);
            let release = Release { slot: self.slot, token: self.token, reason, exit: failure.map(|it| it.exit) };
            let mut released = pin!(agent.commit(group, Command::Release { node: agent.me().clone(), release }));
            // Past one ttl the lease has run out anyway, and the release is no reason to hold a shutdown up.
            if tokio::time::timeout(self.placement.timing().ttl(), &mut released).await.is_err() {
                drop(ready_for_exit);
                released.await;
            }
        }
    }

    async fn renew(&self, mut ready_for_exit: impl FnMut()) -> ! {
        let Placement { agent, policy, id, .. } = self.placement;
        let mut replies = FuturesUnordered::new();
        let mut freezes = agent.node.presence.freezes();
        let mut changes = policy.state.changes();
        let mut stopping = agent.stopping.subscribe();
        let mut restart_deadline: Option<Deadline> = None;
        // What this replica may still show, and the group has said is over.
        let mut withdrawn = Leeway::default();
        loop {
            let (timing, stop) = (self.placement.timing(), *stopping.borrow_and_update());
            if policy.state.read(|state| state.has_ended(self.token)) {
                self.superseded();
            }
            let (leeway, is_reserved) = policy.state.read(|state| {
                (Leeway::given_by(state), state.reservations().any(|(_, lease)| lease.token == self.token))
            });
            let (due, wake_at) = self.update(|holding, now| {
                holding.retime(timing, now);
                // A replica that does not show the reservation is too old to go by.
                let can_return = || is_reserved && stop.is_none() && agent.guard.watchdog_is_prompt();
                leeway.pass_to(holding, withdrawn, can_return);
                if !holding.is_retained() && agent.watchdog_is_lost() {
                    holding.end(EndReason::WatchdogLost, now);
                }
                if let (Some(Stop::Restart(grace)), None, None) = (stop, restart_deadline, holding.ended()) {
                    // With no copy running there is nothing to keep, and a longer lease would only prolong the outage.
                    let grace = if agent.guard.is_occupied(*id) { grace } else { timing.ttl() };
                    restart_deadline = Some(holding.extend_for_restart(grace, now));
                }
                (self.due_renewal(holding, now), holding.wake_at())
            });
            let watchdog_has = *self.watchdog_has.lock();
            let assured = watchdog_has.zip(self.holding.borrow().earned()).map(|(has, earned)| has.earliest(earned));
            if restart_deadline.zip(assured).is_some_and(|(wanted, assured)| assured.term_at >= wanted.term_at) {
                ready_for_exit();
            }
            if let Some(due) = due
                && due.renewal.is_covered_by(watchdog_has, due.reading)
                && !self.is_superseded.load(Ordering::Relaxed)
            {
                replies.push(async move { (due, leeway, self.send(due).await) });
            }
            // Long leases must not make a lost watchdog slow to notice, nor a suspend.
            let wake_at = wake_at.min(agent.now() + Timing::DEFAULT.renew_every());
            tokio::select! {
                biased;
                Ok(lost) = freezes.recv() => self.update(|holding, now| holding.frozen(lost, now)),
                Some((sent, sent_under, outcome)) = replies.next() => match outcome {
                    Some(Ok(_)) => self.accepted(sent),
                    Some(Err(Rejection::NotHolder(_))) => self.superseded(),
                    Some(Err(rejection)) => withdrawn.include(sent_under, rejection),
                    None => {}
                },
                () = changes.next() => {}
                _ = stopping.changed() => {}
                () = agent.node.clock.sleep_until(wake_at) => {}
            }
        }
    }

    fn due_renewal(&self, holding: &mut Holding, now: Moment) -> Option<Due> {
        let node = &self.placement.agent.node;
        let mut reach = Reach::LastWay;
        if holding.is_retrying() && now >= holding.renewal_due() {
            if node.may(Effort::Renewal) { reach = Reach::Voters } else { holding.waive_retry() }
        }
        (now >= holding.renewal_due()).then(|| Due {
            renewal: holding.renew(now, node.peers.stamp()),
            reach,
            reading: now,
        })
    }

    async fn send(&self, Due { renewal, reach, .. }: Due) -> Option<Outcome> {
        let Placement { agent, policy, .. } = self.placement;
        let question = Question::Propose(agent.proposal(Command::Renew { node: agent.me().clone(), renewal }));
        agent.try_ask(policy.id, &question, reach).await?.into_policy_outcome()
    }

    fn accepted(&self, sent: Due) {
        let agent = self.placement.agent;
        self.measure_headroom();
        agent.meter.renewal_seconds.observe(agent.now().since(sent.reading).as_secs_f64());
        self.update(|holding, now| holding.accepted(sent.renewal.stamp, now));
    }

    /// Changes the holding, and passes its deadline to the watchdog before anybody can rely on it.
    fn update<T>(&self, change: impl FnOnce(&mut Holding, Moment) -> T) -> T {
        let Placement { agent, id, .. } = self.placement;
        let mut result = None;
        self.holding.send_if_modified(|holding| {
            let (now, was_confirmed) = (agent.node.clock.now(), holding.is_confirmed());
            holding.check(now);
            result = Some(change(holding, now));
            let mut watchdog_has = self.watchdog_has.lock();
            if let Some(deadline) = holding.deadline().filter(|new| watchdog_has.is_some_and(|old| old != *new)) {
                match agent.guard.set_deadline(*id, self.token, deadline) {
                    Ok(()) => *watchdog_has = Some(deadline),
                    Err(GuardError::Ended(_)) => holding.end(EndReason::LeaseExpired, now),
                    Err(error) => tracing::error!(placement = %id, %error, "the watchdog keeps its earlier deadline"),
                }
            }
            self.pass.follow(holding);
            // Nobody waits for a routine renewal.
            !(was_confirmed && holding.is_confirmed())
        });
        result.expect("send_if_modified calls its closure")
    }

    /// Returns only when the copy is gone and can never start again under this token.
    async fn run_until_gone(&self, restarts: &mut Restarts) -> EndReason {
        let (guard, id) = (&self.placement.agent.guard, self.placement.id);
        let reason = tokio::select! {
            biased;
            reason = self.until(Holding::ended) => {
                if self.holding.borrow().deadline().is_some() {
                    self.measure_headroom();
                    tracing::warn!(group = %id.group, token = %self.token, %reason, "fencing");
                }
                reason
            }
            reason = self.keep_copy_running(restarts) => reason,
        };
        if reason.is_planned() && !guard.is_occupied(id) {
            self.pass.note_stop();
        }
        self.update(|holding, now| holding.end(reason, now));
        if guard.is_occupied(id) {
            guard.terminate(id);
            tokio::select! { biased; () = self.kill_time() => {} () = guard.vacated(id) => {} }
        }
        self.placement.clear(self.token).await;
        self.placement.door.end_drain();
        reason
    }

    /// Says when the slot was claimed, if that could not be told at the time.
    async fn correct_claim_time(&self) -> ! {
        let Placement { agent, policy, .. } = self.placement;
        let began = agent.node.clock.now();
        let claim = policy.state.until(|state| state.leases().find(|(_, it)| it.token == self.token)?.1.claim).await;
        if self.version.is_some() && claim.source != TakeoverSource::Holder {
            agent.node.presence.until(|| !agent.node.presence.checked_wall().1).await;
            let at = agent.node.presence.wall().checked_sub(agent.node.clock.now().since(began));
            self.placement.update(|condition| condition.claimed_at = at.ok().map(|at| (self.token, at)));
        }
        std::future::pending().await
    }

    /// Ends the holding with no further grace.
    pub fn kill_now(&self, reason: EndReason) {
        self.update(|holding, now| holding.end_abruptly(reason, now));
    }

    /// The agent keeps the watchdog's deadline too, in case that is the one that hangs.
    async fn kill_time(&self) {
        let clock = &self.placement.agent.node.clock;
        let mut changes = self.holding.subscribe();
        loop {
            let kill_at = changes.borrow_and_update().deadline().map(|deadline| deadline.kill_at);
            let Some(kill_at) = kill_at.filter(|&kill_at| clock.now() < kill_at) else { return };
            tokio::select! { biased; _ = changes.changed() => {} () = clock.sleep_until(kill_at) => {} }
        }
    }

    async fn until<T>(&self, look: impl Fn(&Holding) -> Option<T>) -> T {
        let mut changes = self.holding.subscribe();
        loop {
            if let Some(found) = look(&changes.borrow_and_update()) {
                return found;
            }
            _ = changes.changed().await;
        }
    }

    /// Waits for a renewal committed by this very process, then for the watchdog. Only then may a copy start.
    pub async fn arm(&self) -> Result<(), GuardError> {
        let deadline = self.until(|holding| holding.deadline().filter(|_| holding.is_confirmed())).await;
        tracing::debug!(token = %self.token, "the claim is committed");
        *self.watchdog_has.lock() = Some(deadline);
        self.placement.agent.guard.arm(self.placement.id, Armed { slot: self.slot, token: self.token, deadline }).await
    }

    fn measure_headroom(&self) {
        let Placement { agent, id, .. } = self.placement;
        let holding = self.holding.borrow();
        // Any other end lowers the deadline on purpose.
        if let (Some(earned), None | Some(EndReason::LeaseExpired)) = (holding.earned(), holding.ended())
            && !holding.is_retained()
        {
            agent.meter.note_headroom(id.group, earned.term_at, holding.timing(), agent.node.clock.now());
        }
    }

    fn superseded(&self) {
        self.is_superseded.store(true, Ordering::Relaxed);
        self.update(|holding, now| holding.end(EndReason::Superseded, now));
    }
}
