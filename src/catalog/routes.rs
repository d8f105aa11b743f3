//! Each policy's route, as its leader has published it.
//!
//! An ingress node needs this much and no more, so it does not follow the policy's log: it sees no secret and
//! no renewal, and after a restart it listens again from its own disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tenure_lease::settings::Route;
use tenure_lease::{GroupId, NodeId, PolicyState, Revision, Token};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Published {
    pub route: Route,
    /// The candidates, and former ones that still hold a slot.
    pub nodes: Vec<NodeId>,
}

impl Published {
    /// `None` for a policy with no ingress.
    pub fn of(state: &PolicyState) -> Option<Self> {
        let config = state.config()?;
        let route = config.settings.route.clone().filter(|route| !route.ingress.is_empty())?;
        let leavers = state.leases().map(|(_, lease)| lease.node.id).filter(|&node| !config.is_candidate(node));
        Some(Self { route, nodes: config.candidates.iter().map(|node| node.id).chain(leavers).collect() })
    }
}

/// Orders what leaders publish. The token comes first, for it rises even when a backup is restored.
pub type Edition = (Token, Revision);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Routes(BTreeMap<GroupId, (Edition, Option<Arc<Published>>)>);

impl Routes {
    pub fn get(&self, group: GroupId) -> Option<&Arc<Published>> {
        self.0.get(&group)?.1.as_ref()
    }

    pub fn iter(&self) -> impl Iterator<Item = (GroupId, &Arc<Published>)> {
        self.0.iter().filter_map(|(&group, (_, published))| Some((group, published.as_ref()?)))
    }

    pub(super) fn publish(&mut self, group: GroupId, edition: Edition, published: Option<&Published>) {
        if self.0.get(&group).is_none_or(|(had, _)| *had <= edition) {
            self.0.insert(group, (edition, published.cloned().map(Arc::new)));
        }
    }

    pub(super) fn forget(&mut self, group: GroupId) {
        self.0.remove(&group);
    }
}
