//! What Docker says of a container, as a policy's settings. Whatever has no key there is named, never dropped.

use std::collections::BTreeMap;
use std::time::Duration;

use bollard::models::{ContainerInspectResponse, HostConfig, ImageInspect, MountPoint};
use serde_json::{Value, json};
use tenure_lease::Span;
use tenure_lease::settings::Container;

use crate::api::from_value;

const USUAL_SHM: i64 = 64 << 20;
/// Parts of `HostConfig` that are translated, that Tenure sets itself, or that Docker fills in for every container.
const ACCOUNTED_FOR: &[&str] = &[
    "AutoRemove",
    "Binds",
    "CapAdd",
    "CapDrop",
    "CgroupParent",
    "CgroupnsMode",
    "ConsoleSize",
    "ContainerIDFile",
    "ExtraHosts",
    "Init",
    "LogConfig",
    "MaskedPaths",
    "Memory",
    "Mounts",
    "NanoCpus",
    "NetworkMode",
    "PidsLimit",
    "PortBindings",
    "ReadonlyPaths",
    "ReadonlyRootfs",
    "RestartPolicy",
    "ShmSize",
    "Ulimits",
];

pub struct Translation {
    pub container: Container,
    pub stop_grace: Option<Span>,
    /// By Docker's names for them.
    pub lost: Vec<String>,
    pub hints: Vec<String>,
}

fn is_unset(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        other => [Value::Null, json!(false), json!(0), json!("")].contains(other),
    }
}

fn untranslated(host: &HostConfig) -> Vec<String> {
    let usual_swap = json!(host.memory.map(|memory| 2 * memory));
    let is_usual = |key: &str, value: &Value| match key {
        "IpcMode" => value == "private" || value == "shareable",
        "Runtime" => value == "runc",
        // -1 is also what Docker notes when the kernel cannot limit swap.
        "MemorySwap" | "MemorySwappiness" => *value == usual_swap || value == -1,
        _ => ACCOUNTED_FOR.contains(&key) || is_unset(value),
    };
    let fields = json!(host).as_object().cloned().unwrap_or_default();
    fields.into_iter().filter(|(key, value)| !is_usual(key, value)).map(|(key, _)| key).collect()
}

/// An anonymous volume goes by its name, so that a later copy on this node finds its data.
fn mount(point: &MountPoint) -> Option<String> {
    let source = match json!(point.typ).as_str()? {
        "bind" => point.source.as_ref()?,
        "volume" if point.driver.as_deref() == Some("local") => point.name.as_ref()?,
        _ => return None,
    };
    let relabels = point.mode.iter().flat_map(|mode| mode.split(',')).filter(|option| ["z", "Z"].contains(option));
    let propagation = point.propagation.as_deref().filter(|it| !["", "rprivate"].contains(it));
    let options: Vec<_> =
        (point.rw == Some(false)).then_some("ro").into_iter().chain(relabels).chain(propagation).collect();
    Some(format!("{source}:{}:{}", point.destination.as_ref()?, options.join(",")).trim_end_matches(':').to_owned())
}

/// Docker's keys are such as `80/tcp`.
fn ports(host: &HostConfig, lost: &mut Vec<String>) -> Vec<String> {
    let mut ports = Vec::new();
    for (inside, bindings) in BTreeMap::from_iter(host.port_bindings.iter().flatten()) {
        for binding in bindings.iter().flatten() {
            let Some(port) = binding.host_port.as_ref().and_then(|port| port.parse::<u16>().ok()) else {
                lost.push(format!("a host port that Docker picks, for {inside}"));
                continue;
            };
            ports.push(match binding.host_ip.as_deref().unwrap_or_default() {
                "" => format!("{port}:{inside}"),
                address if address.contains(':') => format!("[{address}]:{port}:{inside}"),
                address => format!("{address}:{port}:{inside}"),
            });
        }
    }
    ports
}

pub fn translate(name: &str, container: ContainerInspectResponse, image: ImageInspect) -> anyhow::Result<Translation> {
    let (config, host) = (container.config.unwrap_or_default(), container.host_config.unwrap_or_default());
    let (built_in, image_name) = (image.config.unwrap_or_default(), config.image.unwrap_or_default());
    let (mut lost, mut hints) = (untranslated(&host), Vec::new());
    let network = host.network_mode.clone().filter(|mode| !["default", "bridge"].contains(&&**mode));
    let networks = container.network_settings.and_then(|settings| settings.networks).unwrap_or_default();
    let id = container.id.unwrap_or_default();
    let has_own_hostname = config.hostname.is_some_and(|hostname| !id.starts_with(&hostname))
        && network.as_deref().is_none_or(|mode| mode != "host" && !mode.starts_with("container:"));
    let mut ulimits = host.ulimits.iter().flatten();
    let open_files = ulimits.clone().find(|it| it.name.as_deref() == Some("nofile")).and_then(|it| it.hard);
    let others = [
        ("Hostname", has_own_hostname),
        ("Domainname", config.domainname.is_some_and(|it| !it.is_empty())),
        ("Tty", config.tty == Some(true)),
        ("OpenStdin", config.open_stdin == Some(true)),
        ("StopSignal", config.stop_signal != built_in.stop_signal),
        ("Ulimits", ulimits.any(|it| it.name.as_deref() != Some("nofile") || it.soft != it.hard)),
        ("a second network", networks.len() > 1),
        (
            "a fixed address",
            networks.values().any(|it| json!(it.ipam_config).as_object().is_some_and(|it| !it.values().all(is_unset))),
        ),
    ];
    lost.extend(others.into_iter().filter(|(_, is_set)| *is_set).map(|(option, _)| option.to_owned()));
    let mut mounts = Vec::new();
    for point in container.mounts.iter().flatten() {
        match mount(point) {
            Some(mount) => mounts.push(mount),
            None => lost.push(format!("the mount at {}", point.destination.as_deref().unwrap_or_default())),
        }
    }
    mounts.sort();

    let (entrypoint, command) = (config.entrypoint.unwrap_or_default(), config.cmd.unwrap_or_default());
    let (entrypoint, command) = if entrypoint == built_in.entrypoint.unwrap_or_default() {
        (Vec::new(), if Some(&command) == built_in.cmd.as_ref() { Vec::new() } else { command })
    } else if entrypoint.concat().is_empty() {
        // A policy cannot clear the image's entrypoint, only replace it.
        (command, Vec::new())
    } else {
        (entrypoint, command)
    };
    let own_env = config.env.iter().flatten().filter(|line| built_in.env.iter().flatten().all(|it| it != *line));
    let mut labels = config.labels.unwrap_or_default();
    // Compose would take a copy with its labels for a container of its own.
    labels.retain(|key, value| {
        !key.starts_with("com.docker.compose.") && built_in.labels.as_ref().and_then(|all| all.get(key)) != Some(value)
    });
    let own =
        |value: Option<String>, usual: Option<String>| value.filter(|it| !it.is_empty() && Some(it) != usual.as_ref());
    let positive = |number: Option<i64>| number.filter(|number| *number > 0);
    let size = |bytes: i64| format!("{}k", bytes.unsigned_abs().div_ceil(1024));
    let settings = json!({
        "image": image_name,
        "entrypoint": entrypoint,
        "command": command,
        "env": BTreeMap::from_iter(own_env.filter_map(|line| line.split_once('='))),
        "dir": own(config.working_dir, built_in.working_dir),
        "user": own(config.user, built_in.user),
        "labels": labels,
        "mounts": mounts,
        "network": network,
        "ports": ports(&host, &mut lost),
        "extraHosts": host.extra_hosts.unwrap_or_default(),
        "init": host.init == Some(true),
        "readOnly": host.readonly_rootfs == Some(true),
        "capAdd": host.cap_add.unwrap_or_default(),
        "capDrop": host.cap_drop.unwrap_or_default(),
        "limits": {
            "memory": positive(host.memory).map(size),
            "cpus": positive(host.nano_cpus).map(|nanos| nanos as f64 / 1e9),
            "pids": positive(host.pids_limit),
            "openFiles": positive(open_files),
            "shm": positive(host.shm_size).filter(|bytes| *bytes != USUAL_SHM).map(size),
        },
    });

    if host.restart_policy.is_some_and(|policy| !["", "no"].contains(&json!(policy.name).as_str().unwrap_or_default()))
    {
        hints.push(format!("Docker restarts it, so it is not adopted before `docker update --restart no {name}`"));
    }
    let is_named =
        |tag: &String| [image_name.clone(), format!("{image_name}:latest")].iter().any(|it| it.ends_with(tag));
    if !image_name.contains('@') && !image.repo_tags.iter().flatten().any(is_named) {
        hints.push(format!("{image_name} is not a tag of the image that it runs, so later copies may run another"));
    }
    if config.healthcheck.is_some() {
        hints.push("its HEALTHCHECK moves no slot unless the policy has a [health] table".into());
    }
    if network.is_some_and(|mode| !["host", "none"].contains(&&*mode)) {
        hints.push(format!("later copies have names of their own, so no other container finds them as {name}"));
    }
    if let Some(logging) =
        host.log_config.filter(|it| it.typ.as_deref() != Some("json-file") || !is_unset(&json!(it.config)))
    {
        let driver = logging.typ.unwrap_or_default();
        hints.push(format!("it logs to {driver}, and later copies log as their dockerd does by default"));
    }
    let stop_grace = config.stop_timeout.and_then(|seconds| seconds.try_into().ok()).map(Duration::from_secs).map(Span);
    let container = from_value(settings).map_err(|invalid| anyhow::anyhow!("{}: {invalid}", invalid.pointer))?;
    Ok(Translation { container, stop_grace, lost, hints })
}

#[cfg(test)]
mod tests;
