//! The formats of a store, and the way from each to the next.

mod files;
mod format;
mod runner;
mod stamp;
mod steps;

pub use format::Format;
pub use runner::Runner;
pub use stamp::FormatError;
pub use steps::Step;
