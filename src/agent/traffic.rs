//! The agent's part in traffic: its doors, publishing routes, and what the status says of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tenure_lease::settings::{Invalid, Settings};
use tenure_lease::{GroupId, Timing};

use super::{Agent, Door, PolicyGroup, Question};
use crate::catalog::{self, Catalog, Published};

/// They travel in every pong.
const TROUBLES_TOLD: usize = 64;

#[derive(Default)]
pub(super) struct Traffic {
    pub doors: Mutex<BTreeMap<GroupId, Arc<Door>>>,
    /// Why this node does not listen for a route that it should.
    troubles: Mutex<BTreeMap<GroupId, String>>,
}

impl Traffic {
    pub fn troubles(&self) -> Vec<(GroupId, String)> {
        self.troubles.lock().iter().take(TROUBLES_TOLD).map(|(&group, why)| (group, why.clone())).collect()
    }
}

impl Agent {
    pub fn door(&self, group: GroupId) -> Arc<Door> {
        self.traffic.doors.lock().entry(group).or_default().clone()
    }

    pub fn ingress_trouble(&self, group: GroupId) -> Option<String> {
        self.traffic.troubles.lock().get(&group).cloned()
    }

    /// Returns whether that is news.
    pub fn set_ingress_trouble(&self, group: GroupId, why: Option<String>) -> bool {
        let mut troubles = self.traffic.troubles.lock();
        let before = match why.clone() {
            Some(why) => troubles.insert(group, why),
            None => troubles.remove(&group),
        };
        before != why
    }

    /// For an agent that is about to exit, which would cut the connections that it carries.
    pub async fn drain_doors(&self, limit: Duration) {
        let doors: Vec<_> = self.traffic.doors.lock().values().cloned().collect();
        futures::future::join_all(doors.iter().map(|door| door.drain(limit, self.now()))).await;
    }

    pub(super) async fn publish_route(&self, policy: &PolicyGroup) {
        let (group, mut changes) = (policy.id, policy.state.changes());
        let mut said = None;
        loop {
            let (edition, published) = policy.state.read(|it| ((it.last_token(), it.revision()), Published::of(it)));
            // This node's catalog may lag behind what an earlier leader said, so only its own word is relied on.
            let may_have_route = published.is_some() || policy.state.read(|state| state.was_routed());
            if may_have_route && said.as_ref() != Some(&published) {
                said = Some(published.clone());
                let command = catalog::Command::Route { group, edition, published };
                self.ask(GroupId::CATALOG, &Question::Propose(command.into())).await;
            }
            changes.next().await;
        }
    }

    pub(super) fn route_warnings(&self, group: GroupId, settings: &Settings) -> Vec<String> {
        let warning = |name: &String| {
            let vitals = self.read_catalog(|it| it.node_named(name)).and_then(|it| self.vitals(it.id, Timing::DEFAULT));
            let Some(vitals) = vitals else { return Some(format!("ingress {name} is offline")) };
            let (_, why) = vitals.ingress_troubles.iter().find(|(troubled, _)| *troubled == group)?;
            Some(format!("ingress {name} {why}"))
        };
        settings.route.iter().flat_map(|route| &route.ingress).filter_map(warning).collect()
    }
}

/// Two policies that are applied at the same moment can both pass. The status then shows which cannot listen.
pub(super) fn require_free_port(catalog: &Catalog, settings: &Settings) -> Result<(), Invalid> {
    let Some((route, listen)) = settings.route.as_ref().and_then(|it| Some((it, it.listen?))) else { return Ok(()) };
    let clash = catalog.routes().iter().find_map(|(group, other)| {
        let owner = &catalog.policies().get(&group).filter(|record| record.name != settings.name)?.name;
        let taken = other.route.listen.filter(|taken| taken.collides_with(listen))?;
        let node = route.ingress.iter().find(|node| other.route.ingress.contains(node))?;
        Some(format!("{node} already listens on {taken} for policy {owner}; choose another port"))
    });
    clash.map_or(Ok(()), |message| Err(Invalid::at("/route/listen", message)))
}
