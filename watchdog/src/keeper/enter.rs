//! The last step before a bare process runs. It can be delayed for any time, at any point.
//!
//! So it enters the gate *first* and checks its token *second*, while whoever ends a token writes that first and
//! empties the gate second. Either this sees the end, or the kill sees this.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Gid, Signal, Uid, getpid, getppid, set_parent_process_death_signal};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};
use serde::{Deserialize, Serialize};
use tenure_lease::Token;

use super::{RUN, Run};
use crate::process::Identity;
use crate::{Gate, Placement, at, files};

/// The whole answer, on stdout, when a copy runs. Anything else says why none does.
pub const STARTED: &str = "started\n";

/// What to run. It comes as JSON on stdin, because anyone can read a command line.
#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub token: Token,
    pub program: PathBuf,
    /// With the program's name as the user wrote it.
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub dir: PathBuf,
    pub account: Option<Account>,
}

#[derive(Serialize, Deserialize)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

pub(crate) fn enter(placement: &Placement) -> io::Result<()> {
    answering(|answer| become_the_copy(placement, answer))
}

pub(crate) fn probe(placement: &Placement) -> io::Result<()> {
    answering(|answer| super::probe::become_the_probe(placement, answer))
}

fn answering(start: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    // This duplicate closes on a successful exec, which ends the answer.
    let mut answer = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    start(&mut answer).inspect_err(|error| drop(write!(answer, "{error}")))
}

/// Returns `Ok` only if a copy runs already.
fn become_the_copy(placement: &Placement, answer: &mut File) -> io::Result<()> {
    let keeper = getppid();
    // Without its keeper, the copy would have nowhere to write and nobody to see it exit.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let launch: Launch = serde_json::from_reader(io::stdin().lock())?;
    let gate = placement.gate()?;

    // Held until the exec, so that of two starts the second finds the first inside.
    let turn = files::open_private(&placement.file("enter.lock"))?;
    turn.lock()?;
    loop {
        require_admitted(placement, launch.token)?;
        if !gate.is_occupied()? {
            break;
        }
        if !placement.has_lost_its_main_process()? {
            return answer.write_all(STARTED.as_bytes());
        }
        placement.clear_leftovers(&gate)?;
        std::thread::sleep(Duration::from_millis(5));
    }
    step_in(placement, &gate, launch.token)?;

    if let Some(account) = &launch.account {
        assume(account)?;
        // A change of user clears it.
        set_parent_process_death_signal(Some(Signal::KILL))?;
    }
    if getppid() != keeper {
        return Err(io::Error::other("the copy's keeper has died"));
    }
    execute(&launch, answer)
}

fn require_admitted(placement: &Placement, token: Token) -> io::Result<()> {
    let ended = || io::Error::other(format!("token {token} ended before the copy could start"));
    placement.admitted(token)?.map(drop).ok_or_else(ended)
}

/// Makes the calling process the placement's main one.
pub(super) fn step_in(placement: &Placement, gate: &Gate, token: Token) -> io::Result<()> {
    let (main, _) = Identity::of(getpid().as_raw_pid())?.ok_or_else(|| io::Error::other("/proc is not readable"))?;
    placement.store(RUN, &Run { token, main })?;
    placement.forget_termination()?;
    gate.join()?;
    require_admitted(placement, token)
}

pub(super) fn assume(account: &Account) -> io::Result<()> {
    // There is only this thread.
    set_thread_groups(&account.groups.iter().map(|gid| Gid::from_raw(*gid)).collect::<Vec<_>>())?;
    set_thread_gid(Gid::from_raw(account.gid))?;
    Ok(set_thread_uid(Uid::from_raw(account.uid))?)
}

pub(super) fn execute(launch: &Launch, answer: &mut File) -> io::Result<()> {
    std::env::set_current_dir(&launch.dir).map_err(at(&launch.dir))?;
    let mut command = Command::new(&launch.program);
    if let Some((name, arguments)) = launch.command.split_first() {
        command.arg0(name).args(arguments);
    }
    command.env_clear().envs(&launch.env).stdin(Stdio::null()).stdout(io::stderr());
    // The agent may be gone by now, which is no reason not to run.
    let _ = answer.write_all(STARTED.as_bytes());
    Err(at(&launch.program)(command.exec()))
}
