//! Running copies on this host.

mod seam;

pub use seam::{Armed, CopySpec, Guard, GuardError, Runtime, RuntimeError};
