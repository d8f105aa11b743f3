//! The directory that one agent and its watchdog share. It is in memory, so that a stalled or full disk delays
//! no renewal and no kill, and so that a reboot empties it.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use rustix::process::{Flock, FlockType, fcntl_getlk, geteuid};
use tenure_lease::{Moment, PlacementId};

use crate::{Placement, Process, at, files, fingerprint, now, unless_missing};

const TMPFS: u32 = 0x0102_1994;
const RAMFS: u32 = 0x8584_58f6;
const AGENT_LOCK: &str = "agent.lock";
const WATCHDOG_LOCK: &str = "watchdog.lock";
const TAKE_OVER_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct RunDir(pub(crate) PathBuf);

impl RunDir {
    /// Where the run directory of the node in `data_dir` is, if that is a fit place. Changes nothing.
    pub fn locate(data_dir: &Path, chosen: Option<&Path>) -> io::Result<Self> {
        let path = match chosen {
            Some(path) => std::path::absolute(path).map_err(at(path))?.components().collect(),
            None => default_path(&data_dir.canonicalize().map_err(at(data_dir))?)?,
        };
        let dir = Self(path);
        if !is_in_memory(&dir.0)? {
            return Err(dir.unfit("is not on a tmpfs, so a stalled disk could delay a kill"));
        }
        dir.check_private()?;
        Ok(dir)
    }

    pub fn create(&self) -> io::Result<()> {
        // A copy that runs as another user has to reach its lease file.
        let mode = if geteuid().is_root() { 0o711 } else { 0o700 };
        let missing: Vec<&Path> = self.0.ancestors().take_while(|dir| !dir.exists()).collect();
        missing.into_iter().rev().try_for_each(|dir| files::make_dir(dir, mode))?;
        self.check_private()?;
        let present = fs::metadata(&self.0).map_err(at(&self.0))?.mode();
        fs::set_permissions(&self.0, Permissions::from_mode(present | mode)).map_err(at(&self.0))?;
        files::make_dir(&self.records(), 0o700)?;
        files::make_dir(&self.placement_dirs(), mode)
    }

    /// Whoever can write here decides what the watchdog kills and spares.
    fn check_private(&self) -> io::Result<()> {
        match unless_missing(fs::symlink_metadata(&self.0).map_err(at(&self.0)))? {
            Some(found) if !found.is_dir() => Err(self.unfit("is not a directory")),
            Some(found) if found.uid() != geteuid().as_raw() => Err(self.unfit("belongs to another user")),
            Some(found) if found.mode() & 0o022 != 0 => Err(self.unfit("can be written by other users")),
            _ => Ok(()),
        }
    }

    fn unfit(&self, why: &str) -> io::Error {
        let path = self.0.display();
        io::Error::other(format!("the run directory {path} {why}; give --run-dir a private directory on a tmpfs"))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("watchdog.log")
    }

    pub(crate) fn records(&self) -> PathBuf {
        self.0.join("records")
    }

    pub(crate) fn placement_dirs(&self) -> PathBuf {
        self.0.join("placements")
    }

    pub fn placement(&self, id: PlacementId) -> Placement {
        Placement::new(self, id)
    }

    pub fn placements(&self) -> io::Result<Vec<PlacementId>> {
        Ok(files::names(&self.placement_dirs())?.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// The node that used this directory last. A wiped data directory can come back as another.
    pub fn owner(&self) -> io::Result<Option<String>> {
        unless_missing(files::read(&self.0.join("owner")))
    }

    pub fn set_owner(&self, node: &str) -> io::Result<()> {
        files::replace(&self.0.join("owner"), &self.0.join("owner.new"), node.as_bytes(), 0o600)
    }

    /// Tells the watchdog that there is an agent, for as long as the file stays open.
    pub fn lock_as_agent(&self) -> io::Result<File> {
        self.lock(AGENT_LOCK)?.ok_or_else(|| self.unfit("is in use by another agent"))
    }

    pub(crate) fn lock_as_watchdog(&self) -> io::Result<Pulse> {
        let taken = || io::Error::other(format!("another watchdog already guards {}", self.0.display()));
        self.lock(WATCHDOG_LOCK)?.map(Pulse).ok_or_else(taken)
    }

    /// Ends the watchdog that has the lock. That stops no copy, for the deadlines are in the records.
    pub(crate) fn take_over_as_watchdog(&self) -> io::Result<Pulse> {
        let began = now();
        while now().since(began) < TAKE_OVER_WITHIN {
            if let Some(lock) = self.lock(WATCHDOG_LOCK)? {
                return Ok(Pulse(lock));
            }
            if let Some(pid) = self.watchdog()?
                && let Some(other) = Process::pin(pid)?
                && self.watchdog()? == Some(pid)
            {
                other.kill()?;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        self.lock_as_watchdog()
    }

    // POSIX locks, because they can be asked about without being taken, and children do not inherit them.
    fn lock(&self, name: &str) -> io::Result<Option<File>> {
        let path = self.0.join(name);
        let file = files::open_private(&path)?;
        match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::AGAIN | Errno::ACCESS) => Ok(None),
            locked => locked.map(|()| Some(file)).map_err(at(path)),
        }
    }

    fn lock_holder(&self, name: &str) -> io::Result<Option<Flock>> {
        let path = self.0.join(name);
        let Some(file) = unless_missing(File::open(&path).map_err(at(&path)))? else { return Ok(None) };
        fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)).map_err(at(path))
    }

    pub(crate) fn has_agent(&self) -> io::Result<bool> {
        Ok(self.lock_holder(AGENT_LOCK)?.is_some())
    }

    /// The pid of the watchdog, running or stopped. 0 if it is outside this pid namespace.
    pub fn watchdog(&self) -> io::Result<Option<i32>> {
        Ok(self.lock_holder(WATCHDOG_LOCK)?.map(|lock| lock.pid.map_or(0, |pid| pid.as_raw_pid())))
    }

    pub fn last_sign_of_life(&self) -> Option<Moment> {
        let file = File::open(self.0.join(WATCHDOG_LOCK)).ok()?;
        let read = || {
            let mut nanos = [0; 8];
            file.read_exact_at(&mut nanos, 0).ok().map(|()| u64::from_le_bytes(nanos))
        };
        // It is written in place, so only two equal readings are surely whole.
        let nanos = (0..3).find_map(|_| read().filter(|first| read() == Some(*first)))?;
        Some(Moment::after_boot(Duration::from_nanos(nanos)))
    }
}

/// The watchdog's lock, which also carries its sign of life: written in place, it needs no free space.
pub(crate) struct Pulse(File);

impl Pulse {
    pub fn beat(&self) -> io::Result<()> {
        self.0.write_all_at(&(now().uptime().as_nanos() as u64).to_le_bytes(), 0)
    }

    pub fn is_removed(&self) -> bool {
        self.0.metadata().is_ok_and(|file| file.nlink() == 0)
    }
}

fn default_path(data_dir: &Path) -> io::Result<PathBuf> {
    let node = fingerprint(&[data_dir.as_os_str().as_bytes()]);
    // In containers and small VMs, /run is often part of the root disk.
    Ok(if geteuid().is_root() && is_in_memory(Path::new("/run/tenure"))? {
        format!("/run/tenure/{node:016x}").into()
    } else {
        format!("/dev/shm/tenure-{}-{node:016x}", geteuid().as_raw()).into()
    })
}

fn is_in_memory(path: &Path) -> io::Result<bool> {
    let existing = path.ancestors().find(|dir| dir.exists()).unwrap_or(path);
    Ok([TMPFS, RAMFS].contains(&(rustix::fs::statfs(existing).map_err(at(existing))?.f_type as u32)))
}
