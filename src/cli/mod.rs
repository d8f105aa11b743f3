//! The command line.

mod access;
mod adopt;
mod apply;
mod bus;
mod delete;
mod demo;
mod diagnosis;
mod drain;
mod events;
mod finalize;
mod leases;
mod logs;
mod modes;
mod nodes;
mod operations;
mod output;
mod policy_file;
mod raft;
mod reading;
mod recovery;
mod route;
mod run;
mod status;
mod upgrade;
mod waiting;
mod web;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::{CommandFactory, Parser, Subcommand};
use tenure_client::{Client, Error};
use tenure_lease::Span;
use tenure_lease::settings::check_name;

use crate::{controller, daemon};
use output::{note, say};

/// How often a command that waits or follows asks again.
const POLL_EVERY: Duration = Duration::from_millis(250);

/// Keeps exactly one copy of a container or process running across a few hosts
#[derive(Parser)]
#[command(name = "tenure", version)]
struct Cli {
    /// The node's directory [default: /var/lib/tenure for root, else ~/.local/state/tenure]
    #[arg(long, global = true, env = "TENURE_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    remote: access::Remote,
}

#[derive(Subcommand)]
enum Command {
    /// Run three local nodes and a workload, and show a failover
    Demo(demo::Options),
    /// Make a new cluster and its first node
    Init(daemon::InitOptions),
    /// Make a node that enters an existing cluster
    Join(daemon::JoinOptions),
    /// Make a node from a shared secret, unless there is one: join, or wait for `form`
    Enroll(daemon::EnrollOptions),
    /// Make a cluster of nodes that all wait in `enroll`
    Form(daemon::FormOptions),
    /// Make the cluster of a backup again, when none of its nodes is left
    Restore(daemon::RestoreOptions),
    /// Run this node
    Agent(daemon::AgentOptions),
    /// Archive audit events, order upgrades, and fail legacy policies over
    Controller(controller::Options),
    /// Run a command on one host at a time, as flock does on one
    Run(run::Options),
    #[command(flatten)]
    Ask(Ask),
    /// Print shell completions
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages of both programs
    #[command(hide = true)]
    Manuals { dir: PathBuf },
    #[command(hide = true)]
    DemoWorkload { journal: PathBuf },
    #[command(hide = true)]
    DemoTethered { arguments: Vec<std::ffi::OsString> },
}

/// The commands that ask an agent.
#[derive(Subcommand)]
enum Ask {
    /// Create or change a policy
    Apply(apply::Options),
    /// Write the policy file that takes a running container over, with no restart
    Adopt(adopt::Options),
    /// Show who holds what, since when, and what needs attention
    Status(status::Options),
    /// Tell who holds a slot, why it last moved, and what to do
    Explain(diagnosis::ExplainOptions),
    /// Check every node and policy, and give the cure for what is wrong
    Doctor(diagnosis::DoctorOptions),
    /// Print the address of the web page, with a token to read it
    Web(web::Options),
    /// Show takeovers, fences and changes
    Events(events::Options),
    /// Show what a copy prints, on whichever node it runs
    Logs(logs::Options),
    #[command(flatten)]
    Operate(operations::Command),
    #[command(flatten)]
    Mode(modes::Command),
    /// Stop a policy's copies and remove the policy
    Delete {
        #[arg(value_parser = name)]
        policy: String,
    },
    /// Named leases: who holds them, and who waits
    #[command(subcommand)]
    Lease(leases::Command),
    /// A policy's messages and members
    #[command(subcommand)]
    Bus(bus::Command),
    /// Traffic to a policy's holders
    #[command(subcommand)]
    Route(route::Command),
    /// The cluster's nodes
    #[command(subcommand)]
    Node(nodes::NodeCommand),
    /// The cluster's format, and the last step of an upgrade
    #[command(subcommand)]
    Upgrade(finalize::Command),
    /// Tokens that let others in
    #[command(subcommand)]
    Token(access::TokenCommand),
    /// The cluster's certificate authority
    #[command(subcommand)]
    Ca(access::CaCommand),
    /// Look into a policy's Raft group
    #[command(subcommand)]
    Raft(raft::Command),
    /// Save the policies, their events, the API's tokens and the CA
    Backup(recovery::BackupOptions),
    /// Go on without voters that are lost for good
    Recover(recovery::RecoverOptions),
}

pub fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever was reading has seen enough.
        Err(error) if error.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(Cli { data_dir, command, remote }: Cli) -> anyhow::Result<()> {
    let data_dir = || data_dir.clone().map_or_else(default_data_dir, Ok);
    match command {
        Command::Demo(options) => demo::run(&options),
        Command::DemoWorkload { journal } => demo::workload(&journal),
        Command::DemoTethered { arguments } => demo::tethered(&arguments),
        Command::Init(options) => say(daemon::init(&data_dir()?, &options)?),
        Command::Join(options) => say(daemon::join(&data_dir()?, &options)?),
        Command::Enroll(options) => say(daemon::enroll(&data_dir()?, &options, |why| note(why))?),
        Command::Form(options) => say(daemon::form(&options, |why| note(why))?),
        Command::Agent(options) => daemon::run(&data_dir()?, &options),
        Command::Controller(options) => controller::run(&remote.agents(data_dir)?, !remote.is_chosen(), &options),
        Command::Run(options) => std::process::exit(run::run(data_dir(), &remote, &options)),
        Command::Restore(options) => say(daemon::restore(&data_dir()?, &options)?),
        Command::Ask(Ask::Raft(command)) if command.is_offline() => command.run_offline(&data_dir()?),
        Command::Ask(Ask::Node(nodes::NodeCommand::Upgrade(options))) => {
            upgrade::run(&remote.agents(data_dir)?, &options)
                .map_err(|error| explain_absent_agent(error, &data_dir().unwrap_or_default()))
        }
        Command::Ask(ask) => {
            if let Some(client) = remote.client()? {
                return ask.run(&client);
            }
            let data_dir = data_dir()?;
            let doctor = if let Ask::Doctor(options) = &ask { Some(options.clone()) } else { None };
            ask.run(&Client::local(&data_dir)?).or_else(|error| match doctor.filter(|_| is_agent_absent(&error)) {
                Some(doctor) => doctor.run_without_agent(&data_dir),
                None => Err(explain_absent_agent(error, &data_dir)),
            })
        }
        Command::Manuals { dir } => [Cli::command(), tenure_watchdog::command_line()]
            .into_iter()
            .try_for_each(|program| clap_mangen::generate_to(program, &dir))
            .with_context(|| format!("cannot write in {}", dir.display())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tenure", &mut script);
            say(String::from_utf8(script)?)
        }
    }
}

impl Ask {
    #[tokio::main(flavor = "current_thread")]
    async fn run(self, client: &Client) -> anyhow::Result<()> {
        match self {
            Self::Apply(options) => apply::run(client, &options).await,
            Self::Adopt(options) => adopt::run(client, options).await,
            Self::Status(options) => status::run(client, &options).await,
            Self::Events(options) => events::run(client, &options).await,
            Self::Logs(options) => logs::run(client, &options).await,
            Self::Operate(command) => command.run(client).await,
            Self::Mode(command) => command.run(client).await,
            Self::Delete { policy } => delete::run(client, &policy).await,
            Self::Lease(command) => command.run(client).await,
            Self::Bus(command) => command.run(client).await,
            Self::Route(command) => command.run(client).await,
            Self::Node(command) => command.run(client).await,
            Self::Upgrade(command) => command.run(client).await,
            Self::Token(command) => command.run(client).await,
            Self::Ca(command) => command.run(client).await,
            Self::Raft(command) => command.run(client).await,
            Self::Explain(options) => diagnosis::explain(client, &options).await,
            Self::Doctor(options) => options.run(client).await,
            Self::Web(options) => web::run(client, &options).await,
            Self::Backup(options) => recovery::backup(client, &options.file).await,
            Self::Recover(options) => recovery::recover(client, options).await,
        }
    }
}

fn default_data_dir() -> anyhow::Result<PathBuf> {
    if rustix::process::geteuid().is_root() {
        return Ok("/var/lib/tenure".into());
    }
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let state = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    Ok(state.context("there is no home directory; give --data-dir")?.join("tenure"))
}

fn is_agent_absent(error: &anyhow::Error) -> bool {
    let kind = error.root_cause().downcast_ref::<std::io::Error>().map(std::io::Error::kind);
    matches!(kind, Some(ErrorKind::NotFound | ErrorKind::ConnectionRefused))
}

fn explain_absent_agent(error: anyhow::Error, data_dir: &Path) -> anyhow::Error {
    let Some(Error::Transport { socket, .. }) = error.downcast_ref() else { return error };
    let dir = data_dir.display();
    match error.root_cause().downcast_ref::<std::io::Error>().map(std::io::Error::kind) {
        Some(ErrorKind::PermissionDenied) => {
            anyhow!("{} belongs to another user; run this as the agent's user", socket.display())
        }
        Some(ErrorKind::NotFound) if data_dir.read_dir().map_or(true, |mut entries| entries.next().is_none()) => {
            anyhow!(
                "there is no node in {dir}; make one with `tenure init` or `tenure join`, or give another --data-dir \
             (a node run by root is in /var/lib/tenure)"
            )
        }
        _ if is_agent_absent(&error) => {
            anyhow!("no agent is running in {dir}; start it with `tenure agent`")
        }
        _ => error,
    }
}

fn name(text: &str) -> Result<String, String> {
    check_name(text).map(|()| text.to_owned())
}

pub(crate) fn span(text: &str) -> Result<Span, String> {
    text.to_owned().try_into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_commands_are_well_formed() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
