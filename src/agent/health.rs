//! Telling the group how fit a running copy is.

use tenure_lease::health::{Probe, Tracker, Verdict};
use tenure_lease::settings::Health;
use tenure_lease::traffic::{Grader, Report};
use tenure_lease::{Config, Fitness, Restarts};
use tokio::time::{Instant, sleep, sleep_until};

use super::Opening;
use super::tenure::Tenure;
use crate::runtime::CopySpec;

impl Tenure<'_> {
    /// Returns only if the copy is unhealthy, with the cause.
    pub async fn follow_health(&self, config: &Config, copy: &CopySpec, restarts: &mut Restarts) -> String {
        let _attending = self.placement.door.attend();
        let judging = async {
            if let Some(health) = &config.settings.health {
                return self.keep_probing(config, copy, health).await;
            }
            self.reach(Fitness::Ready, copy);
            sleep(Restarts::probation(config.timing())).await;
            self.reach(Fitness::Proven, copy);
            std::future::pending().await
        };
        let forgiving = async {
            let steady_at = Instant::now() + Restarts::STEADY_AFTER;
            _ = self.placement.condition.subscribe().wait_for(|it| it.fitness == Fitness::Proven).await;
            sleep_until(steady_at).await;
            *restarts = Restarts::default();
            self.placement.update(|condition| condition.failure = None);
            std::future::pending().await
        };
        tokio::select! { biased; why = judging => why, never = forgiving => never }
    }

    fn reach(&self, fitness: Fitness, copy: &CopySpec) {
        self.placement.door.open(|| Opening {
            copy: copy.clone(),
            slot: self.slot,
            token: self.token,
            pass: self.pass.clone(),
        });
        self.placement.update(|condition| condition.fitness = condition.fitness.max(fitness));
    }

    async fn keep_probing(&self, config: &Config, copy: &CopySpec, health: &Health) -> String {
        let (agent, probation) = (self.placement.agent, Restarts::probation(config.timing()));
        let was_ready = self.placement.condition.borrow().fitness >= Fitness::Ready;
        let mut tracker = Tracker::new(health.clone(), probation, was_ready, agent.node.clock.now());
        let mut grader = Grader::default();
        loop {
            let began = agent.now();
            let probe = match agent.runtime(copy) {
                Ok(runtime) => runtime.probe(copy, health).await,
                Err(error) => Probe::NotRun(error.to_string()),
            };
            self.placement.door.set_grade(grader.observe(&probe, agent.now().since(began)));
            // Only the first, or a check whose output varies would write to the log each time.
            self.placement.update(|condition| match &probe {
                Probe::Passed(Report { unreadable, .. }) => {
                    condition.complaint = unreadable
                        .map(|header| format!("its health check's {header} header is out of range, and is ignored"))
                }
                Probe::Failed(why) | Probe::Early(why) => {
                    _ = condition.complaint.get_or_insert(format!("its health check fails: {why}"))
                }
                Probe::NotRun(why) | Probe::Delayed(why) => {
                    _ = condition.complaint.get_or_insert(format!("it cannot be checked: {why}"))
                }
            });
            match tracker.observe(probe, agent.node.clock.now()) {
                Verdict::Starting => {}
                Verdict::Ready => self.reach(Fitness::Ready, copy),
                Verdict::Proven => self.reach(Fitness::Proven, copy),
                Verdict::Unhealthy(why) => return why.clone(),
            }
            sleep(tracker.pause(agent.node.clock.now())).await;
        }
    }
}
