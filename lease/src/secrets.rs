//! Keeping secrets out of what a copy prints.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::settings::Secret;

/// Hiding every "1" or "on" would hide the output, and such values are no secret.
const SHORTEST: usize = 4;
const MOST_FORMER: usize = 1000;

/// Output is read in lines and cut to length, so a value is looked for line by line, and a long line in pieces.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secrets {
    /// Newest first.
    pieces: Vec<Secret>,
}

impl Secrets {
    /// `hide_within` must see this many bytes past its limit.
    pub const LONGEST_PIECE: usize = 1024;

    pub fn of<'a>(values: impl IntoIterator<Item = &'a Secret>) -> Self {
        let mut pieces = BTreeSet::new();
        for mut line in values.into_iter().flat_map(|value| value.expose().lines()).map(str::trim) {
            while line.len() > Self::LONGEST_PIECE {
                let (piece, rest) = line.split_at(line.floor_char_boundary(Self::LONGEST_PIECE / 2));
                pieces.insert(piece);
                line = rest;
            }
            pieces.extend((line.len() >= SHORTEST).then_some(line));
        }
        Self { pieces: pieces.into_iter().map(Secret::from).collect() }
    }

    /// Values that have been replaced may still be in a running copy, or in its output.
    #[must_use]
    pub fn and_former(&self, former: &Self) -> Self {
        let present: BTreeSet<&str> = self.pieces.iter().map(Secret::expose).collect();
        let former = former.pieces.iter().filter(|piece| !present.contains(piece.expose()));
        Self { pieces: self.pieces.iter().chain(former.take(MOST_FORMER)).cloned().collect() }
    }

    pub fn is_within(&self, other: &Self) -> bool {
        let known: BTreeSet<&str> = other.pieces.iter().map(Secret::expose).collect();
        self.pieces.iter().all(|piece| known.contains(piece.expose()))
    }

    pub fn hide(&self, text: &str) -> String {
        self.hide_within(text, text.len())
    }

    /// The first `limit` bytes, with a secret that crosses the limit hidden too.
    pub fn hide_within(&self, text: &str, limit: usize) -> String {
        let mut is_secret = vec![false; text.len()];
        for (start, found) in self.pieces.iter().flat_map(|piece| text.match_indices(piece.expose())) {
            is_secret[start..start + found.len()].fill(true);
        }
        let mut shown = String::new();
        for (offset, character) in text[..text.floor_char_boundary(limit)].char_indices() {
            if !is_secret[offset] {
                shown.push(character);
            } else if offset == 0 || !is_secret[offset - 1] {
                shown.push_str(Secret::REDACTED);
            }
        }
        shown
    }
}
