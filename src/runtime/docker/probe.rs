//! Health checks of a container. Whether one failed is for the kernel to say, never for a slow dockerd.

use std::time::Duration;
use std::{fs, io};

use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::HealthStatusEnum::STARTING;
use bollard::models::{ContainerConfig, ExecConfig, ExecInspectResponse};
use futures::StreamExt;
use tenure_lease::health::Probe;
use tenure_lease::settings::{Check, Endpoint, Health, Port, Protocol, Workload};
use tenure_lease::{PlacementId, Tail};
use tenure_watchdog::{Placement, Process, unless_missing};
use tokio::net::unix::pipe::Receiver;
use tokio::time::{sleep, timeout};

use super::containers::Containers;
use super::{DockerRuntime, LOOK_EVERY, NOTICE_WITHIN, id_of, is_running};
use crate::runtime::RuntimeError::{Refused, Unavailable};
use crate::runtime::probes::{Session, judge, over_network, while_reading};
use crate::runtime::{CopySpec, Guard, Inlet, RuntimeError};

/// Names the latest exec, which dockerd may start long after its probe was given up.
const LAST_EXEC: &str = "exec";

impl DockerRuntime {
    pub(super) async fn run_probe(&self, copy: &CopySpec, health: &Health) -> Result<Probe, RuntimeError> {
        let (endpoint, url) = match health.check() {
            Check::Http(url) => (url.endpoint, Some(url)),
            Check::Tcp(endpoint) => (*endpoint, None),
            Check::Exec(command) => return self.exec(copy.placement, Some(command), health.timeout.0).await,
            Check::Docker => return self.exec(copy.placement, None, health.timeout.0).await,
        };
        Ok(over_network(&self.inlet_of(copy, endpoint).await?, url, health.timeout.0).await?)
    }

    /// From inside: a published port accepts connections whether or not the workload listens.
    pub(super) async fn inlet_of(&self, copy: &CopySpec, endpoint: Endpoint) -> Result<Inlet, RuntimeError> {
        let placement = self.guard.run_dir.placement(copy.placement);
        let gate = self.guard.gate(&placement)?;
        let main =
            tokio::task::spawn_blocking(move || placement.main_process(&gate)).await.map_err(io::Error::from)??;
        let network = main.ok_or_else(|| Refused("the copy has ended".into()))?.network()?;
        let ports = if let Workload::Container(container) = &copy.workload { &container.ports[..] } else { &[] };
        Ok(Inlet::in_network(network, inside(endpoint, ports))?)
    }

    /// With no `command`, runs that of the image's HEALTHCHECK.
    async fn exec(&self, id: PlacementId, command: Option<&[String]>, limit: Duration) -> Result<Probe, RuntimeError> {
        let (placement, containers) = (self.guard.run_dir.placement(id), self.containers().await?);
        self.settle_last_exec(&placement, &containers).await?;
        let all = self.with_adopted(id, &containers).await?;
        let running = all.iter().find(|found| is_running(found)).map(id_of);
        let container = running.ok_or_else(|| Unavailable("dockerd knows of no running container".into()))?;
        let details = containers.inspect(container).await?;
        let state = details.state.unwrap_or_default();
        if state.paused == Some(true) {
            return Ok(Probe::Failed("the container is paused".into()));
        }
        // The image's own check also has its own time to pass in, and its own time to start in.
        let own = details.config.filter(|_| command.is_none());
        let own_limit = own.as_ref().and_then(|config| config.healthcheck.as_ref()?.timeout?.try_into().ok());
        let limit = limit.max(Duration::from_nanos(own_limit.unwrap_or(0)));
        let is_early = own.is_some() && state.health.and_then(|health| health.status) == Some(STARTING);
        let Some(command) = command.map(<[_]>::to_vec).or_else(|| healthcheck(own?)) else {
            return Ok(Probe::Failed("the image has no HEALTHCHECK; use http, tcp or exec".into()));
        };

        let config = ExecConfig {
            cmd: Some(command),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..Default::default()
        };
        let exec = self.engine.call("set the check up", containers.docker.create_exec(container, config)).await?.id;
        fs::write(placement.file(LAST_EXEC), &exec)?;
        let start = containers.docker.start_exec(&exec, Some(StartExecOptions::default()));
        let StartExecResults::Attached { mut output, input: _input } = self.engine.call("run the check", start).await?
        else {
            return Err(Unavailable("dockerd did not attach to the check".into()));
        };
        let mut tail = Tail::default();
        let reading = async {
            while let Some(Ok(piece)) = output.next().await {
                tail.push(piece.as_ref());
            }
        };
        let ended = while_reading(self.see_through(&placement, &containers, &exec, limit), reading).await?;
        // A container that has run out of processes cannot start one either.
        if ended.as_ref().is_some_and(|ended| pid_of(ended).is_none()) && !self.guard.is_occupied(id) {
            return Err(Refused("the copy has ended".into()));
        }
        Ok(match judge(&tail, &placement, ended.and_then(|ended| ended.exit_code), limit) {
            Probe::Failed(why) if is_early => Probe::Early(why),
            probe => probe,
        })
    }

    /// How the exec ended, or `None` if it had to be killed. Its time counts from when its process is there.
    async fn see_through(
        &self,
        placement: &Placement,
        containers: &Containers<'_>,
        exec: &str,
        limit: Duration,
    ) -> Result<Option<ExecInspectResponse>, RuntimeError> {
        let begun = containers.await_exec(exec, |state| pid_of(state).is_some() || state.exit_code.is_some()).await?;
        let mut is_in_time = true;
        if let Some(leader) = pid_of(&begun) {
            let _session = Session { gate: self.guard.gate(placement)?, leader };
            if let Some(process) = Process::pin(leader)?.filter(|_| begun.exit_code.is_none()) {
                is_in_time =
                    timeout(limit, Receiver::from_owned_fd_unchecked(process.into())?.readable()).await.is_ok();
            }
        }
        // Also after a kill: the command may have been waiting for a hung dockerd to take its output.
        let ended = containers.await_exec(exec, |state| state.exit_code.is_some()).await?;
        Ok(is_in_time.then_some(ended))
    }

    /// So that checks never pile up, neither in a hung dockerd nor across restarts of the agent.
    async fn settle_last_exec(&self, placement: &Placement, containers: &Containers<'_>) -> Result<(), RuntimeError> {
        let last = unless_missing(fs::read_to_string(placement.file(LAST_EXEC)))?;
        let Some(last) = last.filter(|last| !last.is_empty()) else { return Ok(()) };
        let Some(state) = containers.inspect_exec(&last).await?.filter(|state| state.running == Some(true)) else {
            return Ok(());
        };
        let leader = pid_of(&state).ok_or_else(|| Unavailable("Docker has yet to start the previous check".into()))?;
        Ok(self.guard.gate(placement)?.kill_session(leader)?)
    }
}

impl Containers<'_> {
    async fn inspect_exec(&self, exec: &str) -> Result<Option<ExecInspectResponse>, RuntimeError> {
        self.engine.find("inspect the check", self.docker.inspect_exec(exec)).await
    }

    async fn await_exec(
        &self,
        exec: &str,
        holds: impl Fn(&ExecInspectResponse) -> bool,
    ) -> Result<ExecInspectResponse, RuntimeError> {
        let looking = async {
            loop {
                match self.inspect_exec(exec).await? {
                    Some(state) if holds(&state) => return Ok(state),
                    Some(_) => sleep(LOOK_EVERY).await,
                    None => return Err(Unavailable("dockerd has forgotten the check".into())),
                }
            }
        };
        timeout(NOTICE_WITHIN, looking)
            .await
            .map_err(|_| Unavailable("dockerd did not say how the check went".into()))?
    }
}

fn pid_of(exec: &ExecInspectResponse) -> Option<i32> {
    exec.pid.filter(|pid| *pid > 0)?.try_into().ok()
}

fn healthcheck(config: ContainerConfig) -> Option<Vec<String>> {
    let test = config.healthcheck?.test?;
    let shell = config.shell.filter(|shell| !shell.is_empty()).unwrap_or_else(|| vec!["/bin/sh".into(), "-c".into()]);
    match test.split_first()? {
        (form, command) if form == "CMD" => Some(command.to_vec()),
        (form, script) if form == "CMD-SHELL" => Some([&shell, script].concat()),
        _ => None,
    }
}

/// A check that names a published port means the container's port behind it.
fn inside(endpoint: Endpoint, ports: &[Port]) -> Endpoint {
    let tcp = || ports.iter().filter(|port| port.protocol == Protocol::Tcp);
    let published = tcp().find(|port| port.host == endpoint.port);
    match published.filter(|_| tcp().all(|port| port.container != endpoint.port)) {
        Some(port) => Endpoint { address: None, port: port.container },
        None => endpoint,
    }
}
