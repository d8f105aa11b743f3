//! The cluster's own certificate authority: making one, and signing with it.

use std::collections::BTreeMap;
use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PublicKeyData,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use tenure_lease::{NodeRef, WallTime};
use time::OffsetDateTime;

use super::address::Address;
use crate::catalog::{Authority, Generation, Trust};
use crate::peer::tls::{ANY_NODE, dns_name};

pub const AUTHORITY_LIFETIME: Duration = Duration::from_hours(20 * 365 * 24);

/// P-256, since browsers take no Ed25519 certificate.
pub fn new_key() -> anyhow::Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

/// A node's certificate, and what it says.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    pub pem: String,
    pub generation: Generation,
    pub address: Address,
    pub expires_at: WallTime,
}

/// The private keys of CAs, as PEM. One that is newer than the current CA is from a rotation not yet committed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SigningKeys(pub BTreeMap<Generation, String>);

impl SigningKeys {
    pub fn found(cluster_id: &str) -> anyhow::Result<(Self, Trust)> {
        Self::of(cluster_id, &new_key()?)
    }

    pub fn of(cluster_id: &str, key: &KeyPair) -> anyhow::Result<(Self, Trust)> {
        let certificate = authority_params(cluster_id, 0)?.self_signed(key)?.pem();
        Ok((Self([(0, key.serialize_pem())].into()), Trust::first(certificate)))
    }

    /// Two nodes may each make a key for one generation, so the number alone does not tell.
    pub fn signer(&self, authority: &Authority) -> Option<Signer> {
        let key = KeyPair::from_pem(self.0.get(&authority.generation)?).ok()?;
        let der = CertificateDer::from_pem_slice(authority.certificate.as_bytes()).ok()?;
        let (_, parsed) = x509_parser::parse_x509_certificate(&der).ok()?;
        if parsed.public_key().raw != key.subject_public_key_info() {
            return None;
        }
        Some(Signer { generation: authority.generation, issuer: Issuer::from_ca_cert_der(&der, key).ok()? })
    }
}

pub struct Signer {
    generation: Generation,
    issuer: Issuer<'static, KeyPair>,
}

impl Signer {
    /// Peers look only at the node's id. The advertised host is for the API's clients.
    pub fn certify(
        &self,
        node: &NodeRef,
        address: Address,
        key: &impl PublicKeyData,
        lifetime: Duration,
    ) -> anyhow::Result<Certificate> {
        let names = [dns_name(node.id), ANY_NODE.to_owned()].into_iter().chain(address.host());
        let mut params = params(&node.name, names.collect(), lifetime)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        Ok(Certificate {
            pem: params.signed_by(key, &self.issuer)?.pem(),
            generation: self.generation,
            address,
            expires_at: WallTime::from_second(params.not_after.unix_timestamp())?,
        })
    }

    /// This must be the signer of `trust`'s oldest CA.
    pub fn rotate(&self, cluster_id: &str, trust: &Trust, next_key: &KeyPair) -> anyhow::Result<Trust> {
        let params = authority_params(cluster_id, trust.current.generation + 1)?;
        Ok(trust.rotated(params.self_signed(next_key)?.pem(), params.signed_by(next_key, &self.issuer)?.pem()))
    }
}

fn authority_params(cluster_id: &str, generation: Generation) -> anyhow::Result<CertificateParams> {
    let mut params = params(&format!("tenure {cluster_id} CA {generation}"), Vec::new(), AUTHORITY_LIFETIME)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(params)
}

fn params(common_name: &str, names: Vec<String>, lifetime: Duration) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.use_authority_key_identifier_extension = true;
    // The default is derived from the key, and browsers refuse two certificates with one serial number.
    params.serial_number = Some(rand::random::<[u8; 16]>().to_vec().into());
    // Valid from the beginning of time, so that a host whose wall clock is behind still reaches its peers.
    params.not_before = OffsetDateTime::UNIX_EPOCH;
    params.not_after = OffsetDateTime::now_utc() + lifetime;
    Ok(params)
}

#[cfg(test)]
mod tests {
    use rustls::pki_types::UnixTime;
    use tenure_lease::NodeId;

    use super::*;
    use crate::peer::tls::{der, verifier};

    const HOUR: i64 = 3600;
    const LIFETIME: Duration = Duration::from_hours(24);

    fn certify(keys: &SigningKeys, trust: &Trust) -> Certificate {
        let node = NodeRef { id: NodeId(1), name: "a".into() };
        let signer = keys.signer(&trust.current).unwrap();
        signer.certify(&node, "a.example".parse().unwrap(), &new_key().unwrap(), LIFETIME).unwrap()
    }

    fn rotate(keys: &mut SigningKeys, trust: &Trust) -> Trust {
        let key = new_key().unwrap();
        keys.0.insert(trust.current.generation + 1, key.serialize_pem());
        keys.signer(trust.oldest()).unwrap().rotate("test", trust, &key).unwrap()
    }

    /// Whether a node that has `trust` accepts the certificate of one that has `theirs`.
    fn accepts(trust: &Trust, certificate: &Certificate, theirs: &Trust, seconds_ahead: i64) -> bool {
        let bridges: Vec<_> = theirs.bridges.iter().map(|bridge| der(bridge).unwrap()).collect();
        let now = UnixTime::since_unix_epoch(Duration::from_secs((WallTime::now().as_second() + seconds_ahead) as u64));
        verifier(trust).unwrap().verify_client_cert(&der(&certificate.pem).unwrap(), &bridges, now).is_ok()
    }

    #[test]
    fn a_certificate_expires_and_an_hour_either_way_does_not_matter() {
        let (keys, trust) = SigningKeys::found("test").unwrap();
        let certificate = certify(&keys, &trust);
        for (ahead, is_good) in [(-HOUR, true), (0, true), (13 * HOUR, true), (25 * HOUR, false)] {
            assert_eq!(accepts(&trust, &certificate, &trust, ahead), is_good, "{ahead}");
        }
    }

    #[test]
    fn old_trust_accepts_new_certificates_for_five_rotations_and_new_trust_no_old_one() {
        let (mut keys, first) = SigningKeys::found("test").unwrap();
        let mut trust = first.clone();
        for rotation in 1..=6 {
            let old = certify(&keys, &trust);
            let rotating = rotate(&mut keys, &trust);
            assert!(accepts(&rotating, &old, &trust, 0));
            trust = rotating.settled();
            assert!(!accepts(&trust, &old, &trust, 0));
            assert_eq!(accepts(&first, &certify(&keys, &trust), &trust, 0), rotation <= 5);
        }
    }

    #[test]
    fn a_rotation_whose_key_was_lost_can_be_begun_again() {
        let (mut keys, first) = SigningKeys::found("test").unwrap();
        let mut lost_keys = keys.clone();
        let lost = rotate(&mut lost_keys, &first);
        keys.0.insert(1, new_key().unwrap().serialize_pem());
        assert!(keys.signer(&lost.current).is_none(), "another node's key for that generation is no use");
        let again = rotate(&mut keys, &lost);
        let abandoned = certify(&lost_keys, &lost);
        assert!(accepts(&again, &abandoned, &again, 0) && !accepts(&again.settled(), &abandoned, &again, 0));
        let certificate = certify(&keys, &again);
        assert!([&first, &lost, &again.settled()].iter().all(|trust| accepts(trust, &certificate, &again, 0)));
    }
}
