//! The last step before the command of `tenure run`. It enters its gate as a copy does, and keeps all else that it
//! was given: stdio, terminal, session, environment and directory.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use tenure_lease::Token;

use super::enter::step_in;
use crate::Placement;

/// The exit codes of `env` and `timeout`.
pub const FAILED: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Returns only if the command did not start.
pub(crate) fn become_the_command(placement: &Placement, token: Token, command: &[OsString]) -> ExitCode {
    if let Err(error) = placement.gate().and_then(|gate| step_in(placement, &gate, token)) {
        eprintln!("tenure run: {error}");
        return FAILED.into();
    }
    let error = Command::new(&command[0]).args(&command[1..]).exec();
    eprintln!("tenure run: cannot run {:?}: {error}", command[0]);
    if error.kind() == ErrorKind::NotFound { NOT_FOUND.into() } else { NOT_EXECUTABLE.into() }
}
