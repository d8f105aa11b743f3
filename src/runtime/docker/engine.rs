//! The connection to dockerd, which may be absent, hung, or upgraded at any time. Every call has a timeout.

use std::io::{ErrorKind, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bollard::Docker;
use bollard::errors::Error;
use bollard::models::{SystemInfo, SystemInfoCgroupDriverEnum as Driver};
use parking_lot::Mutex;
use tenure_watchdog::NodeCgroup;
use tokio::net::UnixStream;
use tokio::time::timeout;

use crate::runtime::RuntimeError::{self, Refused, Unavailable};

pub(super) const PATIENCE: Duration = Duration::from_secs(30);
const PATIENCE_AT_START: Duration = Duration::from_secs(1);
const NOT_FOUND: u16 = 404;

pub struct Engine {
    host: String,
    socket: PathBuf,
    cgroup: Option<NodeCgroup>,
    connection: Mutex<Option<Connection>>,
}

#[derive(Clone)]
pub(super) struct Connection {
    pub docker: Docker,
    pub uses_systemd: bool,
    /// Never written to. It closes when the dockerd that gave these answers ends, or tires of it.
    tether: Arc<std::os::unix::net::UnixStream>,
}

impl Connection {
    fn is_current(&self) -> bool {
        (&*self.tether).read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

impl Engine {
    pub fn new(host: &str, cgroup: Option<NodeCgroup>) -> Result<Self, RuntimeError> {
        let remote = || Refused(format!("DOCKER_HOST is {host}, but only a local dockerd (unix://) can be guarded"));
        let socket = host.strip_prefix("unix://").ok_or_else(remote)?.into();
        Ok(Self { host: host.to_owned(), socket, cgroup, connection: Mutex::default() })
    }

    /// Fails if dockerd is absent or unsuitable. One that is only slow is checked when it is first needed.
    pub async fn check(&self) -> Result<(), RuntimeError> {
        timeout(PATIENCE_AT_START, self.connect()).await.map_or_else(
            |_| {
                tracing::warn!(host = self.host, "dockerd does not answer; no container can start until it does");
                Ok(())
            },
            |connected| connected.map(drop),
        )
    }

    /// Fails if dockerd is absent, unsuitable or slow.
    pub async fn version(&self) -> Result<String, RuntimeError> {
        let asking = async { self.call("give its version", self.connect().await?.docker.version()).await };
        let late = |_| Unavailable(format!("dockerd at {} does not answer", self.host));
        Ok(timeout(2 * PATIENCE_AT_START, asking).await.map_err(late)??.version.unwrap_or_default())
    }

    pub(super) async fn connect(&self) -> Result<Connection, RuntimeError> {
        if let Some(connection) = self.connection.lock().clone().filter(Connection::is_current) {
            return Ok(connection);
        }
        let absent = |error| Unavailable(format!("cannot reach dockerd at {} ({error}): is it running?", self.host));
        let tether = match UnixStream::connect(&self.socket).await {
            // The backlog of a hung dockerd is full.
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                tokio::time::sleep(PATIENCE_AT_START * 2).await;
                Err(error)
            }
            connected => connected,
        };
        let tether = tether.map_err(absent)?;
        if tether.peer_cred().map_err(absent)?.pid() == Some(0) {
            return Err(Refused("dockerd's processes cannot be seen from here: use the host's pid namespace".into()));
        }
        let negotiated = async { Docker::connect_with_host(&self.host)?.negotiate_version().await };
        let docker = self.call("give its version", negotiated).await?;
        let info = self.call("describe itself", docker.info()).await?;
        let uses_systemd = info.cgroup_driver == Some(Driver::SYSTEMD);
        let connection = Connection { docker, uses_systemd, tether: Arc::new(tether.into_std()?) };
        self.check_suitable(&info)?;
        Ok(self.connection.lock().insert(connection).clone())
    }

    /// Whether a container of this dockerd will end up in the gate that it is given.
    fn check_suitable(&self, info: &SystemInfo) -> Result<(), RuntimeError> {
        let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease")?;
        let is_rootless = info.security_options.iter().flatten().any(|option| option.contains("name=rootless"));
        let obstacle = match (&self.cgroup, info.cgroup_driver) {
            _ if info.kernel_version.as_deref() != Some(kernel.trim()) => "it runs on another machine, or in a VM",
            _ if is_rootless => "it is rootless",
            (_, Some(Driver::NONE)) => "it does not use cgroups",
            (Some(cgroup), _) if !cgroup.is_in_host_namespace() => "the agent is not in the host's cgroup namespace",
            (Some(cgroup), Some(Driver::SYSTEMD)) => return Ok(cgroup.suits_systemd()?),
            _ => return Ok(()),
        };
        Err(Refused(format!("the watchdog cannot guard the containers of the dockerd at {}: {obstacle}", self.host)))
    }

    /// `what` completes "Docker failed to ...".
    pub(super) async fn call<T>(
        &self,
        what: &str,
        request: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, RuntimeError> {
        self.call_within(PATIENCE, what, request).await
    }

    /// Like `call`, with `None` if there is no such container or image.
    pub(super) async fn find<T>(
        &self,
        what: &str,
        request: impl Future<Output = Result<T, Error>>,
    ) -> Result<Option<T>, RuntimeError> {
        let found = async {
            match request.await {
                Err(Error::DockerResponseServerError { status_code: NOT_FOUND, .. }) => Ok(None),
                other => other.map(Some),
            }
        };
        self.call(what, found).await
    }

    pub(super) async fn call_within<T>(
        &self,
        patience: Duration,
        what: &str,
        request: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, RuntimeError> {
        let late = |_| Unavailable(format!("dockerd did not answer within {patience:?} when asked to {what}"));
        timeout(patience, request).await.map_err(late)?.map_err(|error| {
            // It may have been replaced by one with another API version or cgroup driver.
            *self.connection.lock() = None;
            match error {
                Error::DockerResponseServerError { message, .. } | Error::DockerStreamError { error: message } => {
                    Refused(format!("Docker failed to {what}: {message}"))
                }
                error => Unavailable(format!("cannot reach dockerd at {} to {what}: {error}", self.host)),
            }
        })
    }
}
