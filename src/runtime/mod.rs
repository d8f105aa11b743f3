//! Running copies on this host.

mod docker;
mod guard;
mod host;
mod process;
mod seam;
mod supervisor;

pub use host::{Host, HostOptions, Neighbours};
pub use seam::{Armed, CopySpec, Guard, GuardError, Runtime, RuntimeError};

/// For each runtime. No start waits for a turn.
const PREPARES_AT_ONCE: usize = 4;

impl From<std::io::Error> for RuntimeError {
    fn from(error: std::io::Error) -> Self {
        Self::Refused(error.to_string())
    }
}

impl CopySpec {
    /// What every copy is told, given where it finds its lease directory.
    fn environment(&self, lease_dir: &std::path::Path) -> std::collections::BTreeMap<String, String> {
        let own = self.workload.env().iter().map(|(name, value)| (name.as_str(), value.expose()));
        let lease_file = lease_dir.join(tenure_watchdog::LEASE_FILE).display().to_string();
        let ours = [("TENURE_NODE", &*self.node), ("TENURE_POLICY", &self.policy), ("TENURE_LEASE_FILE", &lease_file)];
        own.chain(ours).map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }
}
