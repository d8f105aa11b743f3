//! A relay joins two connections that were both made to it, and passes their bytes on unread.
//!
//! 1. The caller connects, and names the node that it wants.
//! 2. The relay rings that node over their ordinary link, which presence already keeps alive.
//! 3. That node connects too, and shows the ring's ticket.
//! 4. The two run mutual TLS through the relay, just as if one had dialled the other.

use std::collections::BTreeMap;
use std::sync::Weak;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tenure_lease::NodeId;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional_with_sizes};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

use super::link::{HANDSHAKE_WITHIN, Links};
use super::wire::{Heard, Lane, Wire};

const CALL: u8 = 1;
const ANSWER: u8 = 2;
const JOINED: u8 = 0;
const NO_LINK: u8 = 1;
const BUSY: u8 = 2;
/// For each lane.
const CALLS_AT_ONCE: usize = 4096;
/// Links are pinged, and a petition is answered in half of this.
const DEAD_AFTER: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub struct Ring {
    pub ticket: u64,
    pub lane: Lane,
    /// The relay's, for a node that has yet to get the catalog.
    pub address: String,
}

/// Returns a wire to `node`, given one to a relay.
pub(super) async fn call(mut wire: Wire, node: NodeId) -> anyhow::Result<Wire> {
    say(&mut wire, CALL, node.0).await?;
    match wire.read_u8().await? {
        JOINED => Ok(wire),
        BUSY => bail!("it carries {CALLS_AT_ONCE} connections, which is its limit"),
        _ => bail!("it does not reach the node either"),
    }
}

pub(super) async fn answer(mut wire: Wire, ring: &Ring) -> anyhow::Result<Wire> {
    say(&mut wire, ANSWER, ring.ticket).await?;
    Ok(wire)
}

async fn say(wire: &mut Wire, kind: u8, number: u64) -> std::io::Result<()> {
    wire.write_all(&[&[kind][..], &number.to_be_bytes()].concat()).await?;
    wire.flush().await
}

/// The relay's own side.
pub struct Desk {
    links: Weak<Links>,
    address: String,
    ringing: Mutex<BTreeMap<(NodeId, u64), oneshot::Sender<Wire>>>,
    calls: [Semaphore; 2],
}

impl Desk {
    pub fn new(links: Weak<Links>, address: String) -> Self {
        Self { links, address, ringing: Mutex::default(), calls: [CALLS_AT_ONCE; 2].map(Semaphore::new) }
    }

    /// Serves a connection from `node` until it ends.
    pub async fn serve(&self, node: NodeId, mut wire: Wire, lane: Lane) -> anyhow::Result<()> {
        let request = async { std::io::Result::Ok((wire.read_u8().await?, wire.read_u64().await?)) };
        match timeout(HANDSHAKE_WITHIN, request).await?? {
            (ANSWER, ticket) => {
                let caller = self.ringing.lock().remove(&(node, ticket)).context("the caller has given up")?;
                _ = caller.send(wire);
                Ok(())
            }
            (CALL, wanted) => {
                let place = self.calls[lane as usize].try_acquire();
                let other =
                    if place.is_ok() { self.summon(NodeId(wanted), lane).await.or(Err(NO_LINK)) } else { Err(BUSY) };
                wire.write_u8(*other.as_ref().err().unwrap_or(&JOINED)).await?;
                wire.flush().await?;
                let Ok(other) = other else { return Ok(()) };
                splice(wire, other, lane).await
            }
            (kind, _) => bail!("a relay knows no request of kind {kind}"),
        }
    }

    /// Has `node` connect to this relay.
    pub(super) async fn summon(&self, node: NodeId, lane: Lane) -> anyhow::Result<Wire> {
        let links = self.links.upgrade().context("the agent is stopping")?;
        let ring = Ring { ticket: rand::random(), lane, address: self.address.clone() };
        let (caller, mut answered) = oneshot::channel();
        {
            let mut ringing = self.ringing.lock();
            ringing.retain(|_, caller| !caller.is_closed());
            ringing.insert((node, ring.ticket), caller);
        }
        let mut new_links = links.new_links.subscribe();
        let ringing = async {
            loop {
                ensure!(links.ring(node, &ring), "this relay has no link to it");
                // After a blip, the link that was rung over is the one that has just been replaced.
                let relinked = async { while new_links.recv().await.is_ok_and(|other| other != node) {} };
                tokio::select! { wire = &mut answered => return Ok(wire?), () = relinked => {} }
            }
        };
        timeout(HANDSHAKE_WITHIN, ringing).await.context("it does not answer this relay")?
    }
}

async fn splice(one: Wire, other: Wire, lane: Lane) -> anyhow::Result<()> {
    let ((mut one, from_one), (mut other, from_other)) = (Heard::on(one), Heard::on(other));
    let buffer = if lane == Lane::Traffic { 64 << 10 } else { 8 << 10 };
    tokio::select! {
        copied = copy_bidirectional_with_sizes(&mut one, &mut other, buffer, buffer) => Ok(copied.map(drop)?),
        () = from_one.until_silent_for(DEAD_AFTER) => bail!("the caller has fallen silent"),
        () = from_other.until_silent_for(DEAD_AFTER) => bail!("the called node has fallen silent"),
    }
}
