//! A lease that renews itself: the I/O around the same [`Holding`] that keeps a slot.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use rustix::time::{ClockId, clock_gettime};
use tenure_lease::audit::EndReason;
use tenure_lease::{Deadline, Holding, Moment, Revision, Slot, Stamp, Timing, Token};
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::Attempt;
use crate::Error;
use crate::types::LeaseGrant;

/// The clock must count the time for which the machine sleeps, as this one does on each system.
#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const CLOCK: ClockId = ClockId::Monotonic;

pub(super) fn now() -> Moment {
    Moment::after_boot(clock_gettime(CLOCK).try_into().unwrap_or_default())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    /// On `CLOCK_BOOTTIME`. `None` until a renewal has come back in time.
    pub deadline: Option<Deadline>,
    pub ended: Option<EndReason>,
}

/// Stop the work when [`Guard::lost`] returns, and call [`Guard::release`] once it has stopped.
///
/// Dropping it releases nothing, for the work may still be going on. The lease then runs out.
pub struct Guard {
    shared: Arc<Shared>,
    grant: LeaseGrant,
    renewing: JoinHandle<()>,
}

struct Shared {
    attempt: Attempt,
    timing: Timing,
    holding: Mutex<Holding>,
    standing: watch::Sender<Standing>,
    renews_after_loss: AtomicBool,
    thawed: Notify,
}

impl Guard {
    /// `reading` is from before the acquire was first sent.
    pub(super) async fn start(attempt: Attempt, grant: LeaseGrant, reading: Moment) -> Result<Self, Error> {
        let timing = Timing::from(Duration::from_millis(grant.ttl_ms));
        let mut holding = Holding::claim(Slot::default(), grant.token, Revision::default(), timing);
        // After a wait the reading is too old to be worth anything, and it takes a renewal to earn a deadline.
        if now().since(reading) < timing.renew_every() {
            holding.renew(reading, Stamp::default());
            holding.accepted(Stamp::default(), now());
        }
        let standing = watch::Sender::new(Standing { deadline: holding.deadline(), ended: None });
        let (holding, renews_after_loss) = (Mutex::new(holding), AtomicBool::new(false));
        let shared = Arc::new(Shared { attempt, timing, holding, standing, renews_after_loss, thawed: Notify::new() });
        let guard = Self { renewing: tokio::spawn(shared.clone().renew(grant.token)), shared, grant };

        let mut standings = guard.standings();
        _ = timeout(timing.ttl(), standings.wait_for(|it| it.deadline.is_some() || it.ended.is_some())).await;
        if guard.is_valid() {
            return Ok(guard);
        }
        _ = guard.shared.attempt.withdraw(timing.retry_every()).await;
        Err(Error::Unconfirmed)
    }

    /// Send it with every write, and have the store refuse one lower than it has seen.
    pub fn token(&self) -> Token {
        self.grant.token
    }

    pub fn grant(&self) -> &LeaseGrant {
        &self.grant
    }

    /// Reads the clock, so it is right even if the task that renews has been held up. Once false, it stays so.
    pub fn is_valid(&self) -> bool {
        self.shared.update(|holding, _| holding.is_confirmed())
    }

    /// Returns when the lease can no longer be trusted. If it merely ran out, a twentieth of the ttl is left in which
    /// to stop.
    pub async fn lost(&self) -> EndReason {
        let ended = self.standings().wait_for(|standing| standing.ended.is_some()).await.ok().and_then(|it| it.ended);
        ended.unwrap_or(EndReason::LeaseExpired)
    }

    /// Every change of the deadline, for an owner that has somebody else enforce it.
    pub fn standings(&self) -> watch::Receiver<Standing> {
        self.shared.standing.subscribe()
    }

    /// For work that may not stop when told to: the key stays taken for as long as this guard can still renew it.
    pub fn renew_after_loss(&self) {
        self.shared.renews_after_loss.store(true, Ordering::Relaxed);
    }

    /// Ends the holding for a reason of the owner's, as if it had been lost.
    pub fn abandon(&self, reason: EndReason) {
        self.shared.update(|holding, now| holding.end(reason, now));
    }

    /// For an owner that has learned that this host's clock stood still for `lost`, as in a paused VM. If that used the
    /// lease up, it is lost unless a renewal comes back within a tenth of the ttl.
    pub fn was_frozen_for(&self, lost: Duration) {
        self.shared.update(|holding, now| holding.frozen(lost, now));
        self.shared.thawed.notify_one();
    }

    /// Lets the next waiter in at once. If it fails, the lease runs out by itself.
    pub async fn release(self) -> Result<(), Error> {
        self.renewing.abort();
        self.shared.attempt.withdraw(self.shared.timing.ttl().min(super::OUTAGE)).await
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.renewing.abort();
        self.abandon(EndReason::LeaseClosed);
    }
}

impl Shared {
    fn holding(&self) -> MutexGuard<'_, Holding> {
        self.holding.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update<T>(&self, change: impl FnOnce(&mut Holding, Moment) -> T) -> T {
        let (mut holding, now) = (self.holding(), now());
        holding.check(now);
        let result = change(&mut holding, now);
        let standing = Standing { deadline: holding.deadline(), ended: holding.ended() };
        self.standing.send_if_modified(|old| std::mem::replace(old, standing) != standing);
        result
    }

    async fn renew(self: Arc<Self>, token: Token) {
        let Attempt { leases, key, .. } = &self.attempt;
        let (mut replies, mut stamp) = (FuturesUnordered::new(), Stamp::default());
        let mut node = leases.favourite.load(Ordering::Relaxed);
        loop {
            let (is_due, wake_at) = self.update(|holding, now| {
                let is_due = now >= holding.renewal_due();
                if is_due {
                    node = if holding.is_retrying() { node + 1 } else { leases.favourite.load(Ordering::Relaxed) };
                    stamp.sequence += 1;
                    holding.renew(now, stamp);
                }
                (is_due, holding.wake_at())
            });
            if self.standing.borrow().ended.is_some() && !self.renews_after_loss.load(Ordering::Relaxed) {
                return;
            }
            if is_due {
                let node = node % leases.nodes.len();
                let reply = timeout(self.timing.ttl(), leases.nodes[node].renew(&leases.policy, key, token));
                replies.push(async move { (stamp, node, reply.await) });
            }
            // Tokio's timer does not count suspend.
            let pause = wake_at.since(now()).min(Timing::DEFAULT.renew_every());
            let woken = timeout(pause, self.thawed.notified());
            match tokio::select! { biased; Some(reply) = replies.next() => reply, _ = woken => continue } {
                (stamp, node, Ok(Ok(_))) => {
                    leases.favourite.store(node, Ordering::Relaxed);
                    self.update(|holding, now| holding.accepted(stamp, now));
                }
                (_, _, Ok(Err(error))) if error.is("not_holder") => {
                    return self.update(|holding, now| holding.end(EndReason::Superseded, now));
                }
                // Nobody else has the key yet, so the work gets its grace.
                (_, _, Ok(Err(error))) if error.is("broken") || error.is("deleting") => {
                    return self.update(|holding, now| holding.end(EndReason::LeaseClosed, now));
                }
                _ => {}
            }
        }
    }
}
