//! A test host: its own network, `/run`, boot id, cgroup, disk and dockerd, and a power switch.

use std::cell::{Cell, RefCell, RefMut};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use super::cgroup::Cgroup;
use super::dockerd::Dockerd;
use super::machine::Machine;
use super::process::Running;
use super::sandbox::Sandbox;
use super::switch::{Port, Switch};

const RUN_DIR: &str = "/run/tenure";

/// Something that a host has only while it runs.
pub(super) struct WhileOn<T> {
    what: &'static str,
    value: RefCell<Option<T>>,
}

impl<T> WhileOn<T> {
    fn new(what: &'static str) -> Self {
        Self { what, value: RefCell::new(None) }
    }

    #[track_caller]
    pub fn set(&self, value: T) {
        assert!(self.value.replace(Some(value)).is_none(), "{} was already running", self.what);
    }

    #[track_caller]
    pub fn get(&self) -> RefMut<'_, T> {
        let Ok(value) = RefMut::filter_map(self.value.borrow_mut(), Option::as_mut) else { self.is_missing() };
        value
    }

    #[track_caller]
    pub fn take(&self) -> T {
        let Some(value) = self.value.take() else { self.is_missing() };
        value
    }

    #[track_caller]
    fn is_missing(&self) -> ! {
        panic!("{} is not running", self.what)
    }

    fn clear(&self) {
        self.value.take();
    }
}

pub struct Host {
    name: String,
    dir: PathBuf,
    pub(super) port: Port,
    pub(super) cgroup: Cgroup,
    pub(super) agent: WhileOn<Running>,
    pub(super) installed: RefCell<Option<PathBuf>>,
    pub(super) init_arguments: Cell<&'static [&'static str]>,
    pub(super) agent_arguments: RefCell<Vec<String>>,
    pub(super) agent_env: RefCell<Vec<(&'static str, OsString)>>,
    pub(super) niceness: Cell<i8>,
    pub(super) advertises_name: Cell<bool>,
    pub(super) dockerd: WhileOn<Running>,
    pub(super) planted_watchdog: WhileOn<Running>,
    machine: WhileOn<Machine>,
    switch: Rc<Switch>,
    sandbox: Rc<Sandbox>,
}

impl Host {
    pub(super) fn new(name: &str, port: Port, switch: Rc<Switch>, sandbox: Rc<Sandbox>) -> Self {
        let dir = sandbox.dir.join(name);
        fs::create_dir(&dir).expect("the host's name is new");
        Self {
            name: name.to_owned(),
            dir,
            port,
            cgroup: sandbox.cgroup.child(name),
            agent: WhileOn::new("the agent"),
            installed: RefCell::default(),
            init_arguments: Cell::default(),
            agent_arguments: RefCell::default(),
            agent_env: RefCell::default(),
            niceness: Cell::new(-10),
            advertises_name: Cell::default(),
            dockerd: WhileOn::new("dockerd"),
            planted_watchdog: WhileOn::new("the planted watchdog"),
            machine: WhileOn::new("the host"),
            switch,
            sandbox,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Other hosts also know it as `NAME.test`.
    pub fn ip(&self) -> Ipv4Addr {
        self.port.ip()
    }

    /// Its disk, which outlasts a loss of power.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.join("data")
    }

    /// The cgroup beneath which Tenure may make, close and kill its own.
    pub fn copies_cgroup(&self) -> String {
        self.cgroup.child("copies").path()
    }

    pub fn dockerd(&self) -> Dockerd<'_> {
        Dockerd { host: self }
    }

    /// A program on this host. Its environment confines Tenure and `docker` to what is this host's.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.machine.get().command(program);
        command.env("TENURE_DATA_DIR", self.data_dir()).env("TENURE_RUN_DIR", RUN_DIR);
        command.env("TENURE_CGROUP", self.copies_cgroup()).env("DOCKER_HOST", self.dockerd().address());
        command
    }

    /// The way to an absolute path of this host's, through its own mounts.
    pub(super) fn seen_from_outside(&self, path: &Path) -> PathBuf {
        format!("/proc/{}/root{}", self.machine.get().pid(), path.display()).into()
    }

    /// Sockets made by `work` are on this host's network.
    pub fn in_network<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.machine.get().in_network(work)
    }

    /// Boots it with nothing running, an empty `/run`, no cgroups and a new boot id.
    pub fn power_on(&self) {
        self.note("is powered on");
        let machine = Machine::boot(self.cgroup.child("system"));
        let boot_id = self.dir.join("boot_id");
        let fresh = fs::read("/proc/sys/kernel/random/uuid").expect("the kernel makes uuids");
        fs::write(&boot_id, fresh).expect("the boot id is written");
        machine.bind(&boot_id, "/proc/sys/kernel/random/boot_id");
        machine.bind(&self.sandbox.dir.join("hosts"), "/etc/hosts");
        self.switch.plug(self.port, &machine);
        self.machine.set(machine);
    }

    /// Sudden death. It is frozen and unplugged before the kill, so that no FIN or RST tells its peers.
    pub fn power_off(&self) {
        self.note("loses power");
        self.cgroup.set_frozen(true);
        self.save_logs();
        self.switch.unplug(self.port);
        self.cgroup.destroy().expect("everything on the host dies");
        [&self.agent, &self.dockerd, &self.planted_watchdog].into_iter().for_each(WhileOn::clear);
        self.machine.clear();
    }

    /// Stops every process on it at once. Unlike in a paused VM, its clocks and its TCP stack go on.
    pub fn freeze(&self) {
        self.note("is frozen");
        self.cgroup.set_frozen(true);
    }

    pub fn thaw(&self) {
        self.note("is thawed");
        self.cgroup.set_frozen(false);
    }

    /// The watchdog logs to `/run`, which goes with the host.
    pub(super) fn save_logs(&self) -> [PathBuf; 2] {
        let saved = self.dir.join("watchdog.log");
        if let Some(machine) = &*self.machine.value.borrow() {
            // There is none if no watchdog has run.
            let _ = fs::copy(format!("/proc/{}/root{RUN_DIR}/watchdog.log", machine.pid()), &saved);
        }
        [self.agent_log(), saved]
    }

    pub(super) fn note(&self, step: &str) {
        self.sandbox.note(&format!("{}: {step}", self.name));
    }
}
