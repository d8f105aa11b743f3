//! The node's one TCP port. TLS's protocol negotiation says what each connection is for.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::notary::{Caller, Notary};
use super::petition::LARGEST_PETITION;
use super::strangers::{Stranger, Strangers};
use crate::api::RemoteApi;
use crate::peer::link::{HANDSHAKE_WITHIN, Links, frame};
use crate::peer::tls::{PEER_PROTOCOL, PETITION_PROTOCOL, node_of};

pub struct Port {
    pub links: Arc<Links>,
    pub notary: Arc<Notary>,
    pub api: RemoteApi,
}

impl Port {
    pub async fn serve(self, listener: TcpListener) -> ! {
        let (port, strangers) = (Arc::new(self), Strangers::default());
        loop {
            let (stream, from) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::error!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let ((stranger, evicted), port) = (strangers.enter(from.ip()), port.clone());
            tokio::spawn(async move {
                if let Some(Err(error)) = evicted.run_until_cancelled(port.serve_one(stream, from, stranger)).await {
                    tracing::debug!(%from, error = format!("{error:#}"), "a connection ended");
                }
            });
        }
    }

    async fn serve_one(&self, stream: TcpStream, from: SocketAddr, stranger: Stranger) -> anyhow::Result<()> {
        stream.set_nodelay(true)?;
        let stream = timeout(HANDSHAKE_WITHIN, self.notary.credentials.tls().acceptor.accept(stream)).await??;
        let (_, session) = stream.get_ref();
        let caller = session.peer_certificates().and_then(<[_]>::first).and_then(node_of);
        match session.alpn_protocol() {
            Some(PEER_PROTOCOL) => {
                let (node, _) = caller.context("no node's certificate")?;
                self.links.accept(node, stream, from, stranger).await;
                Ok(())
            }
            Some(PETITION_PROTOCOL) => {
                let caller = caller.map(|(node, key)| Caller { node, key });
                self.notary.serve(caller, frame(stream, LARGEST_PETITION)).await
            }
            _ => self.api.serve(stream, stranger).await,
        }
    }
}
