//! The cgroup hierarchies of this host: one for v2, one per controller for v1, or a mixture.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::files;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Mount {
    pub dir: PathBuf,
    pub is_v2: bool,
    options: Vec<String>,
}

pub(super) fn all() -> io::Result<&'static [Mount]> {
    static KNOWN: OnceLock<Vec<Mount>> = OnceLock::new();
    if let Some(mounts) = KNOWN.get() {
        return Ok(mounts);
    }
    let table = procfs::process::Process::myself().and_then(|me| me.mountinfo()).map_err(io::Error::other)?;
    // Elsewhere are only containers' views of the same hierarchies.
    let usual = table.into_iter().filter(|mount| mount.mount_point.starts_with("/sys/fs/cgroup"));
    let mounts = usual.filter(|mount| mount.fs_type.starts_with("cgroup")).map(|mount| Mount {
        is_v2: mount.fs_type == "cgroup2",
        dir: mount.mount_point,
        options: mount.super_options.into_keys().collect(),
    });
    Ok(KNOWN.get_or_init(|| mounts.collect()))
}

/// A gate is closed by `pids.max`, so gates are in the hierarchy that has that controller.
pub(super) fn for_gates() -> io::Result<&'static Mount> {
    let mount = all()?.iter().find(|mount| mount.limits_pids());
    mount.ok_or_else(|| io::Error::other("no cgroup hierarchy with the pids controller is mounted"))
}

fn lists_pids(file: &Path) -> io::Result<bool> {
    Ok(files::read(file)?.split_whitespace().any(|controller| controller == "pids"))
}

impl Mount {
    pub fn has_v1(&self, controller: &str) -> bool {
        !self.is_v2 && self.options.iter().any(|option| option == controller)
    }

    pub fn limits_pids(&self) -> bool {
        self.has_v1("pids") || lists_pids(&self.dir.join("cgroup.controllers")).unwrap_or(false)
    }

    /// False for the top of a container's own view, which the kernel does not treat as a root.
    pub fn is_true_root(&self, dir: &Path) -> bool {
        if self.is_v2 { !dir.join("cgroup.type").exists() } else { dir.join("release_agent").exists() }
    }

    /// The path of `dir` from the top of this hierarchy.
    pub fn within<'a>(&self, dir: &'a Path) -> &'a Path {
        dir.strip_prefix(&self.dir).unwrap_or(dir)
    }

    /// Makes a cgroup, and its ancestors, with the pids controller.
    pub fn make(&self, dir: &Path) -> io::Result<()> {
        let mut path = self.dir.clone();
        for name in self.within(dir) {
            let delegated = path.join("cgroup.subtree_control");
            if self.is_v2 && !lists_pids(&delegated)? {
                // The kernel would accept it, and then let no process into any cgroup below.
                if !self.is_true_root(&path) && !files::read(&path.join("cgroup.procs"))?.is_empty() {
                    let path = path.display();
                    return Err(io::Error::other(format!("{path} holds processes, so it cannot hold gates too")));
                }
                files::set(&delegated, "+pids")?;
            }
            path.push(name);
            files::make_dir(&path, 0o755)?;
        }
        Ok(())
    }
}
