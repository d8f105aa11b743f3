//! What is asked of dockerd about one node's containers. Other nodes may use the same dockerd.

use std::collections::HashMap;
use std::time::Duration;

use bollard::Docker;
use bollard::auth::DockerCredentials;
use bollard::models::RestartPolicyNameEnum::{EMPTY, NO};
use bollard::models::{
    ContainerInspectResponse, ContainerState, ContainerSummary, ContainerUpdateBody, RestartPolicyNameEnum,
};
use bollard::query_parameters::{
    CreateContainerOptions, InspectImageOptions, ListContainersOptions, LogsOptions, RemoveContainerOptions,
};
use futures::{StreamExt, TryStreamExt};
use tenure_lease::Tail;
use tenure_lease::{PlacementId, WallTime};
use tokio::time::{Instant, sleep};

use super::blueprint::{Blueprint, CLUSTER, NODE, PLACEMENT, never_restart};
use super::engine::Engine;
use crate::runtime::RuntimeError;

const LONGEST_PULL: Duration = Duration::from_secs(3600);
const LONGEST_SILENT_PULL: Duration = Duration::from_secs(120);

pub(super) struct Containers<'a> {
    pub engine: &'a Engine,
    pub docker: Docker,
    pub cluster: &'a str,
    pub node: &'a str,
}

/// `None` if Docker never restarts the container by itself.
pub(super) fn restart_policy(container: &ContainerInspectResponse) -> Option<RestartPolicyNameEnum> {
    container.host_config.as_ref()?.restart_policy.as_ref()?.name.filter(|policy| !matches!(policy, NO | EMPTY))
}

impl Containers<'_> {
    /// Newest first.
    pub async fn list(&self, placement: Option<PlacementId>) -> Result<Vec<ContainerSummary>, RuntimeError> {
        let mut labels = vec![format!("{CLUSTER}={}", self.cluster), format!("{NODE}={}", self.node)];
        labels.extend(placement.map(|id| format!("{PLACEMENT}={id}")));
        self.list_by("label", labels).await
    }

    pub async fn list_by(&self, key: &str, values: Vec<String>) -> Result<Vec<ContainerSummary>, RuntimeError> {
        let filters = Some(HashMap::from([(key.to_owned(), values)]));
        let options = ListContainersOptions { all: true, filters, ..ListContainersOptions::default() };
        self.engine.call("list containers", self.docker.list_containers(Some(options))).await
    }

    pub async fn image_id(&self, image: &str) -> Result<Option<String>, RuntimeError> {
        Ok(self
            .engine
            .find("look for the image", self.docker.inspect_image(image, None::<InspectImageOptions>))
            .await?
            .and_then(|image| image.id))
    }

    pub async fn pull(&self, blueprint: &Blueprint, login: Option<DockerCredentials>) -> Result<(), RuntimeError> {
        let what = format!("pull {}", blueprint.image);
        let give_up_at = Instant::now() + LONGEST_PULL;
        let mut progress = self.docker.create_image(Some(blueprint.pull()), None, login);
        while self.engine.call_within(LONGEST_SILENT_PULL, &what, progress.try_next()).await?.is_some() {
            if Instant::now() > give_up_at {
                return Err(RuntimeError::Unavailable(format!("Docker did not {what} within {LONGEST_PULL:?}")));
            }
        }
        Ok(())
    }

    /// Returns the container's id.
    pub async fn create(&self, blueprint: &Blueprint, image_id: &str) -> Result<String, RuntimeError> {
        let options = CreateContainerOptions { name: Some(blueprint.name(image_id)), ..Default::default() };
        let request = self.docker.create_container(Some(options), blueprint.body.clone());
        let created = self.engine.call("create the container", request).await?;
        // Docker only warns when the kernel cannot enforce a limit.
        if let Some(warning) = created.warnings.iter().find(|warning| warning.contains("discarded")) {
            self.remove(&created.id, true).await?;
            return Err(RuntimeError::Refused(format!("Docker would ignore a setting: {warning}")));
        }
        Ok(created.id)
    }

    /// Docker itself would notice only at the start, when the old copy has been stopped.
    pub async fn require_network(&self, name: &str) -> Result<(), RuntimeError> {
        let found = self.engine.find("look for the network", self.docker.inspect_network(name, None)).await?;
        let missing =
            || format!("there is no Docker network {name:?} on this node; make it with `docker network create`");
        found.map(drop).ok_or_else(|| RuntimeError::Refused(missing()))
    }

    /// False if there is no such container.
    pub async fn start(&self, id: &str) -> Result<bool, RuntimeError> {
        let started = self.engine.find("start the container", self.docker.start_container(id, None)).await?;
        Ok(started.is_some())
    }

    pub async fn inspect(&self, id: &str) -> Result<ContainerInspectResponse, RuntimeError> {
        self.engine.call("inspect the container", self.docker.inspect_container(id, None)).await
    }

    /// Resets a restart policy that someone has changed. Returns whether the container is running.
    pub async fn forbid_restarts(&self, id: &str) -> Result<bool, RuntimeError> {
        let container = self.inspect(id).await?;
        if restart_policy(&container).is_some() {
            tracing::warn!(container = container.name, "resetting a container's restart policy to `no`");
            let update = ContainerUpdateBody { restart_policy: Some(never_restart()), ..Default::default() };
            self.engine.call("reset the restart policy", self.docker.update_container(id, update)).await?;
        }
        Ok(container.state.and_then(|state| state.running) == Some(true))
    }

    /// When the container was started, if dockerd thinks that it runs.
    pub async fn running_since(&self, id: &str) -> Result<Option<String>, RuntimeError> {
        let found = self.engine.find("inspect the container", self.docker.inspect_container(id, None)).await?;
        let state = found.and_then(|container| container.state).filter(|state| state.running == Some(true));
        Ok(state.map(|state| state.started_at.unwrap_or_default()))
    }

    /// dockerd learns of an exit some time after the kernel. `None` if it has not within `patience`.
    pub async fn await_stop(&self, id: &str, patience: Duration) -> Result<Option<ContainerState>, RuntimeError> {
        let give_up_at = Instant::now() + patience;
        loop {
            let state = self.inspect(id).await?.state.filter(|state| state.running != Some(true));
            if state.is_some() || Instant::now() > give_up_at {
                return Ok(state);
            }
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// Empty if the log driver keeps none.
    pub async fn last_output(&self, id: &str, state: &ContainerState) -> String {
        let started = state.started_at.as_ref().and_then(|time| time.parse::<WallTime>().ok());
        let since = started.and_then(|time| i32::try_from(time.as_second()).ok()).unwrap_or_default();
        let options = LogsOptions { stdout: true, stderr: true, since, tail: "50".into(), ..LogsOptions::default() };
        let mut lines = self.docker.logs(id, Some(options));
        let mut tail = Tail::default();
        while let Some(Ok(line)) = lines.next().await {
            tail.push(line.as_ref());
        }
        tail.text()
    }

    /// Without `force`, dockerd refuses if the container is running.
    pub async fn remove(&self, id: &str, force: bool) -> Result<(), RuntimeError> {
        let options = RemoveContainerOptions { force, v: true, link: false };
        self.engine.find("remove a container", self.docker.remove_container(id, Some(options))).await.map(drop)
    }
}
