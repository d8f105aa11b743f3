//! Taking a store from format to format, so that a crash at any moment loses nothing.
//!
//! Rewriting in place fails in either order. Stamped last, a half-rewritten store passes for one of the older
//! format. Stamped first, nobody knows how far the rewriting got. So a step goes:
//!
//! 1. It writes the new files into `migration/N`, and they are synced. The store is still whole, and an older
//!    release can open it.
//! 2. The stamp becomes N. This one rename decides.
//! 3. The new files take the places of the old, and `migration` is removed.
//!
//! After a crash, a folder that is named after the stamp is moved in, and any other is thrown away.

use std::io;
use std::path::{Path, PathBuf};

use crate::files::{Files, names_in};
use crate::steps::STEPS;
use crate::{Format, FormatError, Step, stamp};

const WORKSHOP: &str = "migration";

/// Its caller keeps every other process out of the store's directory.
#[derive(Clone, Copy)]
pub struct Runner {
    steps: &'static [Step],
    files: Files,
}

impl Runner {
    pub const OF_THIS_RELEASE: Self = Self::new(&STEPS);

    /// The first step leads from format 1 to format 2.
    pub const fn new(steps: &'static [Step]) -> Self {
        Self { steps, files: Files::PLAIN }
    }

    fn newest(self) -> Format {
        Format(Format::FIRST.0 + self.steps.len() as u32)
    }

    /// Each with the format that it leads to.
    fn steps(self, from: Format, to: Format) -> impl Iterator<Item = (Format, Step)> {
        let formats = (Format::FIRST.0 + 1..).map(Format);
        formats.zip(self.steps.iter().copied()).filter(move |&(format, _)| from < format && format <= to)
    }

    fn require_known(self, format: Format) -> io::Result<()> {
        let is_known = (Format::FIRST..=self.newest()).contains(&format);
        is_known.ok_or_else(|| io::Error::other(format!("this release has no format {format}")))
    }

    /// Durably marks `dir` as a store. Call it last, so that half a store is never taken for one.
    pub fn stamp_new(self, dir: &Path, format: Format) -> io::Result<()> {
        self.require_known(format)?;
        stamp::write(self.files, dir, format)
    }

    /// Accepts only a store that can be read as it is. Changes nothing.
    pub fn check(self, dir: &Path) -> Result<Format, FormatError> {
        let format = stamp::read(dir, self.newest())?;
        let left = names_in(&staged(dir, format)).map_err(|cause| FormatError::Io { dir: dir.into(), cause })?;
        if left.is_empty() { Ok(format) } else { Err(FormatError::Unfinished(dir.into())) }
    }

    /// Finishes or undoes a step that was cut short, and begins none. A store of an unknown format is left untouched.
    pub fn settle(self, dir: &Path) -> Result<Format, FormatError> {
        let format = stamp::read(dir, self.newest())?;
        // A process that died may have renamed the stamp and not synced it.
        let settled = self.files.sync(dir).and_then(|()| self.move_in(dir, format));
        settled.map(|()| format).map_err(|cause| FormatError::Io { dir: dir.into(), cause })
    }

    /// Whether the store must be closed for `run`.
    pub fn rewrites(self, from: Format, to: Format) -> bool {
        self.steps(from, to).any(|(_, step)| matches!(step, Step::Rewrite(_)))
    }

    /// Brings the store to `to`, unless it is there or beyond. After an error or a crash it can be run again.
    pub fn run(self, dir: &Path, to: Format) -> io::Result<()> {
        self.require_known(to)?;
        let from = self.settle(dir).map_err(io::Error::other)?;
        for (format, step) in self.steps(from, to) {
            if let Step::Rewrite(rewrite) = step {
                let (workshop, staged) = (dir.join(WORKSHOP), staged(dir, format));
                self.files.make_dir(&workshop)?;
                self.files.make_dir(&staged)?;
                rewrite(dir, &staged)?;
                self.files.sync_tree(&workshop)?;
                self.files.sync(dir)?;
            }
            stamp::write(self.files, dir, format)?;
            self.move_in(dir, format)?;
        }
        Ok(())
    }

    fn move_in(self, dir: &Path, format: Format) -> io::Result<()> {
        let (workshop, staged) = (dir.join(WORKSHOP), staged(dir, format));
        if !workshop.try_exists()? {
            return Ok(());
        }
        for name in names_in(&staged)? {
            self.files.remove_tree(&dir.join(&name))?;
            self.files.rename(&staged.join(&name), &dir.join(&name))?;
        }
        self.files.sync(dir)?;
        self.files.remove_tree(&workshop)?;
        self.files.sync(dir)
    }
}

fn staged(dir: &Path, format: Format) -> PathBuf {
    dir.join(WORKSHOP).join(format.to_string())
}

#[cfg(test)]
mod tests;
