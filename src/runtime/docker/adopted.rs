//! A container that somebody else started.
//!
//! It is in Docker's own cgroup, where no gate can keep it from starting. So once it has stopped it is removed,
//! though not its volumes, and the next copy is a container of Tenure's.

use bollard::models::ContainerStateStatusEnum::RUNNING;
use bollard::models::{ContainerInspectResponse, ContainerSummary, ImageInspect};
use bollard::query_parameters::{InspectImageOptions, RemoveContainerOptions};
use tenure_lease::PlacementId;
use tenure_lease::settings::check_container_name;

use super::blueprint::PLACEMENT;
use super::containers::{Containers, restart_policy};
use super::{DockerRuntime, Engine, id_of, is_running};
use crate::runtime::RuntimeError::{Refused, Unavailable};
use crate::runtime::{Adoptee, CopySpec, Guard, Neighbours, RuntimeError};

impl DockerRuntime {
    pub(super) async fn find_adoptee(&self, copy: &CopySpec, name: &str) -> Result<Adoptee, RuntimeError> {
        // This notes the secrets to hide in its output, which can be done only while the gate is empty.
        self.guard.secure(copy.placement)?;
        self.blueprint(copy).await?;
        let docker = self.containers().await?.docker;
        let cure = "correct `adopt`, or remove it if no copy runs anywhere";
        let found = self.engine.find("inspect the container", docker.inspect_container(name, None)).await?;
        let container = found.ok_or_else(|| Refused(format!("there is no such container; {cure}")))?;
        if let Some(policy) = restart_policy(&container) {
            return Err(Refused(format!(
                "its restart policy is {policy}, so Docker would undo a kill; run `docker update --restart no {name}`"
            )));
        }
        if container.config.and_then(|config| config.labels).is_some_and(|labels| labels.contains_key(PLACEMENT)) {
            return Err(Refused("it is a copy of another policy, whose gate it stays behind".into()));
        }
        let pid = container.state.filter(|state| state.status == Some(RUNNING)).and_then(|state| state.pid);
        let (id, pid) =
            container.id.zip(pid).ok_or_else(|| Refused(format!("it is not running; start it, or {cure}")))?;
        Ok(Adoptee { id, pid })
    }

    fn adopted(&self, placement: PlacementId) -> Result<Option<String>, RuntimeError> {
        Ok(self.guard.run_dir.placement(placement).annex()?.map(|annex| annex.container))
    }

    /// The placement's containers, with the adopted one first.
    pub(super) async fn with_adopted(
        &self,
        placement: PlacementId,
        containers: &Containers<'_>,
    ) -> Result<Vec<ContainerSummary>, RuntimeError> {
        let own = containers.list(Some(placement)).await?;
        let Some(id) = self.adopted(placement)? else { return Ok(own) };
        Ok([containers.list_by("id", vec![id]).await?, own].concat())
    }

    pub(super) async fn tend_adopted(
        &self,
        placement: PlacementId,
        containers: &Containers<'_>,
    ) -> Result<(), RuntimeError> {
        let Some(id) = self.adopted(placement)? else { return Ok(()) };
        match containers.list_by("id", vec![id]).await?.first() {
            Some(container) if is_running(container) => containers.forbid_restarts(id_of(container)).await.map(drop),
            // Under a holding, the next start does that, after its exit has been looked into.
            _ if self.guard.armed(placement).is_some() => Ok(()),
            _ => self.remove_adopted(placement, containers).await,
        }
    }

    pub(super) async fn remove_adopted(
        &self,
        placement: PlacementId,
        containers: &Containers<'_>,
    ) -> Result<(), RuntimeError> {
        let Some(id) = self.adopted(placement)? else { return Ok(()) };
        let options = RemoveContainerOptions { force: true, v: false, link: false };
        let removed =
            self.engine.find("remove the adopted container", containers.docker.remove_container(&id, Some(options)));
        // One that was run with --rm may be removing itself, which is no fault of the workload's.
        removed.await.map_err(|error| Unavailable(error.to_string()))?;
        tracing::info!(%placement, container = id, "the adopted container has stopped, and is removed");
        Ok(self.guard.run_dir.placement(placement).drop_annex()?)
    }
}

/// A container of this host's dockerd, and the image that it runs. It needs no agent.
pub async fn inspect_local(name: &str) -> Result<(ContainerInspectResponse, ImageInspect), RuntimeError> {
    check_container_name(name).map_err(Refused)?;
    let engine = Engine::new(&Neighbours::find()?.docker_host, None)?;
    let docker = engine.connect().await?.docker;
    let found = engine.find("inspect the container", docker.inspect_container(name, None)).await?;
    let container =
        found.ok_or_else(|| Refused(format!("there is no container {name} on this host; see `docker ps`")))?;
    let image = docker.inspect_image(container.image.as_deref().unwrap_or_default(), None::<InspectImageOptions>);
    let image = engine.call("inspect the image", image).await?;
    Ok((container, image))
}
