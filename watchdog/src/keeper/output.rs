//! The latest output of a placement's bare processes, kept for `tenure logs`.
//!
//! It is in two files that are only ever appended to, so a reader needs no lock. They share the run directory with
//! the deadlines, and must never be what fills it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use crate::{Placement, at, files, now, unless_missing};

const NEWER: &str = "output";
const OLDER: &str = "output.old";
const DRAFT: &str = "output.new";
const FILE_BYTES: u64 = 64 * 1024;
/// Once the run directory is half full.
const FILE_BYTES_WHEN_TIGHT: u64 = 4 * 1024;
const HEADER_BYTES: usize = 16;

#[derive(Default)]
pub struct Output {
    /// Changes when the count of bytes begins anew, as after a reboot.
    pub series: u64,
    /// How many bytes came before these.
    pub start: u64,
    pub bytes: Vec<u8>,
}

impl Output {
    fn decode(mut file: Vec<u8>) -> Option<Self> {
        let number = |at: usize| Some(u64::from_le_bytes(*file.get(at..)?.first_chunk()?));
        Some(Self { series: number(0)?, start: number(8)?, bytes: file.split_off(HEADER_BYTES) })
    }
}

/// Makes no file until there is output.
pub(super) struct Recorder {
    placement: Placement,
    file: Option<File>,
    is_in_a_line: bool,
}

impl Recorder {
    pub fn new(placement: Placement) -> Self {
        Self { placement, file: None, is_in_a_line: false }
    }

    /// What cannot be written is dropped: the copy must not wait.
    pub fn record(&mut self, bytes: &[u8]) {
        self.is_in_a_line = bytes.last() != Some(&b'\n');
        let _ = self.append(bytes);
    }

    fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let mut file = self.file.take().map_or_else(|| self.open(), Ok)?;
            let space = rustix::fs::fstatvfs(&file)?;
            let limit = if space.f_bavail < space.f_blocks / 2 { FILE_BYTES_WHEN_TIGHT } else { FILE_BYTES };
            let length = file.metadata()?.len();
            if length >= limit {
                let mut header = vec![0; HEADER_BYTES];
                file.read_exact_at(&mut header, 0)?;
                let Output { series, start, .. } = Output::decode(header).unwrap_or_default();
                self.begin_file(series, start + length - HEADER_BYTES as u64)?;
                continue;
            }
            let (fitting, rest) = bytes.split_at(bytes.len().min((limit - length) as usize));
            file.write_all(fitting)?;
            (self.file, bytes) = (Some(file), rest);
        }
        Ok(())
    }

    fn open(&self) -> io::Result<File> {
        let path = self.placement.file(NEWER);
        if !path.try_exists()? {
            self.begin_file(now().uptime().as_nanos() as u64, 0)?;
        }
        File::options().read(true).append(true).open(path)
    }

    fn begin_file(&self, series: u64, start: u64) -> io::Result<()> {
        let [draft, newer, older] = [DRAFT, NEWER, OLDER].map(|name| self.placement.file(name));
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all([series, start].map(u64::to_le_bytes).as_flattened())?;
        unless_missing(fs::rename(&newer, older))?;
        fs::rename(draft, newer)
    }
}

/// Only whole lines are shown, and the next run's must not continue this one's.
impl Drop for Recorder {
    fn drop(&mut self) {
        if self.is_in_a_line {
            self.record(b"\n");
        }
    }
}

impl Placement {
    pub fn output(&self) -> io::Result<Option<Output>> {
        let read = |name| {
            let path = self.file(name);
            io::Result::Ok(unless_missing(fs::read(&path).map_err(at(path)))?.and_then(Output::decode))
        };
        let (newer, older) = (read(NEWER)?, read(OLDER)?);
        Ok(match (older, newer) {
            (Some(mut older), Some(newer))
                if (older.series, older.start + older.bytes.len() as u64) == (newer.series, newer.start) =>
            {
                older.bytes.extend(newer.bytes);
                Some(older)
            }
            (older, newer) => newer.or(older),
        })
    }

    pub fn forget_output(&self) -> io::Result<()> {
        files::remove(&self.file(NEWER)).and(files::remove(&self.file(OLDER)))
    }
}
