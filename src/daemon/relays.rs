//! A node's upkeep of relays: knowing them, saying whether it is one, and bringing one back.
//!
//! A relay never has the CA's key. One whose certificate is no longer good cannot ask for another if every node
//! that has the key is reached only through it. So those nodes bring it one unasked.

use anyhow::{Context, ensure};
use tenure_lease::NodeId;
use tokio::net::TcpStream;

use super::notary::{Caller, Notary};
use super::petition::{Issued, Petition};
use crate::catalog::{Command, NodeRecord};
use crate::peer::link::HANDSHAKE_WITHIN;
use crate::peer::tls::{public_key_of, server_name};
use crate::peer::wire::Wire;

impl Notary {
    fn relays(&self) -> Vec<(NodeId, NodeRecord)> {
        self.agent.read_catalog(|catalog| {
            let relays = catalog.nodes().iter().filter(|(id, node)| node.is_relay && **id != self.agent.me().id);
            relays.map(|(&id, node)| (id, node.clone())).collect()
        })
    }

    pub(super) async fn follow_relays(&self) -> ! {
        let mut changes = self.agent.catalog_changes();
        loop {
            *self.dialer.relays.lock() = self.relays().into_iter().map(|(id, node)| (id, node.address)).collect();
            changes.next().await;
        }
    }

    pub(super) async fn declare_relay(&self) -> anyhow::Result<()> {
        let is_relay = self.dialer.desk.get().is_some();
        if self.own_record().is_some_and(|record| record.is_relay != is_relay) {
            self.agent.record(Command::Relay { node: self.agent.me().id, is_relay }).await?;
        }
        Ok(())
    }

    pub(super) async fn revive_relays(&self) -> anyhow::Result<()> {
        let identity = self.identity();
        if identity.signing_keys.signer(&identity.trust.current).is_some() {
            let silent = self.relays().into_iter().filter(|(id, _)| !self.agent.is_online(*id));
            // As a rule they are simply down, which the links report.
            futures::future::join_all(silent.map(|(id, relay)| self.revive(id, relay))).await;
        }
        Ok(())
    }

    async fn revive(&self, id: NodeId, relay: NodeRecord) -> anyhow::Result<()> {
        let connector = self.credentials.tls().pinned_to(relay.key);
        let connecting = async {
            let wire: Wire = Box::new(TcpStream::connect(&relay.address).await?);
            anyhow::Ok(connector.connect(server_name(id)?, wire).await?)
        };
        let stream = tokio::time::timeout(HANDSHAKE_WITHIN, connecting).await??;
        let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let public_key = shown.and_then(public_key_of).context("it showed no certificate")?;
        let issued = self.sign(id, &public_key)?.context("this node no longer has the CA's key")?;
        Ok(Petition::Adopt(Box::new(issued)).send_over(stream).await??)
    }

    pub(super) async fn consider_gift(&self, caller: Option<Caller>, issued: Issued) -> anyhow::Result<()> {
        self.member(caller)?;
        ensure!(self.dialer.desk.get().is_some(), "this node is no relay");
        let own = self.identity();
        let is_better = issued.certificate.generation > own.certificate.generation
            || own.needs_certificate()
                && issued.certificate.generation == own.certificate.generation
                && issued.certificate.expires_at > own.certificate.expires_at;
        if is_better { self.adopt(issued).await } else { Ok(()) }
    }
}
