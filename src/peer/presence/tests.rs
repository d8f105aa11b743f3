use bytes::Bytes;
use tenure_lease::Incarnation;

use super::*;
use crate::peer::{Network, Release};

const NOON: WallTime = WallTime::constant(1_800_000_000, 0);
const B: NodeId = NodeId(2);
const C: NodeId = NodeId(3);

#[derive(Default)]
struct Surroundings(Mutex<Moment>);

impl Clock for Surroundings {
    fn now(&self) -> Moment {
        *self.0.lock()
    }

    fn wall(&self) -> WallTime {
        NOON
    }
}

impl Network for Surroundings {
    fn send(&self, _: NodeId, _: Bytes) -> bool {
        true
    }

    fn dial(&self, _: NodeId, _: &str) {}
}

struct Node(Arc<Surroundings>, Presence);

fn at(millis: u64) -> Moment {
    Moment::after_boot(Duration::from_millis(millis))
}

impl Node {
    fn new() -> Self {
        let surroundings = Arc::new(Surroundings::default());
        let store = tenure_raft_store::Store::new(Arc::new(tenure_raft_store::MemoryDisk::default()));
        let peers = Arc::new(Peers::new(surroundings.clone(), Incarnation(1), store));
        Self(surroundings.clone(), Presence::new(surroundings, peers))
    }

    /// At `here` on this node's clock, a peer answers at once with `there` on its own.
    fn hears(&self, from: NodeId, here: u64, there: u64, change: impl FnOnce(&mut Vitals)) {
        *self.0.0.lock() = at(here);
        let mut vitals = Vitals {
            incarnation: Incarnation(1),
            uptime: at(there),
            wall: NOON,
            runtimes: Vec::new(),
            protocol: Vitals::PROTOCOL,
            release: Release::default(),
            capabilities: Vitals::all_capabilities(),
            identity_pending: false,
            watchdog_missing: false,
            ingress_troubles: Vec::new(),
            disk_stall: Duration::ZERO,
            unreachable: Vec::new(),
            distances: Arc::default(),
        };
        change(&mut vitals);
        self.1.pong(from, at(here), vitals);
    }
}

#[test]
fn a_freeze_is_reported_once_by_the_first_peer_that_answers() {
    let node = Node::new();
    let mut freezes = node.1.freezes();
    node.hears(B, 0, 500, |_| {});
    node.hears(C, 0, 900, |_| {});
    node.hears(B, 200, 10_700, |_| {});
    node.hears(C, 200, 11_100, |_| {});
    assert_eq!(freezes.try_recv(), Ok(Duration::from_secs(10)));
    assert!(freezes.is_empty());
}

#[test]
fn neither_drift_nor_a_peers_reboot_is_a_freeze() {
    let node = Node::new();
    let freezes = node.1.freezes();
    node.hears(B, 0, 0, |_| {});
    node.hears(B, 90_000, 110_000, |_| {});
    node.hears(B, 90_200, 900_000, |vitals| vitals.incarnation = Incarnation(2));
    assert!(freezes.is_empty());
}

#[test]
fn the_time_of_day_is_corrected_only_by_a_majority_and_beyond_two_seconds() {
    let told = |b: i64, c: i64| {
        let node = Node::new();
        node.hears(B, 0, 0, |vitals| vitals.wall += SignedDuration::from_secs(b));
        node.hears(C, 0, 0, |vitals| vitals.wall += SignedDuration::from_secs(c));
        node.1.wall().duration_since(NOON).as_secs()
    };
    assert_eq!([told(3600, 3601), told(-3600, -3600), told(3600, 0), told(2, 2)], [3600, -3600, 0, 0]);
}

#[test]
fn a_peer_is_offline_after_a_fifth_of_the_ttl_and_at_most_a_second() {
    let node = Node::new();
    node.hears(B, 0, 0, |_| {});
    let is_online = |millis, ttl| {
        *node.0.0.lock() = at(millis);
        node.1.vitals(B, Timing::new(ttl)).is_some()
    };
    assert_eq!([99, 100].map(|millis| is_online(millis, Timing::MIN_TTL)), [true, false]);
    assert_eq!([999, 1000].map(|millis| is_online(millis, Timing::MAX_TTL)), [true, false]);
}

#[test]
fn a_dead_holders_last_word_on_the_time_still_counts() {
    let (node, hour) = (Node::new(), SignedDuration::from_hours(1));
    node.hears(B, 0, 0, |vitals| vitals.wall += hour);
    node.hears(C, 5000, 5000, |vitals| vitals.wall += hour + SignedDuration::from_secs(5));
    assert_eq!(node.1.wall().duration_since(NOON).as_secs(), 3605);
}

#[test]
fn an_outdated_or_unidentified_peer_is_excluded_and_timed_until_that_ends() {
    let node = Node::new();
    let standing = |id| (node.1.vitals(id, Timing::DEFAULT).unwrap().standing(), node.1.unfit_for(id).as_secs());
    for millis in [0, 90_000] {
        node.hears(B, millis, millis, |vitals| vitals.protocol -= 1);
        node.hears(C, millis, millis, |vitals| vitals.identity_pending = true);
    }
    assert_eq!([B, C].map(standing), [(Err(Exclusion::DaemonOutdated), 90), (Err(Exclusion::IdentityPending), 90)]);
    node.hears(B, 90_200, 90_200, |_| {});
    assert_eq!(standing(B), (Ok(Incarnation(1)), 0));
}

#[test]
fn a_peer_that_was_offline_only_between_two_reviews_is_news_all_the_same() {
    let node = Node::new();
    node.hears(B, 0, 0, |_| {});
    let changes = node.1.changes();
    node.hears(B, 999, 999, |_| {});
    assert!(!changes.has_changed().unwrap());
    node.hears(B, 2000, 2000, |_| {});
    assert!(changes.has_changed().unwrap());
}
