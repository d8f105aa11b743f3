//! Who holds each key, and who is next. "Never two" for named leases rests on this file.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::memory::Past;
use super::{Acquire, Clocks, Done, Grant, Key, Named, Refusal, Reply, Ticket, Which, Window};
use crate::state::lapse::{issue_token, require_unchanged};
use crate::{Moment, Timing, Token, WallTime};

/// Waiters count too.
pub const MAX_LEASES: usize = 100_000;
pub const MAX_HOLDERS: u32 = 1000;
pub const MAX_WAITERS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    #[serde(rename = "n")]
    pub limit: u32,
    /// In the order of arrival. Only the first `limit` can be past waiting.
    #[serde(rename = "h")]
    pub holds: Vec<Hold>,
}

/// A snapshot can have 100,000 of these, hence the short names and the plain numbers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    #[serde(rename = "i")]
    pub ticket: Ticket,
    #[serde(rename = "h")]
    pub holder: Arc<str>,
    #[serde(rename = "s")]
    pub stage: Stage,
    /// The index of the last entry that made, offered or renewed it.
    #[serde(rename = "c")]
    pub changed: u64,
    #[serde(rename = "t")]
    ttl_millis: u32,
    #[serde(rename = "a")]
    since_millis: i64,
    #[serde(rename = "w", default, skip_serializing_if = "Option::is_none")]
    window: Option<Window>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    Waiting,
    /// Its turn has come. Like a slot's grant this starts nothing: it has no token until it asks again.
    Offered,
    Held(Token),
    /// It is not renewed any more, and keeps its place until it is released or runs out.
    Broken(Token),
}

/// What an operation needs of the entry and the policy around it.
pub(crate) struct Granting<'a> {
    pub index: u64,
    pub at: WallTime,
    pub clocks: Option<Clocks>,
    pub timing: Timing,
    pub last_token: &'a mut Token,
}

impl Hold {
    pub fn token(&self) -> Option<Token> {
        if let Stage::Held(token) | Stage::Broken(token) = self.stage { Some(token) } else { None }
    }

    pub fn timing(&self) -> Timing {
        Timing::new(Duration::from_millis(self.ttl_millis.into()))
    }

    /// When it was granted, or began to wait.
    pub fn since(&self) -> WallTime {
        WallTime::from_millisecond(self.since_millis).unwrap_or_default()
    }

    /// When a leader may end it, if the entry `changed` had reached that node by `arrival`. An election never
    /// lengthens a lease, but costs no waiter its place.
    pub fn lapses_at(&self, arrival: Moment, leading_since: Moment, group: Timing) -> Moment {
        match self.stage {
            Stage::Held(_) | Stage::Broken(_) => arrival + self.timing().ttl(),
            Stage::Waiting => arrival.max(leading_since) + self.timing().max(group).ttl(),
            Stage::Offered => arrival.max(leading_since) + self.timing().max(group).claim_within(),
        }
    }

    fn renew(&mut self, token: Token, granting: &Granting) -> Reply {
        if self.stage != Stage::Held(token) {
            return Err(Refusal::Broken(token));
        }
        self.changed = granting.index;
        let (timing, window) = (self.timing(), self.window);
        Ok(Done::Granted(Grant { token, timing, window, is_fragile: timing < granting.timing }))
    }
}

impl Line {
    fn position(&self, which: Which) -> Option<usize> {
        self.holds.iter().position(|hold| match which {
            Which::Token(token) => hold.token() == Some(token),
            Which::Ticket(ticket) => hold.ticket == ticket,
        })
    }

    pub fn find(&self, which: Which) -> Option<&Hold> {
        self.holds.get(self.position(which)?)
    }
}

impl Named {
    fn hold_mut(&mut self, key: &str, which: Which) -> Option<&mut Hold> {
        let line = self.lines.get_mut(key)?;
        line.position(which).map(|position| &mut line.holds[position])
    }

    pub(crate) fn acquire(&mut self, key: &Key, acquire: &Acquire, granting: &mut Granting) -> Reply {
        let ticket = acquire.ticket;
        if let Some(hold) = self.hold_mut(key, Which::Ticket(ticket))
            && let Some(token) = hold.token()
        {
            return hold.renew(token, granting);
        }
        match self.memory.recall(ticket) {
            Some(Past::Refused(Refusal::Held)) => return Err(Refusal::RefusedBefore),
            Some(Past::Refused(refusal)) => return Err(refusal),
            Some(_) => return Err(Refusal::Ended),
            None => {}
        }
        // Otherwise a late duplicate could be granted a lease that its sender was told it had not got.
        self.advance(key, acquire, granting).inspect_err(|&refusal| {
            self.remove(key, Which::Ticket(ticket), granting.index);
            self.memory.keep(ticket, Past::Refused(refusal));
        })
    }

    /// For a ticket that holds nothing yet.
    fn advance(&mut self, key: &Key, acquire: &Acquire, granting: &mut Granting) -> Reply {
        let window = acquire.once_per.map(|period| self.windows.open(key, period, granting.clocks)).transpose()?;
        let known = self.lines.get(key).and_then(|line| line.position(Which::Ticket(acquire.ticket)));
        let position = known.map_or_else(|| self.enter(key, acquire, granting), Ok)?;
        let line = self.lines.get_mut(key).expect("the ticket is in this line");
        let hold = &mut line.holds[position];
        if let Some(ahead) = position.checked_sub(line.limit as usize) {
            hold.changed = granting.index;
            return if acquire.waits {
                Ok(Done::Waiting(ahead, hold.timing().max(granting.timing)))
            } else {
                Err(Refusal::Held)
            };
        }
        let token = issue_token(granting.last_token);
        (hold.stage, hold.since_millis, hold.window) = (Stage::Held(token), granting.at.as_millisecond(), window);
        if let Some(window) = window {
            self.windows.spend(key, window);
        }
        hold.renew(token, granting)
    }

    /// Returns the new hold's position.
    fn enter(&mut self, key: &Key, acquire: &Acquire, granting: &Granting) -> Result<usize, Refusal> {
        match self.lines.get(key) {
            Some(line) if line.limit != acquire.limit => return Err(Refusal::OtherLimit(line.limit)),
            Some(line) if !acquire.waits && line.holds.len() >= line.limit as usize => return Err(Refusal::Held),
            Some(line) if line.holds.len() >= line.limit as usize + MAX_WAITERS => return Err(Refusal::TooManyWaiters),
            _ if self.holds >= MAX_LEASES => return Err(Refusal::TooManyLeases),
            _ => self.holds += 1,
        }
        let new = || Line { limit: acquire.limit, holds: Vec::with_capacity(1) };
        let line = self.lines.entry(key.clone()).or_insert_with(new);
        line.holds.push(Hold {
            ticket: acquire.ticket,
            holder: acquire.holder.clone(),
            stage: Stage::Waiting,
            changed: granting.index,
            ttl_millis: acquire.ttl.map_or(granting.timing, Timing::from).ttl().as_millis() as u32,
            since_millis: granting.at.as_millisecond(),
            window: None,
        });
        Ok(line.holds.len() - 1)
    }

    pub(crate) fn renew(&mut self, key: &str, token: Token, granting: &Granting) -> Reply {
        self.hold_mut(key, Which::Token(token)).ok_or(Refusal::NotHolder(token))?.renew(token, granting)
    }

    /// A ticket is remembered even if it is in no line, for its acquire may be the one that is late.
    pub(crate) fn release(&mut self, key: &str, which: Which, index: u64) {
        let named = if let Which::Ticket(ticket) = which { Some(ticket) } else { None };
        if let Some(ticket) = self.remove(key, which, index).map(|hold| hold.ticket).or(named) {
            self.memory.keep(ticket, Past::Ended);
        }
    }

    /// A waiter that was away for too long may join the line again with the same ticket.
    pub(crate) fn expire(&mut self, key: &str, ticket: Ticket, after: u64, index: u64) {
        let which = Which::Ticket(ticket);
        if self.hold_mut(key, which).is_some_and(|hold| require_unchanged(hold.changed, after).is_ok())
            && self.remove(key, which, index).is_some_and(|hold| hold.token().is_some())
        {
            self.memory.keep(ticket, Past::Ended);
        }
    }

    /// Returns the holder, unless there was nothing to break.
    pub(crate) fn break_lease(&mut self, key: &str, token: Token) -> Option<Arc<str>> {
        let hold = self.hold_mut(key, Which::Token(token)).filter(|hold| hold.stage == Stage::Held(token))?;
        hold.stage = Stage::Broken(token);
        Some(hold.holder.clone())
    }

    fn remove(&mut self, key: &str, which: Which, index: u64) -> Option<Hold> {
        let line = self.lines.get_mut(key)?;
        let hold = line.holds.remove(line.position(which)?);
        self.holds -= 1;
        if let Some(next) = line.holds.get_mut(line.limit as usize - 1).filter(|next| next.stage == Stage::Waiting) {
            (next.stage, next.changed) = (Stage::Offered, index);
        }
        if line.holds.is_empty() {
            self.lines.remove(key);
        } else if line.holds.capacity() > 4 * line.holds.len() {
            line.holds.shrink_to_fit();
        }
        Some(hold)
    }
}
