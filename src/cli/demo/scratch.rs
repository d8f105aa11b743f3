//! All that the demo leaves on the machine while it runs, and getting rid of it.
//!
//! Watchdogs and copies are built to outlive their agents, so killing the agents is not enough. The demo adopts
//! their orphans and removes the run directories, at which each watchdog kills what it guards and exits. When the
//! demo has no child left, nothing of it runs.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rustix::io::Errno;
use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};
use tempfile::TempDir;
use tenure_watchdog::{NodeCgroup, at, unless_missing};

const PATIENCE: Duration = Duration::from_secs(15);

pub struct Scratch {
    files: TempDir,
    memory: TempDir,
    /// As `--cgroup` takes it, and its directories. `None` for a user who may not make one.
    cgroup: Option<(String, Vec<PathBuf>)>,
}

impl Scratch {
    pub fn create() -> anyhow::Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        let private_in = |parent| {
            let made = tempfile::Builder::new()
                .prefix("tenure-demo-")
                .permissions(Permissions::from_mode(0o700))
                .tempdir_in(parent);
            made.with_context(|| format!("the demo needs to write in {parent}"))
        };
        // Not in TMPDIR, which may be too long a path for a socket.
        let (files, memory) = (private_in("/tmp")?, private_in("/dev/shm")?);
        let name = format!("/{}", files.path().file_name().unwrap_or_default().display());
        let usable = NodeCgroup::locate(&name, 0).ok().filter(|cgroup| cgroup.probe().is_ok());
        let cgroup = usable.map(|cgroup| cgroup.parent_dirs()).transpose()?.map(|dirs| (name, dirs));
        Ok(Self { files, memory, cgroup })
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.files.path().join(name)
    }

    pub fn run_dir(&self, node: &str) -> PathBuf {
        self.memory.path().join(node)
    }

    pub fn cgroup(&self) -> Option<&str> {
        self.cgroup.as_ref().map(|(name, _)| name.as_str())
    }

    /// The agents must have been sent their SIGKILL.
    pub fn remove(self) -> anyhow::Result<()> {
        let started = Instant::now();
        while has_children()? {
            ensure!(started.elapsed() < PATIENCE, "some of the demo's processes would not end");
            // Again and again, since a watchdog that was just starting makes its directory anew.
            for run_dir in fs::read_dir(self.memory.path())? {
                _ = fs::remove_dir_all(run_dir?.path());
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        let mut cgroups = self.cgroup.iter().flat_map(|(_, dirs)| dirs);
        cgroups.try_for_each(|dir| remove_cgroup(dir)).context("cannot remove the demo's cgroup")?;
        self.memory.close().and(self.files.close()).context("cannot remove the demo's files")
    }
}

fn has_children() -> io::Result<bool> {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            Ok(None) => return Ok(true),
            Err(Errno::CHILD) => return Ok(false),
            Err(error) => return Err(error.into()),
        }
    }
}

fn remove_cgroup(dir: &Path) -> io::Result<()> {
    let Some(entries) = unless_missing(fs::read_dir(dir).map_err(at(dir)))? else { return Ok(()) };
    for entry in entries {
        let path = entry?.path();
        if path.is_dir() {
            remove_cgroup(&path)?;
        }
    }
    fs::remove_dir(dir).map_err(at(dir))
}
