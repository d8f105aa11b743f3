//! Running programs so that none can hang a test or outlive it.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, fs, thread};

use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};

use super::wait::{PATIENCE, poll, wait_for};

/// What a program that has ended did.
#[derive(Debug)]
pub struct Outcome {
    command: String,
    /// `None` if a signal ended it, or it ran out of time.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let scratch = || tempfile::tempfile().expect("a temporary file");
        let outputs = [scratch(), scratch()];
        let [stdout, stderr] = outputs.each_ref().map(|file| file.try_clone().expect("a file descriptor"));
        let mut running = Running::spawn(command.stdin(Stdio::null()).stdout(stdout).stderr(stderr));
        let code = running.wait_patiently().and_then(|status| status.code());
        let [stdout, stderr] = outputs.map(|mut file| {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).expect("the output is read");
            String::from_utf8_lossy_owned(bytes)
        });
        Self { command: format!("{:?}", command.get_args().collect::<Vec<_>>()), code, stdout, stderr }
    }

    pub fn stdout_if_ok(self) -> Option<String> {
        (self.code == Some(0)).then_some(self.stdout)
    }

    /// Its standard output.
    #[track_caller]
    pub fn succeeds(self) -> String {
        assert!(self.code == Some(0), "{} ended with {:?}:\n{}", self.command, self.code, self.stderr);
        self.stdout
    }

    /// It failed, without a panic, and its error has all of `words` in any case.
    #[track_caller]
    pub fn fails_saying(self, words: &[&str]) {
        const PANICKED: i32 = 101;
        assert!(
            self.code.is_some_and(|code| code != 0 && code != PANICKED),
            "this should have been refused: {self:#?}"
        );
        for word in words {
            assert!(self.stderr.to_lowercase().contains(&word.to_lowercase()), "the error lacks {word:?}: {self:#?}");
        }
    }
}

/// A child process, killed when this is dropped.
pub struct Running(pub(super) Child);

impl Running {
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|cause| panic!("cannot run {:?}: {cause}", command.get_program())))
    }

    pub(super) fn logging_to(log: &Path, command: &mut Command) -> Self {
        let open = || File::options().create(true).append(true).open(log).expect("the log opens");
        Self::spawn(command.stdin(Stdio::null()).stdout(open()).stderr(open()))
    }

    /// Stays this process's own until it has been waited for.
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.0)
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        assert!(!self.has_ended(), "the process to signal has already ended");
        kill_process(self.pid(), signal).expect("a child can be signalled");
        if signal == Signal::STOP {
            await_stopped(self.pid());
        }
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().expect("a child can be waited for").is_some()
    }

    pub fn wait_patiently(&mut self) -> Option<ExitStatus> {
        poll(|| self.0.try_wait().expect("a child can be waited for"))
    }

    #[track_caller]
    pub fn end_with(mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.wait_patiently().unwrap_or_else(|| panic!("a process outlasted {signal:?} by {PATIENCE:?}"))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Err(cause) = self.0.kill().and_then(|()| self.0.wait())
            && !thread::panicking()
        {
            panic!("cannot end process {}: {cause}", self.0.id());
        }
    }
}

/// Signals a process that is not our child. `is_meant` is asked once its pid can no longer be reused unnoticed.
pub(super) fn signal_if(pid: Pid, signal: Signal, is_meant: impl FnOnce() -> bool) -> bool {
    let sent = pidfd_open(pid, PidfdFlags::empty()).is_ok_and(|fd| is_meant() && pidfd_send_signal(fd, signal).is_ok());
    if sent && signal == Signal::STOP {
        await_stopped(pid);
    }
    sent
}

/// SIGSTOP reaches a process's threads one by one.
pub(super) fn await_stopped(pid: Pid) {
    wait_for("every thread has stopped", || {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
        let mut states = threads.flat_map(|thread| fs::read_to_string(thread.path().join("status")));
        states.all(|status| status.contains("(stopped)")).then_some(())
    });
}

/// A program of this workspace, from the same build as the running test or benchmark.
pub fn built_program(name: &str) -> PathBuf {
    let this = env::current_exe().expect("this program has a path");
    // Cargo keeps tests somewhere beneath the directory that has the programs.
    let found = this.ancestors().skip(1).map(|dir| dir.join(name)).find(|program| program.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built beside {}; run `cargo build --workspace`", this.display()))
}

#[track_caller]
pub(super) fn require(program: &str) {
    let found = env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|dir| dir.join(program).exists());
    assert!(found, "the test bed needs `{program}` on PATH; `make test` installs it");
}
