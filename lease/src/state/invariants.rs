//! What holds of every state, and of every step from one to the next, whatever the entries were.

use std::collections::BTreeSet;

use super::PolicyState;
use crate::Token;
use crate::mode::Mode;

impl PolicyState {
    /// A checkpoint without what routine renewals change, so that it is the same all through a run of them.
    #[must_use]
    pub fn apart_from_renewals(&self) -> Self {
        let mut state = self.checkpoint();
        for slot in &mut state.slots {
            if let Some(claim) = slot.lease.as_mut().and_then(|lease| lease.claim.as_mut()) {
                (slot.changed, claim.stamp) = Default::default();
            }
        }
        state
    }

    /// `earlier` is the last token of an earlier state.
    pub fn broken_invariants(&self, earlier: Token) -> impl Iterator<Item = &'static str> + use<> {
        let leases = || self.leases().map(|(_, lease)| lease);
        let distinct = |numbers: Vec<u64>| numbers.len() == BTreeSet::from_iter(&numbers).len();
        let first_id = self.events.kept().next().map_or(1, |event| event.id);
        let invariants = [
            (distinct(leases().map(|lease| lease.node.id.0).collect()), "a node holds two slots"),
            (distinct(leases().map(|lease| lease.token.0).collect()), "two leases have one token"),
            (leases().all(|lease| lease.token <= self.last_token), "a lease has a token that was never given"),
            (earlier <= self.last_token, "the last token has fallen"),
            (self.last_token < Token::LIMIT, "the last token is not below 2^53"),
            (!self.embargoed || leases().all(|it| it.is_reserved()), "a lease is held while a recovery waits"),
            (self.modes.mode != Mode::Lease || self.reservations().next().is_none(), "a lease has no deadline"),
            (first_id + self.events.len() as u64 == self.events.last_id() + 1, "the audit events have a gap"),
        ];
        invariants.into_iter().filter(|(holds, _)| !holds).map(|(_, broken)| broken)
    }
}
