//! Three voters of one policy in this process, each on a real store, with function calls for a network.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use bytes::Bytes;
use tenure::clock::SystemClock;
use tenure::group::{Group, Instance, Outcome, RaftCall, Services};
use tenure::peer::{Message, Network, Reply, Request};
use tenure_lease::{Command, GroupId, Incarnation, NodeId, NodeRef, PolicyState, Proposal, Timing, WallTime};
use tenure_raft_store::{RocksDisk, Store, decode};

pub struct Voter {
    pub services: Arc<Services>,
    pub group: Group<PolicyState>,
    /// It neither hears nor is heard.
    pub is_away: AtomicBool,
    pub snapshots_received: AtomicU64,
}

type Voters = Arc<OnceLock<[Arc<Voter>; 3]>>;

struct Wire {
    from: NodeId,
    voters: Voters,
}

impl Network for Wire {
    fn send(&self, to: NodeId, message: Bytes) -> bool {
        let present = |id| self.voters.get()?.iter().find(|it| it.services.me.id == id && !it.is_away.load(Relaxed));
        let Some((_, receiver)) = present(self.from).zip(present(to)) else { return false };
        tokio::spawn(receiver.clone().receive(self.from, message));
        true
    }

    fn dial(&self, _: NodeId, _: &str) {}
}

impl Voter {
    async fn receive(self: Arc<Self>, from: NodeId, message: Bytes) {
        let peers = &self.services.peers;
        match decode(&message).expect("a voter wrote it") {
            Message::Reply(id, reply) => peers.replied(from, id, reply),
            Message::RequestIn(_, id, Request::Raft(_, _, call)) => {
                self.snapshots_received.fetch_add(matches!(call, RaftCall::Snapshot(..)).into(), Relaxed);
                let reply = self.group.started().await.serve(call).await;
                peers.send(from, &Message::Reply(id, reply.map_or(Reply::Cannot, Reply::Raft)));
            }
            Message::Ping(run, sent) => _ = peers.send(from, &Message::Pong(run, sent, self.services.vitals())),
            Message::Pong(_, sent, vitals) => self.services.presence.pong(from, sent, vitals),
            other => unreachable!("a group sends only Raft calls, not {other:?}"),
        }
    }
}

pub fn start(dir: &Path, timing: Timing) -> Result<[Arc<Voter>; 3]> {
    let nodes = [(1, "a"), (2, "b"), (3, "c")].map(|(id, name)| NodeRef { id: NodeId(id), name: name.into() });
    let wired = Voters::default();
    let [a, b, c] = nodes.clone().map(|me| {
        let store = Store::new(Arc::new(RocksDisk::create(&dir.join(&me.name))?));
        let wire = Arc::new(Wire { from: me.id, voters: wired.clone() });
        let services = Services::new(me, Arc::new(SystemClock), wire, store, Incarnation(1));
        let group = Group::new(&services, GroupId(1), timing);
        anyhow::Ok(Arc::new(Voter { services, group, is_away: false.into(), snapshots_received: 0.into() }))
    });
    let voters = [a?, b?, c?];
    for voter in wired.get_or_init(|| voters.clone()).clone() {
        let founders = nodes.clone();
        let others = founders.iter().filter(|node| **node != voter.services.me);
        others.for_each(|node| voter.services.presence.introduce(node.id, &node.name));
        tokio::spawn(async move {
            tokio::join!(voter.group.run(&founders, |_| async {}), voter.services.presence.run(|| Ok(Incarnation(1))))
        });
    }
    Ok(voters)
}

pub fn leader(voters: &[Arc<Voter>]) -> Option<(&Voter, Instance)> {
    voters.iter().filter(|voter| !voter.is_away.load(Relaxed)).find_map(|voter| {
        let instance = voter.group.instance().filter(|instance| instance.leader() == Some(voter.services.me.id))?;
        Some((&**voter, instance))
    })
}

/// Fails while there is no leader, and if the command is rejected.
pub async fn commit(voters: &[Arc<Voter>], command: Command) -> Result<()> {
    let (_, instance) = leader(voters).context("no voter leads")?;
    match instance.propose(Proposal::new(WallTime::now(), command).into()).await {
        Some(Outcome::Policy(outcome)) => Ok(outcome.map(drop)?),
        other => anyhow::bail!("the leader answered {other:?}"),
    }
}
