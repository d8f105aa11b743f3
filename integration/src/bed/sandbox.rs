//! One bed's share of the machine: a directory and a cgroup, under a name that no other bed has.
//!
//! Namespaces, mounts and links live only as long as the processes in that cgroup, so there is nothing else to clean.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, process, thread};

use super::cgroup::{Cgroup, unless_gone};
use super::wait::now;

const PREFIX: &str = "tenure-bed-";
const STORY: &str = "story.log";

pub(super) struct Sandbox {
    pub dir: PathBuf,
    pub cgroup: Cgroup,
}

impl Sandbox {
    pub fn new() -> Self {
        assert!(
            rustix::process::geteuid().is_root(),
            "the test bed makes namespaces and cgroups, which needs root; `make test` runs it through sudo"
        );
        sweep();
        let prefix = format!("{PREFIX}{}-", process::id());
        let dir = tempfile::Builder::new().prefix(&prefix).tempdir().expect("a temporary directory").keep();
        let sandbox = Self::named(&dir.file_name().expect("it has a name").to_string_lossy());
        sandbox.cgroup.create();
        sandbox
    }

    fn named(name: &str) -> Self {
        Self { dir: env::temp_dir().join(name), cgroup: Cgroup::top_level(name) }
    }

    /// Records a step with both clocks, so that it can be found in the agents' logs and in the trail.
    pub fn note(&self, step: &str) {
        let mut story = File::options().create(true).append(true).open(self.story()).expect("the story opens");
        writeln!(story, "{:.3} {:.3?} {step}", jiff::Timestamp::now(), now().uptime()).expect("the story is written");
    }

    pub fn story(&self) -> PathBuf {
        self.dir.join(STORY)
    }

    fn clean(&self, keep_evidence: bool) -> io::Result<()> {
        self.cgroup.destroy()?;
        if keep_evidence { Ok(()) } else { unless_gone(fs::remove_dir_all(&self.dir)) }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        match self.clean(thread::panicking()) {
            Ok(()) => {}
            Err(cause) if thread::panicking() => eprintln!("cannot clean up {}: {cause}", self.dir.display()),
            Err(cause) => panic!("cannot clean up {}: {cause}", self.dir.display()),
        }
    }
}

/// Drops the sandboxes of tests that were killed before they could.
fn sweep() {
    for name in Cgroup::top_level_names() {
        let owner = name.strip_prefix(PREFIX).and_then(|rest| rest.split_once('-')?.0.parse::<u32>().ok());
        if owner.is_some_and(|pid| !Path::new(&format!("/proc/{pid}")).exists()) {
            drop(Sandbox::named(&name));
        }
    }
}
