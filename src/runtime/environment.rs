//! A copy's environment, and the secrets that it holds.
//!
//! The values of an `env_file` are known only on this node, and the file may change under a running copy. So each
//! placement has a list of all that its copies were given, and no output leaves the runtime unchecked against it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use tenure_lease::settings::{Env, MAX_POLICY_BYTES, env_file};
use tenure_lease::{Exit, Secrets};
use tenure_watchdog::{LEASE_FILE, Placement, at, replace, unless_missing};

use super::RuntimeError::Refused;
use super::{CopySpec, RuntimeError};

const SECRETS: &str = "secrets";

impl CopySpec {
    /// What a copy that started now would be told, given where it finds its lease directory. Reads a disk.
    pub(super) fn environment(
        &self,
        placement: &Placement,
        lease_dir: &Path,
    ) -> Result<BTreeMap<String, String>, RuntimeError> {
        let mut env = self.workload.env_file().map_or(Ok(Env::new()), read_env_file)?;
        env.extend(self.workload.env().clone());
        // Or a file that keeps changing would push the running copy's own values off the list.
        if !placement.gate().and_then(|gate| gate.is_occupied()).unwrap_or(false) {
            remember(placement, &env)?;
        }
        let own = env.iter().map(|(name, value)| (name.as_str(), value.expose()));
        let lease_file = lease_dir.join(LEASE_FILE).display().to_string();
        let ours = [("TENURE_NODE", &*self.node), ("TENURE_POLICY", &self.policy), ("TENURE_LEASE_FILE", &lease_file)];
        Ok(own.chain(ours).map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }
}

fn read_env_file(path: &str) -> Result<Env, RuntimeError> {
    env_file::parse(&read_text("env_file", path)?).map_err(|error| Refused(format!("env_file {path}, {error}")))
}

/// The file that the setting `key` names.
pub(super) fn read_text(key: &str, path: &str) -> Result<String, RuntimeError> {
    let read = || {
        // Opening a pipe would wait for a writer.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::new();
        if File::open(path)?.take(MAX_POLICY_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_POLICY_BYTES {
            return Err(io::Error::other(format!("it is larger than {} KiB", MAX_POLICY_BYTES / 1024)));
        }
        String::from_utf8(bytes).map_err(|_| io::Error::other("it must be saved as UTF-8"))
    };
    read().map_err(|cause| Refused(format!("cannot read {key} {path} on this node: {cause}")))
}

fn remember(placement: &Placement, env: &Env) -> io::Result<()> {
    let present = Secrets::of(env.values());
    if present == Secrets::default() {
        return Ok(());
    }
    let former = secrets(placement)?;
    let all = present.and_former(&former);
    if all.is_within(&former) {
        return Ok(());
    }
    replace(&placement.file(SECRETS), &placement.file("secrets.new"), &serde_json::to_vec(&all)?, 0o600)
}

pub(super) fn secrets(placement: &Placement) -> io::Result<Secrets> {
    let path = placement.file(SECRETS);
    let Some(bytes) = unless_missing(fs::read(&path).map_err(at(&path)))? else { return Ok(Secrets::default()) };
    // Serde's own message could quote one.
    serde_json::from_slice(&bytes).map_err(|_| at(path)(io::ErrorKind::InvalidData))
}

pub(super) fn without_secrets(placement: &Placement, text: &str) -> String {
    secrets(placement).map_or_else(|error| format!("the output is withheld: {error}"), |secrets| secrets.hide(text))
}

pub(super) fn exit_without_secrets(placement: &Placement, exit: Exit) -> Exit {
    Exit { output: without_secrets(placement, &exit.output), ..exit }
}
