//! A survivor's side of a recovery: saying what it has left.

use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tenure_lease::{GroupId, Moment, NodeId, Seed, WallTime};

use super::Agent;
use crate::catalog::{Catalog, Generation};
use crate::group::Remains;

/// For so long after it has given one node its survey, a survivor gives no other node one. Two recoveries at once
/// could otherwise each make their own node the catalog's only voter.
pub(super) const TURN_LASTS: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Turn {
    granted: Mutex<Option<(NodeId, Moment)>>,
    /// Held by this node's own recovery.
    pub running: tokio::sync::Mutex<()>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Salvage {
    Survey { lost: Vec<NodeId>, takes_turn: bool },
    Catalog,
    Policy(GroupId),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Salvaged {
    Survey(Survey),
    Catalog(Box<Catalog>),
    /// With the time of its last entry.
    Policy(Option<Box<Seed>>, Option<WallTime>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Survey {
    pub replicas: Vec<Remains>,
    /// Those of the lost nodes that this run of the agent has heard, and how long ago.
    pub heard: Vec<(NodeId, Duration)>,
    /// Of the newest CA key that it has. The majority may have gone before the catalog heard of it.
    pub signer: Option<Generation>,
}

impl Agent {
    pub(super) async fn salvage(&self, asker: NodeId, request: Salvage) -> Result<Salvaged, String> {
        let salvaged = match request {
            Salvage::Survey { lost, takes_turn } => {
                if takes_turn {
                    self.grant_turn(asker)?;
                }
                self.survey(&lost).await.map(Salvaged::Survey)
            }
            Salvage::Catalog => self.catalog.salvage().await.map(|(catalog, _)| Salvaged::Catalog(Box::new(catalog))),
            Salvage::Policy(group) => {
                let salvaged = self.policy(group).ok_or("the policy has gone")?.salvage().await;
                salvaged.map(|(state, at)| Salvaged::Policy(state.seed().map(Box::new), at))
            }
        };
        salvaged.map_err(|error| error.to_string())
    }

    fn grant_turn(&self, asker: NodeId) -> Result<(), String> {
        let (mut granted, now) = (self.recovering.granted.lock(), self.node.clock.now());
        if granted.is_some_and(|(node, at)| node != asker && now.since(at) < TURN_LASTS) {
            return Err("another node has begun a recovery; run it there, or wait a minute".into());
        }
        *granted = Some((asker, now));
        Ok(())
    }

    /// Goes by the store, for a replica that has yet to start counts too.
    async fn survey(&self, lost: &[NodeId]) -> std::io::Result<Survey> {
        let starting = || std::io::Error::other("its agent is still starting; try again");
        let signer = self.examiner.get().ok_or_else(starting)?.newest_signing_key();
        let mut replicas = vec![self.catalog.started().await.remains().await?];
        for group in self.node.store.groups().await?.into_iter().map(GroupId).filter(|it| *it != GroupId::CATALOG) {
            match self.policy(group) {
                Some(policy) => replicas.push(policy.started().await.remains().await?),
                None if self.read_catalog(|catalog| catalog.is_dropped(group)) => {}
                None => return Err(starting()),
            }
        }
        let heard = lost.iter().filter_map(|&node| Some((node, self.node.presence.last_heard(node)?))).collect();
        Ok(Survey { replicas, heard, signer })
    }
}
