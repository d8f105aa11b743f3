//! A service manager stops a service by killing all in its cgroup, which `setsid` does not leave. So what must
//! outlive the agent moves to a leaf of the node's own cgroup, in each hierarchy that such a manager goes by.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::mounts::{self, Mount};
use crate::{at, files, unless_missing};

pub(super) const KEEPERS: &str = "keepers";
pub(super) const WATCHDOG: &str = "tenure-watchdog";

/// cgroup v2, named hierarchies such as `name=systemd`, and the one that limits a service's tasks.
fn tracked() -> io::Result<impl Iterator<Item = &'static Mount>> {
    Ok(mounts::all()?.iter().filter(|mount| mount.is_v2 || mount.has_v1("name") || mount.has_v1("pids")))
}

/// Goes on after a failure, and returns the first.
fn try_all(steps: impl Iterator<Item = io::Result<()>>) -> io::Result<()> {
    Vec::from_iter(steps).into_iter().collect()
}

fn move_to(dir: &Path, pid: u32) -> io::Result<()> {
    files::set(&dir.join("cgroup.procs"), &pid.to_string())
}

/// Here and below, a cgroup is a path from the top of the hierarchies.
pub(super) fn enter(leaf: &Path, pid: u32) -> io::Result<()> {
    try_all(tracked()?.map(|mount| {
        let dir = mount.dir.join(leaf);
        if mount.limits_pids() { mount.make(&dir) } else { fs::create_dir_all(&dir).map_err(at(&dir)) }?;
        move_to(&dir, pid)
    }))
}

/// Takes this process out of the watchdog's leaf, if it is in one. Returns the node's cgroup.
fn leave() -> io::Result<Option<PathBuf>> {
    let (own, leaf) = (files::read(Path::new("/proc/self/cgroup"))?, format!("/{WATCHDOG}"));
    let nodes = own.lines().filter_map(|line| line.split_once(":/")?.1.strip_suffix(&leaf));
    let Some(node) = nodes.map(Path::new).find(|node| node.extension().is_some_and(|end| end == "slice")) else {
        return Ok(None);
    };
    for mount in tracked()?.filter(|mount| mount.dir.join(node).exists()) {
        // The nearest that takes it: in cgroup v2, one that hands down a controller does not.
        node.ancestors().skip(1).find(|above| move_to(&mount.dir.join(above), std::process::id()).is_ok());
    }
    Ok(Some(node.to_owned()))
}

/// For a watchdog about to exit: removes the cgroup of the node that `gate` belongs to, or else the one that it is
/// in itself. The kernel refuses while anything is left in it.
pub(crate) fn remove_node(gate: Option<&super::Cgroup>) -> io::Result<()> {
    let own = leave()?;
    let nodes = gate.map(super::Cgroup::node).into_iter().chain(own.as_deref());
    let mounts = mounts::all()?;
    let dirs = nodes.flat_map(|node| mounts.iter().map(move |mount| mount.dir.join(node)));
    let dirs = dirs.flat_map(|node| [node.join(KEEPERS), node.join(WATCHDOG), node]).filter(|dir| dir.exists());
    try_all(dirs.map(|dir| unless_missing(fs::remove_dir(&dir).map_err(at(&dir))).map(drop)))
}
