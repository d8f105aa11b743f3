//! A pid can pass to a stranger at any moment, so processes are signalled only through a pidfd, and only if they
//! were seen to be ours *after* it was opened.

use std::io;
use std::os::fd::OwnedFd;

use procfs::FromRead;
use procfs::process::Stat;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};

use crate::at;

/// What /proc says of a process that is gone, or hidden as another user's.
const UNSEEN: [Errno; 4] = [Errno::NOENT, Errno::SRCH, Errno::PERM, Errno::ACCESS];

/// One process, for good. Its descriptor becomes readable when it has exited.
#[derive(Debug)]
pub struct Process {
    pub(crate) pid: i32,
    fd: OwnedFd,
}

impl Process {
    /// `None` if there is no such process.
    pub fn pin(pid: i32) -> io::Result<Option<Self>> {
        let Some(id) = Pid::from_raw(pid) else {
            return Err(io::Error::other("a process is outside this pid namespace; run Tenure in the host's"));
        };
        match pidfd_open(id, PidfdFlags::empty()) {
            Ok(fd) => Ok(Some(Self { pid, fd })),
            // The last two: the number now belongs to a thread.
            Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => Ok(None),
            Err(error) => Err(io::Error::other(format!("pidfd_open (Linux 5.3 or later) failed: {error}"))),
        }
    }

    pub fn has_exited(&self) -> bool {
        poll(&mut [PollFd::new(&self.fd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    /// Its network namespace.
    pub fn network(&self) -> io::Result<std::fs::File> {
        let path = format!("/proc/{}/ns/net", self.pid);
        let namespace = std::fs::File::open(&path).map_err(at(path))?;
        if self.has_exited() { Err(io::Error::other("the process has exited")) } else { Ok(namespace) }
    }

    pub(crate) fn terminate(&self) -> io::Result<()> {
        self.signal(Signal::TERM)
    }

    pub fn kill(&self) -> io::Result<()> {
        self.signal(Signal::KILL)
    }

    fn signal(&self, signal: Signal) -> io::Result<()> {
        match pidfd_send_signal(&self.fd, signal) {
            Ok(()) | Err(Errno::SRCH) => Ok(()),
            Err(error) => Err(io::Error::other(format!("cannot signal process {}: {error}", self.pid))),
        }
    }
}

impl From<Process> for OwnedFd {
    fn from(process: Process) -> Self {
        process.fd
    }
}

/// Names a process in a file. Older processes sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Identity {
    started: u64,
    pub pid: i32,
}

impl Identity {
    /// Also gives the parent's pid. `None` if there is no such process to be seen.
    pub fn of(pid: i32) -> io::Result<Option<(Self, i32)>> {
        let path = format!("/proc/{pid}/stat");
        let text = match std::fs::read(&path) {
            Err(error) if Errno::from_io_error(&error).is_some_and(|errno| UNSEEN.contains(&errno)) => return Ok(None),
            text => text.map_err(at(path))?,
        };
        Ok(Stat::from_read(&*text).ok().map(|stat| (Self { started: stat.starttime, pid }, stat.ppid)))
    }

    /// `None` if it has exited.
    pub fn find(self) -> io::Result<Option<Process>> {
        let Some(process) = Process::pin(self.pid)? else { return Ok(None) };
        let is_same = Self::of(self.pid)?.is_some_and(|(present, _)| present == self);
        Ok((is_same && !process.has_exited()).then_some(process))
    }
}
