//! What an ingress knows of one node of one route.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Grade, smoothed};
use crate::{Moment, NodeId, Slot, Token};

const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// Differences in latency that are small beside this are noise.
const NOISE: Duration = Duration::from_millis(1);

/// A holder's word that its copy is ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub slot: Slot,
    pub token: Token,
    pub grade: Grade,
}

/// Why a holder did not take a connection. None of its bytes has been sent, so it can go elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    /// Its offer no longer stands.
    Closed,
    /// Other ingress nodes have taken its places.
    Full,
    /// It or its copy did not answer.
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TargetLoad {
    pub node: NodeId,
    pub weight: u8,
    pub limit: u32,
    pub connections: u32,
}

#[derive(Debug, Default)]
pub(super) struct Target {
    offer: Option<Offer>,
    /// It outlasts the offer, as connections do.
    pub last_offer: Option<Offer>,
    pub connections: u32,
    /// For smooth weighted round robin.
    pub credit: i64,
    record: Record,
}

/// What real traffic has shown under the present offer.
#[derive(Debug, Default)]
struct Record {
    /// From a client's first bytes to the copy's.
    latency: Option<Duration>,
    /// The recent share of connections that failed.
    failures: f64,
    /// The limit since the last failure, from which it climbs as in TCP's slow start.
    ceiling: Option<u32>,
    /// Zero once it takes a connection again.
    pause: Duration,
    paused_until: Moment,
}

impl Target {
    pub fn offer(&self) -> Option<Offer> {
        self.offer
    }

    pub fn set_offer(&mut self, offer: Option<Offer>) {
        if offer.map(|it| it.token) != self.offer.map(|it| it.token) {
            (self.record, self.credit) = Default::default();
        }
        (self.offer, self.last_offer) = (offer, offer.or(self.last_offer));
    }

    fn is_willing(&self) -> bool {
        self.offer.is_some_and(|offer| offer.grade.weight() > 0)
    }

    /// Whether waiting for it is a matter of load, and not of a takeover or a start.
    pub fn is_serving(&self) -> bool {
        self.is_willing() && self.record.pause.is_zero()
    }

    pub fn has_room(&self, configured: u32, now: Moment) -> bool {
        self.is_willing() && now >= self.record.paused_until && self.connections < self.limit(configured)
    }

    pub fn limit(&self, configured: u32) -> u32 {
        self.offer.map_or(0, |offer| offer.grade.limit(configured).min(self.record.ceiling.unwrap_or(u32::MAX)))
    }

    pub fn latency(&self) -> Option<Duration> {
        self.record.latency
    }

    /// Traffic alone never makes it 0, or nothing would show that the copy has recovered.
    pub fn weight(&self, quickest: Option<Duration>) -> u8 {
        let offered = self.offer.map_or(0, |offer| offer.grade.weight());
        let speed =
            quickest.zip(self.latency()).map_or(1.0, |(best, own)| (best + NOISE).div_duration_f64(own + NOISE));
        ((f64::from(offered) * speed.min(1.0) * (1.0 - self.record.failures)).round() as u8).max(offered.min(1))
    }

    pub fn admitted(&mut self) {
        self.record.pause = Duration::ZERO;
        self.record.ceiling = self.record.ceiling.and_then(|ceiling| ceiling.checked_add(2));
    }

    pub fn answered(&mut self, latency: Duration) {
        self.record.latency = Some(smoothed(self.record.latency, latency));
    }

    pub fn ended(&mut self, has_failed: bool) {
        self.connections = self.connections.saturating_sub(1);
        self.record.failures += (f64::from(u8::from(has_failed)) - self.record.failures) / 8.0;
    }

    pub fn missed(&mut self, miss: Miss, now: Moment) {
        if miss == Miss::Failed {
            self.ended(true);
            // One place stays free, or long-lived connections would keep it from ever being tried again.
            self.record.ceiling = Some(self.connections + 1);
        } else {
            self.connections = self.connections.saturating_sub(1);
        }
        let record = &mut self.record;
        // Misses that were under way together count as one.
        if now >= record.paused_until {
            if miss != Miss::Full {
                record.pause = (record.pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            }
            record.paused_until = now + record.pause.max(SHORTEST_PAUSE);
        }
    }
}
