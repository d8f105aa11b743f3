//! Watches the copies themselves after every step, and believes nothing that an agent says about them.

use std::collections::BTreeMap;
use std::time::Duration;

use tenure_client::types::EventPage;
use tenure_lease::audit::{Action, Event};
use tenure_lease::{Slot, Token};

use super::host::Image;
use super::world::name_of;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("two copies run: {0} and {1}")]
    Overlap(Sighting, Sighting),
    #[error("{0} started after {1}")]
    TokenOrder(Sighting, Sighting),
    #[error("{0} was stopped although it was healthy")]
    NeedlessRestart(Sighting),
    #[error("{0} did not happen within {1:?}")]
    Late(&'static str, Duration),
    #[error("the audit events are wrong: {0}")]
    Events(String),
    #[error("{0}")]
    Wrong(String),
}

pub fn require(holds: bool, wrong: &str) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(Violation::Wrong(wrong.to_owned())) }
}

/// A running copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub host: usize,
    pub boot: u32,
    pub number: u64,
    pub slot: Slot,
    pub token: Token,
    pub image: Image,
}

impl std::fmt::Display for Sighting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}'s copy in slot {} with token {}", name_of(self.host), self.slot, self.token)
    }
}

#[derive(Default)]
pub struct Checker {
    pub running: Vec<Sighting>,
    /// While the policy is available, or on its way back to strict.
    pub allows_two: bool,
    /// How many copies must be running at every step.
    pub at_least: usize,
    newest: BTreeMap<Slot, Sighting>,
    /// Who ran a copy under each token.
    ran: BTreeMap<Token, usize>,
    /// By group and id.
    events: BTreeMap<(u64, u64), Event>,
    takeovers: BTreeMap<Token, (u64, u64)>,
}

impl Checker {
    /// `is_excused` says whether a host is in one of the exceptions to "never two".
    pub fn observe(&mut self, running: Vec<Sighting>, is_excused: impl Fn(usize) -> bool) -> Result<(), Violation> {
        if running.len() < self.at_least {
            return Err(Violation::Wrong(format!("only {} copies run, and {} should", running.len(), self.at_least)));
        }
        let is_excused = |host| self.allows_two || is_excused(host);
        for &newer in &running {
            let older = |older: &&Sighting| {
                **older != newer && older.slot == newer.slot && older.token <= newer.token && !is_excused(older.host)
            };
            if let Some(&older) = running.iter().find(older) {
                return Err(Violation::Overlap(older, newer));
            }
        }
        for &copy in running.iter().filter(|copy| !self.running.contains(copy)) {
            self.ran.insert(copy.token, copy.host);
            let Some(newest) = self.newest.get(&copy.slot).copied().filter(|it| it.token >= copy.token) else {
                self.newest.insert(copy.slot, copy);
                continue;
            };
            let is_restart = (newest.token, newest.host, newest.boot) == (copy.token, copy.host, copy.boot);
            if !is_restart && !is_excused(copy.host) {
                return Err(Violation::TokenOrder(copy, newest));
            }
        }
        self.running = running;
        Ok(())
    }

    /// Whoever is asked, and whenever, an event is the same event, and a takeover has only one.
    pub fn read(&mut self, page: &EventPage) -> Result<(), Violation> {
        for (id, event) in (1..).zip(&page.events) {
            let key = (page.group_id, id);
            if event.id != id || self.events.entry(key).or_insert_with(|| event.clone()) != event {
                return Err(Violation::Events(format!("{event:?} stands where {:?} did", self.events.get(&key))));
            }
            let is_takeover = matches!(
                event.action,
                Action::LeaseGranted | Action::LeaseFailover | Action::LeaseHandoff | Action::LeaseReacquired
            );
            // One that a recovery has carried over is the same takeover.
            if let Some(token) = event.details.token.filter(|_| is_takeover && event.former_group_id.is_none())
                && *self.takeovers.entry(token).or_insert(key) != key
            {
                return Err(Violation::Events(format!("token {token} has two takeovers")));
            }
        }
        Ok(())
    }

    /// Given all of a group's events, every copy that ran in its time has its takeover among them.
    pub fn require_complete(&self, page: &EventPage) -> Result<(), Violation> {
        if let Some(((_, id), _)) = self.events.range((page.group_id, page.cursor + 1)..(page.group_id + 1, 0)).next() {
            return Err(Violation::Events(format!("event {id} was there, and is gone")));
        }
        let first = page.events.iter().filter_map(|event| event.details.token).min().unwrap_or(Token(u64::MAX));
        for (token, &host) in self.ran.range(first..) {
            let taker = self.takeovers.get(token).and_then(|key| self.events[key].details.to_node_id.clone());
            if taker != Some(name_of(host)) {
                return Err(Violation::Events(format!("{} ran token {token}, which went to {taker:?}", name_of(host))));
            }
        }
        Ok(())
    }
}
