//! A network namespace and a mount namespace, and the way to run programs in them.
//!
//! The namespaces have no names. A sleeping process holds them, so killing the cgroup takes them away, with their
//! mounts and sockets, as a power cut would.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, panic, thread};

use rustix::process::Pid;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::cgroup::Cgroup;
use super::process::{Outcome, Running, require};

/// Nothing else is inherited, so that a developer's own `DOCKER_HOST` or proxy reaches no test host.
const INHERITED: [&str; 3] = ["PATH", "RUST_BACKTRACE", "TENURE_LOG"];

pub(super) struct Machine {
    cgroup: Cgroup,
    holder: Running,
}

impl Machine {
    /// Its empty `/run` also hides the sockets of the real machine's dockerd and containerd.
    pub fn boot(cgroup: Cgroup) -> Self {
        ["unshare", "nsenter", "ip"].into_iter().for_each(require);
        cgroup.create();
        let script = "mount -t tmpfs -o mode=755 run /run && ip link set lo up && echo && exec sleep infinity";
        let mut command = cgroup.launcher();
        command.args(["unshare", "--net", "--mount", "--propagation=private", "sh", "-c", script]);
        let mut holder = Running::spawn(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()));
        // Until it answers, entering its namespaces would mean entering the real machine's.
        let answered = holder.0.stdout.take().expect("it is piped").read_exact(&mut [0]);
        answered.expect("the test bed needs to make namespaces and mounts; in a container, that takes --privileged");
        Self { cgroup, holder }
    }

    pub fn pid(&self) -> Pid {
        self.holder.pid()
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.cgroup.launcher();
        command.args(["nsenter", "--net", "--mount", "--target", &self.pid().to_string(), "--"]).arg(program);
        command.env_clear().envs(INHERITED.iter().filter_map(|name| Some((name, env::var_os(name)?))));
        command
    }

    /// For the bed's own fixed commands, whose words hold no spaces.
    #[track_caller]
    pub fn run(&self, program: &str, words: &str) {
        Outcome::of(self.command(program).args(words.split_whitespace())).succeeds();
    }

    pub fn bind(&self, file: &Path, over: &str) {
        Outcome::of(self.command("mount").arg("--bind").arg(file).arg(over)).succeeds();
    }

    /// Sockets made by `work` belong to this machine for good.
    pub fn in_network<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let namespace = File::open(format!("/proc/{}/ns/net", self.pid())).expect("the machine is on");
        let inside = || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).expect("root may enter");
            work()
        };
        thread::scope(|scope| scope.spawn(inside).join()).unwrap_or_else(|cause| panic::resume_unwind(cause))
    }
}
