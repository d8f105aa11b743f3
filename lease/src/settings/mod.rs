//! What a user asks of a policy.

mod container;
pub mod env_file;
mod health;
mod route;
mod units;
mod validate;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Span;
pub use container::{Container, Limits, Login};
pub use health::{Check, Endpoint, Health, HttpUrl};
pub use route::{Listen, QueueOrder, Route};
pub use units::{Cpus, Port, Protocol, Size};
pub(crate) use validate::require;
pub use validate::{
    Invalid, MAX_CANDIDATES, MAX_NAME_LENGTH, MAX_POLICY_BYTES, MAX_REPLICAS, check_container_name, check_name,
    closest, did_you_mean,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    pub name: String,
    /// Node names, in takeover order.
    #[serde(default)]
    pub candidates: Vec<String>,
    #[serde(default = "defaults::replicas")]
    pub replicas: u32,
    #[serde(default = "defaults::lease_ttl")]
    pub lease_ttl: Span,
    #[serde(default)]
    pub partition_mode: PartitionMode,
    /// `auto`, or a node's name.
    #[serde(default = "defaults::witness")]
    pub witness: String,
    #[serde(default)]
    pub failback_after: Failback,
    #[serde(default = "defaults::stop_grace")]
    pub stop_grace: Span,
    /// A container that runs already, and is to be the first copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopt: Option<Adopt>,
    #[serde(default, skip_serializing_if = "Fallback::is_none")]
    pub fallback: Fallback,
    /// For how long lease mode must be impossible before the policy falls back. Two minutes if left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback_after: Option<Span>,
    /// For how long every participant must have been capable before lease mode begins again. Two minutes if left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settle: Option<Span>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<Container>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<Process>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub route: Option<Route>,
}

pub const AUTO_WITNESS: &str = "auto";
const NEVER: &str = "never";
const USUAL_WAIT_TO_CHANGE_MODE: Span = Span(Duration::from_secs(120));

mod defaults {
    use super::{AUTO_WITNESS, Duration, Span};

    pub fn replicas() -> u32 {
        1
    }
    pub fn lease_ttl() -> Span {
        Span(Duration::from_secs(5))
    }
    pub fn witness() -> String {
        AUTO_WITNESS.to_owned()
    }
    pub fn stop_grace() -> Span {
        Span(Duration::from_secs(10))
    }
}

impl Settings {
    /// A policy with every default, and as yet no candidates or workload.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            candidates: Vec::new(),
            replicas: defaults::replicas(),
            lease_ttl: defaults::lease_ttl(),
            partition_mode: PartitionMode::default(),
            witness: defaults::witness(),
            failback_after: Failback::default(),
            stop_grace: defaults::stop_grace(),
            adopt: None,
            fallback: Fallback::None,
            fallback_after: None,
            settle: None,
            container: None,
            process: None,
            health: None,
            route: None,
        }
    }

    /// Within its bounds even if the settings were never validated.
    pub fn replica_count(&self) -> usize {
        if self.has_workload() { self.replicas.clamp(1, MAX_REPLICAS) as usize } else { 0 }
    }

    /// A policy without one holds named leases instead.
    pub fn has_workload(&self) -> bool {
        self.container.is_some() || self.process.is_some()
    }

    pub fn workload(&self) -> Option<Workload> {
        self.container.clone().map(Workload::Container).or_else(|| self.process.clone().map(Workload::Process))
    }

    pub fn settle(&self) -> Span {
        self.settle.unwrap_or(USUAL_WAIT_TO_CHANGE_MODE)
    }

    /// `None` if the policy never falls back.
    pub fn falls_back_after(&self) -> Option<Span> {
        (self.fallback == Fallback::Backend).then(|| self.fallback_after.unwrap_or(USUAL_WAIT_TO_CHANGE_MODE))
    }

    /// The first of the keys about modes that is set, as a JSON pointer.
    pub fn mode_key(&self) -> Option<&'static str> {
        let keys = [
            ("/adopt", self.adopt.is_some()),
            ("/fallback", !self.fallback.is_none()),
            ("/fallbackAfter", self.fallback_after.is_some()),
            ("/settle", self.settle.is_some()),
        ];
        keys.into_iter().find_map(|(pointer, is_set)| is_set.then_some(pointer))
    }

    pub fn configured_witness(&self) -> Option<&str> {
        (self.witness != AUTO_WITNESS).then_some(&self.witness)
    }

    /// The same settings, fit to show.
    #[must_use]
    pub fn redacted(&self) -> Self {
        let mut shown = self.clone();
        let container_env = shown.container.iter_mut().map(|container| &mut container.env);
        for env in container_env.chain(shown.process.iter_mut().map(|process| &mut process.env)) {
            env.values_mut().for_each(|value| *value = Secret::from(Secret::REDACTED));
        }
        if let Some(login) = shown.container.as_mut().and_then(|container| container.registry.as_mut()) {
            login.password.iter_mut().chain([&mut login.username]).for_each(|part| *part = Secret::REDACTED.into());
        }
        shown
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PartitionMode {
    #[default]
    Strict,
    Available,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Adopt {
    pub node: String,
    /// Its name or id.
    pub container: String,
}

/// What a policy does while lease mode is impossible.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fallback {
    /// It stays in lease mode.
    #[default]
    None,
    /// It goes to legacy mode, where two copies may run.
    Backend,
}

impl Fallback {
    fn is_none(&self) -> bool {
        *self == Self::None
    }
}

/// `"never"`, or how long a preferred node must have been eligible.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Failback(pub Option<Span>);

impl TryFrom<String> for Failback {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let never = |cause| format!("{cause}, or write \"{NEVER}\"");
        Ok(Self((text != NEVER).then(|| text.try_into().map_err(never)).transpose()?))
    }
}

impl From<Failback> for String {
    fn from(Failback(delay): Failback) -> Self {
        delay.map_or(NEVER.to_owned(), String::from)
    }
}

#[derive(Clone, Debug, Eq)]
#[expect(clippy::large_enum_variant, reason = "none is kept for long")]
pub enum Workload {
    Container(Container),
    Process(Process),
}

/// Equal workloads make the same copy. A new registry login is no reason to restart one.
impl PartialEq for Workload {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Container(one), Self::Container(other)) => one.without_login() == other.without_login(),
            (Self::Process(one), Self::Process(other)) => one == other,
            _ => false,
        }
    }
}

impl Workload {
    pub fn runtime(&self) -> RuntimeKind {
        match self {
            Self::Container(_) => RuntimeKind::Docker,
            Self::Process(_) => RuntimeKind::Process,
        }
    }

    pub fn env(&self) -> &Env {
        match self {
            Self::Container(container) => &container.env,
            Self::Process(process) => &process.env,
        }
    }

    pub fn env_file(&self) -> Option<&str> {
        match self {
            Self::Container(container) => container.env_file.as_deref(),
            Self::Process(process) => process.env_file.as_deref(),
        }
    }
}

#[derive(
    Clone, Copy, Debug, derive_more::Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum RuntimeKind {
    #[display("docker")]
    Docker,
    #[display("process")]
    Process,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Process {
    /// The program and its arguments. No shell reads them.
    pub command: Vec<String>,
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Secret>)]
    pub env: Env,
    #[serde(default)]
    pub env_file: Option<String>,
    #[serde(default)]
    pub dir: Option<String>,
    #[serde(default)]
    pub user: Option<String>,
}

pub type Env = BTreeMap<String, Secret>;

/// A value that must not reach a log by accident: it has no `Display`, and `Debug` hides it.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub const REDACTED: &str = "<redacted>";

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Secret {
    fn from(value: &str) -> Self {
        Self(value.to_owned())
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(Self::REDACTED)
    }
}
