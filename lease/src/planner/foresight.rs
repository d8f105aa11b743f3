//! The moves that a change of settings brings about, as sentences.

use crate::succession::Situation;
use crate::{Lease, NodeRef, Slot};

impl Situation<'_> {
    /// What will happen from here on if no node comes or goes.
    pub fn foresee(&self) -> Vec<String> {
        let (state, config) = (self.state, self.config);
        if state.is_stopped() {
            return Vec::new();
        }
        let mut moves = Vec::new();
        let mut holders: Vec<(Slot, &NodeRef)> = Vec::new();
        for (slot, lease) in state.leases() {
            moves.extend(lease.adopts.iter().map(|it| format!("{} adopts the container {it} as it runs", lease.node)));
            if state.wants(slot) {
                holders.push((slot, &lease.node));
            } else {
                moves.push(format!("{} stops its copy, and slot {slot} goes", lease.node));
            }
        }
        let next = |holders: &[(Slot, &NodeRef)]| {
            let is_spare = |node: &&NodeRef| holders.iter().all(|(_, holder)| holder != node);
            config.candidates.iter().filter(is_spare).find(|node| (self.standing)(node.id).is_ok())
        };
        for (slot, _) in state.wanted_slots().filter(|(_, slot)| slot.lease.is_none()) {
            let taker = next(&holders);
            moves.push(
                taker.map_or(format!("slot {slot} stays free"), |node| format!("{node} starts a copy in slot {slot}")),
            );
            holders.extend(taker.map(|node| (slot, node)));
        }
        for place in 0..holders.len() {
            let (slot, holder) = holders[place];
            let is_outdated = |(_, lease): (_, &Lease)| lease.version().is_some_and(|it| it != config.version);
            match next(&holders) {
                Some(to) if self.must_leave(holder).is_some() => {
                    moves.push(format!("{holder} hands slot {slot} off to {to} once that is prepared"));
                    holders[place].1 = to;
                }
                None if self.must_leave(holder).is_some() => {
                    moves.push(format!("{holder} keeps slot {slot} until a candidate can take it"));
                }
                _ if state.lease_of(holder.id).is_some_and(is_outdated) => {
                    moves.push(format!("{holder} restarts its copy once the new version is prepared"));
                }
                _ => {}
            }
        }
        for to in config.candidates.iter().filter(|node| state.promoted().contains(&node.id)) {
            let is_spare = holders.iter().all(|(_, holder)| *holder != to);
            let last = holders.iter_mut().max_by_key(|(_, holder)| config.rank(holder.id));
            if let Some((slot, holder)) = last.filter(|(_, it)| is_spare && config.rank(to.id) < config.rank(it.id)) {
                moves.push(format!("{holder} hands slot {slot} off to {to}, which now comes before it"));
                *holder = to;
            }
        }
        moves
    }
}
