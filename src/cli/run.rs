//! `tenure run`.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use procfs::process::Process;
use rustix::process::Signal;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use tenure_client::{Attempt, Client, Error, Guard, Leases, Wanted};
use tenure_lease::Span;
use tenure_lease::settings::MAX_NAME_LENGTH;
use tenure_watchdog::keeper::wrapped::FAILED;
use tokio::sync::mpsc;

use super::access::Remote;
use super::leases::InPolicy;
use super::output::note;
use crate::runtime::{Ending, Wrapper};

/// `EX_TEMPFAIL`.
const HELD: u8 = 75;
const LOST: u8 = 124;
const PASSED_ON: [Signal; 7] =
    [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT, Signal::ALARM, Signal::USR1, Signal::USR2];
/// The `si_code` of a signal that no process sent.
const FROM_THE_KERNEL: i32 = 0x80;
/// On top of the 2 s after which it counts as slow.
const WATCHDOG_WITHIN: Duration = Duration::from_secs(8);
const SAY_WAITING_AFTER: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "Exit codes: the command's own, or 128 + the signal that ended it; 0 if --once-per skips it; \
    75 if the lease is held; 124 if the lease was lost and the command stopped; 125 if tenure run itself failed; \
    126 if the command cannot be run; 127 if it is not found.")]
pub struct Options {
    /// The lease to hold while the command runs
    #[arg(value_parser = super::name)]
    key: String,
    #[command(flatten)]
    policy: InPolicy,
    /// How soon another host can take over, from 500ms to 5m [default: the policy's, which is 5s]
    #[arg(long, value_parser = super::span)]
    ttl: Option<Span>,
    /// Skip the command if the lease is held
    #[arg(long, short = 'n', conflicts_with = "wait")]
    no_wait: bool,
    /// Skip the command if the lease is still held after this long [default: wait for ever]
    #[arg(long, short = 'w', value_parser = super::span, value_name = "DURATION")]
    wait: Option<Span>,
    /// Skip the command if it has started in this aligned UTC window, such as this hour for 1h
    #[arg(long, value_parser = super::span, value_name = "DURATION")]
    once_per: Option<Span>,
    /// How many may hold the lease at once
    #[arg(long, default_value_t = 1, value_name = "N")]
    limit: u32,
    /// The exit code when the command is skipped [default: 75 if the lease is held, 0 if the window is used]
    #[arg(long, short = 'E', value_name = "CODE")]
    skip_code: Option<u8>,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// Returns the exit code.
pub fn run(data_dir: anyhow::Result<PathBuf>, remote: &Remote, options: &Options) -> i32 {
    let outcome = data_dir.and_then(|data_dir| {
        ensure!(!remote.is_chosen(), "the command is guarded by this host's own agent, so --server cannot be used");
        hold_and_run(&data_dir, options).map_err(|error| super::explain_absent_agent(error, &data_dir))
    });
    outcome.unwrap_or_else(|error| {
        note(format_args!("tenure run: {error:#}"));
        FAILED.into()
    })
}

/// The signals that are the command's business. One that this process was told to ignore stays ignored for both.
fn signals() -> anyhow::Result<(mpsc::UnboundedReceiver<Signal>, mpsc::UnboundedReceiver<Signal>)> {
    let ignored = Process::myself()?.status()?.sigign;
    let caught = PASSED_ON.map(Signal::as_raw).into_iter().filter(|number| ignored & (1 << (number - 1)) == 0);
    let mut caught = SignalsInfo::<WithRawSiginfo>::new(caught)?;
    let ((for_command, to_pass_on), (for_us, typed)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    std::thread::spawn(move || {
        for info in caught.forever() {
            let Some(signal) = Signal::from_named_raw(info.si_signo) else { continue };
            // The terminal sends ^C to the command too, and many programs take a second one as "quit at once".
            let is_typed = info.si_code == FROM_THE_KERNEL && signal != Signal::HUP;
            _ = if is_typed { for_us.send(signal) } else { for_command.send(signal) };
        }
    });
    Ok((to_pass_on, typed))
}

#[tokio::main(flavor = "current_thread")]
async fn hold_and_run(data_dir: &Path, options: &Options) -> anyhow::Result<i32> {
    let (key, policy, client) = (&options.key, &options.policy.policy, Client::local(data_dir)?);
    let (mut signals, mut typed) = signals()?;
    let place = client.reserve_run().await?;
    let wrapper = Wrapper::open(&place)?;
    let wanted = Wanted {
        holder: Some(
            format!("pid {} on {}", std::process::id(), place.node_id).chars().take(MAX_NAME_LENGTH).collect(),
        ),
        ttl: options.ttl.map(|ttl| ttl.0),
        wait: if options.no_wait { Some(Duration::ZERO) } else { options.wait.map(|wait| wait.0) },
        limit: Some(options.limit),
        once_per: options.once_per.map(|period| period.0),
    };
    let leases = Leases::new(client, []).of_policy(policy);
    let lease = loop {
        let attempt = leases.attempt(key);
        let interrupted = async {
            tokio::select! { Some(signal) = signals.recv() => signal, Some(signal) = typed.recv() => signal }
        };
        let skip = |code: u8, why: Error| {
            tell_a_person(format_args!("skipped {key}: {why}"));
            Ok(options.skip_code.unwrap_or(code).into())
        };
        let waiting = async {
            tokio::time::sleep(SAY_WAITING_AFTER).await;
            tell_a_person(format_args!("waiting for {key}; `tenure lease show {key}` says who has it"));
            std::future::pending().await
        };
        let acquiring = acquire_while_guarded(&attempt, &wanted, &wrapper);
        match tokio::select! { lease = acquiring => Ok(lease?), signal = interrupted => Err(signal), never = waiting => never }
        {
            Ok(Ok(lease)) => break lease,
            Ok(Err(error)) if error.is("held") => return skip(HELD, error),
            Ok(Err(error)) if error.is("window_used") => return skip(0, error),
            // The grant ran out in an outage before anything had started under it.
            Ok(Err(error)) if error.is("ended") || matches!(error, Error::Unconfirmed) => {
                ensure!(
                    wanted.once_per.is_none(),
                    "the command did not start, and this window may be used up: {error}"
                );
                ensure!(wanted.wait.is_none(), error);
            }
            Ok(Err(error)) => return Err(error.into()),
            Err(signal) => {
                _ = attempt.withdraw(SAY_WAITING_AFTER).await;
                return Ok(128 + signal.as_raw());
            }
        }
    };
    lease.grant().warning.iter().for_each(|warning| note(format_args!("tenure run: {warning}")));

    let mut env = vec![("TENURE_NODE", place.node_id), ("TENURE_POLICY", policy.clone()), ("TENURE_KEY", key.clone())];
    env.extend(lease.grant().window.map(|start| ("TENURE_WINDOW", start.to_string())));
    let ending = wrapper.run(&lease, &options.command, env, [&mut signals, &mut typed]).await;
    let code = ending.map(|ending| match ending {
        Ending::Exited(status) => status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(FAILED.into()),
        Ending::Fenced(reason) => {
            note(format_args!("tenure run: lease {key} was lost ({reason}), so the command was stopped"));
            LOST.into()
        }
    });
    if let Err(error) = lease.release().await {
        note(format_args!("tenure run: lease {key} could not be released, and will run out instead: {error}"));
    }
    code
}

/// A grant that no command can be started under would keep the other hosts waiting, and use their window up.
async fn acquire_while_guarded(
    attempt: &Attempt,
    wanted: &Wanted,
    wrapper: &Wrapper,
) -> anyhow::Result<Result<Guard, Error>> {
    let until_prompt_is = async |wanted| {
        while wrapper.watchdog_is_prompt() != wanted {
            tokio::time::sleep(tenure_watchdog::BEAT_EVERY).await;
        }
    };
    let silent = "this node's watchdog is silent, so no command can be guarded; see `tenure doctor`";
    tokio::time::timeout(WATCHDOG_WITHIN, until_prompt_is(true)).await.ok().context(silent)?;
    let lost = async {
        loop {
            until_prompt_is(false).await;
            // A window cannot be given back, so its waiter leaves at once.
            let patience = if wanted.once_per.is_some() { Duration::ZERO } else { WATCHDOG_WITHIN };
            if tokio::time::timeout(patience, until_prompt_is(true)).await.is_err() {
                break;
            }
        }
    };
    tokio::select! { biased; lease = attempt.acquire(wanted) => return Ok(lease), () = lost => {} }
    _ = attempt.withdraw(SAY_WAITING_AFTER).await;
    bail!(silent)
}

/// cron would mail it.
fn tell_a_person(text: impl std::fmt::Display) {
    if std::io::stderr().is_terminal() {
        note(format_args!("tenure run: {text}"));
    }
}
