//! Long-running programs on a test host, Tenure's or another tool's, and the terms on which they run.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Pid, Signal};

use super::host::Host;
use super::process::{Running, built_program, signal_if};

impl Host {
    /// Has a raised priority, because a real host's daemon does not queue for the CPU behind a dozen other hosts.
    pub fn daemon(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.command("nice");
        command.arg(format!("--adjustment={}", self.niceness.get())).arg(program);
        command
    }

    /// Daemons started from now on have the priority of any other process.
    pub fn favour_no_daemon(&self) {
        self.niceness.set(0);
    }

    /// The `TENURE_LOG` of agents started from now on.
    pub fn filter_agent_log(&self, filter: &str) {
        self.agent_env.borrow_mut().push(("TENURE_LOG", filter.into()));
    }

    /// Its output goes to `NAME.log` on the host's disk.
    pub fn launch(&self, name: &str, command: &mut Command) -> Running {
        self.note(&format!("{name} starts"));
        Running::logging_to(&self.dir().join(format!("{name}.log")), command)
    }

    /// Signals the process whose command line begins with `words`, which is looked for among this host's only.
    #[track_caller]
    pub fn signal_program(&self, words: &[&str], signal: Signal) {
        self.note(&format!("{} gets {signal:?}", words.join(" ")));
        let beginning = words.join("\0") + "\0";
        let is_meant = |pid: Pid| {
            fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.starts_with(&beginning))
        };
        let signalled = self.cgroup.processes().into_iter().any(|pid| signal_if(pid, signal, || is_meant(pid)));
        assert!(signalled, "no {words:?} runs on {}", self.name());
    }

    pub fn archive_dir(&self) -> PathBuf {
        self.dir().join("archive")
    }

    pub fn start_controller(&self, options: &[&str]) -> Running {
        let mut command = self.daemon(built_program("tenure"));
        self.launch(
            "controller",
            command.args(["controller", "--ttl=2s", "--archive"]).arg(self.archive_dir()).args(options),
        )
    }
}
