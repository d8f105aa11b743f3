//! The number of a format.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One number covers what a store holds, what nodes send each other, and backups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Format(pub u32);

impl Format {
    pub const FIRST: Self = Self(1);
    /// Adds the entries and the state of modes and adoption.
    pub const MODES: Self = Self(2);
    /// The newest that this release reads and writes.
    pub const NEWEST: Self = Self::MODES;
}

/// Whatever names no format is from the release that knew only one.
impl Default for Format {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
