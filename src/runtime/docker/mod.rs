//! Copies that are containers.
//!
//! A start that dockerd has not answered may still happen, at any time. The gate keeps it from running without a
//! lease, but not from running beside another version behind the same open gate. So a container is started only
//! when it is the placement's only one.

mod adopted;
mod blueprint;
mod containers;
mod engine;
mod login;
mod output;
mod probe;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bollard::models::ContainerStateStatusEnum::CREATED;
use bollard::models::ContainerSummary;
use bollard::models::ContainerSummaryStateEnum::{PAUSED, RESTARTING, RUNNING};
use parking_lot::Mutex;
use tenure_lease::health::Probe;
use tenure_lease::settings::Endpoint;
use tenure_lease::settings::{Container, Health};
use tenure_lease::{Exit, PlacementId, Slot, Token};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::RuntimeError::{Refused, Unavailable};
use super::environment::exit_without_secrets;
use super::errands::Errands;
use super::guard::HostGuard;
use super::{Adoptee, CopySpec, Guard, Inlet, Output, OutputRequest, PREPARES_AT_ONCE, Runtime, RuntimeError};
pub use adopted::inspect_local;
use blueprint::{Blueprint, PLACEMENT, label};
use containers::Containers;
pub(super) use engine::Engine;

/// How long dockerd may take to notice an exit.
const NOTICE_WITHIN: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(20);
const PULLS_AT_ONCE: usize = 4;

pub(super) struct DockerRuntime {
    engine: Arc<Engine>,
    guard: Arc<HostGuard>,
    cluster: String,
    node: String,
    /// A start holds the lock throughout. `prepare` only ever tries it, so it cannot hold a start up.
    known: Mutex<HashMap<PlacementId, Arc<tokio::sync::Mutex<Known>>>>,
    /// Apart, so that a slow registry holds up only the policies that need it. A start waits for neither.
    pulls: Semaphore,
    prepares: Semaphore,
    env_files: Errands,
    /// Apart, so that no start waits for one.
    password_files: Errands,
}

#[derive(Default)]
struct Known {
    starts: u64,
    /// The placement's only container, seen at rest since the last start. It can be started with one call.
    standby: Option<Standby>,
}

struct Standby {
    settings: String,
    id: String,
}

/// The container to use, and the placement's others.
struct Choice {
    id: String,
    others: Vec<ContainerSummary>,
}

fn id_of(container: &ContainerSummary) -> &str {
    container.id.as_deref().unwrap_or_default()
}

fn is_running(container: &ContainerSummary) -> bool {
    matches!(container.state, Some(RUNNING | PAUSED | RESTARTING))
}

fn has_run(container: &ContainerSummary) -> bool {
    container.state.is_some_and(|state| state.as_ref() != "created")
}

impl DockerRuntime {
    pub fn new(engine: Arc<Engine>, guard: Arc<HostGuard>, cluster: &str, node: &str) -> Self {
        Self {
            engine,
            guard,
            cluster: cluster.to_owned(),
            node: node.to_owned(),
            known: Mutex::default(),
            pulls: Semaphore::new(PULLS_AT_ONCE),
            prepares: Semaphore::new(PREPARES_AT_ONCE),
            env_files: Errands::default(),
            password_files: Errands::default(),
        }
    }

    fn known(&self, id: PlacementId) -> Arc<tokio::sync::Mutex<Known>> {
        Arc::clone(self.known.lock().entry(id).or_default())
    }

    async fn containers(&self) -> Result<Containers<'_>, RuntimeError> {
        let docker = self.engine.connect().await?.docker;
        Ok(Containers { engine: &self.engine, docker, cluster: &self.cluster, node: &self.node })
    }

    /// With the `env_file` as it is now, so a standby that was made from an older one is never started.
    async fn blueprint(&self, copy: &CopySpec) -> Result<Blueprint, RuntimeError> {
        let placement = self.guard.run_dir.placement(copy.placement);
        let gate = self.guard.gate(&placement)?;
        let no_cgroup = || Refused("the policy was placed here without a cgroup; delete it and apply it again".into());
        let parent = gate.cgroup().ok_or_else(no_cgroup)?.docker_parent(self.engine.connect().await?.uses_systemd)?;
        let (spec, lease_dir) = (copy.clone(), placement.lease_dir());
        let read = move || spec.environment(&placement, Container::LEASE_DIR.as_ref());
        let env = match copy.workload.env_file() {
            Some(_) => self.env_files.run(copy.placement, "reading the env_file", read).await?,
            None => read()?,
        };
        Blueprint::new(copy, &env, &self.cluster, parent, &lease_dir)
    }

    /// Finds or creates the container. `None` if that needs an image that is not here.
    async fn choose(&self, placement: PlacementId, blueprint: &Blueprint) -> Result<Option<Choice>, RuntimeError> {
        let containers = self.containers().await?;
        let (mut others, image) =
            tokio::try_join!(containers.list(Some(placement)), containers.image_id(&blueprint.image))?;
        // A container keeps its image, even when that has lost its name.
        let fits = |found: &_| blueprint.describes(found) && (image.is_none() || found.image_id == image);
        let id = match (others.iter().position(fits), &image) {
            (Some(position), _) => id_of(&others.remove(position)).to_owned(),
            (None, Some(image)) => {
                let _lent = self.guard.lend_lease_dir(placement)?;
                containers.create(blueprint, image).await?
            }
            (None, None) => return Ok(None),
        };
        Ok(Some(Choice { id, others }))
    }

    /// A create can lose a race: with another create of the same name, or with the end of a token, which takes the
    /// lease directory away.
    async fn choose_patiently(&self, id: PlacementId, blueprint: &Blueprint) -> Result<Option<Choice>, RuntimeError> {
        match self.choose(id, blueprint).await {
            Err(Refused(_)) => tokio::time::sleep(Duration::from_millis(100)).await,
            chosen => return chosen,
        }
        self.choose(id, blueprint).await
    }

    /// The slow way to a container that can be started, for when nothing is known of the placement.
    async fn clear_the_way(&self, placement: PlacementId, blueprint: &Blueprint) -> Result<String, RuntimeError> {
        let Choice { id, others } =
            self.choose_patiently(placement, blueprint).await?.ok_or_else(|| no_image(blueprint))?;
        let containers = self.containers().await?;
        for other in &others {
            containers.remove(id_of(other), true).await?;
        }
        // While dockerd thinks that it runs, a start succeeds and does nothing.
        if containers.await_stop(&id, Duration::ZERO).await?.is_none()
            && !self.guard.is_occupied(placement)
            && containers.await_stop(&id, NOTICE_WITHIN).await?.is_none()
        {
            return Err(Unavailable("dockerd has not noticed that the previous copy is gone".into()));
        }
        Ok(id)
    }

    /// A container that runs while its gate is empty is out of the watchdog's reach, unless it has exited and dockerd
    /// has yet to notice. Returns whether it was removed.
    async fn remove_if_unguarded(
        &self,
        placement: PlacementId,
        id: &str,
        patience: Duration,
    ) -> Result<bool, RuntimeError> {
        if self.guard.is_occupied(placement) {
            return Ok(false);
        }
        let containers = self.containers().await?;
        let Some(since) = containers.running_since(id).await? else { return Ok(false) };
        // Counted in answers, so that the time for which dockerd hangs is not held against the container.
        for _ in 0..patience.as_millis() / LOOK_EVERY.as_millis() {
            tokio::time::sleep(LOOK_EVERY).await;
            if containers.running_since(id).await?.as_ref() != Some(&since) || self.guard.is_occupied(placement) {
                return Ok(false);
            }
        }
        tracing::error!(%placement, container = id, "removing a container that runs outside its cgroup");
        containers.remove(id, true).await.map(|()| true)
    }

    async fn confirm_guarded(&self, placement: PlacementId, id: &str) -> Result<(), RuntimeError> {
        if self.remove_if_unguarded(placement, id, Duration::from_secs(2)).await? {
            return Err(Refused(
                "Docker ran the container outside its cgroup, where the watchdog cannot kill it".into(),
            ));
        }
        Ok(())
    }

    /// All of `prepare` but the pull. False if the image is not here.
    async fn prepare_from_local_image(&self, copy: &CopySpec) -> Result<bool, RuntimeError> {
        let _turn = self.prepares.acquire().await;
        let known = self.known(copy.placement);
        let starts_before = known.try_lock().ok().map(|known| known.starts);
        let containers = self.containers().await?;
        if !self.guard.is_occupied(copy.placement) {
            for container in containers.list(Some(copy.placement)).await?.iter().filter(|found| is_running(found)) {
                self.remove_if_unguarded(copy.placement, id_of(container), NOTICE_WITHIN).await?;
            }
        }
        self.tend_adopted(copy.placement, &containers).await?;
        let blueprint = self.blueprint(copy).await?;
        if let Some(network) = &blueprint.own_network {
            containers.require_network(network).await?;
        }
        let Some(Choice { id, others }) = self.choose_patiently(copy.placement, &blueprint).await? else {
            return Ok(false);
        };
        let mut is_standby = !containers.forbid_restarts(&id).await?;
        for other in &others {
            if is_running(other) {
                containers.forbid_restarts(id_of(other)).await?;
                is_standby = false;
            } else if let Err(error) = containers.remove(id_of(other), false).await {
                tracing::warn!(policy = copy.policy, %error, "an earlier version's container stays for now");
                is_standby = false;
            }
        }
        if let Ok(mut known) = known.try_lock()
            && Some(known.starts) == starts_before
        {
            known.standby = is_standby.then_some(Standby { settings: blueprint.settings, id });
        }
        Ok(true)
    }

    /// Fills in `exit` as it learns, because it may be cut short.
    async fn learn_exit(&self, copy: &CopySpec, exit: &mut Exit) -> Result<(), RuntimeError> {
        let containers = self.containers().await?;
        let all = self.with_adopted(copy.placement, &containers).await?;
        // If none has run, the newest is the one that failed to start.
        let found = all.iter().find(|found| has_run(found)).or(all.first());
        let id = id_of(found.ok_or_else(|| Refused("its container has been removed".into()))?);
        let Some(state) = containers.await_stop(id, NOTICE_WITHIN).await? else { return Ok(()) };
        exit.output = state.error.clone().unwrap_or_default();
        if state.status != Some(CREATED) && exit.output.is_empty() {
            exit.code = state.exit_code.and_then(|code| code.try_into().ok());
            exit.output = containers.last_output(id, &state).await;
            if state.oom_killed == Some(true) {
                exit.output.push_str("\nthe kernel killed it, or a part of it, for lack of memory");
            }
        }
        Ok(())
    }
}

fn no_image(blueprint: &Blueprint) -> RuntimeError {
    Refused(format!("the image {} is not on this node", blueprint.image))
}

#[async_trait]
impl Runtime for DockerRuntime {
    async fn prepare(&self, copy: &CopySpec) -> Result<(), RuntimeError> {
        self.guard.secure(copy.placement)?;
        if self.prepare_from_local_image(copy).await? {
            return Ok(());
        }
        let blueprint = self.blueprint(copy).await?;
        let turn = self.pulls.acquire().await;
        self.pull(copy.placement, &blueprint).await?;
        drop(turn);
        self.prepare_from_local_image(copy).await?.ok_or_else(|| no_image(&blueprint))
    }

    async fn start(&self, copy: &CopySpec, _: Slot, token: Token) -> Result<(), RuntimeError> {
        let mut known = self.known(copy.placement).lock_owned().await;
        self.guard.require_open(copy.placement, token)?;
        if self.guard.is_occupied(copy.placement) {
            return Ok(());
        }
        known.starts += 1;
        let standby = known.standby.take();
        let placement = self.guard.run_dir.placement(copy.placement);
        placement.forget_run().and(placement.forget_termination())?;
        let (blueprint, containers) = (self.blueprint(copy).await?, self.containers().await?);
        self.remove_adopted(copy.placement, &containers).await?;
        if let Some(Standby { id, .. }) = standby.filter(|standby| standby.settings == blueprint.settings)
            && containers.start(&id).await?
        {
            return self.confirm_guarded(copy.placement, &id).await;
        }
        let id = self.clear_the_way(copy.placement, &blueprint).await?;
        // Docker's word for a missing network is the same as for a missing container, so this time pass it on.
        self.engine.call("start the container", containers.docker.start_container(&id, None)).await?;
        self.confirm_guarded(copy.placement, &id).await
    }

    async fn answers(&self) -> bool {
        self.engine.version().await.is_ok()
    }

    async fn adoptee(&self, copy: &CopySpec, container: &str) -> Result<Adoptee, RuntimeError> {
        self.find_adoptee(copy, container).await
    }

    async fn exited(&self, copy: &CopySpec) -> Exit {
        let mut exit = Exit::default();
        match timeout_at(Instant::now() + Duration::from_secs(3), self.learn_exit(copy, &mut exit)).await {
            Ok(Err(error)) => exit.output = error.to_string(),
            Err(_) if exit.code.is_none() => exit.output = "dockerd did not say in time how it ended".into(),
            Err(_) => exit.output = "dockerd did not hand over its output in time".into(),
            Ok(Ok(())) => {}
        }
        exit_without_secrets(&self.guard.run_dir.placement(copy.placement), exit)
    }

    async fn probe(&self, copy: &CopySpec, health: &Health) -> Probe {
        self.run_probe(copy, health).await.unwrap_or_else(Probe::from)
    }

    async fn inlet(&self, copy: &CopySpec, endpoint: Endpoint) -> Result<Inlet, RuntimeError> {
        self.inlet_of(copy, endpoint).await
    }

    async fn output(&self, placement: PlacementId, request: &OutputRequest) -> Result<Output, RuntimeError> {
        self.read_output(placement, request).await
    }

    async fn remove(&self, placement: PlacementId) -> Result<(), RuntimeError> {
        self.known.lock().remove(&placement);
        [&self.env_files, &self.password_files].into_iter().for_each(Errands::forget_idle);
        let containers = self.containers().await?;
        self.remove_adopted(placement, &containers).await?;
        for container in containers.list(Some(placement)).await? {
            containers.remove(id_of(&container), true).await?;
        }
        Ok(())
    }

    async fn placements(&self) -> Result<Vec<PlacementId>, RuntimeError> {
        let all = self.containers().await?.list(None).await?;
        let ids: BTreeSet<_> = all.iter().filter_map(|container| label(container, PLACEMENT)?.parse().ok()).collect();
        Ok(ids.into_iter().collect())
    }
}
