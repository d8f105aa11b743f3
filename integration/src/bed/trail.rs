//! A file that copies write, with the judge that reads it.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tenure_lease::settings::RuntimeKind;

use super::PolicyFile;
use super::workload::TRAIL;
use crate::judge::{Judge, Verdict};

pub struct Trail {
    dir: PathBuf,
    file: File,
    judge: RefCell<Judge>,
}

impl Trail {
    /// Each policy needs a trail of its own, since the judge takes all copies in one for rivals.
    pub fn in_new_dir(dir: PathBuf) -> Self {
        fs::create_dir(&dir).expect("the trail's directory is made");
        let file = File::create_new(dir.join(TRAIL)).expect("the trail is made");
        Self { dir, file, judge: RefCell::default() }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn path(&self) -> PathBuf {
        self.dir.join(TRAIL)
    }

    /// A policy whose copies write here.
    pub fn policy(&self, runtime: RuntimeKind) -> PolicyFile {
        PolicyFile::new(&self.dir, runtime)
    }

    /// On all that the copies have written so far.
    pub fn verdict(&self) -> Verdict {
        self.read().expect("the trail is readable")
    }

    pub(super) fn read(&self) -> anyhow::Result<Verdict> {
        let mut judge = self.judge.borrow_mut();
        judge.read(&io::read_to_string(&self.file)?)?;
        Ok(judge.verdict())
    }

    /// Makes the workload on `node` fail its health checks, or pass them again.
    pub fn set_sick(&self, node: &str, is_sick: bool) {
        let file = self.dir.join(format!("sick-{node}"));
        if is_sick { fs::write(file, "") } else { fs::remove_file(file) }.expect("the trail's directory is writable");
    }
}
