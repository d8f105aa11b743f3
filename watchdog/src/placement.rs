//! One placement's files in the run directory.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tenure_lease::{PlacementId, Token};

use crate::rules::{Armed, Record, Status, Verdict, judge};
use crate::tree::Tree;
use crate::{Annex, Cgroup, Gate, RunDir, at, files, format, now, unless_missing};

pub const LEASE_FILE: &str = "lease.json";
const GATE_LINK: &str = "gate";
const ANNEX_LINK: &str = "annex";
const NO_CGROUP: &str = "process-tree";
const STATUS: &str = "status";
const TERMINATED: &str = "terminated";

#[derive(Clone, Debug)]
pub struct Placement {
    pub id: PlacementId,
    dir: PathBuf,
    record: PathBuf,
}

impl Placement {
    pub(crate) fn new(run_dir: &RunDir, id: PlacementId) -> Self {
        let name = id.to_string();
        Self { id, dir: run_dir.placement_dirs().join(&name), record: run_dir.records().join(name) }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub(crate) fn load<T: DeserializeOwned>(&self, name: &str) -> io::Result<T> {
        format::load(&self.file(name))
    }

    pub(crate) fn store<T: Serialize>(&self, name: &str, content: &T) -> io::Result<()> {
        format::store(&self.file(name), &self.file(&format!("{name}.new")), content)
    }

    /// The gate of a placement that has no cgroup.
    pub fn tree(&self) -> Gate {
        Gate::Tree(Tree::of(&self.dir))
    }

    /// A link names the gate, and not the record, so that there is still something to kill when that is unreadable.
    pub fn gate(&self) -> io::Result<Gate> {
        let link = self.file(GATE_LINK);
        let target = fs::read_link(&link).map_err(at(link))?;
        if target == Path::new(NO_CGROUP) {
            return Ok(self.tree());
        }
        Ok(Gate::Cgroup(Cgroup::at(target, self.id)?.with(self.annex()?)))
    }

    /// Where the adopted container is, or was until it stopped.
    pub fn annex(&self) -> io::Result<Option<Annex>> {
        let link = self.file(ANNEX_LINK);
        unless_missing(fs::read_link(&link).map_err(at(link)))?.map(Annex::at).transpose()
    }

    /// From here on, whatever ends the placement's copy ends this container.
    pub fn set_annex(&self, annex: &Annex) -> io::Result<()> {
        self.drop_annex()?;
        let link = self.file(ANNEX_LINK);
        std::os::unix::fs::symlink(&annex.dir, &link).map_err(at(link))
    }

    /// Only once the container is gone for good.
    pub fn drop_annex(&self) -> io::Result<()> {
        files::remove(&self.file(ANNEX_LINK))
    }

    /// Hands a new placement to the watchdog, with nothing armed. Changes nothing if that was done before.
    pub fn enrol(&self, gate: &Gate) -> io::Result<()> {
        files::make_dir(&self.dir, 0o711)?;
        let link = self.file(GATE_LINK);
        if !link.is_symlink() {
            let target = gate.cgroup().map_or(Path::new(NO_CGROUP), Cgroup::dir);
            std::os::unix::fs::symlink(target, &link).map_err(at(link))?;
        }
        if self.record.try_exists().map_err(at(&self.record))? { Ok(()) } else { self.announce(&Record::default()) }
    }

    /// One that is missing or undecodable allows nothing.
    pub fn record(&self) -> io::Result<Record> {
        format::default_if_void(self.load_record())
    }

    pub(crate) fn load_record(&self) -> io::Result<Record> {
        format::load(&self.record)
    }

    /// Does not wake the watchdog, which looks again when the deadline that it knows has come.
    pub fn write_record(&self, record: &Record) -> io::Result<()> {
        format::store(&self.record, &self.file("record.new"), record)
    }

    /// Writes the record and wakes the watchdog, which listens for records being closed after writing.
    pub fn announce(&self, record: &Record) -> io::Result<()> {
        self.write_record(record)?;
        File::options().write(true).open(&self.record).map(drop).map_err(at(&self.record))
    }

    /// Makes the record unreadable, which ends its token. Unlike a write, this works in a full run directory.
    pub fn void_record(&self) -> io::Result<()> {
        File::create(&self.record).map(drop).map_err(at(&self.record))
    }

    pub fn status(&self) -> io::Result<Status> {
        format::default_if_void(self.load(STATUS))
    }

    pub(crate) fn write_status(&self, status: &Status) -> io::Result<()> {
        self.store(STATUS, status)
    }

    pub fn verdict(&self) -> io::Result<Verdict> {
        Ok(judge(&self.record()?, &self.status()?, now()))
    }

    /// The holding, if the watchdog has opened the gate for `token` and that has not ended.
    pub fn admitted(&self, token: Token) -> io::Result<Option<Armed>> {
        let status = self.status()?;
        Ok(match judge(&self.record()?, &status, now()) {
            Verdict::Run(holding) if holding.token == token && status.opened == Some(token) => Some(holding),
            _ => None,
        })
    }

    /// Containers mount this directory, so none can start while it is missing.
    pub fn lease_dir(&self) -> PathBuf {
        self.file("lease")
    }

    pub fn make_lease_dir(&self) -> io::Result<()> {
        files::make_dir(&self.lease_dir(), 0o755)
    }

    pub fn write_lease(&self, holding: &Armed) -> io::Result<()> {
        let lease = format!("{{\"slot\":{},\"token\":{}}}\n", holding.slot, holding.token);
        let draft = self.file("lease.new");
        self.make_lease_dir()?;
        files::remove(&draft)?;
        files::replace(&self.lease_dir().join(LEASE_FILE), &draft, lease.as_bytes(), 0o444)
    }

    pub fn remove_lease_dir(&self) -> io::Result<()> {
        files::remove_all(&self.lease_dir())
    }

    /// Sends the main process SIGTERM, once: agent and watchdog both get here, and many programs take a second
    /// one as the order to skip their clean-up.
    pub fn terminate(&self, gate: &Gate) -> io::Result<()> {
        let Some(main) = self.main_process(gate)? else { return Ok(()) };
        match File::create_new(self.file(TERMINATED)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            _ => main.terminate(),
        }
    }

    /// Lets the next copy have its own SIGTERM.
    pub fn forget_termination(&self) -> io::Result<()> {
        files::remove(&self.file(TERMINATED))
    }

    /// The lease directory goes first: from then on no container starts, gate or no gate.
    pub fn remove(&self, gate: &Gate) -> io::Result<()> {
        self.remove_lease_dir()?;
        files::remove(&self.record)?;
        files::remove_all(&self.dir)?;
        gate.cgroup().map_or(Ok(()), Cgroup::remove)
    }
}
