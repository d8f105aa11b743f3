//! The first entries of a new cluster, written by its only node before any agent runs.

use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use tenure_lease::{GroupId, Incarnation, NodeId, NodeRef, PolicyState, Proposal, Seed, Timing};
use tenure_migrations::Format;
use tenure_raft_store::Store;
use tokio::time::timeout;

use super::admin::WRITE_PATIENCE;
use crate::catalog::{self, Applicant, Catalog, Done, Generation, PolicyRecord, Recovery};
use crate::clock::Clock;
use crate::group::{Command, Group, Instance, Services, State};
use crate::peer::Network;

const GROUPS_AT_ONCE: usize = 64;

struct Alone;

impl Network for Alone {
    fn send(&self, _: NodeId, _: Bytes) -> bool {
        false
    }

    fn dial(&self, _: NodeId, _: &str) {}
}

/// Makes a group whose only voter is this node, and commits these commands in it.
async fn found<S: State>(
    node: &Arc<Services>,
    id: GroupId,
    commands: Vec<Command>,
    is_done: impl Fn(&S) -> bool,
) -> anyhow::Result<()> {
    let group = Group::<S>::new(node, id, Timing::DEFAULT);
    let propose = |instance: Instance| {
        let commands = commands.clone();
        async move {
            for command in commands {
                instance.propose(command).await;
            }
        }
    };
    let done = group.state.until(|state| is_done(state).then_some(()));
    tokio::select! {
        biased;
        done = timeout(WRITE_PATIENCE, done) => done.ok().context("the disk did not take the first entry")?,
        never = group.run(std::slice::from_ref(&node.me), propose) => never,
    }
    group.stop().await
}

/// In the format of `store`.
pub async fn found_cluster(clock: Arc<dyn Clock>, store: Store, founder: Applicant) -> anyhow::Result<NodeRef> {
    let me = NodeRef { id: NodeId::default().next(), name: founder.name.clone() };
    let format = store.format();
    let node = Services::new(me.clone(), clock, Arc::new(Alone), store, Incarnation::default());
    let mut commands = vec![catalog::Command::Found(founder).into()];
    commands.extend((format > Format::FIRST).then(|| catalog::Command::Finalize { format }.into()));
    let is_done = |catalog: &Catalog| catalog.has_seen(me.id) && catalog.format() == format;
    found(&node, GroupId::CATALOG, commands, is_done).await?;
    Ok(me)
}

/// Makes the cluster of a backup again, with `founder` in place of all its nodes.
pub async fn restore_cluster(
    clock: Arc<dyn Clock>,
    store: Store,
    (founder, signer): (Applicant, Generation),
    (backed_up, seeds): (Catalog, Vec<(GroupId, Seed)>),
    recovery: &Recovery,
) -> anyhow::Result<NodeRef> {
    let lost: Vec<_> = backed_up.nodes().values().map(|node| node.name.clone()).collect();
    let (mut catalog, id) = backed_up.refounded(recovery, &founder, signer)?;
    let me = NodeRef { id, name: founder.name };
    let node = Services::new(me.clone(), clock, Arc::new(Alone), store, Incarnation::default());
    let mut groups = Vec::new();
    for (former, seed) in seeds {
        let record = PolicyRecord {
            name: seed.settings.name.clone(),
            first_voters: vec![me.clone()],
            first_ttl: seed.settings.lease_ttl.0,
        };
        let create = catalog::Command::CreatePolicy { record, drops_seen: catalog.drops() };
        let Done::Created(group) = catalog.apply(&create)? else { unreachable!("that is its only success") };
        let (token_floor, actor) = (recovery.token_floor, format!("a restore on {me}"));
        let command =
            tenure_lease::Command::Restore { seed: Box::new(seed), former, token_floor, lost: lost.clone(), actor };
        groups.push(found(&node, group, vec![Proposal::new(recovery.at, command).into()], PolicyState::is_embargoed));
    }
    futures::stream::iter(groups).buffer_unordered(GROUPS_AT_ONCE).try_collect::<()>().await?;
    let command = catalog::Command::Restore(Box::new(catalog)).into();
    found(&node, GroupId::CATALOG, vec![command], |catalog: &Catalog| catalog.has_seen(id)).await?;
    Ok(me)
}
