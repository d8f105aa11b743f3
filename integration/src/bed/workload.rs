//! The policy that scenarios apply. Its copies are the program in `workload/main.rs`, which lists its options.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use tenure_lease::Span;
use tenure_lease::settings::RuntimeKind;

pub const POLICY: &str = "writer";
/// Every test host's dockerd has this image. It holds only `/workload`.
pub const IMAGE: &str = "tenure-test/workload:1";
/// A static program, so it runs anywhere.
pub const WORKLOAD: &str = concat!(env!("OUT_DIR"), "/workload");
pub(super) const IMAGE_ARCHIVE: &str = concat!(env!("OUT_DIR"), "/workload.tar");
pub(super) const TRAIL: &str = "trail";

/// Leaves every timing at its default, unless told otherwise.
#[derive(Clone, Debug)]
pub struct PolicyFile {
    /// Has the same path inside a container.
    shared_dir: PathBuf,
    runtime: RuntimeKind,
    candidates: Vec<String>,
    options: Vec<String>,
    env: BTreeMap<String, String>,
    image: String,
    /// By their paths, such as `health.tcp`.
    others: BTreeMap<&'static str, Value>,
}

impl PolicyFile {
    pub(super) fn new(shared_dir: &Path, runtime: RuntimeKind) -> Self {
        let (candidates, options, env, others) = Default::default();
        let (shared_dir, image) = (shared_dir.to_owned(), IMAGE.to_owned());
        Self { shared_dir, runtime, candidates, options, env, image, others }.candidates(&["a", "b", "c"])
    }

    #[must_use]
    pub fn candidates(mut self, names: &[&str]) -> Self {
        self.candidates = names.iter().map(ToString::to_string).collect();
        self
    }

    #[must_use]
    pub fn option(mut self, option: &str) -> Self {
        self.options.push(option.to_owned());
        self
    }

    /// A copy that only SIGKILL to its whole tree stops.
    #[must_use]
    pub fn stubborn(self) -> Self {
        self.option("--ignore-sigterm").option("--detach-child")
    }

    /// A copy that makes a file in `dir` as it starts.
    #[must_use]
    pub fn writing_in(self, dir: &Path) -> Self {
        self.option(&format!("--describe={}", dir.join("description").display()))
    }

    #[must_use]
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.insert(name.to_owned(), value.to_owned());
        self
    }

    #[must_use]
    pub fn image(mut self, image: &str) -> Self {
        image.clone_into(&mut self.image);
        self
    }

    #[must_use]
    pub fn ttl(self, ttl: Duration) -> Self {
        self.with("lease_ttl", Span(ttl))
    }

    #[must_use]
    pub fn stop_grace(self, grace: Duration) -> Self {
        self.with("stop_grace", Span(grace))
    }

    #[must_use]
    pub fn with(mut self, path: &'static str, value: impl Serialize) -> Self {
        self.others.insert(path, json!(value));
        self
    }

    /// A health check that soon comes to a verdict. `kind` is a key of `[health]`, such as `health.http`.
    #[must_use]
    pub fn checked_by(self, kind: &'static str, value: impl Serialize) -> Self {
        self.with(kind, value).with("health.interval", "300ms").with("health.start_period", "3s")
    }

    /// The words that run the workload with these options.
    pub fn command(&self, options: &[impl ToString]) -> Vec<String> {
        let program = if self.runtime == RuntimeKind::Docker { "/workload" } else { WORKLOAD };
        let start = [program.to_owned(), self.shared_dir.join(TRAIL).display().to_string()];
        start.into_iter().chain(options.iter().map(ToString::to_string)).collect()
    }

    pub fn text(&self) -> String {
        let shared = self.shared_dir.display();
        let command = self.command(&self.options);
        let mut file = json!({ "name": POLICY, "candidates": self.candidates });
        match self.runtime {
            RuntimeKind::Docker => {
                let mounts = [format!("{shared}:{shared}")];
                file["container"] =
                    json!({ "image": self.image, "command": command, "env": self.env, "mounts": mounts });
            }
            RuntimeKind::Process => file["process"] = json!({ "command": command, "env": self.env }),
        }
        for (path, value) in &self.others {
            *path.split('.').fold(&mut file, |table, key| &mut table[key]) = value.clone();
        }
        toml::to_string(&file).expect("it holds no null")
    }
}
