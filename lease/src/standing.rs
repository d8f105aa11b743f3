//! Why a node is not used as one would expect.

use derive_more::Display;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Incarnation;

/// What one node knows of another just now: which run of its agent is there, or why it cannot be used.
pub type Standing = Result<Incarnation, Exclusion>;

/// An excluded node gets no standby and no slot. Exclusion never fences a holder.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[display(rename_all = "snake_case")]
pub enum Exclusion {
    Offline,
    WatchdogMissing,
    /// Its agent speaks an older version of the lease protocol.
    DaemonOutdated,
    /// It has joined, and its own copy of the catalog does not have it yet.
    IdentityPending,
    Draining,
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[display(rename_all = "snake_case")]
pub enum WitnessWarning {
    WitnessNearCandidate,
    NoEligibleWitness,
    ConfiguredWitnessUnavailable,
}
