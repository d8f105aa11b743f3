//! The node's one TCP port. TLS's protocol negotiation says what each connection is for.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::data_dir::Identity;
use super::enrollment;
use crate::agent::Agent;
use crate::peer::link::{HANDSHAKE_WITHIN, Links, frame};
use crate::peer::tls::{JOIN_PROTOCOL, PEER_PROTOCOL, node_of};

/// Connections that have not yet shown a node's certificate.
const STRANGERS_AT_ONCE: usize = 512;

pub struct Port {
    pub acceptor: TlsAcceptor,
    pub links: Arc<Links>,
    pub agent: Arc<Agent>,
    pub identity: Identity,
}

impl Port {
    pub async fn serve(self, listener: TcpListener) -> ! {
        let port = Arc::new(self);
        let strangers = Arc::new(Semaphore::new(STRANGERS_AT_ONCE));
        loop {
            let (stream, from) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::error!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let (Ok(stranger), port) = (strangers.clone().try_acquire_owned(), port.clone()) else { continue };
            tokio::spawn(async move {
                if let Err(error) = port.serve_one(stream, from, stranger).await {
                    tracing::debug!(%from, error = format!("{error:#}"), "a connection ended");
                }
            });
        }
    }

    async fn serve_one(
        &self,
        stream: TcpStream,
        from: SocketAddr,
        stranger: OwnedSemaphorePermit,
    ) -> anyhow::Result<()> {
        stream.set_nodelay(true)?;
        let stream = timeout(HANDSHAKE_WITHIN, self.acceptor.accept(stream)).await??;
        let (_, session) = stream.get_ref();
        match session.alpn_protocol() {
            Some(PEER_PROTOCOL) => {
                let certificate = session.peer_certificates().and_then(<[_]>::first);
                let node = certificate.and_then(node_of).context("no node's certificate")?;
                drop(stranger);
                self.links.accept(node, stream, from).await;
                Ok(())
            }
            Some(JOIN_PROTOCOL) => {
                enrollment::serve(&self.agent, &self.identity, frame(stream, enrollment::LARGEST_REQUEST)).await
            }
            _ => bail!("no protocol of Tenure's"),
        }
    }
}
