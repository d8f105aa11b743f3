//! The container that a copy needs, and how to recognise one that was made from the same settings.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use bollard::models::{
    ContainerCreateBody, ContainerSummary, HostConfig, Mount, MountType, PortBinding, PortMap, ResourcesUlimits,
    RestartPolicy, RestartPolicyNameEnum,
};
use bollard::query_parameters::CreateImageOptions;
use tenure_lease::settings::{Container, Cpus, Limits, Login, Port, Size, Workload};
use tenure_watchdog::fingerprint;

use crate::runtime::{CopySpec, RuntimeError};

pub(super) const CLUSTER: &str = "tenure.cluster";
pub(super) const NODE: &str = "tenure.node";
pub(super) const PLACEMENT: &str = "tenure.placement";
const POLICY: &str = "tenure.policy";
const SETTINGS: &str = "tenure.settings";

pub(super) fn never_restart() -> RestartPolicy {
    RestartPolicy { name: Some(RestartPolicyNameEnum::NO), maximum_retry_count: None }
}

pub(super) fn label<'a>(container: &'a ContainerSummary, name: &str) -> Option<&'a str> {
    container.labels.as_ref()?.get(name).map(String::as_str)
}

pub(super) struct Blueprint {
    pub image: String,
    /// A hash of all that goes into the container, except the image's content.
    pub settings: String,
    pub login: Option<Login>,
    /// A network that somebody has to have made on this node.
    pub own_network: Option<String>,
    pub body: ContainerCreateBody,
    name_prefix: String,
}

impl Blueprint {
    pub fn new(
        copy: &CopySpec,
        env: &BTreeMap<String, String>,
        cluster: &str,
        cgroup_parent: String,
        lease_dir: &Path,
    ) -> Result<Self, RuntimeError> {
        let Workload::Container(container) = &copy.workload else {
            return Err(RuntimeError::Refused("the workload is not a container".into()));
        };
        let (placement, lease_dir) = (copy.placement.to_string(), lease_dir.display().to_string());
        let ours = [(CLUSTER, cluster), (NODE, &copy.node), (POLICY, &copy.policy), (PLACEMENT, &placement)];
        let inputs = serde_json::to_vec(&(container.without_login(), env, ours, &cgroup_parent, &lease_dir))
            .map_err(std::io::Error::from)?;
        let settings = format!("{:016x}", fingerprint(&[&inputs]));
        let mut labels: HashMap<_, _> = container.labels.clone().into_iter().collect();
        labels
            .extend(ours.into_iter().chain([(SETTINGS, &*settings)]).map(|(name, value)| (name.into(), value.into())));
        // A mount and not a bind: Docker would make a bind's missing source, and start the container all the same.
        let lease = Mount {
            typ: Some(MountType::BIND),
            source: Some(lease_dir),
            target: Some(Container::LEASE_DIR.into()),
            read_only: Some(true),
            ..Mount::default()
        };
        let ports = port_map(&container.ports);
        let body = ContainerCreateBody {
            image: Some(container.image.clone()),
            entrypoint: unless_empty(&container.entrypoint),
            cmd: unless_empty(&container.command),
            working_dir: container.dir.clone(),
            exposed_ports: Some(ports.keys().cloned().collect()),
            env: Some(env.iter().map(|(name, value)| format!("{name}={value}")).collect()),
            user: container.user.clone(),
            labels: Some(labels),
            host_config: Some(HostConfig {
                cgroup_parent: Some(cgroup_parent),
                restart_policy: Some(never_restart()),
                binds: Some(container.mounts.clone()),
                mounts: Some(vec![lease]),
                network_mode: container.network.clone(),
                port_bindings: Some(ports),
                extra_hosts: unless_empty(&container.extra_hosts),
                init: container.init.then_some(true),
                readonly_rootfs: Some(container.read_only),
                cap_add: unless_empty(&container.cap_add),
                cap_drop: unless_empty(&container.cap_drop),
                ..limited(&container.limits)
            }),
            ..ContainerCreateBody::default()
        };
        let name_prefix = format!("tenure-{}-{}", copy.policy, copy.node);
        let is_built_in = |name: &str| ["default", "bridge", "host", "none"].contains(&name) || name.contains(':');
        let own_network = container.network.clone().filter(|name| !is_built_in(name));
        Ok(Self {
            image: container.image.clone(),
            settings,
            login: container.registry.clone(),
            own_network,
            body,
            name_prefix,
        })
    }

    /// Always the same for one version, so a create that is repeated, or arrives late, makes no second container.
    pub fn name(&self, image_id: &str) -> String {
        let version = fingerprint(&[self.settings.as_bytes(), image_id.as_bytes()]);
        format!("{}-{:012x}", self.name_prefix, version >> 16)
    }

    pub fn describes(&self, container: &ContainerSummary) -> bool {
        label(container, SETTINGS) == Some(&self.settings)
    }

    pub fn pull(&self) -> CreateImageOptions {
        // With no tag at all, Docker would pull every tag.
        let is_tagged = self.image.rsplit('/').next().is_some_and(|name| name.contains([':', '@']));
        let tag = (!is_tagged).then(|| "latest".into());
        CreateImageOptions { from_image: Some(self.image.clone()), tag, ..CreateImageOptions::default() }
    }
}

fn unless_empty(words: &[String]) -> Option<Vec<String>> {
    (!words.is_empty()).then(|| words.to_vec())
}

fn port_map(ports: &[Port]) -> PortMap {
    let mut map = PortMap::new();
    for Port { address, host, container, protocol } in ports {
        let binding = PortBinding { host_ip: address.map(|ip| ip.to_string()), host_port: Some(host.to_string()) };
        map.entry(format!("{container}/{protocol}")).or_default().get_or_insert_default().push(binding);
    }
    map
}

fn limited(limits: &Limits) -> HostConfig {
    let bytes = |size: Size| size.bytes().cast_signed();
    let open_files = |most: u32| {
        vec![ResourcesUlimits { name: Some("nofile".into()), soft: Some(most.into()), hard: Some(most.into()) }]
    };
    HostConfig {
        memory: limits.memory.map(bytes),
        nano_cpus: limits.cpus.map(Cpus::nanos),
        pids_limit: limits.pids.map(i64::from),
        ulimits: limits.open_files.map(open_files),
        shm_size: limits.shm.map(bytes),
        ..HostConfig::default()
    }
}
