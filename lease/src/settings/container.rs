//! The settings of a container, and which of them Docker could never accept.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::validate::{require, validate_command, validate_env, validate_path};
use super::{Cpus, Env, Invalid, Port, Secret, Size};

const LEAST_MEMORY: u64 = 6 << 20;
const MOUNT_OPTIONS: [&str; 14] = [
    "ro",
    "rw",
    "z",
    "Z",
    "nocopy",
    "shared",
    "rshared",
    "slave",
    "rslave",
    "private",
    "rprivate",
    "cached",
    "delegated",
    "consistent",
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Container {
    pub image: String,
    /// Replaces the image's ENTRYPOINT and drops its CMD, as `docker run --entrypoint` does.
    #[serde(default)]
    pub entrypoint: Vec<String>,
    /// Replaces the image's CMD, as the words after the image do in `docker run`.
    #[serde(default)]
    pub command: Vec<String>,
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Secret>)]
    pub env: Env,
    pub env_file: Option<String>,
    pub dir: Option<String>,
    /// As for `docker run -v`: `source:target` or `source:target:options`.
    #[serde(default)]
    pub mounts: Vec<String>,
    pub network: Option<String>,
    #[serde(default)]
    pub ports: Vec<Port>,
    /// Lines for its /etc/hosts, as `name:address`.
    #[serde(default)]
    pub extra_hosts: Vec<String>,
    pub user: Option<String>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub init: bool,
    #[serde(default)]
    pub read_only: bool,
    #[serde(default)]
    pub cap_add: Vec<String>,
    #[serde(default)]
    pub cap_drop: Vec<String>,
    #[serde(default)]
    pub limits: Limits,
    pub registry: Option<Login>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Limits {
    pub memory: Option<Size>,
    pub cpus: Option<Cpus>,
    pub pids: Option<u32>,
    pub open_files: Option<u32>,
    /// The size of /dev/shm.
    pub shm: Option<Size>,
}

/// For the registry that the image's name begins with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Login {
    pub username: Secret,
    pub password: Option<Secret>,
    pub password_file: Option<String>,
}

impl Container {
    /// Where a container finds its lease file. Not under /run, which users often mount over.
    pub const LEASE_DIR: &str = "/.tenure";

    #[must_use]
    pub fn without_login(&self) -> Self {
        Self { registry: None, ..self.clone() }
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let image_character = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
        require(!self.image.is_empty() && self.image.chars().all(image_character), "/container/image", || {
            format!("{:?} is not an image name; write it like \"example/indexer:1.4\"", self.image)
        })?;
        validate_command(&self.entrypoint, "/container/entrypoint")?;
        validate_command(&self.command, "/container/command")?;
        validate_env(&self.env, "/container/env")?;
        validate_path(self.env_file.as_deref(), "/container/envFile")?;
        validate_path(self.dir.as_deref(), "/container/dir")?;
        if let Some(label) = self.labels.keys().find(|label| label.starts_with("tenure.")) {
            return Err(Invalid::at("/container/labels", format!("the label {label:?} is reserved for Tenure")));
        }
        self.validate_mounts()?;
        self.validate_network()?;
        self.limits.validate()?;
        self.registry.as_ref().map_or(Ok(()), Login::validate)
    }

    fn validate_mounts(&self) -> Result<(), Invalid> {
        let mut targets = BTreeSet::new();
        for (position, mount) in self.mounts.iter().enumerate() {
            let pointer = format!("/container/mounts/{position}");
            let parts: Vec<&str> = mount.split(':').collect();
            let well_formed = matches!(parts[..], [source, target] | [source, target, _]
                if !source.is_empty() && (source.starts_with('/') || !source.contains('/'))
                    && !source.starts_with(['.', '~']) && target.starts_with('/'));
            require(well_formed, &pointer, || {
                format!("{mount:?} is not a mount; write \"/host/path:/container/path\" or \"volume:/container/path\"")
            })?;
            for option in parts[2..].iter().flat_map(|options| options.split(',')) {
                require(MOUNT_OPTIONS.contains(&option), &pointer, || {
                    format!("{option:?} is not an option of a mount; those are {}", MOUNT_OPTIONS.join(", "))
                })?;
            }
            let target = parts[1].trim_end_matches('/');
            require(!std::path::Path::new(target).starts_with(Self::LEASE_DIR), &pointer, || {
                format!("{} is where Tenure puts the lease file", Self::LEASE_DIR)
            })?;
            require(targets.insert(target), &pointer, || format!("{target} is mounted twice"))?;
        }
        Ok(())
    }

    fn validate_network(&self) -> Result<(), Invalid> {
        if let Some(network) = self.network.as_deref() {
            let name = network.strip_prefix("container:").unwrap_or(network);
            let is_name = name.starts_with(char::is_alphanumeric)
                && name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
            require(is_name, "/container/network", || {
                format!("{network:?} is not a network; give the name of a Docker network, \"host\" or \"none\"")
            })?;
            let has_no_ports = ["host", "none"].contains(&network) || name != network;
            require(self.ports.is_empty() || !has_no_ports, "/container/ports", || {
                format!("the network {network:?} publishes no ports; remove ports or network")
            })?;
        }
        for (position, port) in self.ports.iter().enumerate() {
            let is_free = !self.ports[..position].iter().any(|earlier| earlier.collides_with(port));
            require(is_free, &format!("/container/ports/{position}"), || {
                format!("the host's port {} is published twice", port.host)
            })?;
        }
        for (position, entry) in self.extra_hosts.iter().enumerate() {
            let is_address = |address: &str| address == "host-gateway" || address.parse::<std::net::IpAddr>().is_ok();
            let is_name = |name: &str| !name.is_empty() && !name.contains(char::is_whitespace);
            let well_formed = entry.split_once(':').is_some_and(|(name, address)| is_name(name) && is_address(address));
            require(well_formed, &format!("/container/extraHosts/{position}"), || {
                format!("{entry:?} is not a name and an address; write it like \"db:10.0.0.5\"")
            })?;
        }
        Ok(())
    }
}

impl Limits {
    fn validate(&self) -> Result<(), Invalid> {
        require(self.memory.is_none_or(|memory| memory.bytes() >= LEAST_MEMORY), "/container/limits/memory", || {
            "Docker needs at least 6m".into()
        })?;
        // Docker takes zero for no limit.
        [("pids", self.pids), ("openFiles", self.open_files)].into_iter().try_for_each(|(key, limit)| {
            require(limit != Some(0), &format!("/container/limits/{key}"), || {
                "this must be above zero; leave it out for no limit".into()
            })
        })
    }
}

impl Login {
    fn validate(&self) -> Result<(), Invalid> {
        require(self.password.is_some() != self.password_file.is_some(), "/container/registry", || {
            "give either password or password_file".into()
        })?;
        for (key, part) in [("username", Some(&self.username)), ("password", self.password.as_ref())] {
            let is_real = part.is_none_or(|part| !["", Secret::REDACTED].contains(&part.expose()));
            require(is_real, &format!("/container/registry/{key}"), || {
                format!("this is empty or the placeholder {}; give the real value", Secret::REDACTED)
            })?;
        }
        validate_path(self.password_file.as_deref(), "/container/registry/passwordFile")
    }
}
