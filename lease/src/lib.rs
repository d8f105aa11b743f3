//! Tenure's rules, with no I/O, clock or async.
//!
//! One renewal, end to end: a [`Holding`] reads the clock and makes a [`Command::Renew`]. Every voter notes in
//! its [`Arrivals`] when that entry reached its log. [`PolicyState::apply`] accepts it, and the `Holding` turns
//! its reading into a [`Deadline`] for the watchdog. When renewals stop, [`succession`] gives the slot away.

mod allowance;
mod arrivals;
pub mod audit;
pub mod clocks;
mod command;
mod condition;
pub mod controller;
mod exit;
pub mod health;
mod holding;
mod ids;
mod leeway;
pub mod mode;
pub mod named;
pub mod operation;
pub mod planner;
mod prospects;
mod pulse;
pub mod recovery;
mod restarts;
mod schemas;
mod secrets;
pub mod settings;
mod standing;
mod state;
pub mod succession;
mod time;
mod timeline;
mod timing;
pub mod traffic;
pub mod voters;

pub use allowance::{Allowance, Effort};
pub use arrivals::Arrivals;
pub use command::{Command, Outcome, Proposal, Rejection, Release, Renewal};
pub use condition::{Condition, Failure, Fitness, Preparation};
pub use exit::{Exit, Tail};
pub use holding::Holding;
pub use ids::{EntryId, GroupId, Incarnation, NodeId, NodeRef, PlacementId, Revision, Slot, Stamp, Token};
pub use leeway::Leeway;
pub use pulse::Pulse;
pub use restarts::Restarts;
pub use secrets::Secrets;
pub use standing::{Exclusion, Standing, WitnessWarning};
pub use state::{Claim, Config, Lease, PolicyState, Seed, SlotState};
pub use time::{Deadline, Moment, Span, TOLERATED_WALL_ERROR, WallTime};
pub use timeline::Timeline;
pub use timing::Timing;
