//! A policy's replicated state. It is a pure function of the log: applying an entry starts and stops nothing.
//!
//! The state has no notion of *when* a lease ends. Each voter times that on its own clock, outside the log
//! (see [`crate::Arrivals`]), and a `Grant` only takes effect if no renewal got in ahead of it.

mod adoption;
mod batches;
mod config;
mod invariants;
pub(crate) mod lapse;
mod modes;
mod operations;
mod recovery;
mod slots;
mod takeover;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::audit::{Action, AuditLog, Details};
use crate::mode::Modes;
use crate::named::Named;
use crate::operation::Operations;
use crate::{
    Command, Condition, EntryId, Fitness, NodeId, NodeRef, Outcome, Proposal, Rejection, Revision, Slot, Stamp, Token,
    WallTime,
};
pub use config::Config;
pub use recovery::Seed;
pub use slots::{Claim, Lease, SlotState};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyState {
    config: Option<Arc<Config>>,
    /// The last version that was seen to work.
    good: Option<Revision>,
    /// The settings of that version, and of any other that still runs.
    former_configs: BTreeMap<Revision, Arc<Config>>,
    /// Nodes that a new order has put ahead of a holder, and that have yet to be offered its slot.
    promoted: Vec<NodeId>,
    stopped: bool,
    deleting: bool,
    /// Some revision has had a route, which the catalog may still show.
    #[serde(default)]
    was_routed: bool,
    /// Never shrinks. Those beyond `replicas` are not granted.
    slots: Vec<SlotState>,
    /// Unfenced leases that ran out, and retained ones that were failed over. Their copies may run until their nodes say otherwise.
    strays: BTreeMap<NodeId, (Slot, Lease)>,
    last_token: Token,
    nodes: BTreeMap<NodeId, NodeState>,
    operations: Operations,
    events: AuditLog,
    #[serde(default)]
    embargoed: bool,
    /// As the audit log has them.
    #[serde(default)]
    voters: Vec<String>,
    /// Who last changed the settings that the voters follow from, until they have.
    #[serde(default)]
    voters_asked_by: Option<String>,
    /// Shared, so that a copy of the state made to try a change out costs little.
    #[serde(default)]
    named: Arc<Named>,
    #[serde(default, skip_serializing_if = "Modes::is_untouched")]
    modes: Modes,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct NodeState {
    reported: Stamp,
    condition: Condition,
    last_released: Token,
}

impl PolicyState {
    pub fn is_stopped(&self) -> bool {
        self.stopped
    }

    pub fn was_routed(&self) -> bool {
        self.was_routed
    }

    pub fn is_deleting(&self) -> bool {
        self.deleting
    }

    /// Deleted, with no copy that may still run. Nothing can change that any more.
    pub fn is_finished(&self) -> bool {
        self.deleting && self.leases().next().is_none() && self.strays.is_empty() && self.named.keys() == 0
    }

    pub fn operations(&self) -> &Operations {
        &self.operations
    }

    pub fn events(&self) -> &AuditLog {
        &self.events
    }

    /// The node's last report, and its stamp.
    pub fn condition(&self, node: NodeId) -> Option<(Stamp, &Condition)> {
        self.nodes.get(&node).map(|state| (state.reported, &state.condition))
    }

    /// Of the copy under this lease, as its node last reported.
    pub fn fitness(&self, lease: &Lease) -> Fitness {
        self.condition(lease.node.id).map_or_default(|(_, condition)| condition.fitness_of(lease.token))
    }

    pub fn apply(&mut self, entry: EntryId, proposal: &Proposal) -> Outcome {
        let at = proposal.at;
        match &proposal.command {
            Command::Configure { base, settings, candidates, token_floor, actor } => {
                let adopts_anew = self.adopts_anew(settings, candidates)?;
                self.configure(at, *base, settings, candidates, actor)?;
                self.last_token = self.last_token.max(*token_floor);
                if adopts_anew {
                    self.reserve_for_adoption(entry, at);
                }
            }
            Command::Grant { slot, to, after, .. } => self.grant(entry, proposal, *slot, to, *after)?,
            Command::Expire { slot, after } => self.expire(entry, *slot, *after)?,
            Command::Renew { node, renewal } => self.renew(entry, proposal, node, renewal)?,
            Command::Release { node, release } => self.release(entry, at, node, release)?,
            Command::Forget { node } => _ = self.strays.remove(&node.id),
            Command::Report { node, stamp, condition } => self.report(node, *stamp, condition)?,
            Command::Begin { id, task, actor, note } => self.begin(at, *id, task, actor.as_deref(), note.as_deref())?,
            Command::Advance { id, base, step } => self.advance(at, *id, *base, step)?,
            Command::Voters { names } => self.note_voters(at, names),
            Command::Restore { seed, former, token_floor, lost, actor } => {
                self.restore(entry, at, seed, *former, *token_floor, lost, actor)?;
            }
            Command::Embargo => self.embargoed |= self.config.is_none(),
            Command::Reopen if self.embargoed => {
                self.embargoed = false;
                Arc::make_mut(&mut self.named).use_windows_begun_by(at);
            }
            Command::Reopen => {}
            Command::Named(batch) => _ = self.apply_batch(entry, at, batch),
            Command::Mode { turn, switch, actor, note } => {
                self.switch(at, *turn, *switch, actor.as_deref(), note.as_deref())?;
            }
            Command::FailOver { slot, after, actor } => self.fail_over(entry, at, *slot, *after, actor)?,
            Command::Down { node, upto, actor, note } => self.note_down(entry, at, node, *upto, actor, note.as_deref()),
            Command::Delete { base: Some(base), .. } if *base != self.revision() => return Err(Rejection::Outdated),
            Command::Delete { actor, .. } => {
                if !std::mem::replace(&mut self.deleting, true) {
                    self.end_operation(at, Some("the policy is being deleted".into()));
                    self.record(at, Action::PolicyDeleted, Some(actor), Details::default());
                }
            }
        }
        if self.deleting {
            self.withdraw_adoption(entry);
        }
        self.finish_bootstrapping(at);
        Ok(self.revision())
    }

    fn report(&mut self, node: &NodeRef, stamp: Stamp, condition: &Condition) -> Result<(), Rejection> {
        let known = self.nodes.entry(node.id).or_default();
        if stamp < known.reported {
            return Err(Rejection::Outdated);
        }
        (known.reported, known.condition) = (stamp, condition.clone());
        self.modes.down.remove(&node.id);
        self.correct_takeover(node.id, condition);
        // The first version has no rollout to prove it.
        let ready = self.lease_of(node.id).filter(|(_, lease)| self.fitness(lease) >= Fitness::Ready);
        self.good = self.good.or(ready.and_then(|(_, lease)| lease.version()));
        Ok(())
    }

    pub fn voters(&self) -> &[String] {
        &self.voters
    }

    fn note_voters(&mut self, at: WallTime, names: &[String]) {
        let former = std::mem::replace(&mut self.voters, names.to_vec());
        if !former.is_empty() && former != names {
            let details = Details { voters: Some(names.to_vec()), former_voters: Some(former), ..Details::default() };
            let actor = self.voters_asked_by.take();
            self.record(at, Action::VotersChanged, actor.as_deref(), details);
        }
    }

    /// All that a replay of later entries needs, which is far less than a snapshot.
    #[must_use]
    pub fn checkpoint(&self) -> Self {
        Self { events: self.events.last_only(), named: Arc::default(), ..self.clone() }
    }

    fn record(&mut self, at: WallTime, action: Action, actor: Option<&str>, details: Details) {
        if let Some(config) = &self.config {
            self.events.record(&config.settings.name, at, action, actor, details);
        }
    }
}
