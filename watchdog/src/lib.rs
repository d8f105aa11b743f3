//! Kills a copy when its lease runs out, with no help from the agent or dockerd.
//!
//! The agent and the watchdog share no socket, because either may be hung when the other needs it. They share
//! small files in memory ([`RunDir`]), the rules for reading them ([`rules`]), and the kill ([`Gate`]).

mod cgroup;
mod clock;
mod files;
pub mod format;
mod gate;
pub mod keeper;
mod log;
mod placement;
mod process;
mod program;
pub mod rules;
mod run_dir;
mod tree;
mod wake;
mod watch;

pub use cgroup::{Annex, Cgroup, NodeCgroup};
pub use clock::{boot_id, now};
pub use files::{at, fingerprint, replace, unless_missing};
pub use gate::{Found, Gate};
pub use placement::{LEASE_FILE, Placement};
pub use process::Process;
pub use program::{command_line, run};
pub use run_dir::RunDir;
pub use watch::{BEAT_EVERY, Killer, Stop, enforce};
