//! How a copy ended.

use serde::{Deserialize, Serialize};

use crate::settings::{Env, Secret};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    /// 128 + the signal for a killed copy. `None` if it could not be started, or nobody saw the code.
    pub code: Option<i32>,
    /// The last of its output, or why it could not be started.
    pub output: String,
}

impl Exit {
    const KEPT_CHARACTERS: usize = 1000;
    /// Hiding every "1" or "on" would hide the output, and such values are no secret.
    const SHORTEST_SECRET: usize = 4;

    /// Fit for the log and the status: short, and without the values of `env`.
    #[must_use]
    pub fn fit_to_show(mut self, env: &Env) -> Self {
        let mut secrets: Vec<&str> = env.values().map(Secret::expose).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        for secret in secrets.into_iter().filter(|secret| secret.len() >= Self::SHORTEST_SECRET) {
            self.output = self.output.replace(secret, Secret::REDACTED);
        }
        let output = self.output.trim();
        let surplus = output.chars().count().saturating_sub(Self::KEPT_CHARACTERS);
        Self { code: self.code, output: output.chars().skip(surplus).collect() }
    }
}
