//! Who is there. One stream of pings per peer serves every group, and tells four things: whether the peer can
//! be used, whether the link needs redialling, whether this host was frozen, and what time it really is.
//!
//! Only an answer counts as a sign of life, so a link that works one way counts as cut.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::SignedDuration;
use parking_lot::Mutex;
use tenure_lease::{Exclusion, Moment, NodeId, Standing, Timing, WallTime, clocks};
use tokio::sync::{Notify, broadcast, watch};

use super::{Message, Peers, Vitals};
use crate::clock::Clock;

/// In pings, so that a partition is found healed well within the shortest lease in use.
const SLOWEST_REDIAL: u32 = 5;
/// For what changes with time alone, such as how long a witness has been offline.
const REVIEW_EVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Peer {
    address: Option<String>,
    vitals: Option<Vitals>,
    /// The last pong, or when the peer became known.
    heard: Moment,
    /// The first pong from this run of its agent.
    run_heard: Moment,
    round_trip: Duration,
    /// The round trip without queues and scheduling: it falls at once, and rises slowly.
    distance: Option<Duration>,
    /// Outdated or unidentified.
    unfit_since: Option<Moment>,
    unanswered_since: Option<Moment>,
    dialled: Option<Moment>,
    /// When the last answered ping was sent, and the peer's clock in its pong.
    clocks: Option<(Moment, Moment)>,
    reconnected: Arc<Notify>,
    /// As last announced, for each timing in use.
    standings: Vec<Option<(Standing, bool)>>,
}

impl Peer {
    fn online(&self, timing: Timing, now: Moment) -> Option<&Vitals> {
        self.vitals.as_ref().filter(|_| now.since(self.heard) < timing.offline_after())
    }

    /// True if the peer stands differently with any group than when this was last called.
    fn review(&mut self, timings: &[Timing], now: Moment) -> bool {
        let standings =
            timings.iter().map(|&timing| self.online(timing, now).map(|it| (it.standing(), it.is_stalled()))).collect();
        std::mem::replace(&mut self.standings, standings) != self.standings
    }

    fn needs_dial(&self, pace: Duration, now: Moment) -> bool {
        let is_overdue = self.unanswered_since.is_some_and(|since| now.since(since) > pace / 2 + 2 * self.round_trip);
        let pause = (now.since(self.heard) / 50).min(pace * SLOWEST_REDIAL);
        is_overdue && self.dialled.is_none_or(|dialled| now.since(dialled) >= pause)
    }
}

pub struct Presence {
    clock: Arc<dyn Clock>,
    peers: Arc<Peers>,
    known: Mutex<BTreeMap<NodeId, Peer>>,
    /// How many of this node's groups run on each timing. The fastest sets the pace.
    paces: Mutex<BTreeMap<Timing, usize>>,
    /// Cuts the pause between pings short, for a new peer or a faster pace.
    hurry: Notify,
    freezes: broadcast::Sender<Duration>,
    changes: watch::Sender<()>,
    pongs: Notify,
}

/// Keeps the pings fast enough for one group for as long as it lives.
pub struct Pace<'a>(&'a Presence, Timing);

impl Drop for Pace<'_> {
    fn drop(&mut self) {
        let mut paces = self.0.paces.lock();
        paces.entry(self.1).and_modify(|groups| *groups -= 1);
        paces.retain(|_, groups| *groups > 0);
    }
}

impl Presence {
    pub fn new(clock: Arc<dyn Clock>, peers: Arc<Peers>) -> Self {
        Self {
            clock,
            peers,
            known: Mutex::default(),
            paces: Mutex::default(),
            hurry: Notify::new(),
            freezes: broadcast::Sender::new(16),
            changes: watch::Sender::default(),
            pongs: Notify::new(),
        }
    }

    pub fn keep_pace(&self, timing: Timing) -> Pace<'_> {
        let mut paces = self.paces.lock();
        if paces.keys().all(|&other| timing < other) {
            self.hurry.notify_one();
        }
        *paces.entry(timing).or_default() += 1;
        Pace(self, timing)
    }

    /// Fastest first. Slower ones than the default go by the default.
    fn timings(&self) -> Vec<Timing> {
        self.paces.lock().range(..Timing::DEFAULT).map(|(&timing, _)| timing).chain([Timing::DEFAULT]).collect()
    }

    pub async fn run(&self, own_standing: impl Fn() -> Standing) -> ! {
        let (mut standing, mut announced) = (own_standing(), self.clock.now());
        loop {
            let timings = self.timings();
            let (pace, now) = (timings[0].retry_every(), self.clock.now());
            let mut has_changed = std::mem::replace(&mut standing, own_standing()) != standing;
            for (&id, peer) in self.known.lock().iter_mut() {
                has_changed |= peer.review(&timings, now);
                let is_overdue = peer.needs_dial(pace, now);
                let has_link = self.ping(id, peer, now);
                let is_first_loss = !has_link && peer.dialled.is_none();
                if let Some(address) = peer.address.as_ref().filter(|_| is_overdue || is_first_loss) {
                    peer.dialled = Some(now);
                    self.peers.network.dial(id, address);
                }
            }
            if has_changed || now.since(announced) >= REVIEW_EVERY {
                announced = now;
                self.announce_change();
            }
            _ = tokio::time::timeout(pace, self.hurry.notified()).await;
        }
    }

    fn ping(&self, id: NodeId, peer: &mut Peer, now: Moment) -> bool {
        peer.unanswered_since.get_or_insert(now);
        self.peers.send(id, &Message::Ping(self.peers.incarnation, now))
    }

    fn with_peer<T>(&self, id: NodeId, act: impl FnOnce(&mut Peer, Moment) -> T) -> T {
        let now = self.clock.now();
        act(self.known.lock().entry(id).or_insert_with(|| Peer { heard: now, ..Peer::default() }), now)
    }

    pub fn introduce(&self, id: NodeId, address: &str) {
        if self.with_peer(id, |peer, _| peer.address.replace(address.to_owned())).is_none() {
            self.hurry.notify_one();
        }
    }

    pub fn forget(&self, is_gone: impl Fn(NodeId) -> bool) {
        self.known.lock().retain(|&id, _| !is_gone(id));
    }

    pub fn connected(&self, id: NodeId) {
        self.with_peer(id, |peer, now| {
            peer.unanswered_since = None;
            self.ping(id, peer, now);
            peer.reconnected.notify_waiters();
        });
    }

    /// Notified at each new link to the node.
    pub fn reconnections(&self, id: NodeId) -> Arc<Notify> {
        self.known.lock().get(&id).map_or_default(|peer| peer.reconnected.clone())
    }

    pub fn pong(&self, from: NodeId, sent: Moment, vitals: Vitals) {
        let timings = self.timings();
        let lost = self.with_peer(from, |peer, now| {
            // Only within one run of its agent are a peer's readings sure to be from one boot.
            let same_run = peer.vitals.as_ref().is_some_and(|old| old.incarnation == vitals.incarnation);
            let earlier = peer.clocks.filter(|_| same_run);
            if earlier.is_some_and(|(earlier_sent, _)| sent < earlier_sent) {
                return Duration::ZERO;
            }
            if !same_run {
                peer.run_heard = now;
            }
            // It may have gone offline since the last review, and somebody may have seen that.
            let had_changed = peer.review(&timings, now);
            // A pong that sat out a blip must not make the next blip slow to notice.
            let sample = now.since(sent).min(2 * peer.round_trip + Duration::from_millis(10));
            peer.round_trip = (peer.round_trip * 3 + sample) / 4;
            let ceiling = peer.distance.map_or(Duration::MAX, |old| old + old / 64 + Duration::from_micros(1));
            peer.distance = Some(now.since(sent).min(ceiling));
            (peer.heard, peer.unanswered_since, peer.dialled) = (now, None, None);
            peer.clocks = Some((sent, vitals.uptime));
            let lost = earlier.map(|(mine, theirs)| clocks::lost_time(now.since(mine), vitals.uptime.since(theirs)));
            let is_unfit = matches!(vitals.standing(), Err(Exclusion::DaemonOutdated | Exclusion::IdentityPending));
            peer.unfit_since = is_unfit.then(|| peer.unfit_since.unwrap_or(now));
            peer.vitals = Some(vitals);
            self.changes.send_if_modified(|()| peer.review(&timings, now) || had_changed);
            lost.unwrap_or_default()
        });
        self.pongs.notify_waiters();
        if !lost.is_zero() {
            // The other peers would each report the same freeze again.
            self.known.lock().iter_mut().filter(|(id, _)| **id != from).for_each(|(_, peer)| peer.clocks = None);
            _ = self.freezes.send(lost);
        }
    }

    /// Marked when any node's standing changes, this one's too, and every minute besides.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn announce_change(&self) {
        self.changes.send_replace(());
    }

    /// Whether the peer has answered its last few pings. Stricter than being online.
    pub fn is_prompt(&self, id: NodeId, timing: Timing) -> bool {
        let is_recent = |peer: &Peer| self.clock.now().since(peer.heard) < timing.overdue_after();
        // Calls that it drops would back off so far that it would be slow to catch up once it is upgraded.
        let can_read = |vitals: &Vitals| !vitals.release.is_too_old;
        self.known.lock().get(&id).is_some_and(|peer| peer.vitals.as_ref().is_some_and(can_read) && is_recent(peer))
    }

    /// Waits for something that only a pong can make true.
    pub async fn until(&self, holds: impl Fn() -> bool) {
        while !holds() {
            let pong = self.pongs.notified();
            if !holds() {
                pong.await;
            }
        }
    }

    /// Yields the time that this host's clock is found to have lost.
    pub fn freezes(&self) -> broadcast::Receiver<Duration> {
        self.freezes.subscribe()
    }

    /// `None` while the node is offline.
    pub fn vitals(&self, id: NodeId, timing: Timing) -> Option<Vitals> {
        self.known.lock().get(&id)?.online(timing, self.clock.now()).cloned()
    }

    pub fn silence(&self, id: NodeId) -> Duration {
        self.known.lock().get(&id).map_or(Duration::ZERO, |peer| self.clock.now().since(peer.heard))
    }

    /// `None` if it has not answered since this agent started.
    pub fn last_heard(&self, id: NodeId) -> Option<Duration> {
        self.known.lock().get(&id).filter(|peer| peer.vitals.is_some()).map(|peer| self.clock.now().since(peer.heard))
    }

    /// For how long this run of its agent has been known.
    pub fn known_for(&self, id: NodeId) -> Duration {
        self.known.lock().get(&id).map_or(Duration::ZERO, |peer| self.clock.now().since(peer.run_heard))
    }

    pub fn unfit_for(&self, id: NodeId) -> Duration {
        let since = self.known.lock().get(&id).and_then(|peer| peer.unfit_since);
        since.map_or(Duration::ZERO, |since| self.clock.now().since(since))
    }

    pub fn round_trip(&self, id: NodeId) -> Duration {
        self.known.lock().get(&id).map_or(Duration::ZERO, |peer| peer.round_trip)
    }

    pub fn distances(&self) -> Arc<[(NodeId, u32)]> {
        let now = self.clock.now();
        let distance = |peer: &Peer| peer.online(Timing::DEFAULT, now).and(peer.distance)?.as_micros().try_into().ok();
        self.known.lock().iter().filter_map(|(&id, peer)| Some((id, distance(peer)?))).collect()
    }

    /// The known peers that are online, or those that are not.
    pub fn peers(&self, online: bool) -> Vec<NodeId> {
        let now = self.clock.now();
        let known = self.known.lock();
        known
            .iter()
            .filter(|(_, peer)| peer.online(Timing::DEFAULT, now).is_some() == online)
            .map(|(&id, _)| id)
            .collect()
    }

    /// The time of day on each node that was heard of late, and last on this one.
    pub fn walls(&self) -> Vec<WallTime> {
        let (own, now) = (self.clock.wall(), self.clock.now());
        // A node that has just died counts too: at a takeover among three it is the one that breaks the tie.
        let theirs = |peer: &Peer| {
            let age = Some(now.since(peer.heard)).filter(|age| *age < 2 * Timing::MAX_TTL)?;
            peer.vitals.as_ref()?.wall.checked_add(age).ok()
        };
        self.known.lock().values().filter_map(theirs).chain([own]).collect()
    }

    /// This host's time of day, to the millisecond, unless it is far from what most nodes say.
    pub fn wall(&self) -> WallTime {
        self.checked_wall().0
    }

    /// With whether it is doubtful: there are other clocks, and none agrees with it.
    pub fn checked_wall(&self) -> (WallTime, bool) {
        clocks::checked_wall(self.walls())
    }

    /// How far the peer's time of day is ahead of this host's.
    pub fn wall_offset(&self, id: NodeId) -> Option<SignedDuration> {
        let (own, now) = (self.clock.wall(), self.clock.now());
        let known = self.known.lock();
        let peer = known.get(&id)?;
        let age = now.since(peer.heard) + peer.round_trip / 2;
        Some(peer.online(Timing::DEFAULT, now)?.wall.checked_add(age).ok()?.duration_since(own))
    }
}

#[cfg(test)]
mod tests;
