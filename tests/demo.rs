//! `tenure demo` from start to end, and what it leaves on the machine.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Output, Stdio};

use rustix::process::{Pid, Signal, geteuid, kill_process, kill_process_group};
use tempfile::TempDir;
use tenure_integration::bed::{Outcome, built_program, wait_until};

const ROOT: u32 = 0;
const NOBODY: u32 = 65534;

/// Runs from its own copy of the programs, which `nobody` can reach, and which marks its processes.
struct Demo {
    programs: TempDir,
    process: Child,
    output: Option<BufReader<ChildStdout>>,
    /// Its files, run directories and cgroup.
    made: BTreeSet<PathBuf>,
}

impl Demo {
    fn start(user: u32, programs: &[&str]) -> Self {
        Self::start_with(user, programs, &[])
    }

    fn start_with(user: u32, programs: &[&str], options: &[&str]) -> Self {
        assert!(geteuid().is_root(), "these tests change user, which needs root; `make test` runs them through sudo");
        let dir = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir_in("/tmp").unwrap();
        Outcome::of(Command::new("install").args(programs.iter().copied().map(built_program)).arg(dir.path()))
            .succeeds();
        let mut command = Command::new(dir.path().join("tenure"));
        command.args(["demo", "--ttl", "2s"]).args(options).uid(user).gid(user).process_group(0);
        // Settings for the user's own node must not reach the demo's.
        command.env("TENURE_CGROUP", "not a cgroup").env("TMPDIR", dir.path().join("missing"));
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { programs: dir, output: process.stdout.take().map(BufReader::new), process, made: BTreeSet::new() }
    }

    /// Returns once the workload runs.
    fn under_way(user: u32) -> Self {
        let mut demo = Self::start(user, &["tenure", "tenure-watchdog"]);
        let mut lines = demo.output.as_mut().unwrap().lines().map(Result::unwrap);
        assert!(lines.any(|line| line.contains("held by a")), "{:?}", demo.finish());
        for process in processes_from(demo.programs.path()) {
            for variable in fs::read_to_string(process.join("environ")).unwrap_or_default().split('\0') {
                demo.made.extend(match variable.split_once('=') {
                    Some(("TENURE_DATA_DIR" | "TENURE_RUN_DIR", dir)) => Path::new(dir).parent().map(Path::to_owned),
                    Some(("TENURE_CGROUP", name)) => {
                        let places =
                            ["/sys/fs/cgroup", "/sys/fs/cgroup/pids"].map(|top| PathBuf::from(format!("{top}{name}")));
                        places.into_iter().find(|dir| dir.exists())
                    }
                    _ => None,
                });
            }
        }
        demo.made.retain(|path| path.to_string_lossy().contains("tenure-demo-"));
        assert_eq!(demo.made.len(), if user == ROOT { 3 } else { 2 }, "{:?}", demo.made);
        demo
    }

    fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    fn finish(&mut self) -> Output {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        self.output.iter_mut().for_each(|output| _ = output.read_to_end(&mut stdout).unwrap());
        self.process.stderr.take().unwrap().read_to_end(&mut stderr).unwrap();
        Output { status: self.process.wait().unwrap(), stdout, stderr }
    }

    /// Returns its exit code, and the rest of what it said.
    fn finish_cleanly(mut self) -> (Option<i32>, String) {
        let Output { status, stdout, stderr } = self.finish();
        let said = String::from_utf8([stdout, stderr].concat()).unwrap();
        let files = self.made.iter().filter(|path| path.exists()).cloned();
        let hierarchies = fs::read_dir("/sys/fs/cgroup").unwrap().map(|entry| entry.unwrap().path());
        let cgroups = hierarchies.flat_map(|top| self.made.iter().map(move |path| top.join(path.file_name().unwrap())));
        let cgroups = cgroups.filter(|dir| dir.exists());
        let left: Vec<_> = processes_from(self.programs.path()).chain(files).chain(cgroups).collect();
        assert!(left.is_empty(), "it left {left:?} after saying {said}");
        (status.code(), said)
    }
}

/// Their directories in /proc.
fn processes_from(programs: &Path) -> impl Iterator<Item = PathBuf> {
    let all = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path());
    all.filter(move |process| process.join("exe").read_link().is_ok_and(|program| program.starts_with(programs)))
}

fn shows_a_failover(user: u32) {
    let (code, said) = Demo::under_way(user).finish_cleanly();
    assert_eq!(code, Some(0), "{said}");
    assert!(["held by b", "lease_failover", "no overlap"].iter().all(|words| said.contains(words)), "{said}");
    let gap: f64 = said.split_once("a gap of ").unwrap().1.split(' ').next().unwrap().parse().unwrap();
    assert!(gap > 1.0, "the lease of 2 s was not waited out: {said}");
}

#[test]
fn the_demo_shows_a_failover_as_root() {
    shows_a_failover(ROOT);
}

#[test]
fn the_demo_shows_a_failover_without_root() {
    shows_a_failover(NOBODY);
}

#[test]
fn the_demo_cleans_up_after_a_signal() {
    for (user, signal) in [(ROOT, Signal::INT), (NOBODY, Signal::TERM)] {
        let demo = Demo::under_way(user);
        // To the whole group, as a terminal sends it.
        kill_process_group(demo.pid(), signal).unwrap();
        let (code, said) = demo.finish_cleanly();
        assert!(code == Some(1) && said.contains("interrupted"), "{code:?}: {said}");
    }
}

#[test]
fn the_demo_cleans_up_quietly_when_its_reader_leaves() {
    let mut demo = Demo::under_way(ROOT);
    demo.output = None;
    assert_eq!(demo.finish_cleanly(), (Some(0), String::new()));
}

#[test]
fn the_demo_names_a_missing_watchdog() {
    let (code, said) = Demo::start(ROOT, &["tenure"]).finish_cleanly();
    assert!(code == Some(1) && said.contains("tenure-watchdog is missing"), "{code:?}: {said}");
}

#[test]
fn a_killed_demo_leaves_no_agent_and_no_copy() {
    let mut demo = Demo::under_way(NOBODY);
    kill_process(demo.pid(), Signal::KILL).unwrap();
    demo.finish();

    let is_watchdog =
        |process: PathBuf| process.join("exe").read_link().is_ok_and(|exe| exe.ends_with("tenure-watchdog"));
    wait_until("only watchdogs are left", || processes_from(demo.programs.path()).all(is_watchdog));
    wait_until("they exit once the files are removed", || {
        demo.made.iter().for_each(|dir| _ = fs::remove_dir_all(dir));
        processes_from(demo.programs.path()).next().is_none()
    });
}

#[test]
fn the_demo_prints_its_pages_address_and_stays_if_asked_to() {
    let mut demo = Demo::start_with(NOBODY, &["tenure", "tenure-watchdog"], &["--stay"]);
    let mut lines = demo.output.as_mut().unwrap().lines().map(Result::unwrap);
    let address = lines.find(|line| line.contains("https://127.0.0.1:")).unwrap();
    assert!(lines.any(|line| line.contains("until Ctrl-C")));

    let (page, token) = address.trim().split_once("#token=").unwrap();
    let get = |url: &str| {
        let authorization = format!("Authorization: Bearer {token}");
        Outcome::of(Command::new("curl").args(["--insecure", "--noproxy", "*", "--fail", "-H", &authorization, url]))
            .succeeds()
    };
    assert!(get(page).contains("<title>Tenure"));
    assert!(get(&format!("{page}v1/policies/demo")).contains(r#""holderNodeId":"b""#));
    kill_process_group(demo.pid(), Signal::INT).unwrap();
    assert_eq!(demo.finish_cleanly().0, Some(0));
}
