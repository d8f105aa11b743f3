//! What became of the latest tickets, so that a request that is repeated, or arrives late, does nothing new.
//!
//! Safety does not depend on it. An acquire so late that its ticket is forgotten gets a lease in its turn and a new
//! token, like any other, and that lease runs out unused.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::{Refusal, Ticket};

const KEPT: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Past {
    Ended,
    Refused(Refusal),
    Published(u64),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Memory {
    pasts: BTreeMap<Ticket, Past>,
    oldest_first: VecDeque<Ticket>,
}

impl Memory {
    pub fn len(&self) -> usize {
        self.pasts.len()
    }

    pub fn recall(&self, ticket: Ticket) -> Option<Past> {
        self.pasts.get(&ticket).copied()
    }

    pub fn keep(&mut self, ticket: Ticket, past: Past) {
        if self.pasts.contains_key(&ticket) {
            return;
        }
        if self.len() == KEPT
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.pasts.remove(&oldest);
        }
        self.pasts.insert(ticket, past);
        self.oldest_first.push_back(ticket);
    }
}
