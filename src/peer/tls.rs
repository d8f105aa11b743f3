//! Mutual TLS under the cluster's own CA. Nodes know each other by the id in a certificate, so addresses
//! may change and a connection still cannot reach the wrong node.

use std::sync::Arc;

use anyhow::Context;
use rustls::client::WantsClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, ServerConfig};
use tenure_lease::NodeId;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use x509_parser::extensions::GeneralName;

use super::pinned::Pinned;
use super::wire::Lane;
use crate::catalog::{Fingerprint, Trust};

/// In every node's certificate, for callers to whom any node will do.
pub const ANY_NODE: &str = "tenure.internal";

/// What a connection is for, as its ALPN protocol says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Peer,
    /// Open to a node that has no good certificate.
    Petition,
    /// Under the CA that the cluster secret stands for, and not the cluster's own.
    Enroll,
    Route,
    Relay(Lane),
    Api,
}

impl Purpose {
    const ALL: [Self; 7] = [
        Self::Peer,
        Self::Petition,
        Self::Enroll,
        Self::Route,
        Self::Relay(Lane::Control),
        Self::Relay(Lane::Traffic),
        Self::Api,
    ];

    fn protocol(self) -> &'static [u8] {
        match self {
            Self::Peer => b"tenure-peer/1",
            Self::Petition => b"tenure-petition/1",
            Self::Enroll => b"tenure-enroll/1",
            Self::Route => b"tenure-route/1",
            Self::Relay(Lane::Control) => b"tenure-relay/1",
            Self::Relay(Lane::Traffic) => b"tenure-relay-route/1",
            Self::Api => b"http/1.1",
        }
    }

    pub fn of(protocol: Option<&[u8]>) -> Self {
        Self::ALL.into_iter().find(|purpose| Some(purpose.protocol()) == protocol).unwrap_or(Self::Api)
    }

    pub fn lane(self) -> Option<Lane> {
        match self {
            Self::Peer | Self::Petition | Self::Enroll => Some(Lane::Control),
            Self::Route => Some(Lane::Traffic),
            Self::Relay(lane) => Some(lane),
            Self::Api => None,
        }
    }
}

pub fn dns_name(node: NodeId) -> String {
    format!("node-{node}.{ANY_NODE}")
}

pub fn server_name(node: NodeId) -> anyhow::Result<ServerName<'static>> {
    Ok(dns_name(node).try_into()?)
}

/// The node that a verified certificate belongs to, and its key.
pub fn node_of(certificate: &CertificateDer) -> Option<(NodeId, Fingerprint)> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let node = parsed.subject_alternative_name().ok()??.value.general_names.iter().find_map(|name| {
        let GeneralName::DNSName(name) = name else { return None };
        let id = name.strip_prefix("node-")?.strip_suffix(ANY_NODE)?.strip_suffix('.')?;
        id.parse().ok().map(NodeId)
    });
    Some((node?, Fingerprint::of(parsed.public_key().raw)))
}

pub fn public_key_of(certificate: &CertificateDer) -> Option<Vec<u8>> {
    Some(x509_parser::parse_x509_certificate(certificate).ok()?.1.public_key().raw.to_vec())
}

pub fn der(pem: &str) -> anyhow::Result<CertificateDer<'static>> {
    CertificateDer::from_pem_slice(pem.as_bytes()).context("a certificate cannot be read")
}

#[derive(Clone)]
pub struct Tls {
    pub acceptor: TlsAcceptor,
    pub connector: TlsConnector,
    /// For petitions, with this node's certificate and without.
    pub petitioner: TlsConnector,
    pub anonymous: TlsConnector,
    pub router: TlsConnector,
    to_relay: [TlsConnector; 2],
}

impl Tls {
    pub fn new(trust: &Trust, certificate_pem: &str, key_pem: &str) -> anyhow::Result<Self> {
        let roots = trusted(trust)?;
        let chain = std::iter::once(certificate_pem).chain(trust.bridges.iter().map(String::as_str));
        let chain = chain.map(der).collect::<anyhow::Result<Vec<_>>>()?;
        let key = PrivateKeyDer::from_pem_slice(key_pem.as_bytes()).context("the node's key")?;

        let mut server = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier(trust)?)
            .with_single_cert(chain.clone(), key.clone_key())?;
        server.alpn_protocols = Purpose::ALL.map(|purpose| purpose.protocol().to_vec()).into();
        server.send_tls13_tickets = 0;

        let client = client_builder(roots.clone())?.with_client_auth_cert(chain, key)?;
        Ok(Self {
            acceptor: Arc::new(server).into(),
            connector: speaking(Purpose::Peer, client.clone()),
            router: speaking(Purpose::Route, client.clone()),
            to_relay: [Lane::Control, Lane::Traffic].map(|lane| speaking(Purpose::Relay(lane), client.clone())),
            petitioner: speaking(Purpose::Petition, client),
            anonymous: speaking(Purpose::Petition, client_builder(roots)?.with_no_client_auth()),
        })
    }

    pub fn to_relay(&self, lane: Lane) -> &TlsConnector {
        &self.to_relay[lane as usize]
    }

    pub fn enroller(&self) -> TlsConnector {
        speaking(Purpose::Enroll, ClientConfig::clone(self.petitioner.config()))
    }

    /// For a petition to the holder of this key, even if its certificate is no longer good.
    pub fn pinned_to(&self, key: Fingerprint) -> TlsConnector {
        let mut client = ClientConfig::clone(self.petitioner.config());
        client
            .dangerous()
            .set_certificate_verifier(Arc::new(Pinned(key, provider().signature_verification_algorithms)));
        Arc::new(client).into()
    }
}

pub fn join_connector(authority: CertificateDer<'static>) -> anyhow::Result<TlsConnector> {
    Ok(speaking(Purpose::Petition, client_builder(roots([Ok(authority)])?)?.with_no_client_auth()))
}

/// Callers without a certificate get as far as petitions and the API, which have checks of their own.
pub fn verifier(trust: &Trust) -> anyhow::Result<Arc<dyn ClientCertVerifier>> {
    Ok(WebPkiClientVerifier::builder_with_provider(trusted(trust)?, provider()).allow_unauthenticated().build()?)
}

fn trusted(trust: &Trust) -> anyhow::Result<Arc<RootCertStore>> {
    roots(trust.authorities().map(|authority| der(&authority.certificate)))
}

fn speaking(purpose: Purpose, mut client: ClientConfig) -> TlsConnector {
    client.alpn_protocols = vec![purpose.protocol().to_vec()];
    Arc::new(client).into()
}

fn roots(
    authorities: impl IntoIterator<Item = anyhow::Result<CertificateDer<'static>>>,
) -> anyhow::Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    for authority in authorities {
        roots.add(authority?).context("the cluster's CA certificate")?;
    }
    Ok(Arc::new(roots))
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, and is far smaller to build and to redial with")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn client_builder(roots: Arc<RootCertStore>) -> anyhow::Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    Ok(ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots))
}
