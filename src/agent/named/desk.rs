//! A leader's side of named leases and the bus.
//!
//! One entry is under way at a time, and whatever is asked meanwhile shares the next, along with the leases that have
//! run out. So a lone caller waits for nobody, and a crowd costs the disks, the links and other policies little more.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tenure_lease::named::{
    Agenda, Batch, Clocks, Done, Hold, Key, Linger, Named, Op, Refusal, Reply, Stage, Ticket, Which,
};
use tenure_lease::{Command, GroupId, PolicyState, Timing};
use tokio::sync::{mpsc, oneshot, watch};

use crate::agent::{Agent, PolicyGroup};
use crate::group::{Instance, Outcome};

const QUEUED_OPS: usize = 4096;
const BATCH_BYTES: usize = 64 << 10;
const EXPIRIES_AT_ONCE: usize = 256;
/// No key is empty.
const BUS: &str = "";

/// What another node, or this one, asks of the desk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Errand {
    Do(Op),
    /// Answered once the ticket has no more waiting to do. It is only a hint to ask again.
    AwaitTurn(Key, Ticket, Duration),
    /// The same, for a message after this one.
    AwaitMessage(u64, Duration),
}

type Asked = (Op, oneshot::Sender<Reply>);
pub type Desks = Mutex<BTreeMap<GroupId, Arc<Desk>>>;

pub struct Desk {
    queue: mpsc::Sender<Asked>,
    /// Only the keys that somebody is waiting on.
    bells: Mutex<BTreeMap<Key, watch::Sender<()>>>,
}

/// Runs its closure when dropped.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Desk {
    async fn until(&self, policy: &PolicyGroup, key: &Key, limit: Duration, is_over: impl Fn(&Named) -> bool) {
        let _tidy = Finally(|| {
            let mut bells = self.bells.lock();
            if bells.get(key).is_some_and(watch::Sender::is_closed) {
                bells.remove(key);
            }
        });
        let mut bell = self.bells.lock().entry(key.clone()).or_default().subscribe();
        let rung =
            async { while !policy.state.read(|state| is_over(state.named())) && bell.changed().await.is_ok() {} };
        tokio::select! { biased; () = self.queue.closed() => {} _ = tokio::time::timeout(limit, rung) => {} }
    }

    fn ring(&self, key: &str) {
        if let Some(bell) = self.bells.lock().get(key) {
            bell.send_replace(());
        }
    }
}

impl Agent {
    /// `None` unless this node leads, and says nothing of whether the operation will be committed.
    pub(in crate::agent) async fn run_errand(&self, group: GroupId, errand: Errand) -> Option<Reply> {
        let desk = self.desks.lock().get(&group)?.clone();
        match errand {
            Errand::Do(op) => {
                op.check().ok()?;
                let (sender, reply) = oneshot::channel();
                return match desk.queue.try_send((op, sender)) {
                    Err(mpsc::error::TrySendError::Full(_)) => Some(Err(Refusal::Busy)),
                    _ => reply.await.ok(),
                };
            }
            Errand::AwaitTurn(key, ticket, limit) => {
                let stage = |named: &Named| Some(named.line(&key)?.find(Which::Ticket(ticket))?.stage);
                desk.until(&*self.policy(group)?, &key, limit, |named| stage(named) != Some(Stage::Waiting)).await;
            }
            Errand::AwaitMessage(after, limit) => {
                desk.until(&*self.policy(group)?, &BUS.into(), limit, |named| named.bus().last_id() > after).await;
            }
        }
        Some(Ok(Done::Noted))
    }

    pub(in crate::agent) async fn keep_desk(&self, policy: &PolicyGroup, instance: &Instance) {
        let (queue, mut queued) = mpsc::channel(QUEUED_OPS);
        let desk = Arc::new(Desk { queue, bells: Mutex::default() });
        self.desks.lock().insert(policy.id, desk.clone());
        let _closing = Finally(|| _ = self.desks.lock().remove(&policy.id));

        let has_workload = |state: &PolicyState| Some(state.config()?.settings.has_workload());
        let mut first = tokio::select! {
            biased;
            _ = policy.state.until(|state| has_workload(state)) => None,
            asked = queued.recv() => asked,
        };
        // Until then this replica may not have applied all that earlier leaders did.
        while policy.state.read(|it| has_workload(it)) == Some(false) && !instance.confirm_leadership().await {
            tokio::time::sleep(instance.timing.retry_every()).await;
        }
        let (clock, mut news) = (&self.node.clock, self.news(&policy.state));
        let (leading_since, mut agenda, mut batches_seen) = (clock.now(), Agenda::default(), 0);
        let mut linger = Linger::default();
        loop {
            let mut ops = policy.state.read(|state| {
                let named = state.named();
                // Another leader's entries, or one of ours whose outcome was lost.
                if std::mem::replace(&mut batches_seen, named.batches()) != batches_seen {
                    named.lines_after("").for_each(|(key, _)| agenda.review(key));
                }
                let arrival = |hold: &Hold| policy.state.arrived_by(hold.changed);
                let lapses_at = |hold: &Hold| hold.lapses_at(arrival(hold), leading_since, instance.timing);
                agenda.lapsed(named, clock.now(), EXPIRIES_AT_ONCE, lapses_at)
            });
            let mut asked = Vec::from_iter(first.take());
            if ops.is_empty() {
                self.gather(&mut asked, &mut queued, &mut linger, instance.timing).await;
            }
            let (expiries, mut callers, mut weight) = (ops.len(), Vec::new(), 0);
            let mut asked = asked.into_iter();
            while let Some((op, caller)) =
                asked.next().or_else(|| (weight < BATCH_BYTES).then(|| queued.try_recv().ok())?)
            {
                if !caller.is_closed() {
                    weight += op.weight();
                    ops.push(op);
                    callers.push(caller);
                }
            }
            if ops.is_empty() {
                let is_due = async {
                    match agenda.next() {
                        Some(due) if due <= clock.now() => tokio::task::yield_now().await,
                        Some(due) => clock.sleep_until(due).await,
                        None => std::future::pending().await,
                    }
                };
                tokio::select! { biased; asked = queued.recv() => first = asked, () = is_due => {} () = news.next() => {} }
                continue;
            }
            // A renewal that has come in time goes ahead of the expiry that it saves the lease from.
            ops.rotate_left(expiries);
            let changes = ops.iter().filter(|op| !op.is_renewal());
            let changed: Vec<Key> = changes.map(|op| op.key().cloned().unwrap_or_else(|| BUS.into())).collect();
            if let Some(replies) = self.commit_batch(instance, ops).await {
                batches_seen += 1;
                linger.committed(changed.is_empty(), clock.now());
                callers.into_iter().zip(replies).for_each(|(caller, reply)| _ = caller.send(reply));
            } else {
                drop(callers);
                tokio::time::sleep(instance.timing.retry_every() / 2).await;
            }
            for key in &changed {
                desk.ring(key);
                agenda.review(key);
            }
        }
    }

    /// Waits a moment for more renewals, if that has been paying. Anything else ends the wait.
    async fn gather(
        &self,
        asked: &mut Vec<Asked>,
        queued: &mut mpsc::Receiver<Asked>,
        linger: &mut Linger,
        group: Timing,
    ) {
        let (clock, began) = (&self.node.clock, self.node.clock.now());
        let Some(span) = linger.wanted(group, began).filter(|_| asked.len() + queued.len() > 0) else { return };
        let mut last_came = began;
        let gathering = async {
            while asked.len() < Linger::ENOUGH
                && asked.last().is_none_or(|(op, _)| op.is_renewal())
                && let Some(next) = queued.recv().await
            {
                asked.push(next);
                last_came = clock.now();
            }
        };
        if tokio::time::timeout(span, gathering).await.is_err() {
            linger.waited(span, last_came.since(began), clock.now());
        }
    }

    async fn commit_batch(&self, instance: &Instance, ops: Vec<Op>) -> Option<Vec<Reply>> {
        let clocks = ops.iter().any(Op::needs_clocks).then(|| Clocks::agreed(self.node.presence.walls())).flatten();
        let outcome = instance.propose(self.proposal(Command::Named(Batch { ops, clocks }))).await?;
        if let Outcome::Named(replies) = outcome { Some(replies) } else { None }
    }
}
