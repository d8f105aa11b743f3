//! Asking another node about keys: one request and one reply, on a connection of their own.
//!
//! A node that is new, or whose certificate is no longer good, has no link to ask over.

use std::time::Duration;

use anyhow::anyhow;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tenure_lease::NodeId;
use tenure_migrations::Format;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::authority::Certificate;
use crate::catalog::{Applicant, Trust};
use crate::peer::link::{HANDSHAKE_WITHIN, frame, receive_one, send_one};
use crate::peer::tls::ANY_NODE;
use crate::peer::wire::Wire;

pub const LARGEST_PETITION: usize = 4096;
pub const LARGEST_PETITION_OF_A_NODE: usize = 64 << 10;
const LARGEST_REPLY: usize = 4 << 20;
const ANSWER_WITHIN: Duration = Duration::from_secs(15);

#[derive(Serialize, Deserialize)]
pub enum Petition {
    /// For a `Welcome`.
    Join {
        secret: ByteBuf,
        applicant: Applicant,
        public_key: ByteBuf,
        #[serde(default)]
        newest_format: Format,
    },
    /// For an `Issued`. Anyone may ask: only the key that the catalog has for the node is certified, and the
    /// certificate is of no use without that key.
    Certify {
        node: NodeId,
        public_key: ByteBuf,
    },
    /// For the `SigningKeys`. This and those below need a node's certificate.
    Keys,
    Rotate,
    /// To a relay, which may be unable to ask for a certificate.
    Adopt(Box<Issued>),
}

#[derive(Serialize, Deserialize)]
pub struct Issued {
    pub certificate: Certificate,
    pub trust: Trust,
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Denial {
    #[error("the node has been removed or replaced")]
    Removed,
    #[error("{0}")]
    Other(String),
}

/// Asks whichever node of the cluster is at `address`. The inner error is that node's refusal.
pub async fn ask<T: DeserializeOwned>(
    request: &impl Serialize,
    connector: &TlsConnector,
    address: &str,
) -> anyhow::Result<Result<T, Denial>> {
    let name = ANY_NODE.try_into()?;
    let connecting = async { connector.connect(name, Box::new(TcpStream::connect(address).await?) as Wire).await };
    exchange(request, timeout(HANDSHAKE_WITHIN, connecting).await.map_err(|_| anyhow!("no answer"))??).await
}

impl Petition {
    pub async fn send_over<T: DeserializeOwned>(&self, stream: TlsStream<Wire>) -> anyhow::Result<Result<T, Denial>> {
        exchange(self, stream).await
    }
}

async fn exchange<T: DeserializeOwned>(request: &impl Serialize, stream: TlsStream<Wire>) -> anyhow::Result<T> {
    let mut connection = frame(stream, LARGEST_REPLY);
    send_one(&mut connection, request).await?;
    timeout(ANSWER_WITHIN, receive_one(&mut connection)).await.map_err(|_| anyhow!("no answer"))?
}
