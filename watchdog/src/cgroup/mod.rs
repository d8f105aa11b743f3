//! A gate made of cgroups. With `pids.max = 0` nothing in it can fork, so a container runtime fails to start there.
//!
//! One limit would not do:
//!
//! 1. The watchdog reads that a token is live, and is stopped before it opens the gate.
//! 2. The agent ends the token, closes the gate and releases the slot.
//! 3. The watchdog resumes and opens the gate, and a start that was stuck in dockerd goes through.
//!
//! So there are two in series. The inner cgroup is the *door*, which only the watchdog opens. Its parent is the
//! *latch*, which only the agent lifts, and which stays down in step 3.

mod annex;
mod mounts;
mod node;
mod shelter;

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use tenure_lease::PlacementId;

use crate::{Process, at, files, unless_missing};
pub use annex::Annex;
use mounts::Mount;
pub use node::NodeCgroup;
pub(crate) use shelter::remove_node;

const CLOSED: &str = "0";
const OPEN: &str = "max";
/// Well below the usual limit of 1,024 open files.
const PINNED_AT_ONCE: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cgroup {
    mount: &'static Mount,
    door: PathBuf,
    /// The cgroup of an adopted container, which has to stay where Docker made it. It is emptied, never closed.
    annex: Option<PathBuf>,
}

fn latch_suffix(id: PlacementId) -> String {
    format!("-{id}.slice")
}

pub(crate) const DOOR: &str = "-gate.slice";

fn door_suffix(id: PlacementId) -> String {
    format!("-{id}{DOOR}")
}

impl Cgroup {
    /// All in it will be killed, so this accepts only a cgroup that is named as the gate of `id`.
    pub fn at(door: PathBuf, id: PlacementId) -> io::Result<Self> {
        let is_plain = door.components().all(|part| matches!(part, Component::RootDir | Component::Normal(_)));
        let ends = |dir: &Path, suffix: String| dir.to_str().is_some_and(|dir| dir.ends_with(&suffix));
        let is_named = ends(&door, door_suffix(id)) && door.parent().is_some_and(|dir| ends(dir, latch_suffix(id)));
        match mounts::all()?.iter().find(|mount| door.starts_with(&mount.dir)) {
            Some(mount) if is_plain && is_named => Ok(Self { mount, door, annex: None }),
            _ => Err(io::Error::other(format!("{} is not the cgroup of a gate for {id}", door.display()))),
        }
    }

    pub(crate) fn with(self, annex: Option<Annex>) -> Self {
        Self { annex: annex.map(|annex| annex.dir), ..self }
    }

    /// A run directory that is being removed can lose its link to the annex before that to the gate.
    pub(crate) fn or_annex_of(self, earlier: Option<&Self>) -> Self {
        let annex = self.annex.or_else(|| earlier?.annex.clone().filter(|dir| dir.exists()));
        Self { annex, ..self }
    }

    /// All of the copy is in or beneath these.
    fn tops(&self) -> impl Iterator<Item = &Path> {
        [self.dir()].into_iter().chain(self.annex.as_deref())
    }

    pub fn dir(&self) -> &Path {
        &self.door
    }

    fn latch(&self) -> &Path {
        self.door.parent().unwrap_or(&self.door)
    }

    /// From the top of the hierarchy.
    fn node(&self) -> &Path {
        self.mount.within(self.latch().parent().unwrap_or(&self.door))
    }

    /// What to give Docker as a container's cgroup parent.
    pub fn docker_parent(&self, systemd_driver: bool) -> io::Result<String> {
        node::docker_parent(self.mount.within(&self.door), systemd_driver)
    }

    /// Whether this changed anything. Makes the cgroup if it is missing, as it is after systemd has removed it.
    fn limit(&self, dir: &Path, limit: &str) -> io::Result<bool> {
        let file = dir.join("pids.max");
        match unless_missing(files::read(&file))? {
            Some(present) if present.trim() == limit => return Ok(false),
            Some(_) => {}
            None => self.mount.make(dir)?,
        }
        files::set(&file, limit).map(|()| true)
    }

    pub(crate) fn open_door(&self) -> io::Result<()> {
        self.limit(&self.door, OPEN).map(drop)
    }

    /// Whether it was open.
    pub(crate) fn close_door(&self) -> io::Result<bool> {
        self.limit(&self.door, CLOSED)
    }

    pub fn lift_latch(&self) -> io::Result<()> {
        self.limit(self.latch(), OPEN).map(drop)
    }

    /// Latch and door. Only for the agent.
    pub fn close(&self) -> io::Result<()> {
        self.limit(self.latch(), CLOSED).and(self.close_door()).map(drop)
    }

    /// A leaf, because in cgroup v2 the door can hold no process once a container has been beneath it.
    pub(crate) fn join(&self) -> io::Result<()> {
        let leaf = self.door.join("process");
        files::make_dir(&leaf, 0o755)?;
        files::set(&leaf.join("cgroup.procs"), "0")
    }

    /// Takes a keeper, and so the copy that it goes on to start, out of the agent's cgroups.
    pub(crate) fn join_keepers(&self) -> io::Result<()> {
        shelter::enter(&self.node().join(shelter::KEEPERS), std::process::id())
    }

    pub(crate) fn dirs(&self) -> io::Result<Vec<PathBuf>> {
        Ok(self.tops().map(subtree).collect::<io::Result<Vec<_>>>()?.concat())
    }

    fn pids(&self) -> io::Result<BTreeSet<i32>> {
        let mut pids = BTreeSet::new();
        for dir in self.dirs()? {
            let listed = match unless_missing(files::read(&dir.join("cgroup.procs"))) {
                // A threaded cgroup: its processes are listed further up.
                Err(error) if error.kind() == io::ErrorKind::Unsupported => None,
                listed => listed?,
            };
            pids.extend(listed.iter().flat_map(|text| text.lines()).filter_map(|line| line.parse::<i32>().ok()));
        }
        Ok(pids)
    }

    pub(crate) fn is_occupied(&self) -> io::Result<bool> {
        for top in self.tops() {
            let read = |name| unless_missing(files::read(&top.join(name)));
            let is_occupied = if self.mount.is_v2 {
                read("cgroup.events")?.is_some_and(|events| !events.contains("populated 0"))
            } else {
                // The count is quick to read, but includes zombies, which stay while their parent is stopped.
                read("pids.current")?.is_none_or(|count| count.trim() != "0") && !self.pids()?.is_empty()
            };
            if is_occupied {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(crate) fn visit(&self, each: &mut dyn FnMut(Process)) -> io::Result<()> {
        for batch in Vec::from_iter(self.pids()?).chunks(PINNED_AT_ONCE) {
            let pinned: Vec<_> = batch.iter().map(|pid| Process::pin(*pid)).collect::<io::Result<_>>()?;
            let still_inside = self.pids()?;
            pinned.into_iter().flatten().filter(|process| still_inside.contains(&process.pid)).for_each(&mut *each);
        }
        Ok(())
    }

    pub(crate) fn kill_at_once(&self) -> io::Result<()> {
        self.tops().try_for_each(|top| files::set(&top.join("cgroup.kill"), "1"))
    }

    /// In cgroup v1 a frozen process (`docker pause`) does not act on SIGKILL.
    pub(crate) fn thaw(&self) -> io::Result<()> {
        let Some(freezer) = mounts::all()?.iter().find(|mount| mount.has_v1("freezer")) else { return Ok(()) };
        let tops = [self.latch()].into_iter().chain(self.annex.as_deref());
        let dirs =
            tops.map(|top| subtree(&freezer.dir.join(self.mount.within(top)))).collect::<io::Result<Vec<_>>>()?;
        for dir in dirs.concat() {
            let state = dir.join("freezer.state");
            if unless_missing(files::read(&state))?.is_some_and(|state| state.trim() != "THAWED") {
                unless_missing(files::set(&state, "THAWED"))?;
            }
        }
        Ok(())
    }

    /// From every hierarchy: a container runtime makes its parent cgroup in all of them.
    pub(crate) fn remove(&self) -> io::Result<()> {
        for mount in mounts::all()? {
            for dir in subtree(&mount.dir.join(self.mount.within(self.latch())))?.iter().rev() {
                unless_missing(fs::remove_dir(dir).map_err(at(dir)))?;
            }
        }
        Ok(())
    }
}

/// Parents before their children. Empty if `top` is missing.
fn subtree(top: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut found, mut unread) = (Vec::new(), vec![top.to_owned()]);
    while let Some(dir) = unread.pop() {
        let Some(entries) = unless_missing(fs::read_dir(&dir).map_err(at(&dir)))? else { continue };
        for entry in entries {
            let Some(entry) = unless_missing(entry.map_err(at(&dir)))? else { break };
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                unread.push(entry.path());
            }
        }
        found.push(dir);
    }
    Ok(found)
}
