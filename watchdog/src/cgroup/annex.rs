//! The cgroup of a container that Docker started before Tenure knew of it.

use std::io;
use std::path::{Component, Path, PathBuf};

use super::mounts;
use crate::files;

const ID_LENGTH: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Annex {
    pub(crate) dir: PathBuf,
    pub container: String,
}

/// Docker names a container's cgroup by its id, and systemd names it `docker-ID.scope`.
fn container_of(dir: &Path) -> Option<&str> {
    let name = dir.file_name()?.to_str()?;
    let id = name.strip_prefix("docker-").and_then(|name| name.strip_suffix(".scope")).unwrap_or(name);
    (id.len() == ID_LENGTH && id.chars().all(|c| c.is_ascii_hexdigit())).then_some(id)
}

impl Annex {
    /// All in it will be killed, so this accepts only a cgroup that is named after one container.
    pub(crate) fn at(dir: PathBuf) -> io::Result<Self> {
        let is_plain = dir.components().all(|part| matches!(part, Component::RootDir | Component::Normal(_)));
        let is_cgroup = is_plain && dir.starts_with(&mounts::for_gates()?.dir);
        match container_of(&dir).filter(|_| is_cgroup).map(str::to_owned) {
            Some(container) => Ok(Self { dir, container }),
            None => Err(io::Error::other(format!("{} is not the cgroup of a container", dir.display()))),
        }
    }

    /// By the kernel's word on where the container's process `pid` is.
    pub fn of(container: &str, pid: i64) -> io::Result<Self> {
        if files::read(Path::new("/proc/self/cgroup"))?.contains(container) {
            return Err(io::Error::other("the agent itself runs in it"));
        }
        let (mount, table) = (mounts::for_gates()?, files::read(Path::new(&format!("/proc/{pid}/cgroup")))?);
        let path = table.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            let is_ours =
                if mount.is_v2 { controllers.is_empty() } else { controllers.split(',').any(|it| it == "pids") };
            is_ours.then(|| mount.dir.join(path))
        });
        let top =
            path.iter().flat_map(|path| path.ancestors()).filter(|dir| container_of(dir) == Some(container)).last();
        Self::at(top.ok_or_else(|| io::Error::other("it has no cgroup of its own for the watchdog to empty"))?.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_cgroup_that_is_named_after_a_container_can_be_an_annex() {
        let (id, top) = ("0f".repeat(32), &mounts::for_gates().unwrap().dir);
        for name in [format!("docker/{id}"), format!("system.slice/docker-{id}.scope")] {
            assert_eq!(Annex::at(top.join(name)).unwrap().container, id);
        }
        for name in ["".into(), "docker".into(), format!("docker/{id}/.."), format!("../{id}"), format!("/tmp/{id}")] {
            assert!(Annex::at(top.join::<&String>(&name)).is_err(), "{name}");
        }
    }
}
