//! Carrying a policy into a new group, when the majority of its old one is lost for good.
//!
//! What survives may be any amount out of date. So no lease with a deadline is carried over, tokens go on from a floor that the
//! old group cannot have reached, and nothing is granted until the longest possible lease has been waited out.

use serde::{Deserialize, Serialize};

use super::{Claim, Lease, PolicyState};
use crate::audit::{Action, AuditLog, Details, EndReason};
use crate::mode::{Mode, Modes};
use crate::settings::Settings;
use crate::{EntryId, GroupId, NodeRef, Rejection, Revision, Slot, Timing, Token, WallTime};

/// Also a policy's part of a backup.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Seed {
    pub settings: Settings,
    pub candidates: Vec<NodeRef>,
    pub stopped: bool,
    pub deleting: bool,
    pub last_token: Token,
    /// Each slot's last holder.
    pub holders: Vec<Option<NodeRef>>,
    pub events: AuditLog,
    #[serde(default, skip_serializing_if = "Modes::is_untouched")]
    pub modes: Modes,
    /// Outside lease mode: every holding that may have come to have no deadline.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unguarded: Vec<(Slot, Lease)>,
}

impl Seed {
    /// Of a policy with no candidates and no past.
    pub fn blank(settings: Settings) -> Self {
        let (candidates, stopped, deleting, last_token, holders, events, modes, unguarded) = Default::default();
        Self { settings, candidates, stopped, deleting, last_token, holders, events, modes, unguarded }
    }
}

impl PolicyState {
    /// No lease of any kind may be granted.
    pub fn is_embargoed(&self) -> bool {
        self.embargoed
    }

    /// `None` until the policy has settings.
    pub fn seed(&self) -> Option<Seed> {
        let config = self.config.as_ref()?;
        let holders = self.slots.iter().map(|slot| {
            let holder = slot.lease.as_ref().filter(|lease| lease.claim.is_some()).map(|lease| &lease.node);
            holder.or(slot.former.as_ref().map(|(node, _)| node)).cloned()
        });
        let unguarded = self.leases().chain(self.strays()).filter(|_| self.modes.mode != Mode::Lease);
        Some(Seed {
            settings: config.settings.clone(),
            candidates: config.candidates.clone(),
            stopped: self.stopped,
            deleting: self.deleting,
            last_token: self.last_token,
            holders: holders.collect(),
            events: self.events.clone(),
            modes: self.modes.clone(),
            unguarded: unguarded.map(|(slot, lease)| (slot, lease.clone())).collect(),
        })
    }

    #[expect(clippy::too_many_arguments, reason = "an entry and the fields of its command")]
    pub(super) fn restore(
        &mut self,
        entry: EntryId,
        at: WallTime,
        seed: &Seed,
        former: GroupId,
        token_floor: Token,
        lost: &[String],
        actor: &str,
    ) -> Result<(), Rejection> {
        if self.config.is_some() {
            return Ok(());
        }
        self.configure(at, Revision::default(), &seed.settings, &seed.candidates, actor)?;
        (self.embargoed, self.stopped) = (true, seed.stopped);
        self.last_token = token_floor.max(seed.last_token);
        let reason = if seed.stopped { EndReason::Stop } else { EndReason::LeaseExpired };
        for (slot, holder) in self.slots.iter_mut().zip(&seed.holders) {
            slot.former = holder.clone().map(|node| (node, reason));
            slot.is_open_to_all = seed.modes.mode.retains();
        }
        self.modes = Modes { turn: 0, obstacle: None, ..seed.modes.clone() };
        for (slot, lease) in &seed.unguarded {
            if lease.adopts.is_some() {
                self.reserve_for_adoption(entry, at);
            } else if !lost.contains(&lease.node.name) {
                self.reserve_again(entry, at, *slot, lease);
            }
        }
        self.events = seed.events.carried_from(former);
        let lost = if lost.is_empty() { "voters that had been replaced".to_owned() } else { lost.join(", ") };
        let message = Some(format!("lost for good: {lost}"));
        let details = Details { token: Some(self.last_token), message, ..Details::default() };
        self.record(at, Action::PolicyRecovered, Some(actor), details);
        Ok(())
    }

    /// No wait outlasts a copy that has no deadline. Its node releases this once it has stopped that copy.
    fn reserve_again(&mut self, entry: EntryId, since: WallTime, slot: Slot, old: &Lease) {
        let (source, stamp, version, ttl) =
            (Default::default(), Default::default(), self.revision(), Timing::DEFAULT.ttl());
        let claim = Claim { since, source, version, stamp, ttl, unfenced: false, retained: true };
        let lease = Lease { claim: Some(claim), ..old.clone() };
        // It may have been scaled away, and its release still has to find it.
        self.slots.resize_with(self.slots.len().max(usize::from(slot.0) + 1), Default::default);
        match self.slot_mut(slot).ok().filter(|state| state.lease.is_none()) {
            Some(state) => (state.lease, state.changed) = (Some(lease), entry),
            None => _ = self.strays.insert(lease.node.id, (slot, lease)),
        }
    }
}
