//! What wakes the watchdog: a moment on the boot clock, a record that the agent announced, or a stir in a gate.

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};
use tenure_lease::{Moment, PlacementId};

use crate::{at, unless_missing};

pub(crate) enum News {
    About(PlacementId),
    /// The kernel dropped events, so anything may have changed.
    Lost,
}

pub(crate) struct Waker {
    timer: OwnedFd,
    inotify: OwnedFd,
    gate_of_watch: HashMap<i32, PlacementId>,
    watches_of_gate: HashMap<PlacementId, Vec<i32>>,
}

impl Waker {
    pub fn new(records: &Path) -> io::Result<Self> {
        let timer = timerfd_create(TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC)?;
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map_err(|error| {
            io::Error::other(format!("cannot use inotify ({error}); raise fs.inotify.max_user_instances"))
        })?;
        // Not renames: those are renewals, and can wait until the old deadline.
        inotify::add_watch(&inotify, records, WatchFlags::CLOSE_WRITE | WatchFlags::DELETE).map_err(at(records))?;
        Ok(Self { timer, inotify, gate_of_watch: HashMap::new(), watches_of_gate: HashMap::new() })
    }

    /// Listens to just these cgroups of a gate: for a new child, a process moved in, or a limit reset.
    pub fn listen(&mut self, id: PlacementId, cgroups: &[PathBuf]) -> io::Result<()> {
        let add =
            |dir| inotify::add_watch(&self.inotify, dir, WatchFlags::CREATE | WatchFlags::MODIFY).map_err(at(dir));
        let added: Vec<_> = cgroups.iter().map(|dir| unless_missing(add(dir))).collect();
        let watches: Vec<i32> = added.iter().flatten().flatten().copied().collect();
        for stale in self.watches_of_gate.remove(&id).into_iter().flatten().filter(|old| !watches.contains(old)) {
            self.gate_of_watch.remove(&stale);
            // Some kernels have dropped it already, with its cgroup.
            let _ = inotify::remove_watch(&self.inotify, stale);
        }
        if !watches.is_empty() {
            self.gate_of_watch.extend(watches.iter().map(|watch| (*watch, id)));
            self.watches_of_gate.insert(id, watches);
        }
        added.into_iter().try_for_each(|added| added.map(drop))
    }

    /// Sleeps until there is news, or `until`.
    pub fn wait(&self, until: Moment) -> io::Result<Vec<News>> {
        // Zero would switch the timer off.
        let it_value = until.uptime().max(Duration::from_nanos(1)).try_into().map_err(io::Error::other)?;
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &setting)?;
        match poll(&mut [&self.timer, &self.inotify].map(|fd| PollFd::new(fd, PollFlags::IN)), None) {
            Ok(_) | Err(Errno::INTR) => self.read_news(),
            Err(error) => Err(error.into()),
        }
    }

    /// One buffer at most, so that a flood of events cannot keep a deadline waiting.
    fn read_news(&self) -> io::Result<Vec<News>> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut news = Vec::new();
        loop {
            let event = match events.next() {
                Err(Errno::AGAIN | Errno::INTR) => return Ok(news),
                event => event?,
            };
            let name = event.file_name().and_then(|name| name.to_str().ok()).unwrap_or_default();
            match self.gate_of_watch.get(&event.wd()) {
                _ if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => news.push(News::Lost),
                // The echo of our own kill.
                Some(_) if name == "cgroup.kill" => {}
                Some(id) => news.push(News::About(*id)),
                None => news.extend(name.parse().map(News::About)),
            }
            if events.is_buffer_empty() {
                return Ok(news);
            }
        }
    }
}
