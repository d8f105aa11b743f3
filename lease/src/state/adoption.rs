//! A container that ran before its policy did. Slot 0 is reserved for its node, whose first renewal says that the
//! watchdog can kill it.

use super::lapse::issue_token;
use super::{Lease, PolicyState};
use crate::mode::Mode;
use crate::settings::Settings;
use crate::{EntryId, NodeRef, Rejection, WallTime};

fn adoptee<'a>(settings: &'a Settings, candidates: &'a [NodeRef]) -> Option<(&'a NodeRef, &'a str)> {
    let adopt = settings.adopt.as_ref()?;
    Some((candidates.iter().find(|node| node.name == adopt.node)?, &adopt.container))
}

impl PolicyState {
    /// The reservation and the container's name, until that has been adopted. Nothing is granted meanwhile.
    pub fn adoption(&self) -> Option<(&Lease, &str)> {
        let lease = self.slots.first()?.lease.as_ref()?;
        Some((lease, lease.adopts.as_deref()?))
    }

    /// The node has said that it is taking the container into its gate, so the adoption can no longer be withdrawn.
    pub fn adoption_is_under_way(&self) -> bool {
        let runs = |lease: &Lease| self.condition(lease.node.id).is_some_and(|(_, it)| it.running == Some(lease.token));
        self.adoption().is_some_and(|(lease, _)| runs(lease))
    }

    /// Whether these settings call for another reservation, or for none where there is one.
    pub(super) fn adopts_anew(&self, settings: &Settings, candidates: &[NodeRef]) -> Result<bool, Rejection> {
        match (&self.config, self.adoption()) {
            (None, _) => Ok(settings.adopt.is_some()),
            (_, Some((lease, container))) if adoptee(settings, candidates) == Some((&lease.node, container)) => {
                Ok(false)
            }
            (_, Some(_)) if self.adoption_is_under_way() => Err(Rejection::Reserved),
            (_, Some(_)) => Ok(true),
            // The policy may have a copy of its own by now.
            (Some(old), None) if settings.adopt.is_some() && settings.adopt != old.settings.adopt => {
                Err(Rejection::Impossible)
            }
            (Some(_), None) => Ok(false),
        }
    }

    pub(super) fn reserve_for_adoption(&mut self, entry: EntryId, at: WallTime) {
        self.withdraw_adoption(entry);
        let adoptee = self.config.as_ref().and_then(|config| adoptee(&config.settings, &config.candidates));
        let Some(((node, container), slot)) = adoptee.zip(self.slots.first_mut()) else { return };
        let (token, adopts) = (issue_token(&mut self.last_token), Some(container.to_owned()));
        slot.lease = Some(Lease { node: node.clone(), token, granted_at: at, is_doubtful: false, claim: None, adopts });
        slot.changed = entry;
        if self.modes.mode == Mode::Lease {
            (self.modes.mode, self.modes.since) = (Mode::Bootstrapping, Some(at));
        }
    }

    pub(super) fn withdraw_adoption(&mut self, entry: EntryId) {
        if self.adoption().is_some() && !self.adoption_is_under_way() {
            (self.slots[0].lease, self.slots[0].changed) = (None, entry);
        }
    }
}
