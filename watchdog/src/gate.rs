//! The place where a copy's processes are, as the kernel sees it.

use std::collections::HashMap;
use std::io;

use tenure_lease::PlacementId;

use crate::cgroup::DOOR;
use crate::process::Identity;
use crate::tree::Tree;
use crate::{Cgroup, Process};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gate {
    Cgroup(Cgroup),
    /// The kernel cannot close this kind. It takes only processes, which check the records as they enter.
    Tree(Tree),
}

/// What a kill found. Only `Nothing` proves that the gate is empty: a signal takes time to act.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    Nothing,
    Processes,
}

impl Gate {
    /// Whether the calling process is in any node's gate.
    pub fn encloses_this_process() -> io::Result<bool> {
        let is_door = |name: &str| {
            name.strip_suffix(DOOR).and_then(|it| it.rsplit('-').next()?.parse::<PlacementId>().ok()).is_some()
        };
        Ok(Tree::marks_this_process() || std::fs::read_to_string("/proc/self/cgroup")?.split(['/', '\n']).any(is_door))
    }

    pub fn cgroup(&self) -> Option<&Cgroup> {
        match self {
            Self::Cgroup(cgroup) => Some(cgroup),
            Self::Tree(_) => None,
        }
    }

    /// Moves the calling process in, open or not.
    pub(crate) fn join(&self) -> io::Result<()> {
        match self {
            Self::Cgroup(cgroup) => cgroup.join(),
            Self::Tree(tree) => tree.join(),
        }
    }

    /// Goes on to the other processes when `each` fails for one.
    pub(crate) fn visit(&self, mut each: impl FnMut(Process) -> io::Result<()>) -> io::Result<Found> {
        let mut outcome = Ok(Found::Nothing);
        let mut note = |process| {
            let done = each(process);
            if outcome.is_ok() {
                outcome = done.map(|()| Found::Processes);
            }
        };
        match self {
            Self::Cgroup(cgroup) => cgroup.visit(&mut note),
            Self::Tree(tree) => tree.visit(&mut note),
        }?;
        outcome
    }

    pub fn is_occupied(&self) -> io::Result<bool> {
        match self {
            Self::Cgroup(cgroup) => cgroup.is_occupied(),
            Self::Tree(_) => Ok(self.visit(|_| Ok(()))? == Found::Processes),
        }
    }

    /// Sends everything SIGKILL. Repeat it until it finds nothing.
    pub fn kill(&self) -> io::Result<Found> {
        let kill_each = || self.visit(|process| process.kill());
        let Self::Cgroup(cgroup) = self else { return kill_each() };
        if !cgroup.is_occupied().unwrap_or(true) {
            return Ok(Found::Nothing);
        }
        // Only cgroup v2 has this, from Linux 5.14 on.
        if cgroup.kill_at_once().is_err() {
            let killed = kill_each();
            cgroup.thaw().and(killed)?;
        }
        Ok(Found::Processes)
    }

    /// The oldest process whose parent is outside. The others of that kind are orphans, or from `docker exec`.
    pub(crate) fn eldest(&self) -> io::Result<Option<Process>> {
        let mut members = HashMap::new();
        self.visit(|process| {
            members
                .extend(Identity::of(process.pid)?.filter(|_| !process.has_exited()).map(|seen| (process.pid, seen)));
            Ok(())
        })?;
        let roots = members.values().filter(|(_, parent)| !members.contains_key(parent));
        roots.map(|(identity, _)| *identity).min().map_or(Ok(None), Identity::find)
    }
}
