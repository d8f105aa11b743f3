//! Where one node's gates are made.
//!
//! They are always named as systemd names nested slices (`/a.slice/a-b.slice`). The same path then serves both of
//! Docker's cgroup drivers, so a gate can be made while dockerd is too hung to say which it has.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::Access;
use tenure_lease::PlacementId;

use super::mounts::{self, Mount};
use super::{Cgroup, door_suffix, latch_suffix, shelter};
use crate::{at, files};

#[derive(Clone, Debug)]
pub struct NodeCgroup {
    mount: &'static Mount,
    dir: PathBuf,
    stem: String,
}

impl NodeCgroup {
    pub const DEFAULT_PARENT: &str = "/tenure.slice";

    /// The cgroup of the node with the fingerprint `node`, beneath `parent`. Changes nothing.
    ///
    /// Only what is inside it is ever killed, so nodes may share a parent with each other and with anything else.
    pub fn locate(parent: &str, node: u64) -> io::Result<Self> {
        let is_plain = |name: &str| {
            !matches!(name, "" | "." | "..") && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@:".contains(c))
        };
        let Some(parent) = parent.strip_prefix('/').filter(|path| path.split('/').all(is_plain)) else {
            let cure = "write it like /tenure.slice: from the top, not the top itself, and without `..`";
            return Err(io::Error::other(format!("{parent:?} cannot be the cgroup for gates; {cure}")));
        };
        let mount = mounts::for_gates()?;
        let slice = parent.rsplit('/').next().and_then(|name| name.strip_suffix(".slice"));
        let stem = format!("{}-{node:016x}", slice.unwrap_or("tenure"));
        let name = format!("{stem}.slice");
        if files::read(Path::new("/proc/self/cgroup"))?.contains(&format!("/{parent}/{name}")) {
            return Err(io::Error::other(format!("the agent itself runs in /{parent}/{name}; start it elsewhere")));
        }
        let dir = mount.dir.join(parent).join(name);
        let existing = dir.ancestors().find(|dir| dir.exists()).unwrap_or(&dir);
        rustix::fs::access(existing, Access::WRITE_OK).map_err(at(existing))?;
        Ok(Self { mount, dir, stem })
    }

    /// Finds out, by trying, whether gates can be made.
    pub fn probe(&self) -> io::Result<()> {
        if self.dir.exists() {
            return Ok(());
        }
        self.mount.make(&self.dir)?;
        fs::remove_dir(&self.dir).map_err(at(&self.dir))
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The cgroup that this one was located beneath, in every hierarchy.
    pub fn parent_dirs(&self) -> io::Result<Vec<PathBuf>> {
        let parent = self.mount.within(self.dir.parent().unwrap_or(&self.dir));
        Ok(mounts::all()?.iter().map(|mount| mount.dir.join(parent)).collect())
    }

    /// Takes a watchdog out of the agent's cgroups. It must be a child that has not been waited for.
    pub fn shelter_watchdog(&self, pid: u32) -> io::Result<()> {
        shelter::enter(&self.mount.within(&self.dir).join(shelter::WATCHDOG), pid)
    }

    /// Whether a cgroup path means the same here as it does to dockerd.
    pub fn is_in_host_namespace(&self) -> bool {
        self.mount.is_true_root(&self.mount.dir)
    }

    pub fn suits_systemd(&self) -> io::Result<()> {
        docker_parent(self.mount.within(&self.dir), true).map(drop)
    }

    pub fn gate(&self, id: PlacementId) -> Cgroup {
        let named = |suffix| format!("{}{suffix}", self.stem);
        let door = self.dir.join(named(latch_suffix(id))).join(named(door_suffix(id)));
        Cgroup { mount: self.mount, door, annex: None }
    }

    pub fn placements(&self) -> io::Result<Vec<PlacementId>> {
        let id = |name: &String| name.strip_suffix(".slice")?.rsplit('-').next()?.parse().ok();
        Ok(files::names(&self.dir)?.iter().filter_map(id).collect())
    }
}

pub(super) fn docker_parent(path: &Path, systemd_driver: bool) -> io::Result<String> {
    if !systemd_driver {
        return Ok(format!("/{}", path.display()));
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let ancestors = name.match_indices('-').map(|(end, _)| format!("{}.slice", &name[..end]));
    if ancestors.chain([name.to_string()]).collect::<PathBuf>() == path {
        return Ok(name.into_owned());
    }
    Err(io::Error::other(
        "Docker uses the systemd cgroup driver, so --cgroup must be the path of a slice, such as /tenure.slice",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn systemd_gets_the_name_of_a_slice_only_if_it_would_put_it_at_that_path() {
        let nested = Path::new("a.slice/a-1f.slice/a-1f-g1n2.slice/a-1f-g1n2-gate.slice");
        assert_eq!(docker_parent(nested, true).unwrap(), "a-1f-g1n2-gate.slice");
        assert_eq!(docker_parent(nested, false).unwrap(), format!("/{}", nested.display()));
        for elsewhere in ["a/tenure-1f.slice", "a-b.slice/a-b-1f.slice", "x/a.slice/a-1f.slice"] {
            assert!(docker_parent(Path::new(elsewhere), true).is_err(), "{elsewhere}");
        }
    }
}
