//! When a policy lets a copy outlive its lease.
//!
//! The holder's replica may lag, and still show leeway that the group has taken back. So each kind is known by the
//! change that gave it, and one under which a renewal was rejected is never used again.

use crate::{Holding, PolicyState, Rejection, Revision};

#[derive(Clone, Copy, Debug, Default)]
pub struct Leeway {
    /// The settings, if their partition mode is `available`.
    available: Option<Revision>,
    /// The mode's turn, if it retains copies.
    retaining: Option<u64>,
}

impl Leeway {
    pub fn given_by(state: &PolicyState) -> Self {
        Self {
            available: state.config().filter(|config| !config.is_strict()).map(|config| config.revision),
            retaining: state.modes().mode.retains().then_some(state.modes().turn),
        }
    }

    /// A retained copy goes back under a lease only once it `can_return`.
    pub fn pass_to(self, holding: &mut Holding, withdrawn: Self, can_return: impl FnOnce() -> bool) {
        holding.set_strict(self.available <= withdrawn.available);
        holding.set_retaining(self.retaining > withdrawn.retaining || holding.is_retained() && !can_return());
    }

    /// Adds what the rejection of a renewal shows to have been withdrawn.
    pub fn include(&mut self, sent_under: Self, rejection: Rejection) {
        match rejection {
            Rejection::Strict => self.available = self.available.max(sent_under.available),
            Rejection::Leased => self.retaining = self.retaining.max(sent_under.retaining),
            _ => {}
        }
    }
}
