//! How a node enters the cluster: the join token, and both ends of its use.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rcgen::{PublicKeyData, SubjectPublicKeyInfo};
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tenure_lease::settings::check_name;
use tenure_lease::{NodeId, NodeRef, Span, WallTime};
use tenure_migrations::Format;

use super::address::Address;
use super::notary::{NO_SIGNER, Notary};
use super::petition::{Issued, Petition, ask};
use crate::catalog::{Applicant, Fingerprint};
use crate::peer::tls::{der, join_connector};

const PREFIX: &str = "tenure1-";
const ADDRESSES_IN_A_TOKEN: usize = 3;
const DAMAGED: &str = "the join token is damaged or cut short; copy all of what `tenure token create` printed";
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
pub struct Welcome {
    pub cluster_id: String,
    pub node: NodeRef,
    pub issued: Issued,
    pub certificate_lifetime: Span,
    pub seeds: BTreeMap<NodeId, String>,
}

impl Invitation {
    /// Asks each of the token's nodes in turn. Asking twice with one key is harmless, so a lost reply is retried.
    pub async fn redeem(&self, applicant: Applicant, key: &impl PublicKeyData) -> anyhow::Result<Welcome> {
        let request = Petition::Join {
            secret: self.secret.clone(),
            applicant,
            public_key: key.subject_public_key_info().into(),
            newest_format: Format::NEWEST,
        };
        let connector = join_connector(CertificateDer::from(self.authority.to_vec())).context(DAMAGED)?;
        let mut failures = BTreeMap::new();
        for address in self.addresses.iter().chain(&self.addresses) {
            match ask(&request, &connector, address).await {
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
        decoded.context(DAMAGED)
    }
}

impl Notary {
    /// Returns a join token, and when it expires.
    pub async fn invite(&self, ttl: Duration) -> anyhow::Result<(String, WallTime)> {
        let (agent, secret) = (&self.agent, rand::random::<[u8; 16]>());
        let expires_at = agent.offer_join(Fingerprint::of(&secret), ttl).await?;
        let addresses = agent.read_catalog(|catalog| {
            let mut nodes: Vec<_> = catalog.nodes().iter().filter(|(_, node)| !node.address.is_empty()).collect();
            // Relays first, for they are what every node can reach.
            nodes.sort_by_key(|(id, node)| (!agent.is_online(**id), !node.is_relay, **id != agent.me().id));
            nodes.into_iter().take(ADDRESSES_IN_A_TOKEN).map(|(_, node)| node.address.clone()).collect()
        });
        let authority = der(&self.identity().trust.oldest().certificate)?.to_vec().into();
        let encoded = tenure_raft_store::encode(&Invitation { secret: secret.to_vec().into(), authority, addresses })?;
        Ok((format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(encoded)), expires_at))
    }

    pub(super) async fn welcome(
        &self,
        secret: &[u8],
        applicant: Applicant,
        key: &[u8],
        newest_format: Format,
    ) -> anyhow::Result<Welcome> {
        SubjectPublicKeyInfo::from_der(key)?;
        ensure!(applicant.key == Fingerprint::of(key), "the key does not match its fingerprint");
        check_name(&applicant.name).and(check_host_id(&applicant.host_id)).map_err(|error| anyhow!(error))?;
        Address::try_from(applicant.address.clone()).map_err(|error| anyhow!(error))?;
        // Before the token is spent.
        let format = self.agent.format();
        ensure!(
            newest_format >= format,
            "the cluster is in format {format}, and this release knows only up to {newest_format}; join with a newer Tenure"
        );
        let identity = self.identity();
        let current = &identity.trust.current;
        ensure!(
            identity.signing_keys.signer(current).is_some() || !self.signers(current.generation).is_empty(),
            NO_SIGNER
        );

        let name = applicant.name.clone();
        let admitted = self.agent.admit(Fingerprint::of(secret), applicant).await;
        let id = admitted.inspect_err(|refusal| tracing::warn!(name, %refusal, "refused to admit a node"))?;
        self.agent.refresh_catalog().await?;
        tracing::info!(name, "a node has joined");
        Ok(Welcome {
            cluster_id: identity.cluster_id.clone(),
            node: NodeRef { id, name },
            issued: self
                .certify(id, key)
                .await
                .context("the node was admitted, but got no certificate; join again with --replace")?,
            certificate_lifetime: identity.certificate_lifetime,
            seeds: self.agent.read_catalog(|catalog| {
                let others = catalog.nodes().iter().filter(|(other, _)| **other != id);
                others.map(|(&other, record)| (other, record.address.clone())).collect()
            }),
        })
    }
}

pub fn check_host_id(host_id: &str) -> Result<(), String> {
    if host_id.is_empty() || host_id.len() > LONGEST_HOST_ID || host_id.contains(char::is_control) {
        return Err(format!("a host id is 1 to {LONGEST_HOST_ID} bytes of printable text"));
    }
    Ok(())
}
