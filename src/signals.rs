//! Being told to stop. Each function catches its signals from the call on, not from the first poll.

use std::io;

use futures::future::select_all;
use tokio::signal::unix::{SignalKind, signal};

const TERMINATE: (SignalKind, &str) = (SignalKind::terminate(), "SIGTERM");
const INTERRUPT: (SignalKind, &str) = (SignalKind::interrupt(), "SIGINT");
const HANG_UP: (SignalKind, &str) = (SignalKind::hangup(), "SIGHUP");

/// Waits for SIGTERM or SIGINT, and gives its name.
pub fn stop() -> io::Result<impl Future<Output = &'static str>> {
    first_of([TERMINATE, INTERRUPT])
}

/// For a command that must also clean up when its terminal closes.
pub fn stop_or_hang_up() -> io::Result<impl Future<Output = &'static str>> {
    first_of([TERMINATE, INTERRUPT, HANG_UP])
}

fn first_of<const N: usize>(
    signals: [(SignalKind, &'static str); N],
) -> io::Result<impl Future<Output = &'static str>> {
    let mut waits = Vec::new();
    for (kind, name) in signals {
        let mut caught = signal(kind)?;
        waits.push(Box::pin(async move {
            caught.recv().await;
            name
        }));
    }
    Ok(async move { select_all(waits).await.0 })
}
