//! Every change that a migration makes to a disk, one at a time, so that a test can stop it between any two.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

#[derive(Clone, Copy)]
pub struct Files {
    /// Told what is about to be done, and to which path.
    pub before_each: fn(&str, &Path) -> io::Result<()>,
}

impl Files {
    pub const PLAIN: Self = Self { before_each: |_, _| Ok(()) };

    fn change<T>(self, verb: &str, path: &Path, change: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let changed = (self.before_each)(verb, path).and_then(|()| change());
        changed.map_err(|cause| io::Error::new(cause.kind(), format!("cannot {verb} {}: {cause}", path.display())))
    }

    pub fn make_dir(self, dir: &Path) -> io::Result<()> {
        self.change("make", dir, || DirBuilder::new().mode(0o700).create(dir))
    }

    pub fn write(self, path: &Path, contents: &[u8]) -> io::Result<()> {
        let mut file = self.change("create", path, || File::create(path))?;
        self.change("write", path, || io::Write::write_all(&mut file, contents))
    }

    pub fn rename(self, from: &Path, to: &Path) -> io::Result<()> {
        self.change("rename", from, || fs::rename(from, to))
    }

    pub fn sync(self, path: &Path) -> io::Result<()> {
        self.change("sync", path, || File::open(path)?.sync_all())
    }

    pub fn sync_tree(self, path: &Path) -> io::Result<()> {
        from_the_leaves(path, &|path, _| self.sync(path))
    }

    /// It need not exist.
    pub fn remove_tree(self, path: &Path) -> io::Result<()> {
        from_the_leaves(path, &|path, is_dir| {
            self.change("remove", path, || if is_dir { fs::remove_dir(path) } else { fs::remove_file(path) })
        })
    }
}

/// In order, and none if `dir` does not exist.
pub fn names_in(dir: &Path) -> io::Result<Vec<std::ffi::OsString>> {
    let mut names = match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => entries?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?,
    };
    names.sort();
    Ok(names)
}

fn from_the_leaves(path: &Path, visit: &dyn Fn(&Path, bool) -> io::Result<()>) -> io::Result<()> {
    let is_dir = match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        metadata => metadata?.is_dir(),
    };
    if is_dir {
        names_in(path)?.iter().try_for_each(|name| from_the_leaves(&path.join(name), visit))?;
    }
    visit(path, is_dir)
}
