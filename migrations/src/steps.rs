//! What changes from each format to the next.

use std::io;
use std::path::Path;

use crate::Format;

#[derive(Clone, Copy)]
pub enum Step {
    /// The newer format only adds to the older, so all that is stored stays as it is.
    Stamp,
    /// Reads the closed `store` and changes nothing in it. Each file or folder that it makes in `staged` then takes
    /// the place of the store's one of that name.
    Rewrite(fn(store: &Path, staged: &Path) -> io::Result<()>),
}

/// The first leads from format 1 to format 2.
pub const STEPS: [Step; Format::NEWEST.0 as usize - 1] = [Step::Stamp];
