//! Finding all of a copy's processes when there is no cgroup to put them in.
//!
//! Ancestry is lost when a parent or subreaper dies, a session by `setsid`, and a mark in the environment by
//! `env -i`. A resource limit is inherited through all of these, and anyone can read it in /proc. So a copy is
//! marked with a hard `RLIMIT_LOCKS` of its own, a limit that Linux has not enforced since 2.4.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};

use crate::{Process, files, fingerprint};

const MOST_LISTINGS: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tree {
    mark: u64,
}

enum Seen {
    Member(Process),
    Stranger,
    /// It may have left a child that the listing did not show.
    Gone,
}

impl Tree {
    pub(crate) fn of(placement_dir: &Path) -> Self {
        // Far above any limit that a person would set, and below "unlimited".
        Self { mark: fingerprint(&[placement_dir.as_os_str().as_bytes()]) >> 2 | 1 << 62 }
    }

    pub(crate) fn marks_this_process() -> bool {
        getrlimit(Resource::Locks).maximum.is_some_and(|limit| limit >> 62 == 1)
    }

    pub(crate) fn join(&self) -> io::Result<()> {
        // A setuid descendant could become a process that we may not kill.
        rustix::thread::set_no_new_privs(true)?;
        setrlimit(Resource::Locks, Rlimit { current: Some(self.mark), maximum: Some(self.mark) }).map_err(|error| {
            io::Error::other(format!("cannot mark the copy ({error}); start the agent with `ulimit -x unlimited`"))
        })
    }

    /// `None` if there is no such process.
    pub(crate) fn marks(&self, pid: i32) -> io::Result<Option<bool>> {
        let mut limits = String::with_capacity(2048);
        match File::open(format!("/proc/{pid}/limits")).and_then(|file| file.take(2048).read_to_string(&mut limits)) {
            Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::NOENT | Errno::SRCH)) => Ok(None),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(Some(false)),
            Err(error) => Err(error),
            Ok(_) => {
                let line = limits.lines().find_map(|line| line.strip_prefix("Max file locks"));
                Ok(line.and_then(|line| line.split_whitespace().nth(1)).map(|hard| hard.parse() == Ok(self.mark)))
            }
        }
    }

    fn examine(&self, pid: i32, user: u32) -> io::Result<Seen> {
        // Much quicker than reading limits, and only root's copies can be another user's.
        if user != 0 && fs::metadata(format!("/proc/{pid}")).is_ok_and(|dir| dir.uid() != user) {
            return Ok(Seen::Stranger);
        }
        if self.marks(pid)? == Some(false) {
            return Ok(Seen::Stranger);
        }
        Ok(match Process::pin(pid)? {
            Some(process) if self.marks(pid)? == Some(true) && !process.has_exited() => Seen::Member(process),
            _ => Seen::Gone,
        })
    }

    /// Visits none only if there was a moment with none, after which there can be no more.
    pub(crate) fn visit(&self, each: &mut dyn FnMut(Process)) -> io::Result<()> {
        let user = geteuid().as_raw();
        let mut examined = HashSet::new();
        for _ in 0..MOST_LISTINGS {
            let (mut found, mut missed) = (false, false);
            // Newest first: those are the likeliest to be the copy's.
            let listing = files::names(Path::new("/proc"))?;
            for pid in listing.iter().rev().filter_map(|name| name.parse().ok()).filter(|pid| examined.insert(*pid)) {
                match self.examine(pid, user)? {
                    Seen::Member(process) => {
                        found = true;
                        each(process);
                    }
                    Seen::Gone => missed = true,
                    Seen::Stranger => {}
                }
            }
            if found || !missed {
                return Ok(());
            }
        }
        Err(io::Error::other("processes come and go too quickly to tell whether any belongs to the copy"))
    }
}
