//! The cluster secret, for nodes that are made with no operator there to carry a join token.
//!
//! Whoever has it derives the same CA key from it, and certifies a key of their own. So both ends prove that they know
//! it by ordinary mutual TLS, before either knows the cluster's CA, and it never travels.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use rcgen::KeyPair;
use ring::hmac;
use serde::{Deserialize, Serialize};
use tenure_lease::{NodeId, NodeRef};
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;

use super::address::Address;
use super::authority::{AUTHORITY_LIFETIME, SigningKeys, new_key};
use super::notary::{Notary, reply};
use super::petition::{LARGEST_PETITION_OF_A_NODE, ask};
use crate::catalog::Generation;
use crate::peer::link::{HANDSHAKE_WITHIN, frame, receive_one};
use crate::peer::tls::Tls;
use crate::peer::wire::Wire;

/// Any caller sees a signature made with it, and can test guesses against that at leisure.
const SHORTEST: usize = 32;
/// What comes before an Ed25519 seed in PKCS #8 (RFC 8410).
const ED25519_HEADER: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];
const INVITATION_LASTS: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub enum Request {
    Status,
    Invite {
        name: String,
    },
    /// Make the cluster, unless the `founder`, who is asked, or one of the `others` is in one.
    Form {
        founder: Address,
        others: Vec<Address>,
    },
    Keys,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// From `tenure enroll`, while it has no node.
    Empty,
    Member,
    Founded,
    Invitation {
        token: String,
        is_name_taken: bool,
    },
    Keys(SigningKeys),
}

pub struct Secret(pub Tls);

impl Secret {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let text = std::fs::read_to_string(path).map_err(anyhow::Error::from);
        text.and_then(|text| Self::derive(&text))
            .with_context(|| format!("cannot use {} as the secret", path.display()))
    }

    fn derive(text: &str) -> anyhow::Result<Self> {
        let secret = text.trim_start_matches('\u{feff}').trim();
        ensure!(
            secret.len() >= SHORTEST,
            "it needs {SHORTEST} random characters or more, as from `openssl rand -hex 32`"
        );
        let seed = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), b"tenure cluster secret 1");
        let (keys, trust) = SigningKeys::of("secret", &KeyPair::try_from([&ED25519_HEADER, seed.as_ref()].concat())?)?;
        let (key, nobody) = (new_key()?, NodeRef { id: NodeId::default(), name: "secret".into() });
        let signer = keys.signer(&trust.current).context("its CA cannot sign")?;
        let certificate = signer.certify(&nobody, Address::None, &key, AUTHORITY_LIFETIME)?;
        Ok(Self(Tls::new(&trust, &certificate.pem, &key.serialize_pem())?))
    }

    pub async fn ask(&self, address: &str, request: &Request) -> anyhow::Result<Reply> {
        let answer = ask(request, &self.0.enroller(), address).await.map_err(|error| {
            let cause = error.downcast_ref::<std::io::Error>().and_then(|io| io.get_ref()?.downcast_ref());
            match cause {
                Some(rustls::Error::InvalidCertificate(_)) => anyhow!("it has another secret, or none"),
                _ => error,
            }
        });
        Ok(answer??)
    }

    /// `stream` must come from this secret's acceptor, which also lets in callers that have no certificate.
    pub async fn serve<Answer: Future<Output = anyhow::Result<Reply>>>(
        &self,
        stream: TlsStream<Wire>,
        answer: impl FnOnce(Request) -> Answer,
    ) -> anyhow::Result<()> {
        ensure!(stream.get_ref().1.peer_certificates().is_some(), "the caller does not have the secret");
        let mut connection = frame(stream, LARGEST_PETITION_OF_A_NODE);
        let request = timeout(HANDSHAKE_WITHIN, receive_one(&mut connection)).await??;
        reply(&mut connection, answer(request).await).await
    }
}

impl Notary {
    /// Answers one who has the secret.
    pub(super) async fn sponsor(&self, request: Request) -> anyhow::Result<Reply> {
        Ok(match request {
            Request::Status | Request::Form { .. } => Reply::Member,
            Request::Invite { name } => Reply::Invitation {
                token: self.invite(INVITATION_LASTS).await?.0,
                is_name_taken: self.agent.read_catalog(|catalog| catalog.node_named(&name).is_some()),
            },
            Request::Keys => Reply::Keys(self.identity().signing_keys.clone()),
        })
    }

    pub(super) async fn keys_by_secret(&self, secret: &Secret, generation: Generation) -> anyhow::Result<SigningKeys> {
        let mut failures = Vec::new();
        for (_, address) in self.signers(generation) {
            match secret.ask(&address, &Request::Keys).await {
                Ok(Reply::Keys(keys)) => return Ok(keys),
                Ok(_) => failures.push(format!("{address}: it has no node")),
                Err(error) => failures.push(format!("{address}: {error:#}")),
            }
        }
        bail!("no node with the secret gave it ({})", failures.join("; "))
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;
    use tokio_rustls::TlsConnector;

    use super::*;

    const SECRET: &str = "0123456789abcdef0123456789abcdef";

    /// The address of a server that answers one caller.
    async fn server() -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        tokio::spawn(async move {
            let secret = Secret::derive(SECRET)?;
            let stream = secret.0.acceptor.accept(Box::new(listener.accept().await?.0) as Wire).await?;
            secret.serve(stream, |_| async { Ok(Reply::Member) }).await
        });
        address
    }

    #[tokio::test]
    async fn the_same_secret_is_answered_however_an_editor_saved_it() {
        let secret = Secret::derive(&format!("\u{feff}{SECRET}\r\n")).unwrap();
        assert!(matches!(secret.ask(&server().await, &Request::Status).await, Ok(Reply::Member)));
    }

    #[tokio::test]
    async fn a_server_with_another_secret_is_not_believed() {
        let other = Secret::derive(&SECRET.to_uppercase()).unwrap();
        let error = other.ask(&server().await, &Request::Status).await.err().unwrap();
        assert_eq!(error.to_string(), "it has another secret, or none");
    }

    #[tokio::test]
    async fn a_caller_without_the_secret_gets_no_answer() {
        let (right, other) = (Secret::derive(SECRET).unwrap().0, Secret::derive(&SECRET.to_uppercase()).unwrap().0);
        for (shown, is_answered) in [(&right.petitioner, true), (&right.anonymous, false), (&other.petitioner, false)] {
            let mut caller = rustls::ClientConfig::clone(right.enroller().config());
            caller.client_auth_cert_resolver = shown.config().client_auth_cert_resolver.clone();
            let caller = TlsConnector::from(std::sync::Arc::new(caller));
            assert_eq!(ask::<Reply>(&Request::Keys, &caller, &server().await).await.is_ok(), is_answered);
        }
    }

    #[test]
    fn a_short_secret_is_refused() {
        assert!(Secret::derive(&SECRET[1..]).err().unwrap().to_string().contains("32 random characters"));
    }
}
