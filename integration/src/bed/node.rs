//! Tenure on one test host, driven through its command line as an operator would.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use serde::de::DeserializeOwned;
use tenure_client::types::{Node, NodeList, Policy, RaftEntry, RaftStatus};
use tenure_lease::audit::Event;

use super::host::Host;
use super::process::{Outcome, Running, built_program, signal_if};
use super::wait::{poll, wait_for, wait_until};
use super::workload::{POLICY, PolicyFile};

pub const AGENT_PORT: u16 = 7400;

impl Host {
    pub fn tenure(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(self.command(self.program()).args(arguments))
    }

    /// Makes `program` this host's `tenure`. An agent that runs is left alone.
    pub fn install(&self, program: &Path) {
        self.note(&format!("{} is installed", program.display()));
        self.installed.replace(Some(program.to_owned()));
    }

    fn program(&self) -> PathBuf {
        self.installed.borrow().clone().unwrap_or_else(|| built_program("tenure"))
    }

    /// Gives a later `init` these options.
    pub fn init_with(&self, options: &'static [&'static str]) {
        self.init_arguments.set(options);
    }

    pub fn init(&self) -> Outcome {
        self.enrol(&[&["init"], self.init_arguments.get()].concat())
    }

    pub fn join(&self, token: &str) -> Outcome {
        self.enrol(&["join", token])
    }

    /// Makes `init` and `join` advertise `NAME.test` in place of the address.
    pub fn advertise_name(&self) {
        self.advertises_name.set(true);
    }

    fn enrol(&self, how: &[&str]) -> Outcome {
        let known_as = if self.advertises_name.get() { format!("{}.test", self.name()) } else { self.ip().to_string() };
        let address = format!("{known_as}:{AGENT_PORT}");
        self.tenure(&[how, &["--name", self.name(), "--advertise", &address, "--host-id", self.name()]].concat())
    }

    #[track_caller]
    pub fn join_token(&self) -> String {
        self.tenure(&["token", "create"]).succeeds().trim().to_owned()
    }

    pub(super) fn agent_log(&self) -> PathBuf {
        self.dir().join("agent.log")
    }

    /// Returns once the agent answers.
    #[track_caller]
    pub fn start_agent(&self, arguments: &[&str]) {
        self.agent_arguments.replace(arguments.iter().map(ToString::to_string).collect());
        self.start_agent_again();
    }

    /// With the arguments that it had before.
    #[track_caller]
    pub fn start_agent_again(&self) {
        self.launch_agent_again();
        wait_until("the agent answers", || {
            assert!(!self.agent.get().has_ended(), "the agent on {} has exited", self.name());
            self.tenure(&["status"]).code == Some(0)
        });
    }

    /// Does not wait, for an agent that has no peers yet.
    pub fn launch_agent_again(&self) {
        self.note("the agent starts");
        let mut command = self.daemon(self.program());
        command.arg("agent").args(self.agent_arguments.borrow().iter()).envs(self.agent_env.borrow().clone());
        self.agent.set(Running::logging_to(&self.agent_log(), &mut command));
    }

    /// Ends it with SIGTERM or SIGKILL, and waits until it is gone.
    #[track_caller]
    pub fn end_agent_with(&self, signal: Signal) -> ExitStatus {
        self.note(&format!("the agent is ended with {signal:?}"));
        self.agent.take().end_with(signal)
    }

    #[track_caller]
    pub fn await_agent_exit(&self) -> ExitStatus {
        self.agent.take().wait_patiently().expect("the agent exits of its own accord")
    }

    #[track_caller]
    pub fn signal_agent(&self, signal: Signal) {
        self.note(&format!("the agent gets {signal:?}"));
        self.agent.get().signal(signal);
    }

    /// From now on, an allocation that takes the agent more than `bytes` beyond its present size aborts it.
    pub fn cap_agent_growth(&self, bytes: u64) {
        let pid = self.agent_pid();
        let status = fs::read_to_string(format!("/proc/{pid}/status")).expect("the agent runs");
        let size =
            status.lines().find_map(|line| line.strip_prefix("VmData:")?.strip_suffix("kB")?.trim().parse().ok());
        let cap = size.map(|kibibytes: u64| kibibytes * 1024 + bytes).expect("the kernel gives its size");
        prlimit(Some(pid), Resource::Data, Rlimit { current: Some(cap), maximum: Some(cap) }).expect("root may cap it");
    }

    /// Whether `text` is anywhere in the memory that the agent has written to.
    pub fn remembers(&self, text: &str) -> bool {
        let agent = procfs::process::Process::new(self.agent_pid().as_raw_pid()).expect("the agent runs");
        let memory = agent.mem().expect("root may read it");
        let mut written = agent.smaps().expect("it has mappings").into_iter();
        written.any(|region| {
            let (start, end) = region.address;
            let is_written = region.extension.map.get("Anonymous").is_some_and(|&bytes| bytes > 0);
            let mut bytes = vec![0; if is_written { (end - start) as usize } else { 0 }];
            memory.read_exact_at(&mut bytes, start).is_ok() && memchr::memmem::find(&bytes, text.as_bytes()).is_some()
        })
    }

    /// Starts another build of the watchdog, which an agent started later takes for its own.
    pub fn plant_watchdog(&self, program: &Path) {
        self.note(&format!("{} starts", program.display()));
        let mut command = self.command(program);
        command.arg("--data-dir").arg(self.data_dir());
        let mut watchdog = Running::logging_to(&self.agent_log(), &mut command);
        let pid = watchdog.pid().to_string();
        wait_until("the planted watchdog holds its lock", || {
            assert!(!watchdog.has_ended(), "{} has exited", program.display());
            fs::read_to_string("/proc/locks").is_ok_and(|locks| locks.split_whitespace().any(|word| word == pid))
        });
        self.planted_watchdog.set(watchdog);
    }

    pub fn agent_pid(&self) -> Pid {
        self.agent.get().pid()
    }

    /// Of the watchdog that the agent started, which is looked for among this host's processes only.
    #[track_caller]
    pub fn watchdog_pid(&self) -> Pid {
        let found = self.cgroup.processes().into_iter().find(|&pid| self.is_watchdog(pid));
        found.unwrap_or_else(|| panic!("no watchdog runs on {}", self.name()))
    }

    fn is_watchdog(&self, pid: Pid) -> bool {
        let arguments = format!("tenure-watchdog\0--data-dir\0{}\0", self.data_dir().display());
        fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.contains(&arguments))
    }

    #[track_caller]
    pub fn signal_watchdog(&self, signal: Signal) {
        self.note(&format!("the watchdog gets {signal:?}"));
        let pid = self.watchdog_pid();
        assert!(signal_if(pid, signal, || self.is_watchdog(pid)), "the watchdog on {} has gone", self.name());
    }

    pub fn apply_text(&self, policy: &str) -> Outcome {
        self.note("a policy is applied");
        let file = self.dir().join("policy.toml");
        fs::write(&file, policy).expect("the policy file is written");
        self.tenure(&["apply", &file.to_string_lossy()])
    }

    #[track_caller]
    pub fn apply(&self, policy: &PolicyFile) -> String {
        self.apply_text(&policy.text()).succeeds()
    }

    /// `None` while the command fails, as it may in an election.
    #[track_caller]
    pub fn ask<T: DeserializeOwned>(&self, question: &[&str]) -> Option<T> {
        self.tenure(&[question, &["--json"]].concat()).stdout_if_ok().map(|json| parse(&json))
    }

    #[track_caller]
    pub fn nodes(&self) -> Vec<Node> {
        wait_for("the nodes are listed", || self.ask::<NodeList>(&["node", "list"])).nodes
    }

    /// As a quorum has it.
    #[track_caller]
    pub fn status(&self) -> Policy {
        self.await_status("a quorum answers", |_| true)
    }

    #[track_caller]
    pub fn await_status(&self, what: &str, holds: impl Fn(&Policy) -> bool) -> Policy {
        let mut last = None;
        let found = poll(|| {
            last = self.ask::<Policy>(&["status", POLICY]);
            last.clone().filter(|policy| !policy.stale && holds(policy))
        });
        let Some(policy) = found else { panic!("{} never said that {what}; it last said {last:#?}", self.name()) };
        policy
    }

    #[track_caller]
    pub fn events(&self) -> Vec<Event> {
        let lines = wait_for("the events are listed", || self.tenure(&["events", POLICY, "--json"]).stdout_if_ok());
        lines.lines().map(parse).collect()
    }

    /// Of the policy's group.
    pub fn leader(&self) -> Option<String> {
        self.raft_status()?.leader
    }

    pub fn raft_status(&self) -> Option<RaftStatus> {
        self.ask(&["raft", "status", POLICY])
    }

    /// The latest committed entries.
    #[track_caller]
    pub fn raft_log(&self) -> Vec<RaftEntry> {
        let read = || self.tenure(&["raft", "log", POLICY, "--json"]).stdout_if_ok();
        wait_for("the log is printed", read).lines().map(parse).collect()
    }

    /// Of every agent that has run here.
    pub fn logged(&self) -> String {
        fs::read_to_string(self.agent_log()).expect("an agent has run")
    }
}

#[track_caller]
fn parse<T: DeserializeOwned>(json: &str) -> T {
    serde_json::from_str(json).unwrap_or_else(|cause| panic!("tenure printed unexpected JSON ({cause}): {json}"))
}
