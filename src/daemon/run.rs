//! `tenure agent`: puts a node together from its real parts, and runs it until it is told to stop.

use std::fmt::Display;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tenure_lease::mode::LEASE_CAPABILITY;
use tenure_lease::settings::RuntimeKind;
use tenure_lease::{Span, Timing};
use tenure_raft_store::{OpenError, Store};

use super::address::{Address, listen};
use super::credentials::Credentials;
use super::data_dir::{DataDir, Identity};
use super::examiner::HostExaminer;
use super::listener::Port;
use super::logging::{self, LogFormat};
use super::notary::Notary;
use super::secret::Secret;
use super::threads::Threads;
use crate::agent::{Agent, Parts, Stop};
use crate::api::{Api, RemoteApi};
use crate::clock::SystemClock;
use crate::peer::dial::Dialer;
use crate::peer::greeting::Disowned;
use crate::peer::lineage::Lineage;
use crate::peer::link::Links;
use crate::peer::relay::Desk;
use crate::peer::{Inbox, Vitals};
use crate::route::{Budget, Checks, Gate, Ingress};
use crate::runtime::{Host, HostOptions};
use crate::signals;

/// For the connections that the agent carries. The lease is still renewed meanwhile.
const DRAIN_AT_EXIT: Duration = Duration::from_secs(2);

#[derive(clap::Args, Clone, Debug)]
pub struct AgentOptions {
    /// What this node may run; `none` makes a node that only votes
    #[arg(long, env = "TENURE_RUNTIME", value_delimiter = ',', default_value = "docker", ignore_case = true)]
    #[arg(default_value_if("relay", "true", "none"))]
    runtime: Vec<RuntimeChoice>,
    /// Carry traffic between nodes that cannot dial each other. A relay can vote, and runs nothing
    #[arg(long, env = "TENURE_RELAY")]
    relay: bool,
    /// Let nodes in that have the secret in this file (see `enroll`), and keep the CA's key for that
    #[arg(long, env = "TENURE_SECRET_FILE", value_name = "FILE", conflicts_with = "relay")]
    secret_file: Option<PathBuf>,
    /// Answer GET /v1/policies/NAME/holder here, over plain HTTP and to anybody
    #[arg(long, env = "TENURE_HOLDER_LISTEN", value_name = "IP:PORT")]
    holder_listen: Option<SocketAddr>,
    /// Answer HAProxy's agent-check here, to anybody
    #[arg(long, env = "TENURE_AGENT_CHECK_LISTEN", value_name = "IP:PORT")]
    agent_check_listen: Option<SocketAddr>,
    /// Change where other nodes reach this one, from now on
    #[arg(long, env = "TENURE_ADVERTISE", value_name = "HOST:PORT")]
    advertise: Option<Address>,
    /// The address to listen on [default: the advertised port]
    #[arg(long, env = "TENURE_LISTEN", value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// How long copies keep their slots after SIGTERM, so that a restart moves nothing (at most 5m)
    #[arg(long, default_value = "30s", value_parser = restart_grace)]
    restart_grace: Duration,
    /// Move a policy's Raft leadership to the node that holds its slot
    #[arg(long, default_value_t = true, action = clap::ArgAction::Set, value_name = "BOOL")]
    leader_follows_holder: bool,
    /// Do not advertise this, to rehearse what the cluster does about an outdated node
    #[arg(long, value_name = "NAME", value_parser = [LEASE_CAPABILITY])]
    withhold_capability: Vec<String>,
    /// How to write the log, on standard error
    #[arg(long, env = "TENURE_LOG_FORMAT", default_value = "text", ignore_case = true)]
    log_format: LogFormat,
    #[command(flatten)]
    host: HostOptions,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq)]
enum RuntimeChoice {
    Docker,
    Process,
    None,
}

fn restart_grace(text: &str) -> Result<Duration, String> {
    let Span(grace) = text.to_owned().try_into()?;
    if grace > Timing::MAX_TTL { Err(format!("it may be at most {}", Span(Timing::MAX_TTL))) } else { Ok(grace) }
}

impl AgentOptions {
    fn runtimes(&self) -> anyhow::Result<Vec<RuntimeKind>> {
        if self.runtime.contains(&RuntimeChoice::None) && self.runtime.len() > 1 {
            bail!("--runtime none cannot be combined with another runtime");
        }
        if self.relay && self.runtime != [RuntimeChoice::None] {
            bail!(
                "a relay runs nothing, so that it never has the CA's key; leave out --runtime, or run two nodes here"
            );
        }
        let kinds = [(RuntimeChoice::Docker, RuntimeKind::Docker), (RuntimeChoice::Process, RuntimeKind::Process)];
        Ok(kinds.into_iter().filter(|(choice, _)| self.runtime.contains(choice)).map(|(_, kind)| kind).collect())
    }
}

pub fn run(path: &Path, options: &AgentOptions) -> anyhow::Result<()> {
    let dir = Arc::new(DataDir::open(path)?);
    let _log = logging::start(options.log_format)?;
    // Each running copy is watched through a descriptor, and the usual soft limit is 1024.
    let limit = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: limit, maximum: limit })?;

    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let (threads, running) = Threads::start(runtime.handle().clone())?;
    let result = runtime.block_on(serve(&dir, path, options, &threads));
    drop(running);
    runtime.shutdown_timeout(Duration::from_secs(1));
    result
}

async fn serve(dir: &Arc<DataDir>, path: &Path, options: &AgentOptions, threads: &Threads) -> anyhow::Result<()> {
    let told_to_stop = signals::stop()?;
    let (mut identity, kinds) = (dir.identity()?, options.runtimes()?);
    if let Some(why) = dir.disowned()? {
        return Err(cannot_take_part(&identity, &why));
    }
    let secret = options.secret_file.as_deref().map(Secret::read).transpose()?;
    let new_address = options.advertise.clone().filter(|address| *address != identity.address);
    identity.address = new_address.clone().unwrap_or(identity.address);
    let credentials = Arc::new(Credentials::new(dir.clone(), identity.clone())?);
    ensure!(
        !options.relay || identity.address != Address::None,
        "a relay needs an address; give --advertise HOST:PORT"
    );
    let address = options.listen.or_else(|| identity.address.default_listen());
    let listener = address.map(|address| listen(address, "--listen")).transpose()?;
    let (holder_listener, agent_check_listener) = {
        let _there = threads.traffic.enter();
        let holder = options.holder_listen.map(|address| listen(address, "--holder-listen")).transpose()?;
        (holder, options.agent_check_listen.map(|address| listen(address, "--agent-check-listen")).transpose()?)
    };
    let host = Host::open(path, &identity.cluster_id, &identity.node.name, &kinds, &options.host).await?;
    let disk = Arc::new(dir.open_store().map_err(|error| match error {
        OpenError::Missing { .. } => cannot_take_part(&identity, &"its store is missing"),
        OpenError::Corrupt { dir, cause } => {
            cannot_take_part(&identity, &format!("the store in {} is corrupt ({cause})", dir.display()))
        }
        other => other.into(),
    })?);
    let store = Store::new(disk.clone());
    let lineage = Lineage::open(store.clone(), move || disk.durable_batches()).await?;
    if new_address.is_some() {
        dir.save_identity(&identity)?;
    }
    let socket = {
        let _there = threads.local_api.enter();
        dir.bind_socket()?
    };

    let (dialer, (rings, rung)) =
        (Arc::new(Dialer::new(identity.node.id, credentials.tls.subscribe())), tokio::sync::mpsc::channel(256));
    let links = Links::new(dialer.clone(), lineage, rings);
    if options.relay {
        dialer.desk.get_or_init(|| Desk::new(Arc::downgrade(&links), identity.address.to_string()));
    }
    let agent = Agent::open(Parts {
        me: identity.node.clone(),
        clock: Arc::new(SystemClock),
        network: links.clone(),
        store,
        guard: host.guard.clone(),
        runtimes: host.runtimes.clone(),
        capabilities: Vitals::all_capabilities()
            .iter()
            .filter(|it| !options.withhold_capability.contains(it))
            .cloned()
            .collect(),
        seeds: identity.seeds.clone(),
        leader_follows_holder: options.leader_follows_holder,
        salt: rand::random(),
    })
    .await?;
    links.deliver_to(Arc::downgrade(&agent) as Weak<dyn Inbox>);
    let address = address.map_or("none".to_owned(), |address| address.to_string());
    tracing::info!(node = %identity.node, id = %identity.node.id, %address, runtimes = ?kinds, "the agent has started");

    let examiner = HostExaminer {
        data_dir: path.to_owned(),
        credentials: credentials.clone(),
        kinds,
        options: options.host.clone(),
    };
    agent.examiner.get_or_init(|| Box::new(examiner));
    let notary = Arc::new(Notary {
        agent: agent.clone(),
        credentials,
        dialer: dialer.clone(),
        secret,
        custody: Default::default(),
    });
    let budget = Budget::of_this_process();
    let gate = Gate::new(agent.clone(), budget);
    let ingress = Ingress::new(agent.clone(), dialer, gate.clone(), budget);
    threads.traffic.spawn(ingress.clone().run());
    threads.traffic.spawn(Checks(agent.clone()).serve(holder_listener, agent_check_listener));
    let api = Api { agent: agent.clone(), notary: notary.clone(), runs: host.runs.clone(), ingress: ingress.clone() };
    let port = Port {
        links: links.clone(),
        notary: notary.clone(),
        api: RemoteApi::new(api.clone()),
        gate,
        threads: threads.clone(),
    };
    let serving = async {
        // A catalog that is half read would let removed nodes and revoked tokens in.
        agent.until_loaded().await;
        if let Err(error) = sd_notify::notify(&[sd_notify::NotifyState::Ready]) {
            tracing::warn!(%error, "cannot tell systemd that the agent is ready");
        }
        tokio::select! { never = port.serve(listener, rung) => never, never = notary.keep_up(&links) => never }
    };
    let stopped = async {
        told_to_stop.await;
        let stop =
            if host_is_shutting_down().await { Stop::HostShutdown } else { Stop::Restart(options.restart_grace) };
        tracing::info!(?stop, "stopping");
        agent.stop(stop).await;
        tokio::join!(ingress.drain(DRAIN_AT_EXIT), agent.drain_doors(DRAIN_AT_EXIT));
    };
    let disowned = async {
        tokio::select! {
            why = links.disowned.wait() => *why,
            () = agent.until_removed() => Disowned::Removed,
        }
    };
    let result = tokio::select! {
        why = disowned => {
            _ = links.disowned.set(why);
            agent.abandon_copies();
            if let Err(error) = dir.disown(&why.to_string()) {
                tracing::error!(error = format!("{error:#}"), "only its peers will keep this node out");
            }
            Err(cannot_take_part(&identity, &why))
        }
        error = links.lineage.keep_saved(|node| agent.is_removed(node)) => Err(error).context("cannot write the store"),
        error = agent.run() => Err(error).context("cannot read the store"),
        never = serving => never,
        never = host.runs.tell_of_freezes(agent.freezes()) => never,
        ended = threads.local_api.spawn(api.serve_local(socket)) => ended.map_err(std::io::Error::from).flatten().context("the API stopped"),
        () = stopped => Ok(()),
    };
    dir.remove_socket();
    result
}

fn cannot_take_part(Identity { node, address, signing_keys, .. }: &Identity, why: &dyn Display) -> anyhow::Error {
    let caution = if signing_keys.0.is_empty() {
        ""
    } else {
        ". This directory has the CA's key: keep it unless `tenure ca show` names another node that has it too"
    };
    let advertise = if *address == Address::None { String::new() } else { format!(" --advertise {address}") };
    anyhow::anyhow!(
        "node {node} cannot take part: {why}. To rejoin, get a token from `tenure token create` on another node, \
         and run `tenure join --replace --name {node}{advertise} TOKEN` here. \
         If another host is rightly {node}, delete this data directory and join under a new name{caution}"
    )
}

/// Only systemd can say. Elsewhere a shutdown looks like a restart, and the slots move after the restart grace.
async fn host_is_shutting_down() -> bool {
    let asking = tokio::process::Command::new("systemctl").arg("is-system-running").kill_on_drop(true).output();
    let answer = tokio::time::timeout(Duration::from_millis(500), asking).await;
    matches!(answer, Ok(Ok(output)) if output.stdout.trim_ascii() == b"stopping")
}
