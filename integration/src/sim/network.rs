//! The wires between the hosts.
//!
//! A link that has lost a message to a cut stays silently dead until it is redialled, which is TCP's back-off at
//! its worst. In the other mode messages are simply lost, which is what makes a one-way link really one-way.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::SmallRng;
use tenure::peer::Network;
use tenure_lease::NodeId;

use super::world::{Tick, host_of};

/// TCP's handshake, TLS's, and the greeting.
const DIAL_TICKS: Tick = 5;

pub enum Arrival {
    Message(usize, Bytes),
    Connected(usize),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Noise {
    pub loss: f64,
    pub duplication: f64,
    pub longest_delay: Tick,
}

#[derive(Clone, Copy, PartialEq)]
enum Link {
    Up,
    Dead,
}

pub struct Wires {
    rng: SmallRng,
    pub now: Tick,
    cuts_kill_links: bool,
    /// One way each, and counted, because faults overlap.
    pub cuts: Vec<(usize, usize)>,
    pub delays: Vec<(usize, Tick)>,
    pub noise: Noise,
    /// Hosts whose agent can answer a handshake.
    pub listening: BTreeSet<usize>,
    links: BTreeMap<(usize, usize), Link>,
    dials: Vec<(Tick, usize, usize)>,
    /// By receiver, then by time of arrival.
    in_flight: BTreeMap<(usize, Tick, u64), Arrival>,
    sent: u64,
    digest: DefaultHasher,
}

fn pair(a: usize, b: usize) -> (usize, usize) {
    (a.min(b), a.max(b))
}

impl Wires {
    pub fn new(rng: SmallRng, cuts_kill_links: bool) -> Self {
        Self {
            rng,
            now: 0,
            cuts_kill_links,
            cuts: Vec::new(),
            delays: Vec::new(),
            noise: Noise::default(),
            listening: BTreeSet::new(),
            links: BTreeMap::new(),
            dials: Vec::new(),
            in_flight: BTreeMap::new(),
            sent: 0,
            digest: DefaultHasher::new(),
        }
    }

    pub fn digest(&self) -> u64 {
        self.digest.finish()
    }

    fn post(&mut self, to: usize, after: Tick, arrival: Arrival) {
        self.sent += 1;
        self.in_flight.insert((to, self.now + after, self.sent), arrival);
    }

    fn send(&mut self, from: usize, to: usize, message: Bytes) -> bool {
        (self.now, from, to, &message).hash(&mut self.digest);
        let Some(link) = self.links.get_mut(&pair(from, to)) else { return false };
        let is_cut = self.cuts.contains(&(from, to));
        if is_cut && self.cuts_kill_links {
            *link = Link::Dead;
        }
        if is_cut || *link == Link::Dead || self.rng.random_bool(self.noise.loss) {
            return true;
        }
        let held = self.delays.iter().filter(|(host, _)| *host == to).map(|(_, delay)| delay).sum::<Tick>();
        for _ in 0..=u8::from(self.rng.random_bool(self.noise.duplication)) {
            let delay = 1 + held + self.rng.random_range(0..=self.noise.longest_delay);
            self.post(to, delay, Arrival::Message(from, message.clone()));
        }
        true
    }

    fn can_shake_hands(&self, a: usize, b: usize) -> bool {
        [(a, b), (b, a)].iter().all(|way| !self.cuts.contains(way) && self.listening.contains(&way.0))
    }

    pub fn finish_dials(&mut self) {
        let now = self.now;
        while let Some(position) = self.dials.iter().position(|(due, ..)| *due <= now) {
            let (_, a, b) = self.dials.remove(position);
            if self.can_shake_hands(a, b) {
                self.dials.retain(|&(_, from, to)| pair(from, to) != pair(a, b));
                self.links.insert(pair(a, b), Link::Up);
                self.post(a, 0, Arrival::Connected(b));
                self.post(b, 0, Arrival::Connected(a));
            }
        }
    }

    pub fn arrivals(&mut self, host: usize) -> Vec<Arrival> {
        let due = (host, 0, 0)..(host, self.now + 1, 0);
        self.in_flight.extract_if(due, |_, _| true).map(|(_, arrival)| arrival).collect()
    }

    /// The host's agent is gone. Its peers learn of it only if the kernel lived to close the sockets.
    pub fn hang_up(&mut self, host: usize, politely: bool) {
        self.listening.remove(&host);
        self.links.retain(|&(a, b), link| {
            let is_affected = a == host || b == host;
            if is_affected {
                *link = Link::Dead;
            }
            !(is_affected && politely)
        });
        self.in_flight.retain(|(to, ..), arrival| *to != host || matches!(arrival, Arrival::Message(..)));
    }
}

/// One agent's end of the wires.
pub struct Socket {
    pub host: usize,
    pub wires: Arc<Mutex<Wires>>,
}

impl Network for Socket {
    fn send(&self, to: NodeId, message: Bytes) -> bool {
        self.wires.lock().send(self.host, host_of(to), message)
    }

    fn dial(&self, to: NodeId, _: &str) {
        let mut wires = self.wires.lock();
        if wires.can_shake_hands(self.host, host_of(to)) {
            let due = wires.now + DIAL_TICKS;
            wires.dials.push((due, self.host, host_of(to)));
        }
    }
}
