//! The parts of a health check that are the same for a container and a process.

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use hyper::header::{CONNECTION, HOST, USER_AGENT};
use hyper_util::rt::TokioIo;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tenure_lease::health::Probe;
use tenure_lease::settings::{Endpoint, HttpUrl};
use tenure_lease::{Span, Tail};
use tenure_watchdog::{Gate, Placement};
use tokio::net::{TcpSocket, TcpStream};

use super::environment::without_secrets;

const LAST_OUTPUT_WITHIN: Duration = Duration::from_millis(200);

/// Connects to `endpoint` and, given a `url`, asks for it. `network` is the copy's namespace, if not the agent's.
/// Fails only if the probe could not be run.
pub(super) async fn over_network(
    network: Option<File>,
    endpoint: Endpoint,
    url: Option<&HttpUrl>,
    limit: Duration,
) -> io::Result<Probe> {
    let sockets = sockets_in(network, endpoint.addresses()).await?;
    let attempt = async {
        let stream = connect(sockets).await.map_err(|error| format!("cannot connect ({error})"))?;
        let Some(url) = url else { return Ok(()) };
        match get(stream, url).await.map_err(|error| format!("{error:#}"))? {
            status if status.is_success() || status.is_redirection() => Ok(()),
            status => Err(format!("it answered {status}")),
        }
    };
    let outcome = tokio::time::timeout(limit, attempt).await;
    let target = url.map_or_else(|| endpoint.to_string(), ToString::to_string);
    Ok(match outcome.unwrap_or_else(|_| Err(format!("no answer within {}", Span(limit)))) {
        Ok(()) => Probe::Passed,
        Err(why) => Probe::Failed(format!("{target}: {why}")),
    })
}

/// A socket stays in the namespace in which it was made.
async fn sockets_in(network: Option<File>, addresses: Vec<SocketAddr>) -> io::Result<Vec<(TcpSocket, SocketAddr)>> {
    let make = move || {
        let socket = |to: SocketAddr| Ok((if to.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?, to));
        let mut sockets = addresses.into_iter().map(socket);
        // The others are IPv6, which a host may lack.
        let first: io::Result<_> = sockets.next().transpose();
        Ok(first?.into_iter().chain(sockets.flatten()).collect())
    };
    let Some(network) = network else { return make() };
    if network.metadata()?.ino() == std::fs::metadata("/proc/thread-self/ns/net")?.ino() {
        return make();
    }
    let (sender, made) = tokio::sync::oneshot::channel();
    // Not a thread of a pool, which would take the namespace along to other work.
    std::thread::Builder::new().spawn(move || {
        let entered = move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network));
        let entered = entered.map_err(|error| io::Error::other(format!("cannot enter the copy's network: {error}")));
        _ = sender.send(entered.and_then(|()| make()));
    })?;
    made.await.map_err(io::Error::other)?
}

async fn connect(sockets: Vec<(TcpSocket, SocketAddr)>) -> io::Result<TcpStream> {
    let mut first_error = None;
    for (socket, address) in sockets {
        match socket.connect(address).await {
            Ok(stream) => return Ok(stream),
            Err(error) => _ = first_error.get_or_insert(error),
        }
    }
    Err(first_error.unwrap_or_else(|| io::ErrorKind::AddrNotAvailable.into()))
}

async fn get(stream: TcpStream, url: &HttpUrl) -> anyhow::Result<hyper::StatusCode> {
    let request = hyper::Request::get(&url.path)
        .header(HOST, url.endpoint.to_string())
        .header(USER_AGENT, "tenure-health")
        .header(CONNECTION, "close")
        .body(String::new())?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    // If the connection fails, so does the request.
    let driven = async {
        _ = connection.await;
        std::future::pending().await
    };
    tokio::select! { response = sender.send_request(request) => Ok(response?.status()), never = driven => never }
}

/// A probe's command, running in the gate. Nothing of it outlasts this value.
pub(super) struct Session {
    pub gate: Gate,
    pub leader: i32,
}

/// Off the async threads, for it looks at every process in the gate.
impl Drop for Session {
    fn drop(&mut self) {
        let (gate, leader) = (self.gate.clone(), self.leader);
        tokio::task::spawn_blocking(move || {
            if let Err(error) = gate.kill_session(leader) {
                tracing::warn!(%error, "what is left of a health check stays until the copy ends");
            }
        });
    }
}

/// Waits for a command's end. Its output may end sooner, or stay open in a process that it has left behind.
pub(super) async fn while_reading<T>(ending: impl Future<Output = T>, reading: impl Future<Output = ()>) -> T {
    let (mut ending, mut reading) = (std::pin::pin!(ending), std::pin::pin!(reading));
    let ended = tokio::select! { ended = &mut ending => ended, () = &mut reading => return ending.await };
    _ = tokio::time::timeout(LAST_OUTPUT_WITHIN, reading).await;
    ended
}

/// `code` is `None` for a command that ran into its `limit`.
pub(super) fn judge(output: &Tail, placement: &Placement, code: Option<i64>, limit: Duration) -> Probe {
    let ending = match code {
        Some(0) => return Probe::Passed,
        Some(code) => format!("the command exited with code {code}"),
        None => format!("the command did not finish within {}", Span(limit)),
    };
    let output = without_secrets(placement, &output.text());
    let last_line = output.lines().rfind(|line| !line.trim().is_empty());
    Probe::Failed(last_line.map_or(ending.clone(), |line| format!("{ending}: {line:.500}")))
}
