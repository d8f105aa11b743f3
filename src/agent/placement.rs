//! One node's side of one policy: keeping a standby, telling the group how things stand, and taking up grants.
//!
//! Nothing is done *because* an entry was applied. Each loop compares the state with what is on the host, so a
//! replayed log or a missed change cannot start or stop anything.

use std::time::Duration;

use tenure_lease::settings::RuntimeKind;
use tenure_lease::succession::Duty;
use tenure_lease::{Command, Condition, Holding, PlacementId, Preparation, Restarts, Revision, Timing, Token};
use tokio::sync::watch;

use super::roster::REPAIR_EVERY;
use super::tenure::Tenure;
use super::{Agent, PolicyGroup, Stop};
use crate::runtime::{CopySpec, Runtime, RuntimeError};

/// A watchdog beats twice a second. One that has missed a few would keep a new copy waiting.
const WATCHDOG_PROMPT_WITHIN: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(500);

pub(super) struct Placement<'a> {
    pub agent: &'a Agent,
    pub policy: &'a PolicyGroup,
    pub id: PlacementId,
    condition: watch::Sender<Condition>,
}

impl<'a> Placement<'a> {
    pub fn new(agent: &'a Agent, policy: &'a PolicyGroup) -> Self {
        let id = PlacementId { group: policy.id, node: agent.me().id };
        Self { agent, policy, id, condition: watch::Sender::default() }
    }

    pub async fn run(&self) -> ! {
        self.policy.started().await;
        let failure = self.policy.state.read(|state| state.condition(self.id.node)?.1.failure.clone());
        let running = self.agent.guard.armed(self.id).filter(|_| self.agent.guard.is_occupied(self.id));
        self.update(|condition| (condition.failure, condition.running) = (failure, running.map(|armed| armed.token)));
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

    /// The workload as the settings have it now, and its version.
    pub fn copy(&self) -> Option<(Revision, CopySpec)> {
        let config = self.policy.state.read(|state| state.config().cloned())?;
        let (node, policy) = (self.agent.me().name.clone(), config.settings.name.clone());
        Some((config.version, CopySpec { placement: self.id, node, policy, workload: config.settings.workload()? }))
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
            let holding = Holding::resume(armed.slot, armed.token, armed.deadline, self.timing());
            Tenure::new(self, holding).run(&mut restarts).await;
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
            let holding = self.next_grant(last_token).await;
            last_token = holding.token();
            Tenure::new(self, holding).run(&mut restarts).await;
        }
    }

    /// A grant that this node cannot act on at once is left unclaimed, and soon goes to the next candidate.
    async fn next_grant(&self, after: Token) -> Holding {
        let grant = self.policy.state.until(|state| {
            let (config, (slot, lease)) = (state.config()?, state.lease_of(self.id.node)?);
            let can_start = self.condition.borrow().preparation == Preparation::Prepared(config.version)
                && self.agent.guard.watchdog_silence() < WATCHDOG_PROMPT_WITHIN
                && self.agent.stopping.borrow().is_none();
            let is_open = lease.claim.is_none() && lease.token > after && !state.is_deleting();
            (is_open && can_start).then(|| Holding::claim(slot, lease.token, config.version, config.timing()))
        });
        grant.await
    }

    /// Ends the token and returns once the kernel says that nothing is left, however long that takes.
    pub async fn clear(&self, token: Token) {
        let mut ended = std::pin::pin!(self.agent.guard.end(self.id, token));
        if tokio::time::timeout(Duration::from_secs(1), &mut ended).await.is_err() {
            tracing::error!(placement = %self.id, %token, "the copy was killed and is still there; the slot is not released");
            self.update(|condition| condition.stuck = true);
            ended.await;
        }
        self.update(|condition| (condition.running, condition.stuck) = (None, false));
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

    fn duty(&self) -> Option<(Duty, Revision)> {
        self.agent.consider(self.policy, |situation| (situation.duty(self.id.node), situation.config.version))
    }

    async fn keep_prepared(&self) -> ! {
        let following_duty = async {
            let mut news = self.agent.news(&self.policy.state);
            // Unknown until it is first looked into, for an earlier run of the agent may have left something.
            let mut may_have_standby = self.policy.state.read(|state| state.condition(self.id.node).is_some());
            loop {
                let duty = self.duty();
                may_have_standby |= matches!(duty, Some((Duty::Prepare, _)));
                let duty_changed = async {
                    while self.duty() == duty {
                        news.next().await;
                    }
                };
                let work = async {
                    match duty {
                        Some((Duty::Prepare, _)) => self.prepare().await,
                        Some((Duty::Discard, _)) if may_have_standby => {
                            self.discard().await;
                            may_have_standby = false;
                        }
                        _ => {}
                    }
                    std::future::pending::<()>().await;
                };
                tokio::select! { biased; () = duty_changed => {} () = work => {} }
            }
        };
        let mut stopping = self.agent.stopping.subscribe();
        let shutting_down = async { _ = stopping.wait_for(|stop| *stop == Some(Stop::HostShutdown)).await };
        tokio::select! { biased; () = shutting_down => {} never = following_duty => never }
        if let Some((version, _)) = self.copy() {
            self.update(|condition| {
                condition.preparation = Preparation::Unable(version, "the host is shutting down".into())
            });
        }
        std::future::pending().await
    }

    /// Prepares the standby, and goes on repairing it.
    async fn prepare(&self) {
        let (mut pause, mut is_tidy) = (FIRST_RETRY, false);
        while let Some((version, copy)) = self.copy() {
            let preparation = match self.agent.prepare(&copy).await {
                Ok(()) => Preparation::Prepared(version),
                Err(error) => Preparation::Unable(version, error.to_string()),
            };
            let is_prepared = preparation == Preparation::Prepared(version);
            self.update(|condition| {
                if let (Preparation::Unable(_, why), true) = (&preparation, condition.preparation != preparation) {
                    tracing::warn!(policy = copy.policy, why, "cannot prepare the workload");
                }
                condition.preparation = preparation;
                condition.failure.take_if(|failure| failure.version != version);
            });
            if is_prepared && !is_tidy && !self.runs_another_version(version) {
                // The policy may have gone from a container to a process, or back.
                is_tidy = self.agent.remove_prepared(self.id, Some(copy.workload.runtime())).await.is_ok();
            }
            tokio::time::sleep(if is_prepared { REPAIR_EVERY } else { pause }).await;
            pause = if is_prepared { FIRST_RETRY } else { (pause * 2).min(REPAIR_EVERY) };
        }
    }

    fn runs_another_version(&self, version: Revision) -> bool {
        let held = self.policy.state.read(|state| Some(state.lease_of(self.id.node)?.1.claim?.version));
        held != Some(version) && self.agent.guard.armed(self.id).is_some()
    }

    async fn discard(&self) {
        // From here on no grant is claimed. One that was claimed before has to end first.
        self.update(|condition| condition.preparation = Preparation::None);
        while self.agent.guard.armed(self.id).is_some() || self.agent.remove_prepared(self.id, None).await.is_err() {
            tokio::time::sleep(REPAIR_EVERY).await;
        }
    }
}

impl Agent {
    pub(super) fn runtime(&self, copy: &CopySpec) -> Result<&dyn Runtime, RuntimeError> {
        let kind = copy.workload.runtime();
        let missing = || RuntimeError::Refused(format!("this node's agent was not started with `--runtime {kind}`"));
        self.runtimes.get(&kind).map(AsRef::as_ref).ok_or_else(missing)
    }

    pub(super) async fn prepare(&self, copy: &CopySpec) -> Result<(), RuntimeError> {
        self.runtime(copy)?.prepare(copy).await
    }

    /// Removes what any runtime but `keep` has prepared.
    pub(super) async fn remove_prepared(
        &self,
        placement: PlacementId,
        keep: Option<RuntimeKind>,
    ) -> Result<(), RuntimeError> {
        for (_, runtime) in self.runtimes.iter().filter(|(kind, _)| Some(**kind) != keep) {
            runtime.remove(placement).await?;
        }
        Ok(())
    }
}
