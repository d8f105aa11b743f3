//! The two rules of the log that every lease rests on, a slot's or a named one.

use crate::{Rejection, Token};

/// A lease is taken away by an entry that names the change that its leader timed. A renewal that got in first wins.
pub(crate) fn require_unchanged<Entry: PartialOrd>(changed: Entry, after: Entry) -> Result<(), Rejection> {
    if after != changed {
        return Err(Rejection::Outdated);
    }
    Ok(())
}

/// Tokens come from the log and never from the term, which two nodes can both win.
pub(crate) fn issue_token(last: &mut Token) -> Token {
    *last = last.next();
    *last
}
