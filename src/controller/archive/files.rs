//! The archive on disk: numbered files of JSON lines, of which only the last grows.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::ledger::{Ledger, Line};
use crate::daemon::write_private;

const CHECKPOINT: &str = "checkpoint.json";
pub const FILE_BYTES: u64 = 64 << 20;

/// Sums up all files before one, so that a start reads little, and those files can be moved away.
#[derive(Serialize, Deserialize)]
struct Checkpoint {
    file: u32,
    groups: Ledger,
}

/// The caller must hold the directory's lock. After an error, open it anew.
pub struct Files {
    dir: PathBuf,
    number: u32,
    file: File,
    length: u64,
    full_at: u64,
    pub ledger: Ledger,
}

fn path(dir: &Path, number: u32) -> PathBuf {
    dir.join(format!("events-{number:06}.jsonl"))
}

impl Files {
    pub fn open(dir: &Path, full_at: u64) -> anyhow::Result<Self> {
        let checkpoint = match fs::read(dir.join(CHECKPOINT)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Checkpoint { file: 1, groups: Ledger::default() }),
            read => read.map_err(anyhow::Error::from).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        let Checkpoint { file: mut number, groups: mut ledger } =
            checkpoint.with_context(|| format!("cannot read {}", dir.join(CHECKPOINT).display()))?;
        loop {
            let path = path(dir, number);
            let (file, length) =
                replay(&path, &mut ledger).with_context(|| format!("cannot read {}", path.display()))?;
            if !self::path(dir, number + 1).exists() {
                File::open(dir)?.sync_all()?;
                return Ok(Self { dir: dir.to_owned(), number, file, length, full_at, ledger });
            }
            number += 1;
        }
    }

    pub fn append(mut self, lines: &[Line]) -> anyhow::Result<Self> {
        let mut bytes = Vec::new();
        for line in lines {
            let start = bytes.len();
            serde_json::to_writer(&mut bytes, line)?;
            self.ledger.note(&bytes[start..])?;
            bytes.push(b'\n');
        }
        if let Err(error) = self.file.write_all(&bytes).and_then(|()| self.file.sync_data()) {
            // What failed to sync can still be read back, and would pass for archived.
            _ = self.file.set_len(self.length);
            return Err(error).with_context(|| format!("cannot write {}", path(&self.dir, self.number).display()));
        }
        self.length += bytes.len() as u64;
        if self.length < self.full_at {
            return Ok(self);
        }
        let checkpoint = Checkpoint { file: self.number + 1, groups: self.ledger };
        write_private(&self.dir, CHECKPOINT, &serde_json::to_vec(&checkpoint)?)?;
        Self::open(&self.dir, self.full_at)
    }
}

/// Cuts off a last line that has no end. Its event is fetched again.
fn replay(path: &Path, ledger: &mut Ledger) -> anyhow::Result<(File, u64)> {
    let file = File::options().read(true).append(true).create(true).mode(0o640).open(path)?;
    let (mut reader, mut line, mut length) = (BufReader::new(&file), Vec::new(), 0);
    for number in 1.. {
        line.clear();
        reader.read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            break;
        }
        let cure = "cut the file off before it, and what the cluster still has is archived again";
        ledger.note(&line).with_context(|| format!("line {number} is damaged; {cure}"))?;
        length += line.len() as u64;
    }
    if !line.is_empty() {
        tracing::warn!(file = %path.display(), bytes = line.len(), "cutting off a line that was half written");
        file.set_len(length)?;
    }
    file.sync_data()?;
    Ok((file, length))
}
