//! How a node gets its certificate: the join token, and both ends of the join protocol.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rcgen::{PublicKeyData, SubjectPublicKeyInfo};
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tenure_lease::settings::check_name;
use tenure_lease::{NodeId, NodeRef, WallTime};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::address::Address;
use super::authority::Authority;
use super::data_dir::Identity;
use crate::agent::{AdminError, Agent};
use crate::catalog::{Applicant, Fingerprint};
use crate::peer::link::{Connection, HANDSHAKE_WITHIN, frame, receive_one, send_one};
use crate::peer::tls::{ANY_NODE, join_connector};

const PREFIX: &str = "tenure1-";
pub const LARGEST_REQUEST: usize = 4096;
const LARGEST_REPLY: usize = 4 << 20;
const ANSWER_WITHIN: Duration = Duration::from_secs(15);
const ADDRESSES_IN_A_TOKEN: usize = 3;
const LONGEST_HOST_ID: usize = 255;

/// A join token. It carries the CA, so the joining node can tell the cluster from an impostor before it
/// gives the secret away.
#[derive(Clone, Serialize, Deserialize)]
pub struct Invitation {
    #[serde(rename = "s")]
    secret: ByteBuf,
    #[serde(rename = "c")]
    authority: ByteBuf,
    #[serde(rename = "a")]
    addresses: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct JoinRequest {
    secret: ByteBuf,
    applicant: Applicant,
    public_key: ByteBuf,
}

#[derive(Serialize, Deserialize)]
pub struct Welcome {
    pub cluster_id: String,
    pub node: NodeRef,
    pub authority: String,
    pub certificate: String,
    pub seeds: BTreeMap<NodeId, String>,
}

impl Invitation {
    /// Returns the token as text, and when it expires.
    pub async fn issue(agent: &Agent, authority: &[u8], ttl: Duration) -> Result<(String, WallTime), AdminError> {
        let secret = rand::random::<[u8; 16]>();
        let expires_at = agent.offer_join(Fingerprint::of(&secret), ttl).await?;
        let addresses = agent.read_catalog(|catalog| {
            let mut signers: Vec<_> = catalog.nodes().iter().filter(|(_, node)| node.signer).collect();
            signers.sort_by_key(|(id, _)| **id != agent.me().id);
            signers.into_iter().take(ADDRESSES_IN_A_TOKEN).map(|(_, node)| node.address.clone()).collect()
        });
        let invitation = Self { secret: secret.to_vec().into(), authority: authority.to_vec().into(), addresses };
        let encoded =
            tenure_raft_store::encode(&invitation).map_err(|error| AdminError::Conflict(error.to_string()))?;
        Ok((format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(encoded)), expires_at))
    }

    /// Asks each of the token's nodes in turn. Asking twice with one key is harmless, so a lost reply is retried.
    pub async fn redeem(&self, applicant: Applicant, key: &impl PublicKeyData) -> anyhow::Result<Welcome> {
        let request =
            JoinRequest { secret: self.secret.clone(), applicant, public_key: key.subject_public_key_info().into() };
        let mut failures = BTreeMap::new();
        for address in self.addresses.iter().chain(&self.addresses) {
            match self.ask(address, &request).await {
                Ok(Ok(welcome)) => return Ok(welcome),
                Ok(Err(refusal)) => bail!(refusal),
                Err(error) => failures.insert(address, format!("{address}: {error:#}")),
            };
        }
        let failures: Vec<_> = failures.into_values().collect();
        bail!(
            "cannot reach the cluster that the join token is for ({}); check that its agent runs, and that the token is from it",
            failures.join("; ")
        )
    }

    async fn ask(&self, address: &str, request: &JoinRequest) -> anyhow::Result<Result<Welcome, String>> {
        let connector = join_connector(CertificateDer::from(self.authority.to_vec()))?;
        let connecting =
            async { anyhow::Ok(connector.connect(ANY_NODE.try_into()?, TcpStream::connect(address).await?).await?) };
        let stream = timeout(HANDSHAKE_WITHIN, connecting).await.map_err(|_| anyhow!("no answer"))??;
        let mut connection = frame(stream, LARGEST_REPLY);
        send_one(&mut connection, request).await?;
        timeout(ANSWER_WITHIN, receive_one(&mut connection)).await.map_err(|_| anyhow!("no answer"))?
    }
}

impl FromStr for Invitation {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        // A token is long, and terminals and mail break it over lines.
        let text: String = text.split_whitespace().collect();
        let encoded =
            text.strip_prefix(PREFIX).context("this is not a join token; make one with `tenure token create`")?;
        let decoded =
            BASE64_URL_SAFE_NO_PAD.decode(encoded).ok().and_then(|bytes| tenure_raft_store::decode(&bytes).ok());
        decoded.context("the join token is damaged or cut short; copy all of what `tenure token create` printed")
    }
}

pub async fn serve(agent: &Agent, identity: &Identity, mut connection: Connection) -> anyhow::Result<()> {
    let request: JoinRequest = timeout(HANDSHAKE_WITHIN, receive_one(&mut connection)).await??;
    let name = request.applicant.name.clone();
    let reply = welcome(agent, identity, request).await.map_err(|error| format!("{error:#}"));
    match &reply {
        Ok(_) => tracing::info!(name, "a node has joined"),
        Err(refusal) => tracing::warn!(?name, refusal, "refused to admit a node"),
    }
    timeout(HANDSHAKE_WITHIN, send_one(&mut connection, &reply)).await?
}

async fn welcome(agent: &Agent, identity: &Identity, request: JoinRequest) -> anyhow::Result<Welcome> {
    let JoinRequest { secret, applicant, public_key } = request;
    let authority_key = identity.authority_key.as_ref().context("this node does not have the CA's key")?;
    let authority = Authority::load(&identity.authority, authority_key)?;
    let key = SubjectPublicKeyInfo::from_der(&public_key)?;
    anyhow::ensure!(applicant.key == Fingerprint::of(&public_key), "the key does not match its fingerprint");
    check_name(&applicant.name).and(check_host_id(&applicant.host_id)).map_err(|error| anyhow!(error))?;
    applicant.address.parse::<Address>().map_err(|error| anyhow!(error))?;

    let name = applicant.name.clone();
    let node = NodeRef { id: agent.admit(Fingerprint::of(&secret), applicant).await?, name };
    Ok(Welcome {
        cluster_id: identity.cluster_id.clone(),
        authority: identity.authority.clone(),
        certificate: authority.certify(&node, &key)?,
        seeds: agent.read_catalog(|catalog| {
            let others = catalog.nodes().iter().filter(|(_, other)| other.name != node.name);
            others.map(|(&id, other)| (id, other.address.clone())).collect()
        }),
        node,
    })
}

pub fn check_host_id(host_id: &str) -> Result<(), String> {
    if host_id.is_empty() || host_id.len() > LONGEST_HOST_ID || host_id.contains(char::is_control) {
        return Err(format!("a host id is 1 to {LONGEST_HOST_ID} bytes of printable text"));
    }
    Ok(())
}
