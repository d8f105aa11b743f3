//! Which format a store's directory is in.
//!
//! Opening a database rewrites parts of it, so a version kept inside would be read too late to leave a newer
//! store untouched. The version is a line of text in a file of its own, read before anything else is.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::Format;
use crate::files::Files;

const FILE: &str = "FORMAT";
const PREFIX: &str = "tenure store format ";
const MAX_BYTES: u64 = 64;

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("{0} has no {FILE} file, so it is not a complete Tenure store; check the path")]
    Missing(PathBuf),
    #[error("the {FILE} file in {0} is garbled; restore the directory, or remove this node and join it again")]
    Garbled(PathBuf),
    #[error("the store in {dir} has format {found}, but this release knows only up to {newest}; run a newer Tenure")]
    Newer { dir: PathBuf, found: Format, newest: Format },
    #[error("a migration of the store in {0} was cut short; start `tenure agent` once, which finishes it")]
    Unfinished(PathBuf),
    #[error("cannot settle the format of the store in {dir}: {cause}")]
    Io { dir: PathBuf, cause: io::Error },
}

/// Durable on return, and a crash leaves the old stamp or the new.
pub fn write(files: Files, dir: &Path, format: Format) -> io::Result<()> {
    let draft = dir.join(FILE).with_extension("new");
    files.write(&draft, format!("{PREFIX}{format}\n").as_bytes())?;
    files.sync(&draft)?;
    files.rename(&draft, &dir.join(FILE))?;
    files.sync(dir)
}

pub fn read(dir: &Path, newest: Format) -> Result<Format, FormatError> {
    let mut text = Vec::new();
    let read = File::open(dir.join(FILE)).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut text));
    let dir = dir.to_owned();
    match (read, parse(&text)) {
        (Err(cause), _) if cause.kind() == io::ErrorKind::NotFound => Err(FormatError::Missing(dir)),
        (Err(cause), _) => Err(FormatError::Io { dir, cause }),
        (Ok(_), Some(found)) if found > newest => Err(FormatError::Newer { dir, found, newest }),
        (Ok(_), Some(found)) if found >= Format::FIRST => Ok(found),
        (Ok(_), _) => Err(FormatError::Garbled(dir)),
    }
}

fn parse(text: &[u8]) -> Option<Format> {
    str::from_utf8(text).ok()?.strip_prefix(PREFIX)?.strip_suffix('\n')?.parse().ok().map(Format)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn read_text(text: &[u8]) -> Result<Format, FormatError> {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(FILE), text).unwrap();
        read(dir.path(), Format::NEWEST)
    }

    #[test]
    fn a_directory_is_a_store_once_stamped() {
        let dir = tempfile::tempdir().unwrap();
        assert!(matches!(read(dir.path(), Format::NEWEST), Err(FormatError::Missing(_))));
        write(Files::PLAIN, dir.path(), Format::FIRST).unwrap();
        assert_eq!(read(dir.path(), Format::NEWEST).unwrap(), Format::FIRST);
        assert_eq!(fs::read(dir.path().join(FILE)).unwrap(), b"tenure store format 1\n");
    }

    #[test]
    fn a_newer_format_is_named() {
        assert!(matches!(read_text(b"tenure store format 12\n"), Err(FormatError::Newer { found: Format(12), .. })));
    }

    #[test]
    fn anything_else_is_garbled() {
        // Without its newline, "1" may be the start of "12".
        for text in [&b""[..], b"1\n", b"tenure store format 1", b"tenure store format 0\n", &[0xff; 4096]] {
            assert!(matches!(read_text(text), Err(FormatError::Garbled(_))), "{text:?}");
        }
    }
}
