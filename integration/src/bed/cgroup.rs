//! A subtree of cgroups, as the one handle on everything that a test host has started.
//!
//! Freezing and killing go through cgroup v2, which is also mounted beside v1 on hybrid machines. Docker and Tenure
//! make the same paths in the v1 hierarchies, so removal covers those too.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{fs, io};

use rustix::process::Pid;

use super::wait::{poll, wait_until};

const MOUNTS: &str = "/sys/fs/cgroup";

static UNIFIED: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut places = [PathBuf::from(MOUNTS), Path::new(MOUNTS).join("unified")].into_iter();
    places.find(|place| place.join("cgroup.controllers").exists()).expect("the test bed needs cgroup v2 mounted")
});

#[derive(Clone, Debug)]
pub(super) struct Cgroup {
    below_root: PathBuf,
}

impl Cgroup {
    pub fn top_level(name: &str) -> Self {
        assert!(!name.is_empty(), "the root cgroup is not the bed's");
        Self { below_root: name.into() }
    }

    pub fn top_level_names() -> Vec<String> {
        subdirectories(&UNIFIED).iter().filter_map(|dir| Some(dir.file_name()?.to_str()?.to_owned())).collect()
    }

    pub fn child(&self, name: &str) -> Self {
        Self { below_root: self.below_root.join(name) }
    }

    /// As Docker and Tenure take it.
    pub fn path(&self) -> String {
        format!("/{}", self.below_root.display())
    }

    fn dir(&self) -> PathBuf {
        UNIFIED.join(&self.below_root)
    }

    pub fn create(&self) {
        let dir = self.dir();
        fs::create_dir_all(&dir).unwrap_or_else(|cause| panic!("cannot make {}: {cause}", dir.display()));
        assert!(dir.join("cgroup.kill").exists(), "the test bed needs Linux 5.14 or later, for cgroup.kill");
    }

    /// Arguments added to this are a program that is in the cgroup from its first instruction.
    pub fn launcher(&self) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", r#"echo $$ > "$0" && exec "$@""#]).arg(self.dir().join("cgroup.procs"));
        command
    }

    pub fn processes(&self) -> Vec<Pid> {
        let lists = deepest_first(&self.dir()).into_iter().flat_map(|dir| fs::read_to_string(dir.join("cgroup.procs")));
        lists.collect::<String>().lines().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
    }

    pub fn set_frozen(&self, frozen: bool) {
        let state = u8::from(frozen);
        fs::write(self.dir().join("cgroup.freeze"), state.to_string()).expect("the cgroup can be frozen");
        wait_until("the freezer has done its work", || self.reports(&format!("frozen {state}")));
    }

    fn reports(&self, event: &str) -> bool {
        fs::read_to_string(self.dir().join("cgroup.events")).is_ok_and(|events| events.contains(event))
    }

    /// Kills everything in the subtree at once, and removes it from every hierarchy.
    pub fn destroy(&self) -> io::Result<()> {
        let mut outcome = Ok(());
        poll(|| {
            outcome = self.try_destroy();
            outcome.as_ref().ok().copied()
        });
        outcome
    }

    fn try_destroy(&self) -> io::Result<()> {
        unless_gone(fs::write(self.dir().join("cgroup.kill"), "1"))?;
        // A task frozen by v1 dies only when thawed.
        for dir in deepest_first(&Path::new(MOUNTS).join("freezer").join(&self.below_root)) {
            unless_gone(fs::write(dir.join("freezer.state"), "THAWED"))?;
        }
        if self.reports("populated 1") {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        let mut hierarchies = if *UNIFIED == Path::new(MOUNTS) { Vec::new() } else { subdirectories(MOUNTS.as_ref()) };
        // The v2 cgroup goes last, because it is how a later run finds what is left.
        hierarchies.retain(|hierarchy| *hierarchy != *UNIFIED);
        hierarchies.push(UNIFIED.clone());
        let mut dirs = hierarchies.iter().flat_map(|hierarchy| deepest_first(&hierarchy.join(&self.below_root)));
        dirs.try_for_each(|dir| unless_gone(fs::remove_dir(dir)))
    }
}

pub(super) fn unless_gone(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|cause| if cause.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(cause) })
}

fn subdirectories(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()).collect()
}

fn deepest_first(dir: &Path) -> Vec<PathBuf> {
    let mut dirs: Vec<PathBuf> = subdirectories(dir).iter().flat_map(|child| deepest_first(child)).collect();
    dirs.push(dir.to_owned());
    dirs
}
