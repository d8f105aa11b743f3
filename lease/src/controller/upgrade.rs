//! An ordered upgrade. All that is needed to go on with one is in [`Upgrade`], so whoever reads it can take over.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::order::{Survey, Trust};
use crate::WallTime;

/// After this a restarted peer is no longer waited for.
pub const PEER_GRACE: SignedDuration = SignedDuration::from_mins(3);
pub const LONGEST_WAIT: SignedDuration = SignedDuration::from_mins(30);
/// An upgrade has to fit in one message.
pub const MOST_NODES: usize = 64;
const LONGEST_FAILURE: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Upgrade {
    pub id: String,
    pub state: State,
    pub run_by: RunBy,
    pub started_at: WallTime,
    pub ended_at: Option<WallTime>,
    /// Why it failed, or what holds all nodes up.
    pub message: Option<String>,
    pub nodes: Vec<Update>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Running,
    Succeeded,
    Failed,
}

/// Whose command it is. The command itself is never shared, so nobody can make another run one of their choosing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunBy {
    Controller,
    CommandLine,
}

/// One node's part.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Update {
    pub node_id: String,
    pub update_phase: Phase,
    pub update_waiting_for: Vec<String>,
    /// When the phase began. `Done` keeps the time of the restart.
    pub since: WallTime,
    /// The process that started the command, until that has said how it ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runner: Option<String>,
    /// The agent's count before the command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub starts: Option<u64>,
    /// It has been seen offline since. That is the only sign of a restart where there is no count.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_down: bool,
    /// The command was an earlier upgrade's, and this one's is still to come.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub again: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// A peer is ahead of it in the order.
    Pending,
    WaitingForLeasePeers,
    /// The command runs.
    Updating,
    /// It has yet to be seen voting after a restart.
    Restarting,
    Done,
    Failed,
}

impl Update {
    fn pending(node_id: String, since: WallTime) -> Self {
        let (update_phase, update_waiting_for) = (Phase::Pending, Vec::new());
        Self {
            node_id,
            update_phase,
            update_waiting_for,
            since,
            runner: None,
            starts: None,
            was_down: false,
            again: false,
        }
    }

    fn enter(&mut self, phase: Phase, now: WallTime) {
        if self.update_phase != phase {
            (self.update_phase, self.since) = (phase, now);
            self.update_waiting_for.clear();
        }
    }

    fn has_lasted(&self, span: SignedDuration, now: WallTime) -> bool {
        now.duration_since(self.since) >= span
    }

    fn is_unstarted(&self) -> bool {
        matches!(self.update_phase, Phase::Pending | Phase::WaitingForLeasePeers)
    }

    fn trust(&self, now: WallTime) -> Trust {
        match self.update_phase {
            Phase::Restarting | Phase::Done if self.has_lasted(PEER_GRACE, now) => Trust::Excused,
            Phase::Updating | Phase::Restarting => Trust::InFlight,
            _ => Trust::AsSeen,
        }
    }

    fn is_away(&self, now: WallTime) -> bool {
        self.trust(now) == Trust::InFlight && !self.has_lasted(LONGEST_WAIT, now)
    }

    /// Follows a node whose command has been started. `Err` ends the upgrade.
    fn follow(&mut self, survey: &Survey, runner: &str, now: WallTime) -> Result<(), String> {
        let (node, seen) = (&self.node_id, survey.sighting(&self.node_id));
        self.was_down |= !seen.is_up && matches!(self.update_phase, Phase::Updating | Phase::Restarting);
        // A command may return before the agent has gone down, which then still looks as if it were back.
        let has_restarted =
            self.starts.zip(seen.starts).map(|(before, now)| before != now).or(self.was_down.then_some(true));
        let has_succeeded = self.runner.is_none();
        let is_late = self.has_lasted(PEER_GRACE, now);
        let is_overdue = self.has_lasted(LONGEST_WAIT, now);
        let is_back = survey.votes(node) && (has_restarted.unwrap_or(has_succeeded) || is_late);
        match self.update_phase {
            // Its command may be running still, so it is never run a second time.
            Phase::Updating if self.runner.as_deref() != Some(runner) => self.enter(Phase::Restarting, now),
            Phase::Updating if is_overdue => return Err(format!("the command for {node} has run for 30 minutes")),
            Phase::Restarting if self.again && (is_back || is_late) => *self = Self::pending(node.clone(), now),
            Phase::Restarting if !has_succeeded && has_restarted != Some(true) && is_late => {
                return Err(format!(
                    "whoever ran the command for {node} is gone, and no restart of it has been seen; the command may still be running"
                ));
            }
            Phase::Restarting if is_back => self.update_phase = Phase::Done,
            Phase::Restarting if is_overdue => {
                return Err(format!("{node} does not vote again, 30 minutes after its command"));
            }
            _ => {}
        }
        Ok(())
    }
}

impl Upgrade {
    /// What the `last` one left in flight is carried over, and waited for like any other node.
    pub fn begin(id: String, nodes: &BTreeSet<String>, run_by: RunBy, last: Option<&Self>, now: WallTime) -> Self {
        let last = last.iter().flat_map(|last| &last.nodes);
        let carry = |update: &Update| Update { again: nodes.contains(&update.node_id), ..update.clone() };
        let mut updates: Vec<_> = last.filter(|update| update.is_away(now)).map(carry).collect();
        let fresh: Vec<_> = nodes.iter().filter(|node| updates.iter().all(|it| it.node_id != **node)).collect();
        updates.extend(fresh.into_iter().map(|node| Update::pending(node.clone(), now)));
        Self { id, state: State::Running, run_by, started_at: now, ended_at: None, message: None, nodes: updates }
    }

    pub fn is_running(&self) -> bool {
        self.state == State::Running
    }

    /// Whether the node's agent is expected to be away.
    pub fn is_restarting(&self, node: &str, now: WallTime) -> bool {
        self.update(node).is_some_and(|update| update.is_away(now))
    }

    fn update(&self, node: &str) -> Option<&Update> {
        self.nodes.iter().find(|update| update.node_id == node)
    }

    fn heads<'a>(&'a self, survey: &'a Survey) -> Vec<&'a str> {
        survey.heads(self.nodes.iter().filter(|it| it.is_unstarted()).map(|it| it.node_id.as_str()).collect())
    }

    /// The peers of `node` whose commands run. While there are any, nothing else about its groups matters.
    fn updating_peers(&self, survey: &Survey, node: &str) -> BTreeSet<String> {
        let is_updating = |peer: &&str| self.update(peer).is_some_and(|it| it.update_phase == Phase::Updating);
        survey.peers(node).into_iter().filter(is_updating).map(str::to_owned).collect()
    }

    /// The nodes of whose groups [`Self::advance`] needs to know who is caught up. That is costly to find out.
    pub fn to_examine<'a>(&'a self, survey: &'a Survey) -> Vec<&'a str> {
        let restarting = self.nodes.iter().filter(|it| it.update_phase == Phase::Restarting);
        let heads = self.heads(survey).into_iter().filter(|head| self.updating_peers(survey, head).is_empty());
        heads.chain(restarting.map(|it| it.node_id.as_str())).collect()
    }

    /// Takes every step that is safe. `runner` is to start the command of each node that this makes `Updating`, once
    /// that has been recorded. The survey must have begun after this state was read.
    pub fn advance(&mut self, survey: &Survey, runner: &str, now: WallTime) {
        if self.is_running() {
            match self.step(survey, runner, now) {
                Ok(()) if self.nodes.iter().any(|update| update.update_phase != Phase::Done) => {}
                Ok(()) => (self.state, self.ended_at, self.message) = (State::Succeeded, Some(now), None),
                Err((place, why)) => {
                    self.nodes[place].update_phase = Phase::Failed;
                    self.fail(&why, now);
                }
            }
        }
    }

    fn step(&mut self, survey: &Survey, runner: &str, now: WallTime) -> Result<(), (usize, String)> {
        // Nobody starts in a step in which the one before it ends, for its groups were not examined.
        let before = self.clone();
        for (place, update) in self.nodes.iter_mut().enumerate() {
            if !survey.nodes.contains_key(&update.node_id) && update.update_phase != Phase::Done {
                return Err((place, format!("{} is no longer in the cluster", update.node_id)));
            }
            update.follow(survey, runner, now).map_err(|why| (place, why))?;
        }
        self.message = survey.unreadable.as_ref().map(|policy| format!("policy {policy} cannot be read"));
        let heads = before.heads(survey);
        for update in self.nodes.iter_mut().filter(|it| it.is_unstarted() && !heads.contains(&it.node_id.as_str())) {
            update.enter(Phase::Pending, now);
        }
        let mut starting = Vec::new();
        for node in heads {
            let mut blockers = before.updating_peers(survey, node);
            if blockers.is_empty() {
                blockers = survey.blockers(node, |other| match self.update(other) {
                    _ if starting.iter().any(|place: &usize| self.nodes[*place].node_id == other) => Trust::InFlight,
                    update => update.map_or(Trust::AsSeen, |update| update.trust(now)),
                });
            }
            let place = self.nodes.iter().position(|it| it.node_id == node).expect("a head is one of the nodes");
            if blockers.is_empty() && self.message.is_none() {
                starting.push(place);
                continue;
            }
            let update = &mut self.nodes[place];
            update.enter(Phase::WaitingForLeasePeers, now);
            update.update_waiting_for = blockers.into_iter().collect();
            if update.has_lasted(LONGEST_WAIT, now) {
                let peers = update.update_waiting_for.join(", ");
                let why = self.message.as_ref().filter(|_| peers.is_empty());
                let why = why.map_or_else(|| format!("for {peers} to vote again"), |why| format!("because {why}"));
                return Err((place, format!("{node} has waited 30 minutes {why}")));
            }
        }
        for place in starting {
            let update = &mut self.nodes[place];
            update.enter(Phase::Updating, now);
            (update.runner, update.starts) = (Some(runner.to_owned()), survey.sighting(&update.node_id).starts);
        }
        Ok(())
    }

    /// Takes `runner`'s word on how its command ended, even if another has taken over since.
    pub fn exited(&mut self, node: &str, runner: &str, outcome: &Result<(), String>, now: WallTime) {
        let is_meant = |it: &&mut Update| it.node_id == node && it.runner.as_deref() == Some(runner);
        let Some(update) = self.nodes.iter_mut().find(is_meant) else { return };
        update.runner = None;
        match outcome {
            Ok(()) if update.update_phase == Phase::Updating => update.enter(Phase::Restarting, now),
            Ok(()) => {}
            Err(why) => {
                update.enter(Phase::Failed, now);
                if self.state == State::Succeeded {
                    self.state = State::Running;
                }
                self.fail(&format!("the command for {node} {why}"), now);
            }
        }
    }

    /// No further command is started. Those that run are left to end.
    pub fn fail(&mut self, why: &str, now: WallTime) {
        if self.is_running() {
            let why = why[..why.floor_char_boundary(LONGEST_FAILURE)].to_owned();
            (self.state, self.ended_at, self.message) = (State::Failed, Some(now), Some(why));
            self.nodes.iter_mut().filter(|it| it.is_unstarted()).for_each(|update| update.enter(Phase::Pending, now));
        }
    }
}
