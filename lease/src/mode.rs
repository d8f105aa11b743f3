//! Whether a policy's copies run under leases.
//!
//! Outside lease mode a copy has no deadline, so no timer can prove it gone. Its slot is *reserved* instead: the log
//! says so before the holder lifts its deadline, and stops saying so only after the watchdog has one again.

use std::collections::BTreeSet;

use derive_more::Display;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{NodeId, WallTime};

/// What a node must advertise in order to have a part in lease mode.
pub const LEASE_CAPABILITY: &str = "availability_lease_v2";

#[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[display(rename_all = "snake_case")]
pub enum Mode {
    /// No lease is held, and only a controller fails the workload over.
    Legacy,
    /// Copies that have no deadline are being given one.
    Bootstrapping,
    #[default]
    Lease,
    /// Holders are giving their leases up, and keeping their copies.
    Closing,
}

impl Mode {
    /// Whether holders are to keep their copies with no deadline.
    pub fn retains(self) -> bool {
        matches!(self, Self::Legacy | Self::Closing)
    }
}

/// Why lease mode cannot do all that it promises.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[display(rename_all = "snake_case")]
pub enum Obstacle {
    InsufficientVoters,
    IngressNotCapable,
    RelaysNotCapable,
    CandidatesNotCapable,
    WatchdogMissing,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Modes {
    pub mode: Mode,
    /// Counts the switches, so that one which arrives late changes nothing.
    pub turn: u64,
    /// Of the last change of mode, or of what the operator wants.
    pub since: Option<WallTime>,
    pub is_disabled: bool,
    /// For as long as it is disabled.
    pub removes_standbys: bool,
    pub obstacle: Option<(Obstacle, WallTime)>,
    /// Off, by an operator's word. Lease mode does not wait for them to settle.
    pub down: BTreeSet<NodeId>,
}

impl Modes {
    pub(crate) fn is_untouched(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
pub enum Switch {
    #[display("disables lease mode")]
    Disable { removes_standbys: bool },
    #[display("enables lease mode")]
    Enable,
    #[display("changes the mode to {_0}")]
    Enter(Mode),
    #[display("notes that lease mode has {}", _0.map_or("no obstacle".into(), |it| format!("the obstacle {it}")))]
    Note(Option<Obstacle>),
}

/// What an operator or a controller can ask for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    Disable {
        removes_standbys: bool,
    },
    Enable,
    /// `from` is the retained holder that is taken to be dead, or `None` for an empty slot.
    FailOver {
        slot: crate::Slot,
        from: Option<String>,
    },
    /// The host of the node with this name is off.
    Down(String),
}
