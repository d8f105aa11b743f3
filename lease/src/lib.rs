//! Tenure's rules, with no I/O, clock or async.

pub mod audit;
mod exit;
mod ids;
pub mod settings;
mod standing;
mod time;
mod timing;

pub use exit::Exit;
pub use ids::{EntryId, GroupId, Incarnation, NodeId, NodeRef, PlacementId, RenewalId, Revision, Slot, Token};
pub use standing::{Exclusion, WitnessWarning};
pub use time::{Deadline, Moment, Span, WallTime};
pub use timing::Timing;
