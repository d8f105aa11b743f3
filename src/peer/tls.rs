//! Mutual TLS under the cluster's own CA. A certificate names a node's id, never its address, so addresses
//! may change and a connection still cannot reach the wrong node.

use std::sync::Arc;

use anyhow::Context;
use rustls::client::WantsClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, ServerConfig};
use tenure_lease::NodeId;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use x509_parser::extensions::GeneralName;

pub const PEER_PROTOCOL: &[u8] = b"tenure-peer/1";
/// For a node that has no certificate yet.
pub const JOIN_PROTOCOL: &[u8] = b"tenure-join/1";
/// In every node's certificate, for callers to whom any node will do.
pub const ANY_NODE: &str = "tenure.internal";

pub fn dns_name(node: NodeId) -> String {
    format!("node-{node}.{ANY_NODE}")
}

pub fn server_name(node: NodeId) -> anyhow::Result<ServerName<'static>> {
    Ok(dns_name(node).try_into()?)
}

/// The node that a verified certificate belongs to.
pub fn node_of(certificate: &CertificateDer) -> Option<NodeId> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    parsed.subject_alternative_name().ok()??.value.general_names.iter().find_map(|name| {
        let GeneralName::DNSName(name) = name else { return None };
        let id = name.strip_prefix("node-")?.strip_suffix(ANY_NODE)?.strip_suffix('.')?;
        id.parse().ok().map(NodeId)
    })
}

#[derive(Clone)]
pub struct Tls {
    pub acceptor: TlsAcceptor,
    pub connector: TlsConnector,
}

impl Tls {
    pub fn new(authority: CertificateDer<'static>, certificate_pem: &str, key_pem: &str) -> anyhow::Result<Self> {
        let roots = roots(authority)?;
        let chain = vec![CertificateDer::from_pem_slice(certificate_pem.as_bytes()).context("the node's certificate")?];
        let key = PrivateKeyDer::from_pem_slice(key_pem.as_bytes()).context("the node's key")?;

        // Callers without a certificate get as far as the join protocol, and no further.
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider()).allow_unauthenticated().build()?;
        let mut server = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain.clone(), key.clone_key())?;
        server.alpn_protocols = vec![PEER_PROTOCOL.to_vec(), JOIN_PROTOCOL.to_vec()];
        server.send_tls13_tickets = 0;

        let mut client = client_builder(roots)?.with_client_auth_cert(chain, key)?;
        client.alpn_protocols = vec![PEER_PROTOCOL.to_vec()];
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }
}

pub fn join_connector(authority: CertificateDer<'static>) -> anyhow::Result<TlsConnector> {
    let mut client = client_builder(roots(authority)?)?.with_no_client_auth();
    client.alpn_protocols = vec![JOIN_PROTOCOL.to_vec()];
    Ok(Arc::new(client).into())
}

fn roots(authority: CertificateDer<'static>) -> anyhow::Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    roots.add(authority).context("the cluster's CA certificate")?;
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
