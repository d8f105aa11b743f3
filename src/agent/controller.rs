//! Knowing which host the active controller is on. Losing that host must not cost a quorum as well.

use std::time::Duration;

use tenure_lease::controller::{ACTIVE, POLICY, label};
use tenure_lease::{NodeRef, voters};

use super::{AdminError, Agent};

const ASK_EVERY: Duration = Duration::from_secs(2);

impl Agent {
    pub(super) async fn follow_controller(&self) -> ! {
        loop {
            if self.controller_host.lock().is_none() {
                self.catalog.state.until(|catalog| catalog.groups_by_name().get(POLICY).map(drop)).await;
            }
            let host = match Box::pin(self.named_lease(POLICY, ACTIVE, false)).await {
                Ok(lease) => lease.holders.into_iter().next().map(|it| it.holder),
                Err(AdminError::NotFound(_)) => None,
                Err(_) => self.controller_host.lock().clone(),
            };
            if std::mem::replace(&mut *self.controller_host.lock(), host.clone()) != host {
                self.node.presence.announce_change();
            }
            tokio::time::sleep(ASK_EVERY).await;
        }
    }

    pub(super) fn is_controllers(&self, host_id: &str) -> bool {
        self.controller_host.lock().as_deref() == Some(label(host_id))
    }

    pub(super) fn margin(&self, voters: &[NodeRef], reachable: usize) -> i64 {
        let is_beside = |it: &NodeRef| {
            self.read_catalog(|all| all.nodes().get(&it.id).is_some_and(|it| self.is_controllers(&it.host_id)))
        };
        let beside = voters.iter().filter(|it| is_beside(it) && self.can_vote(it.id));
        voters::margin(voters.len(), reachable, beside.count())
    }
}
