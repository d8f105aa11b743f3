//! Copies that are bare processes. Each is started through a keeper, so that it outlives the agent.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rustix::process::geteuid;
use tenure_lease::health::Probe;
use tenure_lease::settings::{Check, Health, Workload};
use tenure_lease::{Exit, PlacementId, Slot, Tail, Token};
use tenure_watchdog::keeper::{Account, Launch, STARTED};
use tenure_watchdog::{Placement, replace, unless_missing};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use uzers::User;
use uzers::os::unix::UserExt;

use super::Inlet;
use super::environment::exit_without_secrets;
use super::errands::{Errands, in_time};
use super::guard::HostGuard;
use super::probes::{Session, judge, over_network, while_reading};
use super::{CopySpec, Guard, Output, OutputRequest, PREPARES_AT_ONCE, Runtime, RuntimeError, output, supervisor};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const PREPARED: &str = "process";
/// How the latest copy was started. Its checks get the same, whatever has become of the `env_file` since.
const LAUNCHED: &str = "launched";
/// The process id of a check that is running.
const PROBE: &str = "probe";
const LOOKING: &str = "looking for the program, its directory, its user and its env_file";

pub(super) struct ProcessRuntime {
    guard: Arc<HostGuard>,
    keeper: PathBuf,
    errands: Errands,
    prepares: Semaphore,
}

impl ProcessRuntime {
    pub fn new(guard: Arc<HostGuard>, keeper: PathBuf) -> Self {
        Self { guard, keeper, errands: Errands::default(), prepares: Semaphore::new(PREPARES_AT_ONCE) }
    }

    async fn plan(&self, copy: &CopySpec, slot: Slot, token: Token) -> Result<Launch, RuntimeError> {
        let (copy, placement) = (copy.clone(), self.guard.run_dir.placement(copy.placement));
        self.errands.run(placement.id, LOOKING, move || with_program(plan(&copy, &placement, slot, token)?)).await
    }

    /// Starts one of the watchdog's helpers, and tells it what to run.
    async fn helper(&self, role: &str, id: PlacementId, launch: &Launch) -> io::Result<Child> {
        let mut command = Command::new(&self.keeper);
        command.arg(role).arg(self.guard.run_dir.path()).arg(id.to_string());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(role == "probe");
        let mut helper = supervisor::spawn(command).await?;
        // If it is not listening, its answer says why.
        let _ = piped(helper.stdin.take()).write_all(&serde_json::to_vec(launch)?).await;
        Ok(helper)
    }

    /// The keeper's answer.
    async fn launch(&self, id: PlacementId, launch: &Launch) -> io::Result<String> {
        let mut keeper = self.helper("keep", id, launch).await?;
        let mut pipes = piped(keeper.stdout.take()).chain(piped(keeper.stderr.take()));
        tokio::spawn(async move { keeper.wait().await });
        let mut answer = String::new();
        pipes.read_to_string(&mut answer).await?;
        Ok(answer)
    }

    /// Runs `command` as the copy's user, in its directory and with its environment.
    async fn exec(&self, copy: &CopySpec, command: &[String], limit: Duration) -> Result<Probe, RuntimeError> {
        let placement = self.guard.run_dir.placement(copy.placement);
        let gate = self.guard.gate(&placement)?;
        // An agent that was killed leaves its check behind.
        let left = unless_missing(std::fs::read_to_string(placement.file(PROBE)))?.and_then(|pid| pid.parse().ok());
        drop(left.map(|leader| Session { gate: gate.clone(), leader }));
        let launched = serde_json::from_slice(&std::fs::read(placement.file(LAUNCHED))?);
        let launched =
            launched.map_err(|_| RuntimeError::Refused("the record of the copy's start is damaged".into()))?;
        let command = command.to_vec();
        let planning = move || Ok(with_program(Launch { command, ..launched }));
        let launch = match self.errands.run(placement.id, LOOKING, planning).await? {
            Ok(launch) => launch,
            Err(no_program) => return Ok(Probe::Failed(no_program.to_string())),
        };
        let mut child = in_time("starting the check", self.helper("probe", placement.id, &launch)).await??;
        let session = child.id().map(|pid| Session { gate, leader: pid.cast_signed() });
        std::fs::write(placement.file(PROBE), child.id().map_or_default(|pid| pid.to_string()))?;
        let mut answer = String::new();
        in_time("starting the check", piped(child.stdout.take()).read_to_string(&mut answer)).await??;
        if !answer.starts_with(STARTED) {
            return Err(RuntimeError::Refused(format!("cannot start the check: {answer}")));
        }

        let (mut errors, mut tail) = (piped(child.stderr.take()), Tail::default());
        let ended = {
            let reading = async {
                let mut chunk = vec![0; 4096];
                while let Ok(length @ 1..) = errors.read(&mut chunk).await {
                    tail.push(&chunk[..length]);
                }
            };
            let ending = async {
                let _session = session;
                timeout(limit, child.wait()).await
            };
            while_reading(ending, reading).await
        };
        std::fs::remove_file(placement.file(PROBE))?;
        let code = |status: std::process::ExitStatus| status.code().or(status.signal().map(|signal| 128 + signal));
        Ok(judge(&tail, &placement, ended.ok().transpose()?.and_then(code).map(i64::from), limit))
    }
}

fn piped<T>(pipe: Option<T>) -> T {
    pipe.expect("a helper's three streams are piped, and each is taken once")
}

#[async_trait]
impl Runtime for ProcessRuntime {
    async fn prepare(&self, copy: &CopySpec) -> Result<(), RuntimeError> {
        let _turn = self.prepares.acquire().await;
        self.guard.secure(copy.placement)?;
        std::fs::write(self.guard.run_dir.placement(copy.placement).file(PREPARED), "")?;
        self.plan(copy, Slot::default(), Token::default()).await.map(drop)
    }

    async fn start(&self, copy: &CopySpec, slot: Slot, token: Token) -> Result<(), RuntimeError> {
        self.guard.require_open(copy.placement, token)?;
        let launch = self.plan(copy, slot, token).await?;
        if !self.guard.is_occupied(copy.placement) {
            let placement = self.guard.run_dir.placement(copy.placement);
            let record = serde_json::to_vec(&launch).map_err(io::Error::from)?;
            replace(&placement.file(LAUNCHED), &placement.file("launched.new"), &record, 0o600)?;
            unless_missing(std::fs::remove_file(placement.file(PROBE)))?;
        }
        match in_time("starting the process", self.launch(copy.placement, &launch)).await??.as_str() {
            STARTED => Ok(()),
            "" => Err(RuntimeError::Refused("the process was killed before it could start".into())),
            cause => Err(RuntimeError::Refused(format!("cannot start: {}", cause.trim_start_matches(STARTED).trim()))),
        }
    }

    async fn exited(&self, copy: &CopySpec) -> Exit {
        let placement = self.guard.run_dir.placement(copy.placement);
        let reported = async {
            loop {
                match placement.exit() {
                    Some(exit) => return exit,
                    None => sleep(Duration::from_millis(5)).await,
                }
            }
        };
        let unseen = |_| Exit { code: None, output: "its keeper did not report how it ended".into() };
        exit_without_secrets(&placement, timeout(Duration::from_secs(1), reported).await.unwrap_or_else(unseen))
    }

    async fn probe(&self, copy: &CopySpec, health: &Health) -> Probe {
        let limit = health.timeout.0;
        let outcome = match health.check() {
            Check::Http(url) => over_network(&Inlet::here(url.endpoint), Some(url), limit).await.map_err(Into::into),
            Check::Tcp(endpoint) => over_network(&Inlet::here(*endpoint), None, limit).await.map_err(Into::into),
            Check::Exec(command) => self.exec(copy, command, limit).await,
            Check::Docker => Err(RuntimeError::Refused("a process has no image".into())),
        };
        outcome.unwrap_or_else(|error| Probe::NotRun(error.to_string()))
    }

    async fn output(&self, id: PlacementId, request: &OutputRequest) -> Result<Output, RuntimeError> {
        output::of_process(self.guard.run_dir.placement(id), request).await
    }

    async fn remove(&self, id: PlacementId) -> Result<(), RuntimeError> {
        self.errands.forget_idle();
        self.guard.run_dir.placement(id).forget_output()?;
        unless_missing(std::fs::remove_file(self.guard.run_dir.placement(id).file(PREPARED)))?;
        Ok(())
    }

    async fn placements(&self) -> Result<Vec<PlacementId>, RuntimeError> {
        let run_dir = &self.guard.run_dir;
        Ok(run_dir.placements()?.into_iter().filter(|id| run_dir.placement(*id).file(PREPARED).exists()).collect())
    }
}

/// All but the program. It reads disks, and perhaps a directory service.
fn plan(copy: &CopySpec, placement: &Placement, slot: Slot, token: Token) -> Result<Launch, RuntimeError> {
    let Workload::Process(process) = &copy.workload else {
        return Err(RuntimeError::Refused("the workload is not a process".into()));
    };
    let dir = PathBuf::from(process.dir.as_deref().unwrap_or("/"));
    if !dir.is_dir() {
        return Err(RuntimeError::Refused(format!("there is no directory {} on this node", dir.display())));
    }
    let me = geteuid().as_raw();
    let user = process.user.as_deref().map(find_user).transpose()?.or_else(|| uzers::get_user_by_uid(me));
    let mut env = copy.environment(placement, &placement.lease_dir())?;
    env.extend([("TENURE_SLOT".into(), slot.to_string()), ("TENURE_TOKEN".into(), token.to_string())]);
    if let Some(user) = &user {
        env.entry("USER".into()).or_insert_with(|| user.name().to_string_lossy().into_owned());
        env.entry("HOME".into()).or_insert_with(|| user.home_dir().display().to_string());
    }
    env.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
    let account = user.filter(|user| user.uid() != me).map(|user| Account {
        uid: user.uid(),
        gid: user.primary_group_id(),
        groups: user.groups().unwrap_or_default().iter().map(uzers::Group::gid).collect(),
    });
    Ok(Launch { token, program: PathBuf::new(), command: process.command.clone(), env, dir, account })
}

fn with_program(launch: Launch) -> Result<Launch, RuntimeError> {
    let program = find_program(launch.command.first().map_or("", String::as_str), &launch.dir, &launch.env["PATH"])?;
    Ok(Launch { program, ..launch })
}

fn find_user(name: &str) -> Result<User, RuntimeError> {
    match uzers::get_user_by_name(name).or_else(|| uzers::get_user_by_uid(name.parse().ok()?)) {
        Some(user) if geteuid().is_root() || user.uid() == geteuid().as_raw() => Ok(user),
        Some(_) => Err(RuntimeError::Refused(format!("only an agent that is root can run a copy as {name:?}"))),
        None => Err(RuntimeError::Refused(format!("there is no user {name:?} on this node"))),
    }
}

fn find_program(name: &str, dir: &Path, search: &str) -> Result<PathBuf, RuntimeError> {
    let is_program =
        |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    let (places, cure) =
        if name.contains('/') { ("", "") } else { (search, "; give its full path, or set PATH in env") };
    let found = places.split(':').map(|place| dir.join(place).join(name)).find(is_program);
    found.ok_or_else(|| RuntimeError::Refused(format!("there is no executable {name:?} on this node{cure}")))
}
