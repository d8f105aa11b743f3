//! One node's side of one policy: telling the group how things stand, and taking up grants.
//!
//! Nothing is done *because* an entry was applied. Each loop compares the state with what is on the host, so a
//! replayed log or a missed change cannot start or stop anything.

use std::sync::Arc;
use std::time::Duration;

use tenure_lease::audit::EndReason;
use tenure_lease::{Command, Condition, Config, Deadline, Holding, PlacementId, Release, Restarts, Timing, Token};
use tokio::sync::watch;

use super::standby::Repairs;
use super::tenure::Tenure;
use super::{Agent, Door, PolicyGroup};
use crate::runtime::{Armed, CopySpec};

pub(super) struct Placement<'a> {
    pub agent: &'a Agent,
    pub policy: &'a PolicyGroup,
    pub id: PlacementId,
    pub condition: watch::Sender<Condition>,
    pub door: Arc<Door>,
    pub repairs: Arc<Repairs>,
}

impl<'a> Placement<'a> {
    pub fn new(agent: &'a Agent, policy: &'a PolicyGroup, repairs: Arc<Repairs>) -> Self {
        let id = PlacementId { group: policy.id, node: agent.me().id };
        Self { agent, policy, id, condition: watch::Sender::default(), door: agent.door(policy.id), repairs }
    }

    pub async fn run(&self) -> ! {
        self.policy.started().await;
        let last = self.policy.state.read(|state| Some(state.condition(self.id.node)?.1.clone())).unwrap_or_default();
        let armed = self.agent.guard.armed(self.id).filter(|_| self.agent.guard.is_occupied(self.id));
        self.update(|condition| {
            condition.running = armed.map(|armed| armed.token);
            condition.fitness = armed.map_or_default(|armed| last.fitness_of(armed.token));
            condition.failure = last.failure;
        });
        tokio::select! {
            biased;
            never = self.hold() => never,
            never = self.report() => never,
            never = self.keep_prepared() => never,
        }
    }

    pub fn update(&self, change: impl FnOnce(&mut Condition)) {
        self.condition.send_if_modified(|condition| {
            let before = condition.clone();
            change(condition);
            *condition != before
        });
    }

    pub fn copy_of(&self, config: &Config) -> Option<CopySpec> {
        let (node, policy) = (self.agent.me().name.clone(), config.settings.name.clone());
        Some(CopySpec { placement: self.id, node, policy, workload: config.settings.workload()? })
    }

    /// The settings' own timing. The group's may lag behind it.
    pub fn timing(&self) -> Timing {
        let configured = self.policy.state.read(|state| Some(state.config()?.timing()));
        configured.unwrap_or_else(|| self.policy.timing())
    }

    async fn hold(&self) -> ! {
        let guard = &self.agent.guard;
        let mut restarts = Restarts::default();
        let mut last_token = Token::default();
        if let Some(armed) = guard.armed(self.id) {
            last_token = armed.token;
            // An adoption arms the gate before it puts the container in, and only the log tells whether this is one.
            if armed.deadline == Deadline::NEVER {
                self.policy.state.until(|state| (state.last_token() >= armed.token).then_some(())).await;
                Box::pin(self.adopt(armed.token)).await;
            }
            Tenure::new(self, self.resume(armed)).run(&mut restarts).await;
        } else {
            // A lease that this agent has no record of is not released but left to run out: its copy may be
            // under another run directory, where only that directory's watchdog can vouch for its death.
            if let Some(token) = self.policy.state.read(|state| Some(state.lease_of(self.id.node)?.1.token)) {
                tracing::warn!(group = %self.id.group, %token, "this node's lease ended while its agent was away");
            }
            if guard.is_occupied(self.id) {
                self.clear(last_token).await;
            }
        }
        loop {
            let holding = tokio::select! {
                biased;
                holding = self.next_grant(last_token) => holding,
                token = self.next_adoption() => {
                    Box::pin(self.adopt(token)).await;
                    let Some(armed) = guard.armed(self.id) else { continue };
                    self.resume(armed)
                }
                never = Box::pin(self.disown_strays()) => never,
            };
            last_token = holding.token();
            Tenure::new(self, holding).run(&mut restarts).await;
        }
    }

    fn resume(&self, Armed { slot, token, deadline }: Armed) -> Holding {
        Holding::resume(slot, token, deadline, self.timing(), self.agent.node.clock.now())
    }

    /// A grant that this node cannot act on at once is left unclaimed, and soon goes to the next candidate.
    async fn next_grant(&self, after: Token) -> Holding {
        let grant = self.policy.state.until(|state| {
            let (config, (slot, lease)) = (state.config()?, state.lease_of(self.id.node)?);
            let version = state.version_to_start(&self.condition.borrow().preparation)?;
            let can_start = self.agent.guard.watchdog_is_prompt() && self.agent.stopping.borrow().is_none();
            let is_open = lease.claim.is_none() && !lease.is_reserved() && lease.token > after && state.wants(slot);
            (is_open && can_start).then(|| Holding::claim(slot, lease.token, version, config.timing()))
        });
        grant.await
    }

    /// For while nothing runs here. The group may still be waiting to hear that, as after a reboot.
    async fn disown_strays(&self) -> ! {
        let mut disowned = None;
        loop {
            let stray = self.policy.state.until(|state| {
                let retained = state.leases().filter(|(_, lease)| lease.is_retained());
                let (slot, lease) = state
                    .strays()
                    .chain(retained)
                    .find(|(_, it)| it.node.id == self.id.node && Some(it.token) > disowned)?;
                let release = Release { slot, token: lease.token, reason: EndReason::LeaseExpired, exit: None };
                Some((release, lease.is_retained()))
            });
            let (release, is_retained) = stray.await;
            while is_retained && self.may_run_for_former_group() {
                tokio::time::sleep(self.timing().retry_every()).await;
            }
            disowned = Some(release.token);
            self.agent.commit(self.policy.id, Command::Release { node: self.agent.me().clone(), release }).await;
        }
    }

    /// A recovery carries a reservation into a new group, while the copy is still behind the old group's gate.
    fn may_run_for_former_group(&self) -> bool {
        let guard = &self.agent.guard;
        let mut others = guard.placements();
        let is_current = self.agent.read_catalog(|catalog| {
            others.retain(|other| catalog.is_dropped(other.group));
            catalog.groups_by_name().values().any(|group| *group == self.id.group)
        });
        !is_current || others.into_iter().any(|other| guard.armed(other).is_some() || guard.is_occupied(other))
    }

    /// Ends the token and returns once the kernel says that nothing is left, however long that takes.
    pub async fn clear(&self, token: Token) {
        let mut ended = std::pin::pin!(self.agent.guard.end(self.id, token));
        if tokio::time::timeout(Duration::from_secs(1), &mut ended).await.is_err() {
            tracing::error!(placement = %self.id, %token, "the copy was killed and is still there; the slot is not released");
            self.update(|condition| condition.stuck = true);
            ended.await;
        }
        self.update(|condition| {
            condition.copy_is_gone();
            condition.stuck = false;
        });
    }

    async fn report(&self) -> ! {
        let mut conditions = self.condition.subscribe();
        let has_said_something = self.policy.state.read(|state| state.condition(self.id.node).is_some());
        if !has_said_something && *conditions.borrow() == Condition::default() {
            _ = conditions.changed().await;
        }
        loop {
            let (node, condition) = (self.agent.me().clone(), conditions.borrow_and_update().clone());
            let report = Command::Report { node, stamp: self.agent.node.peers.stamp(), condition };
            let sent = async {
                self.agent.commit(self.policy.id, report).await;
                std::future::pending::<()>().await;
            };
            tokio::select! { biased; _ = conditions.changed() => {} () = sent => {} }
        }
    }
}
