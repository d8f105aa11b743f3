//! One node, and ways to see from outside what its copies do.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;
use tenure::runtime::{Armed, CopySpec, Guard, Host, HostOptions, Neighbours, Runtime};
use tenure_integration::bed::{WORKLOAD, wait_until};
use tenure_lease::settings::{Process, RuntimeKind, Workload};
use tenure_lease::{Deadline, GroupId, Moment, NodeId, PlacementId, Slot, Token};
use tenure_watchdog::{RunDir, now};

pub const AS_NOBODY: &str = "TENURE_TEST_AS_NOBODY";
pub const NOBODY: u32 = 65534;
pub const ID: PlacementId = placement(1);
pub const LONG: u64 = 60_000;
/// What a busy test machine may add to a delay. Nothing may ever come early.
pub const SLACK: Duration = Duration::from_millis(250);

pub const fn placement(group: u64) -> PlacementId {
    PlacementId { group: GroupId(group), node: NodeId(1) }
}

/// The watchdog and the workload, opened before root is dropped: `nobody` may be unable to reach the build.
static PROGRAMS: LazyLock<[File; 2]> = LazyLock::new(|| {
    assert!(geteuid().is_root(), "these tests make cgroups, which needs root; `make test` runs them through sudo");
    let programs = [env!("CARGO_BIN_EXE_tenure-watchdog"), WORKLOAD].map(|path| File::open(path).unwrap());
    if std::env::var_os(AS_NOBODY).is_some() {
        uzers::switch::set_both_gid(NOBODY, NOBODY).unwrap();
        uzers::switch::set_both_uid(NOBODY, NOBODY).unwrap();
    }
    programs
});

pub struct Node {
    pub dir: TempDir,
    pub memory: TempDir,
    pub options: HostOptions,
    pub neighbours: Neighbours,
    pub kind: RuntimeKind,
    pub name: &'static str,
    host: Option<Host>,
}

impl Node {
    /// With no agent yet.
    pub fn new() -> Self {
        let [watchdog, workload] = &*PROGRAMS;
        let [dir, memory] = [std::env::temp_dir(), "/dev/shm".into()].map(|place| {
            let dir = tempfile::Builder::new().prefix("tenure-test-").tempdir_in(place).unwrap();
            fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();
            dir
        });
        for (program, name) in [(watchdog, "tenure-watchdog"), (workload, "workload")] {
            // Not copied by this process: another test's fork would hold the file open, and exec would refuse it.
            let source = File::open(format!("/proc/self/fd/{}", program.as_raw_fd())).unwrap();
            let mut copy = std::process::Command::new("sh");
            copy.args(["-c", r#"cat > "$0" && chmod 755 "$0""#]).arg(dir.path().join(name)).stdin(source);
            assert!(copy.status().unwrap().success());
        }
        let cgroup = geteuid().is_root().then(|| format!("/{}", dir.path().file_name().unwrap().display()));
        let neighbours = Neighbours {
            watchdog: dir.path().join("tenure-watchdog"),
            docker_host: format!("unix://{}/no-docker.sock", dir.path().display()),
        };
        let options = HostOptions { run_dir: Some(memory.path().join("run")), cgroup };
        File::create(dir.path().join("trail")).unwrap();
        Self { dir, memory, options, neighbours, kind: RuntimeKind::Process, name: "a", host: None }
    }

    pub async fn started() -> Self {
        let mut node = Self::new();
        node.start_agent().await.unwrap();
        node
    }

    pub async fn start_agent(&mut self) -> anyhow::Result<()> {
        self.stop_agent();
        let (dir, kinds) = (self.dir.path(), [self.kind]);
        self.host = Some(Host::open_among(&self.neighbours, dir, "cluster", self.name, &kinds, &self.options).await?);
        Ok(())
    }

    pub fn stop_agent(&mut self) {
        self.host = None;
    }

    pub fn guard(&self) -> &Arc<dyn Guard> {
        &self.host.as_ref().unwrap().guard
    }

    pub fn runtime(&self) -> &Arc<dyn Runtime> {
        &self.host.as_ref().unwrap().runtimes[&self.kind]
    }

    pub fn run_dir(&self) -> RunDir {
        RunDir::locate(self.dir.path(), Some(&self.memory.path().join("run"))).unwrap()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn record(&self) -> PathBuf {
        self.run_dir().path().join("records").join(ID.to_string())
    }

    pub fn door(&self) -> PathBuf {
        self.run_dir().placement(ID).gate().unwrap().cgroup().unwrap().dir().to_owned()
    }

    pub fn watchdog(&self) -> i32 {
        self.run_dir().watchdog().unwrap().expect("a watchdog runs")
    }

    pub fn copy(&self, workload: Workload) -> CopySpec {
        CopySpec { placement: ID, node: self.name.into(), policy: "writer".into(), workload }
    }

    pub fn process(&self, script: &str) -> Process {
        let dir = Some(self.dir.path().display().to_string());
        Process { command: ["sh", "-c", script].map(String::from).into(), dir, ..Process::default() }
    }

    pub fn script(&self, script: &str) -> CopySpec {
        self.copy(Workload::Process(self.process(script)))
    }

    /// Ignores SIGTERM, as does a grandchild in another session, and neither has kept its environment.
    pub fn stubborn(&self) -> CopySpec {
        self.script("echo $$ > main; echo $PPID > keeper; exec env -i ./workload trail --ignore-sigterm --detach-child")
    }

    pub async fn run(&self, copy: &CopySpec, armed: Armed) {
        self.runtime().prepare(copy).await.unwrap();
        self.guard().arm(copy.placement, armed).await.unwrap();
        self.runtime().start(copy, armed.slot, armed.token).await.unwrap();
    }

    /// Returns once both of its processes write.
    pub async fn run_stubborn(&self) {
        self.run(&self.stubborn(), armed(1, LONG, LONG)).await;
        self.await_detached();
    }

    pub fn await_detached(&self) {
        wait_until("the copy has been writing for a while", || self.trail(0).len() > 20);
    }

    /// Gives token 1 a deadline this many milliseconds away.
    pub fn expire_in(&self, term: u64, kill: u64) -> Deadline {
        let deadline = armed(1, term, kill).deadline;
        self.guard().set_deadline(ID, Token(1), deadline).unwrap();
        deadline
    }

    /// Waits for a line in a file that a copy writes.
    pub fn read(&self, name: &str) -> String {
        let read = || fs::read_to_string(self.file(name)).unwrap_or_default();
        wait_until(&format!("{name} is written"), || read().ends_with('\n'));
        read().trim().to_owned()
    }

    pub fn pid(&self, name: &str) -> i32 {
        self.read(name).parse().unwrap()
    }

    fn trail(&self, column: usize) -> Vec<String> {
        let trail = fs::read_to_string(self.file("trail")).unwrap();
        trail.lines().filter_map(|line| Some(line.split_whitespace().nth(column)?.to_owned())).collect()
    }

    /// How many copies have ever written to the trail.
    pub fn writers(&self) -> usize {
        self.trail(2).into_iter().collect::<std::collections::BTreeSet<_>>().len()
    }

    pub fn last_alive(&self) -> Option<Moment> {
        self.trail(3).iter().map(|nanos| Moment::after_boot(Duration::from_nanos(nanos.parse().unwrap()))).max()
    }

    pub fn assert_alive(&self) {
        let asked = now();
        wait_until("the copy writes again", || self.last_alive() > Some(asked));
    }

    pub async fn assert_dead_by(&self, moment: Moment) {
        tokio::time::sleep((moment + SLACK * 2).since(now())).await;
        let late = self.last_alive().unwrap().since(moment);
        assert!(late <= SLACK, "the copy still wrote {late:?} later");
    }

    pub async fn assert_silent(&self) {
        let before = self.last_alive();
        pause(100).await;
        assert_eq!(self.last_alive(), before, "a copy is writing");
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.tear_down();
    }
}

impl Node {
    pub fn tear_down(&mut self) {
        self.stop_agent();
        let Ok(run_dir) = RunDir::locate(self.dir.path(), Some(&self.memory.path().join("run"))) else { return };
        if std::thread::panicking() {
            eprintln!("{}", fs::read_to_string(run_dir.log()).unwrap_or_default());
        }
        for gate in run_dir.placements().unwrap().into_iter().flat_map(|id| run_dir.placement(id).gate()) {
            wait_until("the copies are dead", || gate.kill().unwrap() == tenure_watchdog::Found::Nothing);
        }
        if let Some(watchdog) = run_dir.watchdog().unwrap() {
            signal(watchdog, Signal::KILL);
            await_exit(watchdog);
        }
        for hierarchy in hierarchies() {
            let own = hierarchy.join(self.dir.path().file_name().unwrap());
            wait_until("the test's cgroups are removed", || remove_cgroups(&own) || std::thread::panicking());
        }
    }
}

pub fn hierarchies() -> Vec<PathBuf> {
    let top = PathBuf::from("/sys/fs/cgroup");
    let below = fs::read_dir(&top).unwrap().map(|entry| entry.unwrap().path());
    if top.join("cgroup.procs").exists() { vec![top] } else { below.collect() }
}

fn remove_cgroups(dir: &Path) -> bool {
    // Only cgroup v2 has this file, and only a failed test leaves anything to kill.
    let _ = File::options().write(true).open(dir.join("cgroup.kill")).and_then(|mut file| file.write_all(b"1"));
    let children = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    children.filter(|child| child.is_dir()).all(|child| remove_cgroups(&child))
        && (fs::remove_dir(dir).is_ok() || !dir.exists())
}

/// With its deadline this many milliseconds away.
pub fn armed(token: u64, term: u64, kill: u64) -> Armed {
    let [term_at, kill_at] = [term, kill].map(|millis| now() + Duration::from_millis(millis));
    Armed { slot: Slot(0), token: Token(token), deadline: Deadline { term_at, kill_at } }
}

pub async fn pause(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(10), work).await.expect("it finishes in time")
}

/// The letter that `ps` shows.
pub fn state(pid: i32) -> Option<char> {
    fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit(") ").next()?.chars().next()
}

pub fn await_exit(pid: i32) {
    wait_until("the process has exited", || matches!(state(pid), None | Some('Z')));
}

pub fn signal(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
    if signal == Signal::STOP {
        wait_until("the process has stopped", || state(pid) == Some('T'));
    }
}
