//! The parts of a health check that are the same for a container and a process.

use std::io;
use std::time::Duration;

use hyper::header::{CONNECTION, HOST, USER_AGENT};
use hyper_util::rt::TokioIo;
use tenure_lease::health::Probe;
use tenure_lease::settings::HttpUrl;
use tenure_lease::traffic::Report;
use tenure_lease::{Span, Tail};
use tenure_watchdog::{Gate, Placement};
use tokio::net::TcpStream;

use super::Inlet;
use super::environment::without_secrets;

const LAST_OUTPUT_WITHIN: Duration = Duration::from_millis(200);

/// Connects and, given a `url`, asks for it. Fails only if the probe could not be run.
pub(super) async fn over_network(inlet: &Inlet, url: Option<&HttpUrl>, limit: Duration) -> io::Result<Probe> {
    let (endpoint, connecting) = (inlet.endpoint, inlet.connect()?);
    let attempt = async {
        let stream = connecting.await.map_err(|error| format!("cannot connect ({error})"))?;
        let Some(url) = url else { return Ok(Report::default()) };
        match get(stream, url).await.map_err(|error| format!("{error:#}"))? {
            (status, report) if status.is_success() || status.is_redirection() => Ok(report),
            (status, _) => Err(format!("it answered {status}")),
        }
    };
    let outcome = tokio::time::timeout(limit, attempt).await;
    let target = url.map_or_else(|| endpoint.to_string(), ToString::to_string);
    Ok(match outcome.unwrap_or_else(|_| Err(format!("no answer within {}", Span(limit)))) {
        Ok(report) => Probe::Passed(report),
        Err(why) => Probe::Failed(format!("{target}: {why}")),
    })
}

async fn get(stream: TcpStream, url: &HttpUrl) -> anyhow::Result<(hyper::StatusCode, Report)> {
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
    let response = tokio::select! { response = sender.send_request(request) => response?, never = driven => never };
    Ok((response.status(), Report::read(|name| Some(response.headers().get(name)?.as_bytes()))))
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
        Some(0) => return Probe::Passed(Report::default()),
        Some(code) => format!("the command exited with code {code}"),
        None => format!("the command did not finish within {}", Span(limit)),
    };
    let output = without_secrets(placement, &output.text());
    let last_line = output.lines().rfind(|line| !line.trim().is_empty());
    Probe::Failed(last_line.map_or(ending.clone(), |line| format!("{ending}: {line:.500}")))
}
