//! How a copy ended.

use serde::{Deserialize, Serialize};

use crate::Secrets;
use crate::settings::Env;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    /// 128 + the signal for a killed copy. `None` if it could not be started, or nobody saw the code.
    pub code: Option<i32>,
    /// The last of its output, or why it could not be started.
    pub output: String,
}

impl Exit {
    const KEPT_CHARACTERS: usize = 1000;

    /// For after "the copy", with the last line of its output.
    pub fn summary(&self) -> String {
        let how = self.code.map_or("failed".to_owned(), |code| format!("exited with code {code}"));
        self.output.lines().last().map_or(how.clone(), |line| format!("{how}: {line:.300}"))
    }

    /// Fit for the log and the status: short, and without the values of `env`.
    #[must_use]
    pub fn fit_to_show(mut self, env: &Env) -> Self {
        self.output = Secrets::of(env.values()).hide(&self.output);
        let output = self.output.trim();
        let surplus = output.chars().count().saturating_sub(Self::KEPT_CHARACTERS);
        Self { code: self.code, output: output.chars().skip(surplus).collect() }
    }
}

/// The last of what a program has printed.
#[derive(Debug, Default)]
pub struct Tail {
    bytes: Vec<u8>,
    is_cut: bool,
}

impl Tail {
    const KEPT_BYTES: usize = 8 * 1024;

    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
        self.is_cut |= self.bytes.drain(..self.bytes.len().saturating_sub(Self::KEPT_BYTES)).len() > 0;
    }

    /// Without a line that has lost its beginning: the end of a secret would not be recognised.
    pub fn text(&self) -> String {
        let text = String::from_utf8_lossy(&self.bytes);
        match text.split_once('\n') {
            _ if !self.is_cut => text.into_owned(),
            Some((_, whole_lines)) if !whole_lines.is_empty() => whole_lines.to_owned(),
            _ => "[a line too long to show]".to_owned(),
        }
    }
}
