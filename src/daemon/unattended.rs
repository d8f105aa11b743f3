//! `tenure enroll` and `tenure form`: making nodes from a secret, as an orchestrator must.
//!
//! The obvious rule, that the first node founds the cluster if its disk is empty and nobody answers, makes a second
//! cluster when that node loses its disk in a partition. So `enroll`, which runs at every start, only ever joins or
//! waits. Founding takes `form`, which runs once, and then only if every node says that it is empty.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::StreamExt;
use futures::future::{join_all, try_join_all};
use tenure_lease::Span;
use tenure_migrations::Format;
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::address::{Address, listen};
use super::authority::new_key;
use super::data_dir::DataDir;
use super::secret::{Reply, Request, Secret};
use super::setup::{InitOptions, JoinOptions, init, join};
use crate::peer::link::HANDSHAKE_WITHIN;
use crate::peer::wire::Wire;
use crate::signals;

const ASK_EVERY: Duration = Duration::from_millis(500);
const CALLERS_AT_ONCE: usize = 64;

#[derive(clap::Args, Clone, Debug)]
pub struct Circle {
    /// A file with the secret that these nodes share
    #[arg(long, env = "TENURE_SECRET_FILE", value_name = "FILE")]
    secret_file: PathBuf,
    /// Where the nodes are, with commas
    #[arg(long, required = true, value_delimiter = ',', value_name = "HOST:PORT")]
    peers: Vec<Address>,
}

#[derive(clap::Args, Clone, Debug)]
pub struct EnrollOptions {
    #[command(flatten)]
    founder: InitOptions,
    #[command(flatten)]
    circle: Circle,
    /// The address to listen on while it waits [default: the advertised port]
    #[arg(long, env = "TENURE_LISTEN", value_name = "IP:PORT")]
    listen: Option<std::net::SocketAddr>,
}

#[derive(clap::Args, Clone, Debug)]
pub struct FormOptions {
    #[command(flatten)]
    circle: Circle,
    /// How long to wait for every node to answer
    #[arg(long, default_value = "10m", value_parser = crate::cli::span, value_name = "DURATION")]
    wait: Span,
}

/// A directory that waits to become a node.
struct Vacancy {
    path: PathBuf,
    options: EnrollOptions,
    secret: Secret,
    /// What to tell the user, once there is a node. Held while one is being made, so that nobody hears `Empty` then.
    made: Mutex<Option<String>>,
    /// Cancelled once whoever asked for the founding has been answered.
    founded: CancellationToken,
}

/// Returns what to tell the user, once there is a node in `path`.
#[tokio::main(flavor = "current_thread")]
pub async fn enroll(path: &Path, options: &EnrollOptions, note: fn(&str)) -> anyhow::Result<String> {
    let node = &options.founder.node;
    let name = node.applicant(&new_key()?, false)?.name;
    let secret = Secret::read(&options.circle.secret_file)?;
    let dir = DataDir::create(path)?;
    if dir.has_node() {
        let present = dir.identity()?.node;
        ensure!(present.name == name, "{} holds node {present}, not {name}; choose another --data-dir", path.display());
        return Ok(format!("Node {name} is already in {}.", path.display()));
    }
    // A directory that cannot be written is an error, and not something to wait for.
    drop(dir.begin_node(Format::FIRST)?);
    drop(dir);

    let address = options.listen.or_else(|| node.address().default_listen());
    let listener = address.map(|address| listen(address, "--listen")).transpose()?;
    let (made, founded) = Default::default();
    let vacancy = Arc::new(Vacancy { path: path.to_owned(), options: options.clone(), secret, made, founded });
    if let Some(listener) = listener {
        tokio::spawn(vacancy.clone().serve(listener));
    }
    let joining = persist(note, Duration::MAX, async || vacancy.join(&name).await);
    vacancy.founded.run_until_cancelled(joining).await.transpose()?;
    vacancy.made.lock().await.clone().context("no node was made")
}

impl Vacancy {
    async fn join(&self, name: &str) -> anyhow::Result<()> {
        let (mut addresses, mut heard) = (Vec::new(), Vec::new());
        // One name may stand for all the nodes.
        for peer in &self.options.circle.peers {
            match lookup_host(peer.to_string()).await {
                Ok(found) => addresses.extend(found.map(|address| address.to_string())),
                Err(error) => heard.push(format!("{peer}: {error}")),
            }
        }
        let statuses = join_all(addresses.iter().map(|address| self.secret.ask(address, &Request::Status))).await;
        for (address, status) in addresses.iter().zip(statuses) {
            let why = match status {
                Ok(Reply::Member) => match self.join_through(address, name).await {
                    Ok(()) => return Ok(()),
                    Err(error) => format!("{error:#}"),
                },
                Ok(_) => "it has no node either".to_owned(),
                Err(error) => format!("{error:#}"),
            };
            heard.push(format!("{address}: {why}"));
        }
        heard.sort();
        bail!("no node let {name} in ({}). Only `tenure form` makes a new cluster", heard.join("; "))
    }

    async fn join_through(&self, address: &str, name: &str) -> anyhow::Result<()> {
        let mut made = self.made.lock().await;
        ensure!(made.is_none(), "this node has just founded the cluster");
        let invitation = self.secret.ask(address, &Request::Invite { name: name.to_owned() }).await?;
        let Reply::Invitation { token, is_name_taken } = invitation else { bail!("it gave no join token") };
        let (path, node) = (self.path.clone(), self.options.founder.node.clone());
        let options = JoinOptions { node, replace: is_name_taken, token };
        let joined = spawn_blocking(move || join(&path, &options)).await??;
        let replaced = if is_name_taken { " It takes the place of the node that had this name." } else { "" };
        *made = Some(format!("{joined}{replaced}"));
        Ok(())
    }

    async fn serve(self: Arc<Self>, listener: TcpListener) {
        let callers = futures::stream::repeat(()).then(|()| listener.accept());
        let attend = callers.for_each_concurrent(CALLERS_AT_ONCE, |accepted| async {
            match accepted {
                // The caller is the one to report a failure. Most are peers looking for the node that was here.
                Ok((stream, _)) => _ = self.attend(stream).await,
                Err(_) => sleep(ASK_EVERY).await,
            }
        });
        attend.await;
    }

    async fn attend(&self, stream: TcpStream) -> anyhow::Result<()> {
        let stream = timeout(HANDSHAKE_WITHIN, self.secret.0.acceptor.accept(Box::new(stream) as Wire)).await??;
        let mut has_founded = false;
        let served = self.secret.serve(stream, |request| async {
            self.answer(request).await.inspect(|reply| has_founded = matches!(reply, Reply::Founded))
        });
        let served = served.await;
        if has_founded {
            self.founded.cancel();
        }
        served
    }

    /// Of two that are asked to found at once, each waits for the other's lock, so at most one does.
    async fn answer(&self, request: Request) -> anyhow::Result<Reply> {
        let mut made = self.made.lock().await;
        if made.is_some() {
            return Ok(Reply::Member);
        }
        let Request::Form { founder, others } = request else { return Ok(Reply::Empty) };
        // A name that stands for all the nodes would reach just one, and have it ask nobody.
        let own = self.options.founder.node.address();
        ensure!(founder == own, "it advertises {own}; list every node in --peers, each as it advertises itself");
        let is_empty = |other: &Address| {
            let other = other.to_string();
            async move {
                let status = self.secret.ask(&other, &Request::Status).await;
                anyhow::Ok(matches!(status.with_context(|| format!("{other} has yet to answer"))?, Reply::Empty))
            }
        };
        if try_join_all(others.iter().map(is_empty)).await?.contains(&false) {
            return Ok(Reply::Member);
        }
        let (path, founder) = (self.path.clone(), self.options.founder.clone());
        *made = Some(spawn_blocking(move || init(&path, &founder)).await??);
        Ok(Reply::Founded)
    }
}

/// Returns what to tell the user.
#[tokio::main(flavor = "current_thread")]
pub async fn form(FormOptions { circle, wait }: &FormOptions, note: fn(&str)) -> anyhow::Result<String> {
    let secret = Secret::read(&circle.secret_file)?;
    let (first, others) = circle.peers.split_first().context("--peers names no node")?;
    ensure!(!others.contains(first), "--peers names {first} twice");
    let request = Request::Form { founder: first.clone(), others: others.to_vec() };
    let ask = async || secret.ask(&first.to_string(), &request).await.with_context(|| first.to_string());
    Ok(match persist(note, wait.0, ask).await.context("no cluster was formed")? {
        Reply::Founded => format!("{first} has made the cluster, and the others will join it."),
        _ => "The cluster has been formed already. Nothing was changed.".to_owned(),
    })
}

/// Tries until `patience` is over, and tells each new reason to wait.
async fn persist<T>(
    note: fn(&str),
    patience: Duration,
    attempt: impl AsyncFn() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    // As the first process of a container, this one would ignore SIGTERM and SIGINT.
    let stopped = signals::stop()?;
    let trying = async {
        let (began, mut last) = (Instant::now(), String::new());
        loop {
            let why = match attempt().await {
                Err(error) if began.elapsed() < patience => format!("waiting: {error:#}"),
                over => return over,
            };
            if why != last {
                note(&why);
                last = why;
            }
            sleep(ASK_EVERY).await;
        }
    };
    tokio::select! {
        over = trying => over,
        signal = stopped => bail!("stopped by {signal}"),
    }
}
