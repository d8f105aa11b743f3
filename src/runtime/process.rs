//! Copies that are bare processes. Each is started through a keeper, so that it outlives the agent.

use std::collections::HashMap;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use rustix::process::geteuid;
use tenure_lease::settings::Workload;
use tenure_lease::{Exit, PlacementId, Slot, Token};
use tenure_watchdog::keeper::{Account, Launch, STARTED};
use tenure_watchdog::unless_missing;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use uzers::User;
use uzers::os::unix::UserExt;

use super::guard::HostGuard;
use super::{CopySpec, PREPARES_AT_ONCE, Runtime, RuntimeError, supervisor};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const PREPARED: &str = "process";
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct ProcessRuntime {
    guard: Arc<HostGuard>,
    keeper: PathBuf,
    /// One plan at a time for each placement, because one that hangs on a mount keeps its thread.
    planning: Mutex<HashMap<PlacementId, Arc<tokio::sync::Mutex<()>>>>,
    prepares: Semaphore,
}

impl ProcessRuntime {
    pub fn new(guard: Arc<HostGuard>, keeper: PathBuf) -> Self {
        Self { guard, keeper, planning: Mutex::default(), prepares: Semaphore::new(PREPARES_AT_ONCE) }
    }

    /// Off the async threads: it reads disks, and perhaps a directory service.
    async fn plan(&self, copy: &CopySpec, slot: Slot, token: Token) -> Result<Launch, RuntimeError> {
        let (copy, lease_dir) = (copy.clone(), self.guard.run_dir.placement(copy.placement).lease_dir());
        let turn = Arc::clone(self.planning.lock().entry(copy.placement).or_default());
        let planned = async {
            let turn = turn.lock_owned().await;
            let work = move || {
                let _turn = turn;
                plan(&copy, &lease_dir, slot, token)
            };
            tokio::task::spawn_blocking(work).await
        };
        in_time("looking for the program, its directory and its user", planned).await?.map_err(io::Error::from)?
    }

    /// The keeper's answer.
    async fn launch(&self, id: PlacementId, launch: &Launch) -> io::Result<String> {
        let mut command = Command::new(&self.keeper);
        command.arg("keep").arg(self.guard.run_dir.path()).arg(id.to_string());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut keeper = supervisor::spawn(command).await?;
        let pipes = (keeper.stdin.take(), keeper.stdout.take(), keeper.stderr.take());
        tokio::spawn(async move { keeper.wait().await });
        let (Some(mut input), Some(output), Some(errors)) = pipes else { unreachable!("all three are piped") };
        // If the keeper is not listening, its answer says why.
        let _ = input.write_all(&serde_json::to_vec(launch)?).await;
        drop(input);
        let mut answer = String::new();
        output.chain(errors).read_to_string(&mut answer).await?;
        Ok(answer)
    }
}

async fn in_time<T>(what: &str, work: impl Future<Output = T>) -> Result<T, RuntimeError> {
    let late = |_| RuntimeError::Unavailable(format!("{what} took over {PATIENCE:?}; is a disk stalled?"));
    timeout(PATIENCE, work).await.map_err(late)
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
        timeout(Duration::from_secs(1), reported).await.unwrap_or_else(unseen)
    }

    async fn remove(&self, id: PlacementId) -> Result<(), RuntimeError> {
        self.planning.lock().retain(|_, turn| Arc::strong_count(turn) > 1);
        unless_missing(std::fs::remove_file(self.guard.run_dir.placement(id).file(PREPARED)))?;
        Ok(())
    }

    async fn placements(&self) -> Result<Vec<PlacementId>, RuntimeError> {
        let run_dir = &self.guard.run_dir;
        Ok(run_dir.placements()?.into_iter().filter(|id| run_dir.placement(*id).file(PREPARED).exists()).collect())
    }
}

fn plan(copy: &CopySpec, lease_dir: &Path, slot: Slot, token: Token) -> Result<Launch, RuntimeError> {
    let Workload::Process(process) = &copy.workload else {
        return Err(RuntimeError::Refused("the workload is not a process".into()));
    };
    let dir = PathBuf::from(process.dir.as_deref().unwrap_or("/"));
    if !dir.is_dir() {
        return Err(RuntimeError::Refused(format!("there is no directory {} on this node", dir.display())));
    }
    let me = geteuid().as_raw();
    let user = process.user.as_deref().map(find_user).transpose()?.or_else(|| uzers::get_user_by_uid(me));
    let mut env = copy.environment(lease_dir);
    env.extend([("TENURE_SLOT".into(), slot.to_string()), ("TENURE_TOKEN".into(), token.to_string())]);
    if let Some(user) = &user {
        env.entry("USER".into()).or_insert_with(|| user.name().to_string_lossy().into_owned());
        env.entry("HOME".into()).or_insert_with(|| user.home_dir().display().to_string());
    }
    let search = env.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
    let program = find_program(process.command.first().map_or("", String::as_str), &dir, search)?;
    let account = user.filter(|user| user.uid() != me).map(|user| Account {
        uid: user.uid(),
        gid: user.primary_group_id(),
        groups: user.groups().unwrap_or_default().iter().map(uzers::Group::gid).collect(),
    });
    Ok(Launch { token, program, command: process.command.clone(), env, dir, account })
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
