//! Which settings can be met, as far as one can tell without knowing the cluster.

use std::time::Duration;

use super::{Adopt, Env, PartitionMode, Process, Secret, Settings};
use crate::named::DEFAULT_POLICY;
use crate::{Span, Timing};

pub const MAX_NAME_LENGTH: usize = 63;
pub const MAX_CANDIDATES: usize = 64;
pub const MAX_REPLICAS: u32 = 32;
pub const MAX_POLICY_BYTES: usize = 256 * 1024;
pub(super) const SET_BY_TENURE: [&str; 5] =
    ["TENURE_NODE", "TENURE_POLICY", "TENURE_LEASE_FILE", "TENURE_SLOT", "TENURE_TOKEN"];
const DELAYS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(7 * 24 * 3600)];
const MAX_STOP_GRACE: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Invalid {
    /// A JSON pointer into the settings, such as `/candidates/2`. The CLI turns it into a line of the file.
    pub pointer: String,
    pub message: String,
}

impl Invalid {
    pub fn at(pointer: impl Into<String>, message: impl Into<String>) -> Self {
        Self { pointer: pointer.into(), message: message.into() }
    }
}

pub(crate) fn require(holds: bool, pointer: &str, message: impl FnOnce() -> String) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid::at(pointer, message())) }
}

/// Names of nodes and policies end up in URLs, container names and paths, so they are kept plain.
pub fn check_name(name: &str) -> Result<(), String> {
    let length = name.chars().count();
    if length > MAX_NAME_LENGTH {
        return Err(format!("a name may have {MAX_NAME_LENGTH} characters, and this one has {length}"));
    }
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    if name.starts_with(plain) && name.chars().all(|c| plain(c) || "-_.".contains(c)) {
        return Ok(());
    }
    Err(format!(
        "{name:?} is not a valid name: use lower-case letters, digits, '-', '_' and '.', \
         starting with a letter or digit"
    ))
}

/// Docker's own rule. The name goes into a URL.
pub fn check_container_name(name: &str) -> Result<(), String> {
    let is_name = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    is_name
        .then_some(())
        .ok_or_else(|| format!("{name:?} is not the name or id of a container, as `docker ps` shows it"))
}

/// The known word that `typed` was most likely meant to be.
pub fn closest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed: String = typed.trim().chars().take(2 * MAX_NAME_LENGTH).collect::<String>().to_lowercase();
    let scored = known.into_iter().map(|word| (strsim::normalized_damerau_levenshtein(&typed, word), word));
    scored.filter(|(score, _)| *score >= 0.5).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, word)| word)
}

/// To put after an error about `typed`. Empty if nothing comes close.
pub fn did_you_mean<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    closest(typed, known).map_or_default(|word| format!("; did you mean {word:?}?"))
}

impl Settings {
    pub fn validate(&self) -> Result<(), Invalid> {
        check_name(&self.name).map_err(|message| Invalid::at("/name", message))?;
        require(self.name != DEFAULT_POLICY || !self.has_workload(), "/name", || {
            format!("the policy {DEFAULT_POLICY:?} is for named leases; give the workload another name")
        })?;
        Timing::check(self.lease_ttl.0).map_err(|message| Invalid::at("/leaseTtl", message))?;
        require(self.stop_grace.0 <= MAX_STOP_GRACE, "/stopGrace", || {
            format!("the stop grace may be at most {}, not {}", Span(MAX_STOP_GRACE), self.stop_grace)
        })?;
        require((1..=MAX_REPLICAS).contains(&self.replicas), "/replicas", || {
            format!("there may be from 1 to {MAX_REPLICAS} replicas, not {}; `tenure stop` runs none", self.replicas)
        })?;
        let [least, most] = DELAYS.map(Span);
        require(self.failback_after.0.is_none_or(|delay| (least..=most).contains(&delay)), "/failbackAfter", || {
            format!("the delay must be from {least} to {most}, or \"never\"")
        })?;
        for (pointer, wait) in [("/settle", self.settle), ("/fallbackAfter", self.fallback_after)] {
            require(wait.is_none_or(|wait| (least..=most).contains(&wait)), pointer, || {
                format!("the wait must be from {least} to {most}")
            })?;
        }
        require(self.fallback_after.is_none() || self.falls_back_after().is_some(), "/fallbackAfter", || {
            "this has no effect without fallback = \"backend\"".into()
        })?;
        match (&self.container, &self.process) {
            (Some(container), None) => container.validate(),
            (None, Some(process)) => process.validate(),
            (Some(_), Some(_)) => Err(Invalid::at("/process", "a policy runs a container or a process, not both")),
            (None, None) => self.validate_without_workload(),
        }?;
        self.health.as_ref().map_or(Ok(()), |health| health.validate(self.container.is_some()))?;
        self.route.as_ref().map_or(Ok(()), |route| route.validate(self))?;
        self.validate_nodes()?;
        self.adopt.as_ref().map_or(Ok(()), |adopt| self.validate_adoption(adopt))
    }

    fn validate_adoption(&self, Adopt { node, container }: &Adopt) -> Result<(), Invalid> {
        require(self.container.is_some(), "/adopt", || "only a container can be adopted, not a process".into())?;
        require(self.candidates.contains(node), "/adopt/node", || {
            format!("{node:?} is not a candidate; add it to them or, if the adoption is over, remove `adopt`")
        })?;
        check_container_name(container).map_err(|message| Invalid::at("/adopt/container", message))
    }

    fn validate_without_workload(&self) -> Result<(), Invalid> {
        let needless = [
            ("/replicas", self.replicas != 1),
            ("/partitionMode", self.partition_mode != PartitionMode::Strict),
            ("/failbackAfter", self.failback_after.0.is_some()),
            ("/health", self.health.is_some()),
            ("/route", self.route.is_some()),
            (self.mode_key().unwrap_or_default(), self.mode_key().is_some()),
        ];
        needless.into_iter().try_for_each(|(pointer, is_set)| {
            require(!is_set, pointer, || "the policy has nothing to run: add a container or a process".into())
        })?;
        require(self.configured_witness().is_none() || !self.candidates.is_empty(), "/witness", || {
            "without candidates the voters are chosen among all nodes, and there is no witness".into()
        })
    }

    fn validate_nodes(&self) -> Result<(), Invalid> {
        require(!self.candidates.is_empty() || !self.has_workload(), "/candidates", || {
            "a workload needs candidates: the nodes that may run it, in takeover order".into()
        })?;
        require(self.candidates.len() <= MAX_CANDIDATES, "/candidates", || {
            format!("a policy may have {MAX_CANDIDATES} candidates, and this one has {}", self.candidates.len())
        })?;
        for (position, name) in self.candidates.iter().enumerate() {
            require(!self.candidates[..position].contains(name), &format!("/candidates/{position}"), || {
                format!("candidate {name:?} is listed twice")
            })?;
        }
        require(self.replica_count() <= self.candidates.len(), "/replicas", || {
            let (replicas, candidates) = (self.replicas, self.candidates.len());
            format!("{replicas} replicas need as many candidates, for a node runs only one, and there are {candidates}")
        })?;
        let witness = self.configured_witness();
        require(!self.candidates.iter().any(|name| Some(name.as_str()) == witness), "/witness", || {
            format!("{:?} is a candidate, and a witness must be a node that runs no copy", self.witness)
        })
    }
}

impl Process {
    fn validate(&self) -> Result<(), Invalid> {
        require(self.command.first().is_some_and(|program| !program.is_empty()), "/process/command", || {
            "the command is empty; write it like [\"indexer\", \"--follow\"]".into()
        })?;
        validate_command(&self.command, "/process/command")?;
        validate_path(self.dir.as_deref(), "/process/dir")?;
        validate_path(self.env_file.as_deref(), "/process/envFile")?;
        validate_env(&self.env, "/process/env")
    }
}

pub(super) fn validate_path(path: Option<&str>, pointer: &str) -> Result<(), Invalid> {
    require(path.is_none_or(|path| path.starts_with('/') && !path.contains('\0')), pointer, || {
        "this must be an absolute path, which each node looks up for itself".into()
    })
}

pub(super) fn validate_command(command: &[String], pointer: &str) -> Result<(), Invalid> {
    require(!command.iter().any(|word| word.contains('\0')), pointer, || "the command contains a NUL byte".into())
}

pub(super) fn validate_env(env: &Env, pointer: &str) -> Result<(), Invalid> {
    for (name, value) in env {
        require(!name.is_empty() && !name.contains(['=', '\0']), pointer, || {
            // What follows a "=" was meant as the value.
            let shown = name.split_inclusive('=').next().unwrap_or_default();
            format!("the name of an environment variable cannot be empty or contain \"=\", as {shown:?} does")
        })?;
        require(!SET_BY_TENURE.contains(&name.as_str()), pointer, || format!("{name} is set by Tenure"))?;
        require(!value.expose().contains('\0'), pointer, || format!("the value of {name} contains a NUL byte"))?;
        // Settings that were read from the API and sent back would otherwise overwrite the real value.
        require(value.expose() != Secret::REDACTED, pointer, || {
            format!("the value of {name} is the placeholder {}; give the real value", Secret::REDACTED)
        })?;
    }
    Ok(())
}
