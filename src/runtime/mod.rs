//! Running copies on this host.

mod docker;
mod environment;
mod errands;
mod guard;
mod host;
mod inlet;
mod output;
mod probes;
mod process;
mod runs;
mod seam;
mod supervisor;
mod wrapper;

pub use docker::inspect_local;
pub use host::{Host, HostOptions, Neighbours};
pub use inlet::Inlet;
pub use runs::Runs;
pub use seam::{Adoptee, CopySpec, Guard, GuardError, Output, OutputRequest, Runtime, RuntimeError};
pub use tenure_watchdog::rules::Armed;
pub use wrapper::{Ending, Wrapper};

/// For each runtime. No start waits for a turn.
const PREPARES_AT_ONCE: usize = 4;

impl From<std::io::Error> for RuntimeError {
    fn from(error: std::io::Error) -> Self {
        Self::Refused(error.to_string())
    }
}
