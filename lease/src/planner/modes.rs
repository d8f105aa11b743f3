//! Which mode a policy should be in, and why it is not in lease mode.

use std::time::Duration;

use crate::mode::{LEASE_CAPABILITY, Mode, Obstacle, Request, Switch};
use crate::succession::{Situation, protected_for};
use crate::{Command, Exclusion, Lease, NodeRef, Slot, Span};

const VOTERS_TO_FAIL_OVER: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Candidate,
    Witness,
    Relay,
    Ingress,
}

/// A node with several roles is listed for each.
#[derive(Clone, Debug)]
pub struct Participant {
    pub node: NodeRef,
    pub role: Role,
    /// For how long this run of its agent has been heard, and whether it advertises leases. `None` while offline.
    pub presence: Option<(Duration, bool)>,
    pub silence: Duration,
}

pub struct Fleet {
    pub voters: Vec<NodeRef>,
    pub participants: Vec<Participant>,
}

/// Why the policy cannot do all that lease mode promises.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    pub code: String,
    pub obstacle: Option<Obstacle>,
    pub message: String,
    pub nodes: Vec<NodeRef>,
}

fn names(nodes: &[NodeRef]) -> String {
    nodes.iter().map(|node| &*node.name).collect::<Vec<_>>().join(", ")
}

impl Fleet {
    fn outdated(&self, role: Role) -> Vec<NodeRef> {
        let is_outdated = |it: &&Participant| it.role == role && matches!(it.presence, Some((_, false)));
        self.participants.iter().filter(is_outdated).map(|it| it.node.clone()).collect()
    }

    pub fn too_few_voters(voters: usize) -> Option<String> {
        (voters < VOTERS_TO_FAIL_OVER).then(|| {
            format!("this policy cannot fail over: it has {voters} of the {VOTERS_TO_FAIL_OVER} voters on separate hosts that takes")
        })
    }
}

impl Situation<'_> {
    /// The gravest. A node that is offline is no obstacle: that is what leases are for.
    pub fn obstacle(&self, fleet: &Fleet) -> Option<Reason> {
        let candidates = &self.config.candidates;
        let all_are = |exclusion| {
            let is_unfit = |node: &NodeRef| {
                matches!((self.standing)(node.id), Err(Exclusion::DaemonOutdated | Exclusion::WatchdogMissing))
            };
            let is_hopeless = self.config.settings.has_workload() && candidates.iter().all(is_unfit);
            candidates
                .iter()
                .filter(|node| is_hopeless && (self.standing)(node.id) == Err(exclusion))
                .cloned()
                .collect()
        };
        let lacks = |whom| format!("does not advertise {LEASE_CAPABILITY}; upgrade {whom}");
        let found = [
            (Obstacle::CandidatesNotCapable, all_are(Exclusion::DaemonOutdated), lacks("the candidates")),
            (Obstacle::WatchdogMissing, all_are(Exclusion::WatchdogMissing), "has no watchdog; start it".into()),
            (Obstacle::RelaysNotCapable, fleet.outdated(Role::Relay), lacks("the relay")),
            (Obstacle::IngressNotCapable, fleet.outdated(Role::Ingress), lacks("the ingress")),
        ];
        let of_nodes = found.into_iter().find(|(_, nodes, _)| !nodes.is_empty());
        let of_nodes = of_nodes.map(|(obstacle, nodes, why)| (obstacle, format!("{} {why}", names(&nodes)), nodes));
        let of_voters =
            || Some((Obstacle::InsufficientVoters, Fleet::too_few_voters(fleet.voters.len())?, fleet.voters.clone()));
        let (obstacle, message, nodes) = of_nodes.or_else(of_voters)?;
        Some(Reason { code: obstacle.to_string(), obstacle: Some(obstacle), message, nodes })
    }

    /// Whether the settings take the policy out of lease mode for this obstacle.
    fn falls_back_for(&self, obstacle: Obstacle, fleet: &Fleet) -> Option<Span> {
        // An outdated candidate leaves the voters in time, and no exclusion changes the mode.
        let excluded = fleet.outdated(Role::Candidate).into_iter().filter(|node| !fleet.voters.contains(node)).count();
        let is_exclusion =
            obstacle == Obstacle::InsufficientVoters && fleet.voters.len() + excluded >= VOTERS_TO_FAIL_OVER;
        self.config.settings.falls_back_after().filter(|_| !is_exclusion)
    }

    /// Each with how long it has yet to wait, if time is all that it lacks.
    fn unsettled(&self, fleet: &Fleet) -> impl Iterator<Item = (NodeRef, Option<Duration>)> {
        let settle = self.config.settings.settle().0;
        fleet.participants.iter().filter_map(move |Participant { node, presence, .. }| match presence {
            None if self.state.modes().down.contains(&node.id) => None,
            Some((heard_for, true)) if *heard_for >= settle => None,
            Some((heard_for, true)) => Some((node.clone(), Some(settle - *heard_for))),
            _ => Some((node.clone(), None)),
        })
    }

    /// The leader's next switch. It has seen the noted obstacle for `hindered_for`. `Err` is how soon to ask again
    /// even if nothing changes.
    pub fn next_switch(&self, fleet: &Fleet, hindered_for: Duration) -> Result<Switch, Option<Duration>> {
        let (state, modes) = (self.state, self.state.modes());
        if state.is_deleting() || !self.config.settings.has_workload() {
            return Err(None);
        }
        let obstacle = self.obstacle(fleet).and_then(|reason| reason.obstacle);
        if obstacle != modes.obstacle.map(|(noted, _)| noted) {
            return Ok(Switch::Note(obstacle));
        }
        let falls_back_after = obstacle.and_then(|obstacle| self.falls_back_for(obstacle, fleet));
        if !modes.mode.retains() {
            let left = falls_back_after.ok_or(None)?.0.saturating_sub(hindered_for);
            return if left.is_zero() { Ok(Switch::Enter(Mode::Closing)) } else { Err(Some(left)) };
        }
        // A holder that was lost while closing is still replaced.
        let is_being_filled =
            || state.slots().any(|(slot, it)| it.lease.is_none() && self.successor(slot, it).is_some());
        if modes.mode == Mode::Closing && state.is_all_retained() && !is_being_filled() {
            return Ok(Switch::Enter(Mode::Legacy));
        }
        if modes.is_disabled || falls_back_after.is_some() || state.operations().running().is_some() {
            return Err(None);
        }
        self.unsettled(fleet).map(|(_, left)| left).max().map_or(Ok(Switch::Enter(Mode::Bootstrapping)), Err)
    }

    pub fn reason(&self, fleet: &Fleet) -> Option<Reason> {
        let (state, modes) = (self.state, self.state.modes());
        let reason = |code: &str, message, nodes| Some(Reason { code: code.into(), obstacle: None, message, nodes });
        let cure = "if a host is off for good, say so with `tenure node down`";
        if let Some((lease, container)) = state.adoption() {
            let (node, nodes) = (&lease.node, vec![lease.node.clone()]);
            let failure = state.condition(node.id).and_then(|(_, condition)| condition.cannot_adopt.as_deref());
            return match failure.filter(|(token, _)| *token == lease.token && !state.adoption_is_under_way()) {
                Some((_, why)) => {
                    let message = format!("{node} cannot adopt {container}, so nothing starts: {why}");
                    reason("adoption_failed", message, nodes)
                }
                None => reason("adopting", format!("waiting for {node} to adopt {container}"), nodes),
            };
        }
        let obstacle = self.obstacle(fleet);
        let is_forced = obstacle.as_ref().and_then(|it| self.falls_back_for(it.obstacle?, fleet)).is_some();
        match modes.mode {
            Mode::Lease => obstacle,
            Mode::Bootstrapping => {
                let nodes: Vec<_> = state.reservations().map(|(_, lease)| lease.node.clone()).collect();
                let message = format!("waiting for the copy on {} to be guarded or stopped; {cure}", names(&nodes));
                reason("holders_unguarded", message, nodes)
            }
            _ if modes.is_disabled => {
                reason("disabled", "lease mode is disabled; `tenure enable` goes back to it".into(), Vec::new())
            }
            _ if is_forced => obstacle,
            _ => {
                let mut nodes: Vec<_> = self.unsettled(fleet).map(|(node, _)| node).collect();
                nodes.sort();
                nodes.dedup();
                let (awaited, settle) = (names(&nodes), self.config.settings.settle());
                let message = match state.operations().running() {
                    _ if !nodes.is_empty() => {
                        format!(
                            "waiting for {awaited} to advertise {LEASE_CAPABILITY} for {settle} with no restart; {cure}"
                        )
                    }
                    Some(operation) => format!("waiting for operation {}, to {}", operation.id, operation.task),
                    None => "lease mode is about to begin".into(),
                };
                reason("participants_settling", message, nodes)
            }
        }
    }

    /// The entry that the request calls for, or `None` if it has been met. `age` is that of a slot's last change.
    pub fn vet_mode(
        &self,
        request: &Request,
        fleet: &Fleet,
        age: impl Fn(Slot) -> Duration,
        actor: String,
        note: Option<String>,
    ) -> Result<Option<Command>, String> {
        let (state, modes) = (self.state, self.state.modes());
        let is_of = |(its, lease): (Slot, &Lease), slot, name: &str| its == slot && lease.node.name == name;
        let switch = match *request {
            Request::Down(ref name) => {
                let upto = state.last_token();
                return Ok(self.waiting_on(name, fleet).map(|node| Command::Down { node, upto, actor, note }));
            }
            _ if state.is_deleting() => return Err("the policy is being deleted".into()),
            _ if !self.config.settings.has_workload() => return Err(super::requests::NO_WORKLOAD.into()),
            Request::FailOver { slot, from: Some(ref from) }
                if state.strays().any(|it| is_of(it, slot, from))
                    && !state.leases().any(|it| is_of(it, slot, from)) =>
            {
                return Ok(None);
            }
            Request::FailOver { slot, ref from } => {
                return self.vet_failover(slot, from.as_deref(), fleet, age, actor).map(Some);
            }
            Request::Enable if !modes.is_disabled => return Ok(None),
            Request::Enable => Switch::Enable,
            Request::Disable { removes_standbys }
                if modes.is_disabled && modes.removes_standbys == removes_standbys =>
            {
                return Ok(None);
            }
            Request::Disable { removes_standbys } => Switch::Disable { removes_standbys },
        };
        Ok(Some(Command::Mode { turn: modes.turn, switch, actor: Some(actor), note }))
    }

    /// An offline node of this name that the policy waits for. It may have been replaced by another of its name.
    fn waiting_on(&self, name: &str, fleet: &Fleet) -> Option<NodeRef> {
        let copies = self.state.reservations().chain(self.state.strays()).map(|(_, lease)| lease.node.clone());
        let unsettled = self.unsettled(fleet).map(|(node, _)| node).filter(|_| self.state.modes().mode.retains());
        copies.chain(unsettled).find(|node| node.name == name && (self.standing)(node.id) == Err(Exclusion::Offline))
    }

    fn vet_failover(
        &self,
        slot: Slot,
        from: Option<&str>,
        fleet: &Fleet,
        age: impl Fn(Slot) -> Duration,
        actor: String,
    ) -> Result<Command, String> {
        if !self.state.allows_backend_failover() {
            return Err("only a policy that is disabled or has fallen back is failed over on request".into());
        }
        let wanted = self.state.wanted_slots().find(|(wanted, _)| *wanted == slot);
        let (_, state) = wanted.ok_or_else(|| format!("no copy should run in slot {slot}"))?;
        if state.lease.as_ref().map(|lease| &*lease.node.name) != from {
            return Err(format!("slot {slot} has changed hands"));
        }
        let timing = self.config.timing();
        match (&state.lease, &state.former) {
            (Some(lease), _) => {
                let has_answered = |it: &Participant| it.node == lease.node && it.silence < timing.ttl();
                let is_online = (self.standing)(lease.node.id) != Err(Exclusion::Offline);
                if is_online || !lease.is_retained() || fleet.participants.iter().any(has_answered) {
                    return Err(format!("{} has answered within the lease ttl", lease.node));
                }
                if age(slot) < protected_for(state, timing) {
                    return Err(format!("{} is within its restart grace", lease.node));
                }
            }
            (None, Some((_, reason))) if self.awaits_controller(state, *reason) => {}
            (None, _) => return Err(format!("slot {slot} goes to the first candidate that can take it already")),
        }
        self.any_spare()?;
        Ok(Command::FailOver { slot, after: state.changed, actor })
    }
}
