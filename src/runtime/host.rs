//! Checks that this host can run and kill copies, and puts the guard and the runtimes together.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use tenure_lease::Token;
use tenure_lease::settings::RuntimeKind;
use tenure_watchdog::rules::Verdict;
use tenure_watchdog::{NodeCgroup, RunDir, fingerprint};

use super::docker::{DockerRuntime, Engine};
use super::guard::HostGuard;
use super::process::ProcessRuntime;
use super::runs::{Runs, is_run};
use super::supervisor::Supervisor;
use super::{Guard, Runtime};

const WITHOUT_DOCKER: &str = "to run without Docker, pass `--runtime process` or `--runtime none`";

#[derive(clap::Args, Clone, Debug, Default)]
pub struct HostOptions {
    /// A private directory on a tmpfs, shared with the watchdog [default: in /run/tenure, or else in /dev/shm]
    #[arg(long, env = "TENURE_RUN_DIR", value_name = "DIR")]
    pub run_dir: Option<PathBuf>,
    /// The cgroup beneath which this node's copies run [default: /tenure.slice]
    #[arg(long, env = "TENURE_CGROUP", value_name = "PATH")]
    pub cgroup: Option<String>,
}

impl HostOptions {
    fn locate_cgroup(&self, owner: &str, run_dir: &RunDir) -> std::io::Result<NodeCgroup> {
        let node = fingerprint(&[owner.as_bytes(), run_dir.path().as_os_str().as_bytes()]);
        NodeCgroup::locate(self.cgroup.as_deref().unwrap_or(NodeCgroup::DEFAULT_PARENT), node)
    }

    /// The cgroup and Docker, as [`HostFacts`](crate::diagnosis::HostFacts) has them. It changes nothing.
    pub async fn examine(
        &self,
        data_dir: &Path,
        owner: &str,
        kinds: &[RuntimeKind],
    ) -> [Option<Result<String, String>>; 2] {
        let cgroup = RunDir::locate(data_dir, self.run_dir.as_deref()).and_then(|dir| self.locate_cgroup(owner, &dir));
        let docker = async {
            let engine = Engine::new(&Neighbours::find()?.docker_host, cgroup.as_ref().ok().cloned())?;
            engine.version().await
        };
        let docker =
            if kinds.contains(&RuntimeKind::Docker) { Some(docker.await.map_err(|it| it.to_string())) } else { None };
        let cgroup =
            cgroup.as_ref().map(|cgroup| cgroup.dir().display().to_string()).map_err(|error| error.to_string());
        [(!kinds.is_empty()).then_some(cgroup), docker]
    }
}

/// Where the programs are that the agent works with.
#[derive(Clone, Debug)]
pub struct Neighbours {
    pub watchdog: PathBuf,
    pub docker_host: String,
}

impl Neighbours {
    pub(super) fn find() -> std::io::Result<Self> {
        let docker_host = std::env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty());
        Ok(Self {
            watchdog: std::env::current_exe()?.with_file_name("tenure-watchdog"),
            docker_host: docker_host.unwrap_or_else(|| "unix:///var/run/docker.sock".into()),
        })
    }
}

pub struct Host {
    pub guard: Arc<dyn Guard>,
    pub runtimes: BTreeMap<RuntimeKind, Arc<dyn Runtime>>,
    pub runs: Runs,
}

impl Host {
    /// Also starts the watchdog, and restarts it for as long as the guard or a runtime is in use.
    pub async fn open(
        data_dir: &Path,
        cluster_id: &str,
        node_name: &str,
        kinds: &[RuntimeKind],
        options: &HostOptions,
    ) -> anyhow::Result<Self> {
        Self::open_among(&Neighbours::find()?, data_dir, cluster_id, node_name, kinds, options).await
    }

    pub async fn open_among(
        neighbours: &Neighbours,
        data_dir: &Path,
        cluster_id: &str,
        node_name: &str,
        kinds: &[RuntimeKind],
        options: &HostOptions,
    ) -> anyhow::Result<Self> {
        let run_dir = RunDir::locate(data_dir, options.run_dir.as_deref())?;
        let owner = format!("{cluster_id}/{node_name}");
        let program = &neighbours.watchdog;
        ensure!(
            kinds.is_empty() || program.is_file(),
            "{} is missing; install it beside tenure, or pass `--runtime none`",
            program.display()
        );
        let cgroup = options.locate_cgroup(&owner, &run_dir);
        let mut engine = None;
        if kinds.contains(&RuntimeKind::Docker) {
            engine = Some(reach_docker(&neighbours.docker_host, &run_dir, cgroup.as_ref().ok()).await?);
        }
        let cgroup = usable_cgroup(cgroup, kinds, options)?;

        run_dir.create()?;
        let guard = Arc::new(HostGuard::new(run_dir.clone(), cgroup.clone())?);
        take_over(&guard, &owner).await?;
        let mut runtimes = BTreeMap::<_, Arc<dyn Runtime>>::new();
        if let Some(engine) = engine {
            let runtime = DockerRuntime::new(engine, Arc::clone(&guard), cluster_id, node_name);
            runtimes.insert(RuntimeKind::Docker, Arc::new(runtime));
        }
        if kinds.contains(&RuntimeKind::Process) {
            let runtime = ProcessRuntime::new(Arc::clone(&guard), program.clone());
            runtimes.insert(RuntimeKind::Process, Arc::new(runtime));
        }
        if !kinds.is_empty() {
            // Whatever pipes the agent inherited must close when it exits, though the watchdog and copies live on.
            close_fds::set_fds_cloexec_threadsafe(3, &[]);
            let supervisor =
                Supervisor { program: program.clone(), data_dir: std::path::absolute(data_dir)?, run_dir, cgroup };
            supervisor.ensure().await?;
            tokio::spawn(supervisor.run_while_in_use(Arc::downgrade(&guard)));
        }
        Ok(Self { runs: Runs::resume(&guard, !kinds.is_empty()), guard, runtimes })
    }
}

async fn reach_docker(host: &str, run_dir: &RunDir, cgroup: Option<&NodeCgroup>) -> anyhow::Result<Arc<Engine>> {
    let explain = |error| anyhow::anyhow!("{error}; {WITHOUT_DOCKER}");
    let engine = Arc::new(Engine::new(host, cgroup.cloned()).map_err(explain)?);
    let is_armed = |id: &_| run_dir.placement(*id).verdict().ok() != Some(Verdict::Kill);
    if !run_dir.placements()?.iter().any(is_armed) {
        engine.check().await.map_err(explain)?;
        return Ok(engine);
    }
    // A copy runs, and its lease must be renewed now, whatever dockerd does.
    let checked = Arc::clone(&engine);
    tokio::spawn(async move {
        if let Err(error) = checked.check().await {
            tracing::error!(%error, "running copies go on, but no container can start until Docker is back");
        }
    });
    Ok(engine)
}

fn usable_cgroup(
    located: std::io::Result<NodeCgroup>,
    kinds: &[RuntimeKind],
    options: &HostOptions,
) -> anyhow::Result<Option<NodeCgroup>> {
    if kinds.is_empty() && options.cgroup.is_none() {
        return Ok(located.ok());
    }
    match located.and_then(|cgroup| cgroup.probe().map(|()| cgroup)) {
        Ok(cgroup) => {
            tracing::info!(cgroup = %cgroup.dir().display(), "copies run in cgroups");
            Ok(Some(cgroup))
        }
        Err(error) if options.cgroup.is_some() => Err(error).context("cannot use --cgroup"),
        Err(error) if kinds.contains(&RuntimeKind::Docker) => {
            anyhow::bail!("containers need a writable cgroup ({error}); run the agent as root or, {WITHOUT_DOCKER}")
        }
        Err(cause) => {
            tracing::warn!(%cause, "there is no writable cgroup, so copies are tracked as marked process trees");
            tracing::warn!("copies stay in the agent's cgroup, so stopping the agent's service may kill them");
            Ok(None)
        }
    }
}

/// Puts what earlier agents left under the watchdog's eye. Another node's tokens mean nothing to this one.
async fn take_over(guard: &HostGuard, owner: &str) -> anyhow::Result<()> {
    let previous = guard.run_dir.owner()?;
    let stranger = previous.as_deref().filter(|previous| *previous != owner);
    for id in guard.all_placements() {
        let Some(stranger) = stranger else {
            if !is_run(id) {
                guard.secure(id)?;
            }
            continue;
        };
        tracing::warn!(placement = %id, node = stranger, "removing what another node left in the run directory");
        let ended = tokio::time::timeout(Duration::from_secs(10), guard.end(id, Token::default())).await;
        ended.with_context(|| format!("a copy that {stranger} left in {id} will not die"))?;
        guard.forget(id)?;
    }
    if previous.as_deref() != Some(owner) {
        guard.run_dir.set_owner(owner)?;
    }
    Ok(())
}
