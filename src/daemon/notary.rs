//! Answering petitions. Any node takes them, and turns to a node with the CA's key for what it cannot sign itself.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use futures::StreamExt;
use rcgen::{KeyPair, SubjectPublicKeyInfo};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tenure_client::types::CertificateAuthority;
use tenure_lease::{NodeId, NodeRef};
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::authority::{SigningKeys, new_key};
use super::credentials::Credentials;
use super::data_dir::Identity;
use super::petition::{Denial, Issued, Petition};
use super::secret::Secret;
use crate::agent::Agent;
use crate::catalog::{Command, Fingerprint, Generation};
use crate::peer::dial::Dialer;
use crate::peer::link::{Connection, HANDSHAKE_WITHIN, receive_one, send_one};
use crate::peer::wire::Lane;

pub struct Notary {
    pub(super) agent: Arc<Agent>,
    pub(super) credentials: Arc<Credentials>,
    pub(super) dialer: Arc<Dialer>,
    /// A node that has it lets others in, so it keeps the CA's key even without a runtime.
    pub(super) secret: Option<Secret>,
    /// Held while a new CA's key is made and committed, or the keys are given up.
    pub(super) custody: Mutex<()>,
}

/// The node that a connection's certificate names, and the key in it.
pub struct Caller {
    pub node: NodeId,
    pub key: Fingerprint,
}

pub(super) type Contact = (NodeId, String);

impl Notary {
    pub fn identity(&self) -> Arc<Identity> {
        self.credentials.identity()
    }

    pub(super) async fn serve(&self, caller: Option<Caller>, mut connection: Connection) -> anyhow::Result<()> {
        let connection = &mut connection;
        match timeout(HANDSHAKE_WITHIN, receive_one(connection)).await?? {
            Petition::Join { secret, applicant, public_key, newest_format } => {
                reply(connection, self.welcome(&secret, applicant, &public_key, newest_format).await).await
            }
            // From a node it is second-hand, and is not passed on again.
            Petition::Certify { node, public_key } if caller.is_some() => {
                reply(connection, self.certify_newcomer(node, &public_key).await).await
            }
            Petition::Certify { node, public_key } => reply(connection, self.certify(node, &public_key).await).await,
            Petition::Adopt(issued) => reply(connection, self.consider_gift(caller, *issued).await).await,
            Petition::Keys => reply(connection, self.keys_for(caller)).await,
            Petition::Rotate => {
                let rotated = async { self.member(caller).map(|_| self.rotate_here())?.await };
                reply(connection, rotated.await).await
            }
        }
    }

    pub(super) fn member(&self, caller: Option<Caller>) -> anyhow::Result<NodeId> {
        let Caller { node, key } = caller.context("only a node may ask this")?;
        self.pinned(node, &key).map(|_| node)
    }

    /// The node's name and address, if this is its key.
    fn pinned(&self, node: NodeId, key: &Fingerprint) -> anyhow::Result<(String, String)> {
        self.agent.read_catalog(|catalog| {
            ensure!(!catalog.is_removed(node), Denial::Removed);
            let record = catalog.nodes().get(&node).filter(|record| record.key == *key);
            record.map(|record| (record.name.clone(), record.address.clone())).context("no node has this key")
        })
    }

    fn keys_for(&self, caller: Option<Caller>) -> anyhow::Result<SigningKeys> {
        ensure!(self.agent.has_runtime(self.member(caller)?), "the CA's key goes only to online nodes with a runtime");
        Ok(self.identity().signing_keys.clone())
    }

    async fn certify_newcomer(&self, node: NodeId, public_key: &[u8]) -> anyhow::Result<Issued> {
        if !self.agent.read_catalog(|catalog| catalog.has_seen(node)) {
            self.agent.refresh_catalog().await?;
        }
        self.sign(node, public_key)?.context("it does not have the CA's key")
    }

    pub(super) async fn certify(&self, node: NodeId, public_key: &[u8]) -> anyhow::Result<Issued> {
        if let Some(issued) = self.sign(node, public_key)? {
            return Ok(issued);
        }
        let petition = Petition::Certify { node, public_key: public_key.to_vec().into() };
        self.ask_signer(self.identity().trust.current.generation, &petition).await
    }

    pub(super) fn sign(&self, id: NodeId, public_key: &[u8]) -> anyhow::Result<Option<Issued>> {
        let (name, address) = self.pinned(id, &Fingerprint::of(public_key))?;
        let identity = self.identity();
        let Some(signer) = identity.signing_keys.signer(&identity.trust.current) else { return Ok(None) };
        let (address, key) =
            (address.try_into().map_err(anyhow::Error::msg)?, SubjectPublicKeyInfo::from_der(public_key)?);
        let certificate = signer.certify(&NodeRef { id, name }, address, &key, identity.certificate_lifetime.0)?;
        Ok(Some(Issued { certificate, trust: identity.trust.clone() }))
    }

    /// The other nodes that are online, and have the key of this CA or a later one.
    pub(super) fn signers(&self, generation: Generation) -> Vec<Contact> {
        self.agent.read_catalog(|catalog| {
            let signers = catalog.nodes().iter().filter(|(_, node)| node.signer >= Some(generation));
            let others = signers.filter(|(id, _)| **id != self.agent.me().id && self.agent.is_online(**id));
            others.map(|(&id, node)| (id, node.address.clone())).collect()
        })
    }

    pub(super) async fn ask_signer<T: DeserializeOwned>(
        &self,
        generation: Generation,
        petition: &Petition,
    ) -> anyhow::Result<T> {
        let signers = self.signers(generation);
        ensure!(!signers.is_empty(), NO_SIGNER);
        first_answer(&self.dialer, &self.credentials.tls().petitioner, petition, signers, 1, |_| true).await
    }

    /// Begins a rotation, which the nodes finish by themselves.
    pub async fn rotate(&self) -> anyhow::Result<()> {
        self.agent.refresh_catalog().await?;
        self.learn_from_catalog().await?;
        let identity = self.identity();
        match identity.signing_keys.signer(identity.trust.oldest()) {
            Some(_) => self.rotate_here().await,
            None => {
                self.ask_signer::<()>(identity.trust.oldest().generation, &Petition::Rotate).await?;
                self.agent.refresh_catalog().await?;
                self.learn_from_catalog().await
            }
        }
    }

    async fn rotate_here(&self) -> anyhow::Result<()> {
        let _custody = self.custody.lock().await;
        self.agent.refresh_catalog().await?;
        self.learn_from_catalog().await?;
        let before = self.identity();
        let signer = before.signing_keys.signer(before.trust.oldest()).context("it does not have the CA's key")?;
        // On disk before the cluster depends on it. An earlier attempt may yet be committed, so its key is kept.
        let (generation, fresh) = (before.trust.current.generation + 1, new_key()?.serialize_pem());
        self.credentials.update(move |identity| _ = identity.signing_keys.0.entry(generation).or_insert(fresh)).await?;
        let key = KeyPair::from_pem(self.identity().signing_keys.0.get(&generation).context("the CA has changed")?)?;
        self.agent.record(Command::Trust(signer.rotate(&before.cluster_id, &before.trust, &key)?)).await?;
        self.learn_from_catalog().await
    }

    pub(super) async fn learn_from_catalog(&self) -> anyhow::Result<()> {
        let known = self.identity().trust.version;
        match self.agent.read_catalog(|catalog| catalog.trust().filter(|trust| trust.version > known).cloned()) {
            Some(trust) => self.credentials.update(|identity| identity.learn(trust)).await,
            None => Ok(()),
        }
    }

    pub fn describe(&self) -> CertificateAuthority {
        let identity = self.identity();
        let generation = identity.trust.current.generation;
        CertificateAuthority {
            generation,
            certificates: identity.trust.authorities().map(|authority| authority.certificate.as_str()).collect(),
            rotating: identity.trust.previous.is_some(),
            key_holders: self.agent.read_catalog(|catalog| {
                let holders = catalog.nodes().values().filter(|node| node.signer == Some(generation));
                holders.map(|node| node.name.clone()).collect()
            }),
            node_certificate_expires_at: identity.certificate.expires_at,
        }
    }
}

pub(super) const NO_SIGNER: &str = "no node with the CA's key is online; `tenure ca show` names them";

pub(super) async fn reply(connection: &mut Connection, answer: anyhow::Result<impl Serialize>) -> anyhow::Result<()> {
    let answer = answer.map_err(|error| error.downcast().unwrap_or_else(|error| Denial::Other(format!("{error:#}"))));
    timeout(HANDSHAKE_WITHIN, send_one(connection, &answer)).await?
}

pub(super) async fn first_answer<T: DeserializeOwned>(
    dialer: &Dialer,
    connector: &TlsConnector,
    petition: &Petition,
    contacts: Vec<Contact>,
    at_once: usize,
    will_do: impl Fn(&T) -> bool,
) -> anyhow::Result<T> {
    let ask = |(node, address): Contact| async move {
        let asking = async {
            let stream = dialer.connect((node, &address), connector, Lane::Control).await?;
            anyhow::Ok(petition.send_over(stream).await??)
        };
        (asking.await, if address.is_empty() { format!("node {node}") } else { address })
    };
    let mut answers = futures::stream::iter(contacts).map(ask).buffer_unordered(at_once);
    let mut failures = Vec::new();
    while let Some((answer, address)) = answers.next().await {
        match answer {
            Ok(answer) if will_do(&answer) => return Ok(answer),
            Ok(_) => failures.push(format!("{address}: it has nothing newer")),
            Err(error) if matches!(error.downcast_ref(), Some(Denial::Removed)) => return Err(error),
            Err(error) => failures.push(format!("{address}: {error:#}")),
        }
    }
    failures.sort();
    bail!("no node could help ({})", failures.join("; "))
}
