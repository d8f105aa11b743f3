//! Several hosts on one machine, and the faults that can befall them.
//!
//! This is a test's tool, so whatever goes wrong panics. A bed that is dropped leaves nothing running. If it is
//! dropped by a panic, it prints what happened and keeps its directory.

mod balancers;
mod cgroup;
mod clients;
mod cluster;
mod daemons;
mod disk;
mod distance;
mod dockerd;
mod host;
mod leases;
mod machine;
mod network;
mod node;
mod process;
mod sandbox;
mod stand_ins;
mod start_trap;
mod switch;
mod trail;
mod wait;
mod workload;

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::thread;
use std::time::Duration;

pub use rustix::process::Signal;
use tenure_lease::settings::RuntimeKind;

pub use self::balancers::{CHECK_PORTS, balancer};
pub use self::clients::{Clients, Exchange, INGRESS_PORT, SERVICE_PORT, Served, answer_on};
pub use self::cluster::{LEADER_STAYS, PROCESSES};
pub use self::disk::{Disk, Stall};
pub use self::distance::LongLink;
pub use self::dockerd::{Container, Dockerd, LiveRestore};
pub use self::host::Host;
pub use self::leases::KEY;
pub use self::network::REGISTRY_LOGIN;
pub use self::node::AGENT_PORT;
pub use self::process::{Outcome, Running, built_program};
use self::sandbox::Sandbox;
pub use self::start_trap::StartTrap;
use self::switch::{Port, Switch};
pub use self::trail::Trail;
pub use self::wait::{now, wait_for, wait_until};
pub use self::workload::{IMAGE, POLICY, PolicyFile, WORKLOAD};
use crate::judge::{Run, Verdict};

const LOG_LINES_SHOWN: usize = 40;

pub struct Bed {
    hosts: Vec<Host>,
    switch: Rc<Switch>,
    sandbox: Rc<Sandbox>,
    trail: Trail,
}

impl Bed {
    /// Hosts that are powered on and run nothing.
    pub fn new(names: &[&str]) -> Self {
        let sandbox = Rc::new(Sandbox::new());
        let switch = Rc::new(Switch::new(sandbox.cgroup.child("switch")));
        let new_host = |(name, port): (&&str, u8)| Host::new(name, Port(port), switch.clone(), sandbox.clone());
        let hosts: Vec<Host> = names.iter().zip(1..).map(new_host).collect();

        let trail = Trail::in_new_dir(sandbox.dir.join("shared"));
        let bed = Self { hosts, switch, sandbox, trail };
        bed.publish_names(bed.hosts.iter().map(|host| (host, host.ip())));
        bed.hosts.iter().for_each(Host::power_on);
        bed
    }

    /// Makes each host known as `NAME.test`.
    pub fn publish_names<'a>(&self, addresses: impl IntoIterator<Item = (&'a Host, Ipv4Addr)>) {
        self.publish_hosts(addresses.into_iter().map(|(host, ip)| (format!("{}.test", host.name()), ip)));
    }

    /// Writes every host's `/etc/hosts`.
    pub fn publish_hosts(&self, addresses: impl IntoIterator<Item = (String, Ipv4Addr)>) {
        let entries: String = addresses.into_iter().map(|(name, ip)| format!("{ip} {name}\n")).collect();
        fs::write(self.sandbox.dir.join("hosts"), format!("127.0.0.1 localhost\n{entries}")).expect("hosts is written");
    }

    pub fn with_dockerds(names: &[&str]) -> Self {
        let bed = Self::new(names);
        bed.hosts.iter().for_each(|host| host.dockerd().start(LiveRestore::Off));
        bed
    }

    #[track_caller]
    pub fn hosts<const N: usize>(&self) -> &[Host; N] {
        self.hosts.as_slice().try_into().expect("the bed has that many hosts")
    }

    pub fn all_hosts(&self) -> &[Host] {
        &self.hosts
    }

    #[track_caller]
    pub fn host(&self, name: &str) -> &Host {
        self.hosts.iter().find(|host| host.name() == name).expect("the bed has a host of that name")
    }

    /// Every host and every copy sees this directory.
    pub fn shared_dir(&self) -> &Path {
        self.trail.dir()
    }

    /// The file that copies write and the judge reads.
    pub fn trail(&self) -> PathBuf {
        self.trail.path()
    }

    pub fn container_policy(&self) -> PolicyFile {
        self.trail.policy(RuntimeKind::Docker)
    }

    pub fn process_policy(&self) -> PolicyFile {
        self.trail.policy(RuntimeKind::Process)
    }

    pub fn isolate(&self, host: &Host) {
        host.note("is cut off");
        let others = self.hosts.iter().map(|other| other.port).filter(|port| *port != host.port);
        self.switch.cut(others.flat_map(|other| [(host.port, other), (other, host.port)]));
    }

    pub fn cut(&self, one: &Host, other: &Host) {
        one.note(&format!("loses its link with {}", other.name()));
        self.switch.cut([(one.port, other.port), (other.port, one.port)]);
    }

    pub fn cut_one_way(&self, from: &Host, to: &Host) {
        from.note(&format!("is no longer heard by {}", to.name()));
        self.switch.cut([(from.port, to.port)]);
    }

    pub fn heal(&self) {
        self.sandbox.note("every link is healed");
        self.switch.heal();
    }

    /// On all that the copies have written so far.
    pub fn verdict(&self) -> Verdict {
        self.trail.verdict()
    }

    /// Waits for the run with this place in the order of starts, counted from 0.
    #[track_caller]
    pub fn await_run(&self, index: usize) -> Run {
        wait_for(&format!("a copy starts after {index} earlier ones"), || self.verdict().runs().get(index).cloned())
    }

    /// `run` is still alive after `span`, and no copy has started since it did.
    #[track_caller]
    pub fn assert_runs_on_for(&self, run: &Run, span: Duration) {
        let until = now() + span;
        wait_until(&format!("{run} goes on for another {span:?}"), || {
            let verdict = self.verdict();
            let newest = verdict.runs().last().expect("a copy has run");
            assert!(newest.id == run.id, "{run} should have gone on:\n{verdict}");
            newest.last > until
        });
    }

    /// Waits until no copy has written for a second.
    #[track_caller]
    pub fn await_silence(&self) {
        wait_until("no copy runs", || {
            let quiet_since = now().minus(Duration::from_secs(1));
            self.verdict().runs().iter().all(|run| run.last < quiet_since)
        });
    }

    /// The last word of every scenario: no overlap, and tokens in order.
    #[track_caller]
    pub fn assert_never_two(&self) {
        // An old copy that has outlived the start of the newest must get the time to show it.
        thread::sleep(Duration::from_millis(500));
        let verdict = self.verdict();
        assert!(verdict.violations().is_empty(), "the judge objects:\n{verdict}");
    }
}

impl Drop for Bed {
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        for log in self.hosts.iter().flat_map(Host::save_logs).chain([self.sandbox.story()]) {
            let Ok(text) = fs::read_to_string(&log) else { continue };
            let lines: Vec<&str> = text.lines().collect();
            eprintln!("--- {}\n{}", log.display(), lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n"));
        }
        let runs = self.trail.read().map_or_else(|cause| cause.to_string(), |verdict| verdict.to_string());
        eprintln!("--- {}\n{runs}--- the evidence is kept in {}", self.trail().display(), self.sandbox.dir.display());
    }
}
