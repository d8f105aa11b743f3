//! What a policy keeps for applications: named leases, the windows of time that they have used, and the bus.
//!
//! A named lease follows a slot's rules, which are in `state/lapse.rs`, [`crate::Timing`] and [`crate::Holding`].
//! It differs in two ways. Its ttl is fixed when it is granted, so a repeated or overtaken renewal can only lengthen
//! it and needs no stamp. And its holder is not a node, so a [`Ticket`] stands for whoever asked.

mod agenda;
mod bus;
mod keys;
mod linger;
mod memory;
mod op;
mod windows;

use std::collections::BTreeMap;
use std::ops::Bound;

use serde::{Deserialize, Serialize};

use crate::Token;
pub use agenda::Agenda;
pub use bus::{Bus, MAX_MESSAGE_BYTES, Message};
pub(crate) use keys::Granting;
pub use keys::{Hold, Line, MAX_HOLDERS, MAX_LEASES, MAX_WAITERS, Stage};
pub use linger::Linger;
use memory::Memory;
pub use op::{Acquire, Batch, Done, Grant, Key, Op, Publication, Refusal, Reply, Ticket, Which};
use windows::Windows;
pub use windows::{Clocks, LONGEST_WINDOW, Window};

/// The policy that every cluster has.
pub const DEFAULT_POLICY: &str = "default";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Named {
    /// Only keys that somebody holds or waits for.
    lines: BTreeMap<Key, Line>,
    /// Holders and waiters, of all keys.
    holds: usize,
    windows: Windows,
    memory: Memory,
    bus: Bus,
    pub(crate) batches: u64,
}

impl Named {
    pub fn line(&self, key: &str) -> Option<&Line> {
        self.lines.get(key)
    }

    /// In the order of their keys.
    pub fn lines_after(&self, key: &str) -> impl Iterator<Item = (&Key, &Line)> {
        self.lines.range::<str, _>((Bound::Excluded(key), Bound::Unbounded))
    }

    /// It looks at every key.
    pub fn is_held_with(&self, token: Token) -> bool {
        self.lines.values().any(|line| line.find(Which::Token(token)).is_some())
    }

    pub fn keys(&self) -> usize {
        self.lines.len()
    }

    pub fn bus(&self) -> &Bus {
        &self.bus
    }

    /// How many have been applied.
    pub fn batches(&self) -> u64 {
        self.batches
    }

    /// Roughly the bytes of a snapshot.
    pub fn weight(&self) -> usize {
        100 * self.holds + 30 * self.windows.len() + 20 * self.memory.len() + self.bus.bytes()
    }
}
