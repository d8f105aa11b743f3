//! How the mode changes in the log, and the two ways in which a reservation ends without its node.

use super::lapse::require_unchanged;
use super::{Lease, PolicyState};
use crate::audit::{Action, Details, EndReason};
use crate::mode::{Mode, Modes, Switch};
use crate::{EntryId, NodeRef, Rejection, Slot, Token, WallTime};

impl PolicyState {
    pub fn modes(&self) -> &Modes {
        &self.modes
    }

    /// Every holding whose copy may run with no deadline, in its slot or failed over. Lease mode has none.
    pub fn reservations(&self) -> impl Iterator<Item = (Slot, &Lease)> {
        self.leases().chain(self.strays()).filter(|(_, lease)| lease.is_reserved())
    }

    /// A policy that was promised "never two" and is only on its way back to that gets no second copy meanwhile.
    pub fn allows_backend_failover(&self) -> bool {
        let falls_back = self.config.as_ref().is_some_and(|config| config.settings.falls_back_after().is_some());
        self.modes.mode == Mode::Legacy && (self.modes.is_disabled || falls_back)
    }

    pub(super) fn switch(
        &mut self,
        at: WallTime,
        turn: u64,
        switch: Switch,
        actor: Option<&str>,
        note: Option<&str>,
    ) -> Result<(), Rejection> {
        require_unchanged(self.modes.turn, turn)?;
        if self.deleting {
            return Err(Rejection::Deleting);
        }
        let (mode, is_disabled) = (self.modes.mode, self.modes.is_disabled);
        let next = match switch {
            Switch::Disable { removes_standbys } => {
                self.note_wish(at, true, actor, note);
                self.modes.removes_standbys = removes_standbys;
                if mode.retains() { mode } else { Mode::Closing }
            }
            Switch::Enable => {
                self.note_wish(at, false, actor, note);
                self.modes.removes_standbys = false;
                mode
            }
            Switch::Note(obstacle) => {
                self.modes.obstacle = obstacle.map(|obstacle| (obstacle, at));
                mode
            }
            Switch::Enter(next @ Mode::Closing) if !mode.retains() => next,
            Switch::Enter(next @ Mode::Legacy) if mode == Mode::Closing && self.is_all_retained() => next,
            Switch::Enter(next @ Mode::Bootstrapping) if mode.retains() && !is_disabled => next,
            Switch::Enter(_) => return Err(Rejection::Impossible),
        };
        self.modes.turn += 1;
        self.enter(at, next, actor);
        Ok(())
    }

    pub(crate) fn is_all_retained(&self) -> bool {
        self.leases().all(|(_, lease)| lease.is_retained())
    }

    fn note_wish(&mut self, at: WallTime, is_disabled: bool, actor: Option<&str>, note: Option<&str>) {
        (self.modes.is_disabled, self.modes.since) = (is_disabled, Some(at));
        let verb = if is_disabled { "disable" } else { "enable" };
        self.note_request(at, verb.to_owned(), format!("{verb} lease mode"), actor, note);
    }

    fn enter(&mut self, at: WallTime, mode: Mode, actor: Option<&str>) {
        let former = std::mem::replace(&mut self.modes.mode, mode);
        if former == mode {
            return;
        }
        self.modes.since = Some(at);
        if mode == Mode::Legacy {
            // A slot that was lost under a lease is still filled by itself, however late a candidate is ready.
            self.slots.iter_mut().for_each(|slot| slot.is_open_to_all = slot.lease.is_none());
        }
        let forced_by = self.modes.obstacle.filter(|_| mode == Mode::Closing && !self.modes.is_disabled);
        let message = forced_by.map(|(obstacle, _)| obstacle.to_string());
        let details = Details { mode: Some(mode), former_mode: Some(former), message, ..Details::default() };
        self.record(at, Action::ModeChanged, actor, details);
    }

    pub(super) fn finish_bootstrapping(&mut self, at: WallTime) {
        if self.modes.mode == Mode::Bootstrapping && !self.deleting && self.reservations().next().is_none() {
            self.modes.down.clear();
            self.enter(at, Mode::Lease, None);
        }
    }

    pub(super) fn fail_over(
        &mut self,
        entry: EntryId,
        at: WallTime,
        slot: Slot,
        after: EntryId,
        actor: &str,
    ) -> Result<(), Rejection> {
        if !self.allows_backend_failover() {
            return Err(Rejection::Leased);
        }
        let state = self.slot_mut(slot)?;
        require_unchanged(state.changed, after)?;
        if state.lease.as_ref().is_some_and(|lease| !lease.is_retained()) {
            return Err(Rejection::Impossible);
        }
        let stray = state.vacate(entry, EndReason::BackendFailover);
        state.is_open_to_all = true;
        self.strays.extend(stray.map(|lease| (lease.node.id, (slot, lease))));
        self.note_request(at, "failover".into(), format!("fail slot {slot} over"), Some(actor), None);
        Ok(())
    }

    /// A lease with a deadline is left to run out: that needs nobody's word.
    pub(super) fn note_down(
        &mut self,
        entry: EntryId,
        at: WallTime,
        node: &NodeRef,
        upto: Token,
        actor: &str,
        note: Option<&str>,
    ) {
        let is_its = |lease: &Lease| lease.node.id == node.id && lease.token <= upto;
        let mut is_news = self.strays.extract_if(.., |_, (_, stray)| is_its(stray)).count() > 0;
        for slot in &mut self.slots {
            if slot.lease.as_ref().is_some_and(|lease| is_its(lease) && lease.is_reserved()) {
                is_news |= slot.vacate(entry, EndReason::NodeDown).is_some();
            }
        }
        is_news |= self.modes.mode != Mode::Lease && self.modes.down.insert(node.id);
        if is_news {
            let (from_node_id, note) = (Some(node.name.clone()), note.map(str::to_owned));
            self.record(at, Action::NodeDown, Some(actor), Details { from_node_id, note, ..Details::default() });
        }
    }
}
