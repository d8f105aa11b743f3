//! The command line of `tenure-watchdog`, and what the process does to stay responsive on a host in trouble.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};
use rustix::mm::{MlockAllFlags, mlockall};
use rustix::process::{Resource, getrlimit, setpriority_process, setsid};
use rustix::thread::{CapabilitySet, capabilities};
use sd_notify::NotifyState;
use tenure_lease::{PlacementId, Token};

use crate::log::Log;
use crate::watch::Watch;
use crate::{Killer, RunDir, files, keeper};

/// Kills a node's copies when their leases run out, even if its agent and dockerd are hung or dead.
#[derive(Parser)]
#[command(name = "tenure-watchdog", version, subcommand_negates_reqs = true)]
struct Options {
    /// The data directory of the node to guard
    #[arg(long, env = "TENURE_DATA_DIR", required_unless_present = "run_dir")]
    data_dir: Option<PathBuf>,
    /// The agent's --run-dir, if it was given one
    #[arg(long, env = "TENURE_RUN_DIR")]
    run_dir: Option<PathBuf>,
    /// How long to keep the records of an agent that is gone
    #[arg(long, default_value = "10m", value_parser = humantime::parse_duration)]
    drop_after: Duration,
    /// Take the place of a watchdog that already guards the node, such as one that the agent started
    #[arg(long)]
    take_over: bool,
    #[command(subcommand)]
    helper: Option<Helper>,
}

#[derive(Subcommand)]
enum Helper {
    #[command(hide = true)]
    Keep { run_dir: PathBuf, placement: PlacementId },
    #[command(hide = true)]
    Enter { run_dir: PathBuf, placement: PlacementId },
    #[command(hide = true)]
    Probe { run_dir: PathBuf, placement: PlacementId },
    #[command(hide = true)]
    Wrapped {
        run_dir: PathBuf,
        placement: PlacementId,
        token: u64,
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
}

/// For the manual page.
pub fn command_line() -> clap::Command {
    Options::command()
}

/// The whole program. `args` begins with its name.
pub fn run(args: impl IntoIterator<Item = OsString>, killer: Killer) -> ExitCode {
    let options = Options::parse_from(args);
    // Out of reach of the signals of the agent's terminal. This fails only for a process that leads its own
    // group, as one started by a shell or by systemd does.
    if !matches!(options.helper, Some(Helper::Wrapped { .. })) {
        let _ = setsid();
    }
    let outcome = match options.helper {
        Some(Helper::Keep { run_dir, placement }) => keeper::keep(&RunDir(run_dir), placement),
        Some(Helper::Enter { run_dir, placement }) => keeper::enter(&RunDir(run_dir).placement(placement)),
        Some(Helper::Probe { run_dir, placement }) => keeper::probe(&RunDir(run_dir).placement(placement)),
        Some(Helper::Wrapped { run_dir, placement, token, command }) => {
            return keeper::wrapped::become_the_command(&RunDir(run_dir).placement(placement), Token(token), &command);
        }
        None => guard(&options, killer),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("tenure-watchdog: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn guard(options: &Options, killer: Killer) -> io::Result<()> {
    let run_dir = RunDir::locate(&options.data_dir.clone().unwrap_or_default(), options.run_dir.as_deref())?;
    run_dir.create()?;
    let pulse = if options.take_over { run_dir.take_over_as_watchdog() } else { run_dir.lock_as_watchdog() }?;
    std::env::set_current_dir("/")?;
    // Before the log's thread, whose heap would count against the limit.
    let locked = lock_memory();
    let log = Log::start(run_dir.log())?;
    log.say(format_args!("guarding {}", run_dir.path().display()));
    for (what, outcome) in [
        ("lock its memory", locked),
        ("raise its priority", setpriority_process(None, -20).map_err(Into::into)),
        ("avoid the OOM killer", files::set(Path::new("/proc/self/oom_score_adj"), "-1000")),
    ] {
        if let Err(error) = outcome {
            log.say(format_args!("the watchdog may not {what}: {error}"));
        }
    }
    // Under systemd the agent waits for this, so that it starts no watchdog of its own.
    if let Err(error) = sd_notify::notify(&[NotifyState::Ready]) {
        log.say(format_args!("cannot tell systemd that the watchdog is ready: {error}"));
    }
    let outcome = Watch::new(run_dir, pulse, options.drop_after, killer, &log).and_then(Watch::run);
    log.finish();
    outcome
}

fn lock_memory() -> io::Result<()> {
    let is_unlimited = getrlimit(Resource::Memlock).current.is_none()
        || capabilities(None)?.effective.contains(CapabilitySet::IPC_LOCK);
    // Under a limit, locking future pages would turn growth into a crash.
    Ok(mlockall(if is_unlimited { MlockAllFlags::CURRENT | MlockAllFlags::FUTURE } else { MlockAllFlags::CURRENT })?)
}
