//! Which format a store's directory is in.
//!
//! Opening a database rewrites parts of it, so a version kept inside would be read too late to leave a newer
//! store untouched. The version is a line of text in a file of its own, read before anything else is.

mod format;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

pub use format::Format;

/// The format that this release reads and writes.
pub const CURRENT: u32 = 1;

const FILE: &str = "FORMAT";
const PREFIX: &str = "tenure store format ";
const MAX_BYTES: u64 = 64;

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("{0} has no {FILE} file, so it is not a complete Tenure store; check the path")]
    Missing(PathBuf),
    #[error("the {FILE} file in {0} is garbled; restore the directory, or remove this node and join it again")]
    Garbled(PathBuf),
    #[error("the store in {dir} has format {found}, but this release knows only up to {CURRENT}; run a newer Tenure")]
    Newer { dir: PathBuf, found: u32 },
    #[error("cannot read the {FILE} file in {dir}: {cause}")]
    Unreadable { dir: PathBuf, cause: io::Error },
}

/// Durably marks `dir` as a store in the current format. Call it last, so that half a store is never taken for one.
pub fn stamp(dir: &Path) -> io::Result<()> {
    let draft = dir.join(FILE).with_extension("new");
    let mut file = File::create(&draft)?;
    writeln!(file, "{PREFIX}{CURRENT}")?;
    file.sync_all()?;
    fs::rename(draft, dir.join(FILE))?;
    File::open(dir)?.sync_all()
}

/// Accepts only a store in the current format. Changes nothing.
pub fn check(dir: &Path) -> Result<(), FormatError> {
    let mut text = Vec::new();
    let read = File::open(dir.join(FILE)).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut text));
    let dir = dir.to_owned();
    match (read, parse(&text)) {
        (Err(cause), _) if cause.kind() == io::ErrorKind::NotFound => Err(FormatError::Missing(dir)),
        (Err(cause), _) => Err(FormatError::Unreadable { dir, cause }),
        (Ok(_), Some(CURRENT)) => Ok(()),
        (Ok(_), Some(found)) if found > CURRENT => Err(FormatError::Newer { dir, found }),
        (Ok(_), _) => Err(FormatError::Garbled(dir)),
    }
}

fn parse(text: &[u8]) -> Option<u32> {
    str::from_utf8(text).ok()?.strip_prefix(PREFIX)?.strip_suffix('\n')?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_text(text: &[u8]) -> Result<(), FormatError> {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(FILE), text).unwrap();
        check(dir.path())
    }

    #[test]
    fn a_directory_is_a_store_once_stamped() {
        let dir = tempfile::tempdir().unwrap();
        assert!(matches!(check(dir.path()), Err(FormatError::Missing(_))));
        stamp(dir.path()).unwrap();
        check(dir.path()).unwrap();
        assert_eq!(fs::read(dir.path().join(FILE)).unwrap(), b"tenure store format 1\n");
    }

    #[test]
    fn a_newer_format_is_named() {
        assert!(matches!(check_text(b"tenure store format 12\n"), Err(FormatError::Newer { found: 12, .. })));
    }

    #[test]
    fn anything_else_is_garbled() {
        // Without its newline, "1" may be the start of "12".
        for text in [&b""[..], b"1\n", b"tenure store format 1", b"tenure store format 0\n", &[0xff; 4096]] {
            assert!(matches!(check_text(text), Err(FormatError::Garbled(_))), "{text:?}");
        }
    }
}
