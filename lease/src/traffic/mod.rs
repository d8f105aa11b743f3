//! Where a new connection goes, when it waits, and when it is refused.
//!
//! A holder grades its own copy from its health check ([`Grader`]) and makes an [`Offer`]. An ingress node's
//! [`Board`] weighs the offers against what real traffic shows. None of this is trusted for safety: the holder's
//! end decides what it admits.

mod board;
mod grade;
mod queue;
mod target;

pub use board::{Board, Call, Decision, Refusal, RouteLoad, TRIES, Tally};
pub use grade::{FULL_WEIGHT, Grade, Grader, Report};
pub use target::{Miss, Offer, TargetLoad};

/// An average in which the latest sample counts for a quarter.
fn smoothed(average: Option<std::time::Duration>, sample: std::time::Duration) -> std::time::Duration {
    average.map_or(sample, |average| (average * 3 + sample) / 4)
}
