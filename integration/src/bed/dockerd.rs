//! A test host's own Docker engine. It shares no socket, state or cgroup with the real machine's.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use serde::Deserialize;

use super::host::Host;
use super::process::{Outcome, Running, require};
use super::wait::wait_until;
use super::workload::{IMAGE, IMAGE_ARCHIVE};

pub struct Dockerd<'host> {
    pub(super) host: &'host Host,
}

/// Whether containers go on running while dockerd is away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LiveRestore {
    Off,
    On,
}

/// What `docker inspect` says.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Container {
    pub id: String,
    /// `created` until its first start, then `running` or `exited`.
    pub status: String,
    pub restart_policy: String,
    pub cgroup_parent: String,
    pub labels: BTreeMap<String, String>,
}

const CONTAINER_FORMAT: &str = r#"{"id": {{json .Id}}, "status": {{json .State.Status}}, "labels": {{json .Config.Labels}},
    "restart_policy": {{json .HostConfig.RestartPolicy.Name}}, "cgroup_parent": {{json .HostConfig.CgroupParent}}}"#;

impl Dockerd<'_> {
    /// Can be reached from outside the host too.
    pub fn socket(&self) -> PathBuf {
        self.host.dir().join("docker.sock")
    }

    /// As `DOCKER_HOST` takes it.
    pub fn address(&self) -> String {
        format!("unix://{}", self.socket().display())
    }

    /// Returns once it answers and has the workload's image.
    pub fn start(&self, live_restore: LiveRestore) {
        ["dockerd", "docker"].into_iter().for_each(require);
        self.host.note("dockerd starts");
        let (config, data) = (self.host.dir().join("dockerd.json"), self.host.dir().join("docker"));
        let is_new = !data.exists();
        let settings = serde_json::json!({
            "hosts": [self.address()],
            "data-root": data,
            "cgroup-parent": self.host.cgroup.child("containers").path(),
            "exec-opts": ["native.cgroupdriver=cgroupfs"],
            "live-restore": live_restore == LiveRestore::On,
            "insecure-registries": [format!("{}/24", self.host.ip())],
            "bridge": "none",
            "iptables": false,
            "ip6tables": false,
        });
        fs::write(&config, settings.to_string()).expect("the settings are written");
        let log = self.host.dir().join("dockerd.log");
        let mut dockerd = Running::logging_to(&log, self.host.command("dockerd").arg("--config-file").arg(config));
        wait_until("dockerd answers", || {
            assert!(!dockerd.has_ended(), "dockerd did not start:\n{}", fs::read_to_string(&log).unwrap_or_default());
            UnixStream::connect(self.socket()).is_ok() && self.docker(&["version"]).code == Some(0)
        });
        self.host.dockerd.set(dockerd);
        if is_new {
            self.docker(&["import", IMAGE_ARCHIVE, IMAGE]).succeeds();
        }
    }

    /// Makes another image of the workload, with one instruction of a Dockerfile.
    pub fn import(&self, image: &str, instruction: &str) {
        self.docker(&["import", "--change", instruction, IMAGE_ARCHIVE, image]).succeeds();
    }

    /// Ends it with SIGTERM or SIGKILL, and waits until it is gone.
    pub fn end_with(&self, signal: Signal) {
        self.host.note(&format!("dockerd is ended with {signal:?}"));
        self.host.dockerd.take().end_with(signal);
        // A killed dockerd's containerd dies a moment later. The next dockerd would wait for that one to answer.
        let pid_file = self.host.seen_from_outside("/run/docker/containerd/containerd.pid".as_ref());
        if let Ok(pid) = fs::read_to_string(&pid_file) {
            let status = || fs::read_to_string(format!("/proc/{}/status", pid.trim())).ok();
            wait_until("containerd is gone", || status().is_none_or(|status| status.contains("(zombie)")));
            fs::remove_file(pid_file).expect("containerd's pid file is removed");
        }
    }

    pub fn signal(&self, signal: Signal) {
        self.host.note(&format!("dockerd gets {signal:?}"));
        self.host.dockerd.get().signal(signal);
    }

    /// Runs the `docker` command against this engine.
    pub fn docker(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(self.client().args(arguments))
    }

    fn client(&self) -> Command {
        let mut command = self.host.command("docker");
        command.env("DOCKER_CONFIG", self.host.dir());
        command
    }

    /// All of them, running or not. One that is removed meanwhile is left out.
    pub fn containers(&self) -> Vec<Container> {
        let ids = self.docker(&["ps", "--all", "--quiet"]).succeeds();
        let inspect = |id| {
            let outcome = self.docker(&["container", "inspect", "--format", CONTAINER_FORMAT, id]);
            let is_gone = outcome.stderr.contains("No such container");
            (!is_gone).then(|| serde_json::from_str(&outcome.succeeds()).expect("docker follows the format"))
        };
        ids.lines().filter_map(inspect).collect()
    }
}
