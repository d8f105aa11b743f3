//! Keeping a workload prepared on this node for as long as it is this node's duty to.

use std::time::Duration;

use tenure_lease::settings::RuntimeKind;
use tenure_lease::succession::Duty;
use tenure_lease::{GroupId, NodeId, PlacementId, Preparation, Revision, Secrets, Timing};
use tokio::sync::{Notify, watch};

use super::placement::Placement;
use super::roster::REPAIR_EVERY;
use super::{Agent, Stop};
use crate::peer::{Reply, Request};
use crate::runtime::{CopySpec, Runtime, RuntimeError};

const FIRST_RETRY: Duration = Duration::from_millis(500);

/// Lets others have one policy's standby repaired now, and hear whether that worked.
#[derive(Default)]
pub(super) struct Repairs {
    pub wanted: Notify,
    outcomes: watch::Sender<bool>,
}

impl Placement<'_> {
    /// The workload as the settings have it now, and its version.
    fn copy(&self) -> Option<(Revision, CopySpec)> {
        let config = self.policy.state.read(|state| state.config().cloned())?;
        Some((config.version, self.copy_of(&config)?))
    }

    fn duty(&self) -> Option<(Duty, Revision)> {
        self.agent.consider(self.policy, |situation| (situation.duty(self.id.node), situation.config.version))
    }

    pub async fn keep_prepared(&self) -> ! {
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
                    loop {
                        self.repairs.wanted.notified().await;
                        self.repairs.outcomes.send_replace(matches!(duty, Some((Duty::Wait, _))));
                    }
                };
                tokio::select! { biased; () = duty_changed => {} () = work => {} }
            }
        };
        let mut stopping = self.agent.stopping.subscribe();
        let shutting_down = async { _ = stopping.wait_for(|stop| *stop == Some(Stop::HostShutdown)).await };
        tokio::select! { biased; () = shutting_down => {} never = following_duty => never }
        if let Some((version, _)) = self.copy() {
            self.update(|condition| {
                condition.preparation = Preparation::Delayed(version, "the host is shutting down".into())
            });
        }
        std::future::pending().await
    }

    /// Prepares the standby, and goes on repairing it.
    async fn prepare(&self) {
        let (mut pause, mut is_tidy) = (FIRST_RETRY, false);
        while let Some((version, copy)) = self.copy() {
            let hide = |why: &str| Secrets::of(copy.workload.env().values()).hide(why);
            let preparation = match self.agent.prepare(&copy).await {
                Ok(()) => Preparation::Prepared(version),
                Err(RuntimeError::Refused(why)) => Preparation::Unable(version, hide(&why)),
                Err(RuntimeError::Unavailable(why)) => {
                    Preparation::Delayed(version, format!("{} (AVAILABILITY_DAEMON_BUSY)", hide(&why)))
                }
            };
            let is_prepared = preparation == Preparation::Prepared(version);
            self.update(|condition| {
                if let Preparation::Unable(_, why) | Preparation::Delayed(_, why) = &preparation
                    && condition.preparation != preparation
                {
                    tracing::warn!(policy = copy.policy, why, "cannot prepare the workload");
                }
                condition.preparation = preparation;
                condition.failure.take_if(|failure| failure.version != version);
            });
            self.repairs.outcomes.send_replace(is_prepared);
            if is_prepared && !is_tidy && !self.runs_another_version(version) {
                // The policy may have gone from a container to a process, or back.
                is_tidy = self.agent.remove_prepared(self.id, Some(copy.workload.runtime())).await.is_ok();
            }
            _ = tokio::time::timeout(if is_prepared { REPAIR_EVERY } else { pause }, self.repairs.wanted.notified())
                .await;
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
    /// The log has what the node's last repair found, and its dockerd may have hung since, or lost the image.
    pub(super) async fn is_still_prepared(&self, node: NodeId, group: GroupId, timing: Timing) -> bool {
        let asking = async {
            if node == self.me().id {
                return self.repair_now(group).await == Some(true);
            }
            // The previous release cannot be asked.
            !self.is_finalized()
                || matches!(self.node.peers.call(node, Request::Repair(group)).await, Ok(Reply::Repaired(true)))
        };
        // The call may be lost with its link. One that is repeated hears of a repair that is still under way.
        tokio::time::timeout(timing.min(Timing::DEFAULT).ttl(), asking).await == Ok(true)
    }

    pub(super) async fn repair_now(&self, group: GroupId) -> Option<bool> {
        let repairs = self.repairs(group)?;
        let mut outcomes = repairs.outcomes.subscribe();
        repairs.wanted.notify_one();
        outcomes.changed().await.ok().map(|()| *outcomes.borrow())
    }

    pub fn runtime(&self, copy: &CopySpec) -> Result<&dyn Runtime, RuntimeError> {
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
