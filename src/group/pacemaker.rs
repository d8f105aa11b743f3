//! When a group sends heartbeats, and when it campaigns.
//!
//! openraft's own timers would cost a thousand groups a core, and they know nothing of the links. So they are off:
//!
//! - A renewal serves as the heartbeat. A leader sends a real one only when it has had nothing else to send.
//! - Nothing is sent without an answering majority. A leader that cannot commit thus lets its followers go, and
//!   needs no quiet periods that could outlast a blip.
//! - Voters campaign in turn, the next holder first, and wait longer for a leader whose node still answers.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::metrics::RaftServerMetrics;
use openraft::type_config::alias::WatchReceiverOf;
use parking_lot::Mutex;
use tenure_lease::voters::majority;
use tenure_lease::{Effort, Moment, NodeId, Timing};
use tokio::sync::Notify;

use super::Services;
use super::types::{Raft, Types};

pub struct Pacemaker {
    services: Arc<Services>,
    timing: Timing,
    /// Set as soon as Raft exists.
    metrics: OnceLock<WatchReceiverOf<Types, RaftServerMetrics<Types>>>,
    /// When the leader, be it this node or another, last reached its followers.
    contact: Mutex<Moment>,
    /// When this node last campaigned, or voted for another.
    ballot: Mutex<Moment>,
    purges: Notify,
}

impl Pacemaker {
    pub fn new(services: Arc<Services>, timing: Timing) -> Self {
        let contact = Mutex::new(services.clock.now());
        Self { services, timing, metrics: OnceLock::new(), contact, ballot: Mutex::default(), purges: Notify::new() }
    }

    pub fn attach(&self, raft: &Raft) {
        self.metrics.get_or_init(|| raft.server_metrics());
    }

    pub fn note_contact(&self) {
        *self.contact.lock() = self.services.clock.now();
    }

    pub fn note_ballot(&self) {
        *self.ballot.lock() = self.services.clock.now();
    }

    /// openraft purges no entry that a call is waiting to send, so such calls give up.
    pub fn note_purge(&self) {
        self.purges.notify_waiters();
    }

    fn answers(&self, node: NodeId) -> bool {
        node == self.services.me.id || self.services.presence.is_prompt(node, self.timing)
    }

    fn hears_majority(&self) -> bool {
        self.metrics.get().is_some_and(|metrics| {
            let metrics = metrics.borrow_watched();
            let mut configs = metrics.membership_config.membership().get_joint_config().iter();
            configs.all(|voters| voters.iter().filter(|&&id| self.answers(id)).count() >= majority(voters.len()))
        })
    }

    /// Waits until sending to `target` is worth it. False if that takes too long.
    pub async fn until_audible(&self, target: NodeId) -> bool {
        let is_audible = || self.answers(target) && self.hears_majority();
        is_audible()
            || tokio::select! {
                biased;
                () = self.services.presence.until(is_audible) => true,
                _ = tokio::time::timeout(self.timing.ttl(), self.purges.notified()) => false,
            }
    }

    /// For a leader.
    pub async fn beat(&self, raft: &Raft) -> ! {
        loop {
            let due = *self.contact.lock() + self.timing.heartbeat_after();
            if self.services.clock.now() < due {
                self.services.clock.sleep_until(due).await;
            } else {
                self.note_contact();
                _ = raft.trigger().heartbeat().await;
            }
        }
    }

    /// For any other member. Voters with a lower `rank` go first.
    pub async fn campaign(&self, raft: &Raft, rank: impl Fn(NodeId) -> usize) -> ! {
        let Services { clock, presence, me, .. } = &*self.services;
        let metrics = raft.server_metrics();
        let mut last_led_term = metrics.borrow_watched().vote.leader_id.term;
        let mut not_before = Moment::default();
        loop {
            let contact = *self.contact.lock();
            let earliest = contact + self.timing.leader_missed_after(false);
            let (leader, term) = {
                let metrics = metrics.borrow_watched();
                (metrics.current_leader.filter(|&leader| leader != me.id), metrics.vote.leader_id.term)
            };
            if leader.is_some() {
                last_led_term = term;
                if clock.now() < earliest {
                    clock.sleep_until(earliest).await;
                    continue;
                }
            }
            if !self.hears_majority() {
                presence.until(|| self.hears_majority()).await;
                // Links come back one by one after a blip, and the leader's may be the last.
                not_before = clock.now() + self.timing.relink_within();
                continue;
            }

            let mut line: Vec<NodeId> = metrics.borrow_watched().membership_config.voter_ids().collect();
            line.retain(|&id| self.answers(id) && Some(id) != leader);
            line.sort_by_key(|&id| rank(id));
            let Some(place) = line.iter().position(|&id| id == me.id) else {
                tokio::time::sleep(self.timing.leader_missed_after(false)).await;
                continue;
            };
            let farthest = line.iter().map(|&id| presence.round_trip(id)).max().unwrap_or_default();
            let missed = leader.map_or(Duration::ZERO, |leader| self.timing.leader_missed_after(self.answers(leader)));
            let round = *self.ballot.lock() + self.timing.campaign_round(term.saturating_sub(last_led_term), farthest);
            let due =
                (contact + missed).max(round).max(not_before) + self.timing.campaign_turn(farthest) * place as u32;
            if clock.now() < due {
                // Whoever answers now may have stopped by then.
                clock.sleep_until(due.min(clock.now() + self.timing.retry_every())).await;
            } else if self.services.may(Effort::Campaign) {
                self.note_ballot();
                _ = raft.trigger().elect(true).await;
            } else {
                tokio::time::sleep(self.timing.retry_every()).await;
            }
        }
    }
}
