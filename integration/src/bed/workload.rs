//! The policy that scenarios apply. Its copies are the program in `workload/main.rs`, which lists its options.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;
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
    timings: BTreeMap<&'static str, Span>,
}

impl PolicyFile {
    pub(super) fn new(shared_dir: &Path, runtime: RuntimeKind) -> Self {
        let (candidates, options, env, timings) = Default::default();
        let (shared_dir, image) = (shared_dir.to_owned(), IMAGE.to_owned());
        Self { shared_dir, runtime, candidates, options, env, image, timings }.candidates(&["a", "b", "c"])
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
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.timings.insert("lease_ttl", Span(ttl));
        self
    }

    #[must_use]
    pub fn stop_grace(mut self, grace: Duration) -> Self {
        self.timings.insert("stop_grace", Span(grace));
        self
    }

    pub fn text(&self) -> String {
        let shared = self.shared_dir.display();
        let command =
            |program: &str| [vec![program.to_owned(), format!("{shared}/{TRAIL}")], self.options.clone()].concat();
        let mut file = json!({ "name": POLICY, "candidates": self.candidates });
        for (key, span) in &self.timings {
            file[key] = json!(span);
        }
        match self.runtime {
            RuntimeKind::Docker => {
                let mounts = [format!("{shared}:{shared}")];
                file["container"] =
                    json!({ "image": self.image, "command": command("/workload"), "env": self.env, "mounts": mounts });
            }
            RuntimeKind::Process => file["process"] = json!({ "command": command(WORKLOAD), "env": self.env }),
        }
        toml::to_string(&file).expect("it holds only strings")
    }
}
