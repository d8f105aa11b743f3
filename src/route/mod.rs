//! Carrying clients' connections to ready holders.
//!
//! An [`Ingress`] keeps one trunk to each node of its routes: HTTP/2 over mutual TLS, with a stream for each
//! client's connection and one for each route's offers. At the other end the [`Gate`] asks the policy's door, and
//! connects to the copy before it answers. Only then are the client's bytes read, so a retry repeats none.

mod checks;
mod describe;
mod gate;
mod ingress;
mod listening;
mod protocol;
mod pump;
mod trunk;

use rustix::process::{Resource, getrlimit};

pub use checks::Checks;
pub use gate::Gate;
pub use ingress::Ingress;

/// How many connections a node takes, so that clients can never use up the descriptors that the store and Raft need.
#[derive(Clone, Copy)]
pub struct Budget {
    /// Forwarded by its ingress, and as many again through its gate.
    connections: usize,
    waiting: usize,
}

impl Budget {
    pub fn of_this_process() -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(200_000) as usize;
        Self { connections: descriptors * 3 / 10, waiting: descriptors / 10 }
    }
}

/// An accept fails for want of descriptors or memory, and would fail again at once.
async fn accept(listener: &tokio::net::TcpListener) -> tokio::net::TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) => {
                tracing::error!(%error, "cannot accept a connection");
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            }
        }
    }
}
