//! What a node does unasked to keep its credentials good. Each chore compares what is with what should be, so a
//! crash or a lost reply at any point costs only time. Renewal needs no quorum, and waits for no chore that does.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::ensure;
use rcgen::{KeyPair, PublicKeyData};
use tenure_lease::{NodeId, WallTime};

use super::authority::SigningKeys;
use super::data_dir::Identity;
use super::notary::{Contact, Notary, first_answer};
use super::petition::{Denial, Issued, Petition};
use crate::catalog::{Command, Generation, NodeRecord};
use crate::peer::Network;
use crate::peer::greeting::Disowned;
use crate::peer::link::Links;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const RETRY_EVERY: Duration = Duration::from_secs(1);
const ASK_THE_SILENT_EVERY: Duration = Duration::from_secs(5);
/// Longer than a blip or a restart, in which every peer looks offline.
const NOT_WAITED_FOR_AFTER: Duration = Duration::from_secs(10);
const LOST_ARE_CALLED_FOR: Duration = Duration::from_hours(90 * 24);
const ASKED_AT_ONCE: usize = 3;
/// A chore often fails once or twice while the agent finds its peers.
const FAILURES_BEFORE_WARNING: u32 = 3;

impl Identity {
    /// Half way through, so that neither a step of the wall clock nor an outage of the signers matters.
    pub(super) fn needs_certificate(&self) -> bool {
        let left = self.certificate.expires_at.duration_since(WallTime::now());
        left.as_secs_f64() < self.certificate_lifetime.0.as_secs_f64() / 2.0
            || self.certificate.generation != self.trust.current.generation
    }

    pub(super) fn newest_signing_key(&self) -> Option<Generation> {
        let held = self.trust.authorities().find(|authority| self.signing_keys.signer(authority).is_some());
        held.map(|authority| authority.generation)
    }
}

impl Notary {
    pub(super) async fn keep_up(&self, links: &Links) -> ! {
        let oldest_trusted = AtomicU64::new(self.identity().trust.oldest().generation);
        let follow_trust = async || {
            self.learn_from_catalog().await?;
            let oldest = self.identity().trust.oldest().generation;
            if oldest_trusted.swap(oldest, Ordering::Relaxed) != oldest {
                tracing::info!(generation = oldest, "earlier CAs are no longer trusted");
                links.close_all_soon();
                self.contacts().iter().for_each(|(node, address)| links.dial(*node, address));
            }
            Ok(())
        };
        tokio::select! {
            never = chore("follow the CA", LOOK_EVERY, follow_trust) => never,
            never = chore("renew this node's certificate", LOOK_EVERY, async || self.renew().await) => never,
            never = chore("catch up with the CA", ASK_THE_SILENT_EVERY, async || self.ask_the_silent(links).await) => never,
            never = chore("tell lost nodes", RETRY_EVERY, async || self.call_the_lost(links)) => never,
            never = chore("change this node's address", LOOK_EVERY, async || self.advertise().await) => never,
            never = self.follow_relays() => never,
            never = chore("say whether this node is a relay", LOOK_EVERY, async || self.declare_relay().await) => never,
            never = chore("bring a relay back", ASK_THE_SILENT_EVERY, async || self.revive_relays().await) => never,
            never = chore("look after the CA's key", LOOK_EVERY, async || self.keep_keys().await) => never,
        }
    }

    pub(super) fn own_record(&self) -> Option<NodeRecord> {
        self.agent.read_catalog(|catalog| catalog.nodes().get(&self.agent.me().id).cloned())
    }

    /// The other nodes, the likeliest to answer first.
    fn contacts(&self) -> Vec<Contact> {
        let me = self.agent.me().id;
        self.agent.read_catalog(|catalog| {
            if !catalog.has_seen(me) {
                return self.identity().seeds.clone().into_iter().collect();
            }
            let mut others: Vec<_> = catalog.nodes().iter().filter(|(id, _)| **id != me).collect();
            others.sort_by_key(|(id, node)| std::cmp::Reverse((self.agent.is_online(**id), node.signer)));
            others.into_iter().map(|(&id, node)| (id, node.address.clone())).collect()
        })
    }

    /// Without this node's certificate, which would end the handshake if it is no longer good.
    async fn ask_for_certificate(
        &self,
        contacts: Vec<Contact>,
        will_do: impl Fn(&Issued) -> bool,
    ) -> anyhow::Result<Issued> {
        let public_key = KeyPair::from_pem(&self.identity().key)?.subject_public_key_info().into();
        let petition = Petition::Certify { node: self.agent.me().id, public_key };
        // A signer whose clock is far behind must not replace a good certificate with an expired one.
        let will_do = |issued: &Issued| issued.certificate.expires_at > WallTime::now() && will_do(issued);
        first_answer(&self.dialer, &self.credentials.tls().anonymous, &petition, contacts, ASKED_AT_ONCE, will_do).await
    }

    pub(super) async fn adopt(&self, Issued { certificate, trust }: Issued) -> anyhow::Result<()> {
        let (expires_at, generation) = (certificate.expires_at, certificate.generation);
        let adopt = |identity: &mut Identity| {
            identity.learn(trust);
            identity.certificate = certificate;
        };
        self.credentials.update(adopt).await?;
        tracing::info!(%expires_at, generation, "this node has a new certificate");
        Ok(())
    }

    async fn renew(&self) -> anyhow::Result<()> {
        let identity = self.identity();
        // Others certify the address that the catalog has.
        let has_moved = identity.certificate.address != identity.address
            && self.own_record().is_some_and(|record| record.address == identity.address.to_string());
        if !has_moved && !identity.needs_certificate() {
            return Ok(());
        }
        let Identity { node, address, trust, .. } = &*identity;
        let issued = match identity.signing_keys.signer(&trust.current) {
            Some(signer) => {
                let (key, lifetime) = (KeyPair::from_pem(&identity.key)?, identity.certificate_lifetime.0);
                Issued { certificate: signer.certify(node, address.clone(), &key, lifetime)?, trust: trust.clone() }
            }
            None => {
                let is_current = |issued: &Issued| issued.certificate.generation >= trust.current.generation;
                self.ask_for_certificate(self.contacts(), is_current).await?
            }
        };
        self.adopt(issued).await?;
        ensure!(!self.identity().needs_certificate(), "the new one is already due; check the hosts' wall clocks");
        Ok(())
    }

    /// A node that was away during a rotation sees nothing wrong with its certificate, only that nobody answers.
    async fn ask_the_silent(&self, links: &Links) -> anyhow::Result<()> {
        let mut silent = self.contacts();
        silent.retain(|(node, _)| !self.agent.is_online(*node));
        if silent.is_empty() {
            return Ok(());
        }
        let known = self.identity().trust.version;
        match self.ask_for_certificate(silent, |issued| issued.trust.version > known).await {
            Ok(issued) => self.adopt(issued).await,
            Err(error) if matches!(error.downcast_ref(), Some(Denial::Removed)) => {
                _ = links.disowned.set(Disowned::Removed);
                Err(error)
            }
            // As a rule they are simply down, which the links report.
            Err(_) => Ok(()),
        }
    }

    /// A greeting tells a removed node so. One that a recovery put out may not know this node, and never dial it.
    fn call_the_lost(&self, links: &Links) -> anyhow::Result<()> {
        let since = WallTime::now().checked_sub(LOST_ARE_CALLED_FOR)?;
        self.agent.read_catalog(|catalog| {
            let is_taken = |address| catalog.nodes().values().any(|node| node.address == address);
            let lost =
                catalog.banished().iter().filter(|(_, node)| node.at > since && !is_taken(node.address.as_str()));
            lost.for_each(|(&id, node)| links.dial(id, &node.address));
        });
        Ok(())
    }

    async fn advertise(&self) -> anyhow::Result<()> {
        let address = self.identity().address.to_string();
        if self.own_record().is_some_and(|record| record.address != address) {
            self.agent.record(Command::Move { node: self.agent.me().id, address }).await?;
        }
        Ok(())
    }

    async fn keep_keys(&self) -> anyhow::Result<()> {
        let Some(record) = self.own_record() else { return Ok(()) };
        let is_keeper = self.secret.is_some() || self.agent.has_runtime(self.agent.me().id);
        if !is_keeper {
            self.give_keys_up().await?;
        }
        let identity = self.identity();
        let (current, signer) = (identity.trust.current.generation, identity.newest_signing_key());
        if (record.signer, record.certified) != (signer, identity.certificate.generation) {
            self.report(signer).await?;
        }
        if signer == Some(current) {
            self.finish_rotation(&identity).await?;
        } else if is_keeper && !self.signers(current).is_empty() {
            self.fetch_keys(current).await?;
        }
        Ok(())
    }

    async fn report(&self, signer: Option<Generation>) -> anyhow::Result<()> {
        let certified = self.identity().certificate.generation;
        Ok(self.agent.record(Command::Keys { node: self.agent.me().id, signer, certified }).await?)
    }

    async fn fetch_keys(&self, generation: Generation) -> anyhow::Result<()> {
        let keys: SigningKeys = match self.secret.as_ref().filter(|_| !self.agent.has_runtime(self.agent.me().id)) {
            Some(secret) => self.keys_by_secret(secret, generation).await?,
            None => self.ask_signer(generation, &Petition::Keys).await?,
        };
        let trust = &self.identity().trust;
        ensure!(keys.signer(&trust.current).is_some(), "the node that was asked does not have it");
        let trusted = trust.authorities().filter(|authority| keys.signer(authority).is_some());
        let trusted: Vec<_> = trusted.map(|ca| (ca.generation, keys.0[&ca.generation].clone())).collect();
        self.credentials.update(|identity| identity.signing_keys.0.extend(trusted)).await?;
        tracing::info!(generation, "this node now has the CA's key");
        Ok(())
    }

    /// The catalog lets no node give up a key that it alone has, so it is asked first.
    async fn give_keys_up(&self) -> anyhow::Result<()> {
        let _custody = self.custody.lock().await;
        let identity = self.identity();
        let heirs = || self.signers(identity.trust.current.generation);
        if identity.signing_keys.0.is_empty() || !heirs().iter().any(|(node, _)| self.agent.has_runtime(*node)) {
            return Ok(());
        }
        self.report(None).await?;
        self.credentials.update(|identity| identity.signing_keys = SigningKeys::default()).await?;
        tracing::info!("this node has no runtime, and has deleted the CA's key now that another has it");
        Ok(())
    }

    /// Nodes that have been offline for a while are not waited for: the bridges bring them back. But the old CA is
    /// given up only once the new key has as good a chance of surviving this node as the old one had.
    async fn finish_rotation(&self, Identity { trust, .. }: &Identity) -> anyhow::Result<()> {
        let current = trust.current.generation;
        let is_done = |(&id, node): (&NodeId, &NodeRecord)| {
            self.agent.silence(id) > NOT_WAITED_FOR_AFTER
                || node.certified == current && (node.signer == Some(current) || !self.agent.has_runtime(id))
        };
        if self.agent.read_catalog(|catalog| {
            let signers = || catalog.nodes().values().filter_map(|node| node.signer);
            let has_spread = signers().filter(|&generation| generation == current).count() >= signers().count().min(2);
            trust.previous.is_some()
                && catalog.trust() == Some(trust)
                && has_spread
                && catalog.nodes().iter().all(is_done)
        }) {
            self.agent.record(Command::Trust(trust.settled())).await?;
        }
        Ok(())
    }
}

async fn chore(what: &str, every: Duration, step: impl AsyncFn() -> anyhow::Result<()>) -> ! {
    let (mut failures, mut last_warning) = (0_u32, String::new());
    loop {
        match step().await.map_err(|error| format!("{error:#}")) {
            Ok(()) => (failures, last_warning) = (0, String::new()),
            Err(error) => {
                failures = failures.saturating_add(1);
                if failures >= FAILURES_BEFORE_WARNING && error != last_warning {
                    tracing::warn!(error, "cannot {what}");
                    last_warning = error;
                }
            }
        }
        tokio::time::sleep(if failures == 0 { every } else { RETRY_EVERY }).await;
    }
}
