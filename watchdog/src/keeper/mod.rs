//! The parent of a bare process. The agent cannot be that, because the exit code and the output must outlive it.
//!
//! The agent runs `tenure-watchdog keep`, which runs `tenure-watchdog enter`, which becomes the copy. Safety does
//! not depend on the keeper: the gate finds the copy's processes without it.

mod enter;
mod output;
mod probe;
pub mod wrapped;

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, WaitOptions, getpid, set_child_subreaper, wait};
use serde::{Deserialize, Serialize};
use tenure_lease::{Exit, PlacementId, Tail, Token, WallTime};

use crate::process::Identity;
use crate::{Cgroup, Found, Gate, Placement, Process, RunDir, files};
pub use enter::{Account, Launch, STARTED};
pub(crate) use enter::{enter, probe};
pub use output::Output;
use output::Recorder;

const RUN: &str = "run";
const EXIT: &str = "exit";

/// The latest start of a bare process. It is written before that process enters the gate.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Run {
    token: Token,
    main: Identity,
}

#[derive(Serialize, Deserialize)]
struct Ending {
    run: Run,
    exit: Exit,
}

pub(crate) fn keep(run_dir: &RunDir, id: PlacementId) -> io::Result<()> {
    let placement = run_dir.placement(id);
    let gate = placement.gate()?;
    if let Some(Err(error)) = gate.cgroup().map(Cgroup::join_keepers) {
        let line = format!("{:.3} {id}: stopping the agent's service may kill this copy: {error}\n", WallTime::now());
        // Not on stderr, which is part of the answer. A failure to log cannot be logged.
        let log = File::options().create(true).append(true).mode(0o600).open(run_dir.log());
        let _ = log.and_then(|mut log| log.write_all(line.as_bytes()));
    }
    set_child_subreaper(Some(getpid()))?;
    let (output, output_end) = io::pipe()?;
    // It inherits the pipes from and to the agent, and we let go of them.
    let main = Command::new("/proc/self/exe")
        .arg0("tenure-watchdog")
        .arg("enter")
        .arg(run_dir.path())
        .arg(id.to_string())
        .stderr(output_end)
        .spawn()
        .map(|child| Pid::from_child(&child))?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    let last_output = collect(output, Recorder::new(placement.clone()));

    let status = loop {
        if let Some((_, status)) = wait(WaitOptions::empty())?.filter(|(pid, _)| *pid == main) {
            break ExitStatus::from_raw(status.as_raw());
        }
    };
    let Some(run) = placement.run().filter(|run| run.main.pid == main.as_raw_pid()) else { return Ok(()) };
    // If this fails, the agent does the same.
    let _ = placement.clear_leftovers(&gate);
    let exit = Exit { code: status.code().or(status.signal().map(|signal| 128 + signal)), output: last_output() };
    if placement.run() == Some(run) {
        placement.store(EXIT, &Ending { run, exit })?;
    }
    while wait(WaitOptions::empty()).is_ok() {}
    Ok(())
}

/// Reads all the time, so that the copy never blocks. The result gives the last of what was read.
fn collect(mut output: PipeReader, recorder: Recorder) -> impl FnOnce() -> String {
    let tail = Arc::new(Mutex::new(Tail::default()));
    let (reading, finished) = mpsc::channel::<()>();
    let shared = Arc::clone(&tail);
    thread::spawn(move || {
        let (_reading, mut recorder) = (reading, recorder);
        let mut chunk = [0; 32 * 1024];
        while let Ok(length @ 1..) = output.read(&mut chunk) {
            recorder.record(&chunk[..length]);
            shared.lock().unwrap_or_else(PoisonError::into_inner).push(&chunk[..length]);
        }
    });
    move || {
        // The copy may have passed the pipe to a process that lives on.
        let _ = finished.recv_timeout(Duration::from_millis(200));
        tail.lock().unwrap_or_else(PoisonError::into_inner).text()
    }
}

impl Placement {
    fn run(&self) -> Option<Run> {
        self.load(RUN).ok()
    }

    /// How the latest bare process ended, once its keeper has said so.
    pub fn exit(&self) -> Option<Exit> {
        self.load::<Ending>(EXIT).ok().filter(|ending| Some(ending.run) == self.run()).map(|ending| ending.exit)
    }

    /// Call it before a container starts here, or that would be taken for the leftovers of a process.
    pub fn forget_run(&self) -> io::Result<()> {
        files::remove(&self.file(RUN)).and(files::remove(&self.file(EXIT)))
    }

    /// The process that SIGTERM is for, or if that has gone, another one.
    pub fn main_process(&self, gate: &Gate) -> io::Result<Option<Process>> {
        // Saves a search of all processes.
        if let (Gate::Tree(tree), Some(run)) = (gate, self.run())
            && let Some(main) = run.main.find()?
            && tree.marks(main.pid)? == Some(true)
        {
            return Ok(Some(main));
        }
        gate.eldest()
    }

    fn has_lost_its_main_process(&self) -> io::Result<bool> {
        let opened = self.status()?.opened;
        let is_current = |run: &Run| opened == Some(run.token);
        self.run().filter(is_current).map_or(Ok(false), |run| Ok(run.main.find()?.is_none()))
    }

    /// Kills what a bare process has left behind, if it has exited.
    pub fn clear_leftovers(&self, gate: &Gate) -> io::Result<()> {
        // Asked again for each process, after it was found: the next copy may have started in the meantime.
        let kill = |process: Process| if self.has_lost_its_main_process()? { process.kill() } else { Ok(()) };
        for _ in 0..3 {
            if !self.has_lost_its_main_process()? || gate.visit(kill)? == Found::Nothing {
                break;
            }
        }
        Ok(())
    }
}
