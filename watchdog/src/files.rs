//! The few file operations that everything here is made of, with errors that name the file.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use rustix::io::Errno;

/// For `map_err`: adds the path to an error. A file of a removed cgroup counts as not found.
pub fn at<E: Into<io::Error>>(path: impl AsRef<Path>) -> impl FnOnce(E) -> io::Error {
    move |error| {
        let error: io::Error = error.into();
        let removed = Errno::from_io_error(&error) == Some(Errno::NODEV);
        let kind = if removed { io::ErrorKind::NotFound } else { error.kind() };
        io::Error::new(kind, format!("{}: {error}", path.as_ref().display()))
    }
}

pub fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// A short name for `parts` that is the same in every release.
pub fn fingerprint(parts: &[&[u8]]) -> u64 {
    let mut hash = ring::digest::Context::new(&ring::digest::SHA256);
    for part in parts {
        hash.update(&(part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    hash.finish().as_ref()[..8].iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

pub(crate) fn read(path: &Path) -> io::Result<String> {
    fs::read_to_string(path).map_err(at(path))
}

/// Writes to a file that must already exist, such as one of a cgroup.
pub(crate) fn set(path: &Path, value: &str) -> io::Result<()> {
    File::options().write(true).open(path).and_then(|mut file| file.write_all(value.as_bytes())).map_err(at(path))
}

pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path).map_err(at(path))
}

/// Readers see the old content or the new, never a part. `draft` must have one writer at a time.
pub fn replace(path: &Path, draft: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(draft).map_err(at(draft))?;
    file.write_all(content).and_then(|()| file.set_permissions(Permissions::from_mode(mode))).map_err(at(draft))?;
    drop(file);
    fs::rename(draft, path).map_err(at(path))
}

/// Gives a new directory exactly `mode`, whatever the umask. Leaves an existing one as it is.
pub(crate) fn make_dir(path: &Path, mode: u32) -> io::Result<()> {
    match fs::DirBuilder::new().mode(mode).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made.and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode))).map_err(at(path)),
    }
}

pub(crate) fn remove(path: &Path) -> io::Result<()> {
    unless_missing(fs::remove_file(path).map_err(at(path))).map(drop)
}

pub(crate) fn remove_all(path: &Path) -> io::Result<()> {
    let attempt = || unless_missing(fs::remove_dir_all(path).map_err(at(path))).map(drop);
    // A keeper or the watchdog may be writing its last file there.
    if (0..4).any(|_| attempt().is_ok()) { Ok(()) } else { attempt() }
}

/// The names in a directory. None if it is missing.
pub(crate) fn names(dir: &Path) -> io::Result<Vec<String>> {
    let entries = unless_missing(fs::read_dir(dir).map_err(at(dir)))?.into_iter().flatten();
    entries.map(|entry| Ok(entry.map_err(at(dir))?.file_name().to_string_lossy().into_owned())).collect()
}
