//! The cluster's own certificate authority.

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PublicKeyData,
};
use tenure_lease::NodeRef;
use time::{Duration, OffsetDateTime};

use crate::peer::tls::{ANY_NODE, dns_name};

const AUTHORITY_LIFETIME: Duration = Duration::days(20 * 365);
const CERTIFICATE_LIFETIME: Duration = Duration::days(10 * 365);

pub fn new_key() -> anyhow::Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ED25519)?)
}

pub struct Authority(Issuer<'static, KeyPair>);

impl Authority {
    /// Returns the new authority's certificate, as PEM.
    pub fn create(cluster_id: &str, key: &KeyPair) -> anyhow::Result<String> {
        let mut params = params(&format!("tenure {cluster_id}"), Vec::new(), AUTHORITY_LIFETIME)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(params.self_signed(key)?.pem())
    }

    pub fn load(certificate_pem: &str, key_pem: &str) -> anyhow::Result<Self> {
        Ok(Self(Issuer::from_ca_cert_pem(certificate_pem, KeyPair::from_pem(key_pem)?)?))
    }

    /// Returns the node's certificate, as PEM.
    pub fn certify(&self, node: &NodeRef, key: &impl PublicKeyData) -> anyhow::Result<String> {
        let mut params = params(&node.name, vec![dns_name(node.id), ANY_NODE.to_owned()], CERTIFICATE_LIFETIME)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        Ok(params.signed_by(key, &self.0)?.pem())
    }
}

fn params(common_name: &str, names: Vec<String>, lifetime: Duration) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    // Valid from the beginning of time, so that a host whose wall clock is behind still reaches its peers.
    params.not_before = OffsetDateTime::UNIX_EPOCH;
    params.not_after = OffsetDateTime::now_utc() + lifetime;
    Ok(params)
}
