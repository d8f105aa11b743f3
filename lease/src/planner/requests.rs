//! Turning an operator's request into a task, or into the reason why it cannot be met.

use super::moving;
use crate::audit::EndReason;
use crate::operation::{Move, Request, Task};
use crate::settings::did_you_mean;
use crate::succession::Situation;
use crate::{NodeRef, Slot};

pub(super) const NO_WORKLOAD: &str = "the policy has no workload: it only holds named leases";

impl<'a> Situation<'a> {
    pub fn vet(&self, request: &Request) -> Result<Task, String> {
        match (request, self.state.operations().running()) {
            _ if self.state.is_deleting() => Err("the policy is being deleted".into()),
            _ if !self.config.settings.has_workload() => Err(NO_WORKLOAD.into()),
            _ if self.state.adoption().is_some() => Err("its container has yet to be adopted".into()),
            (Request::Stop, _) => Ok(Task::Stop),
            (_, Some(running)) => {
                Err(format!("operation {} is under way, to {}; ask again when it is over", running.id, running.task))
            }
            (Request::Start, _) => Ok(Task::Start),
            _ if self.state.is_stopped() => Err("the policy is stopped; `tenure start` starts it".into()),
            (Request::Restart, _) => {
                if self.holdings().next().is_none() {
                    return Err("no copy runs".into());
                }
                let obstacle = self.holdings().find_map(|(_, lease)| self.readiness(&lease.node).obstacle());
                obstacle.map_or(Ok(Task::Restart(self.state.last_token())), Err)
            }
            (Request::Handoff { slot, to }, _) => self.vet_handoff(*slot, to.as_deref()).map(Task::Move),
        }
    }

    /// The slot that an operator means.
    pub fn named_slot(&self, slot: Option<Slot>) -> Result<Slot, String> {
        match (slot, self.config.settings.replica_count()) {
            (_, 0) => Err(NO_WORKLOAD.into()),
            (None, 1) => Ok(Slot(0)),
            (Some(slot), replicas) if usize::from(slot.0) < replicas => Ok(slot),
            (Some(slot), 1) => Err(format!("there is no slot {slot}; the policy has only slot 0")),
            (_, replicas) => Err(format!("the policy has {replicas} slots; name one from 0 to {}", replicas - 1)),
        }
    }

    fn vet_handoff(&self, slot: Option<Slot>, to: Option<&str>) -> Result<Move, String> {
        let slot = self.named_slot(slot)?;
        let held = self.holdings().find(|(held, _)| *held == slot);
        let (_, lease) = held.ok_or_else(|| format!("nobody holds slot {slot}"))?;
        let to = to.map_or_else(|| self.any_spare(), |name| self.named_spare(name))?;
        Ok(moving(slot, lease, to, EndReason::Handoff))
    }

    /// One that is prepared, or else one that may yet be.
    pub fn any_spare(&self) -> Result<&'a NodeRef, String> {
        let hopeful = || self.spares().find(|node| self.readiness(node).obstacle().is_none());
        self.ready_spare().or_else(hopeful).ok_or_else(|| {
            let obstacles: Vec<_> = self.spares().filter_map(|node| self.readiness(node).obstacle()).take(5).collect();
            let why = if obstacles.is_empty() { "each holds one already".to_owned() } else { obstacles.join("; ") };
            format!("no candidate can take the slot: {why}")
        })
    }

    fn named_spare(&self, name: &str) -> Result<&'a NodeRef, String> {
        let names = &self.config.settings.candidates;
        let node = self.config.candidates.iter().find(|node| node.name == name).ok_or_else(|| {
            let hint = did_you_mean(name, names.iter().map(String::as_str));
            format!("{name:?} is not a candidate (those are {}){hint}", names.join(", "))
        })?;
        self.obstacle_to(node).map_or(Ok(node), Err)
    }

    /// Why a slot cannot be moved to the node.
    pub(super) fn obstacle_to(&self, node: &NodeRef) -> Option<String> {
        match self.state.lease_of(node.id) {
            _ if !self.config.is_candidate(node.id) => Some(format!("{node} is no longer a candidate")),
            Some((slot, _)) => Some(format!("{node} holds slot {slot} already")),
            None => self.readiness(node).obstacle(),
        }
    }
}
