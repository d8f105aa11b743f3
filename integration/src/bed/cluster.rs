//! The steps with which most scenarios begin.

use std::time::Duration;

use rustix::process::Signal;
use tenure_client::types::{Holder, OperationState, PlacementState, Policy};

use super::wait::{now, wait_for, wait_until};
use super::{Bed, Host, LiveRestore, PolicyFile};
use crate::judge::Run;

/// The agent's option that leaves a group's leadership wherever the election put it.
pub const LEADER_STAYS: &str = "--leader-follows-holder=false";
pub const PROCESSES: &str = "--runtime=process";

impl Bed {
    /// Hosts `a`, `b` and `c`, each with a dockerd and an agent, as one cluster.
    pub fn cluster(agent_arguments: &[&str]) -> Self {
        let bed = Self::with_dockerds(&["a", "b", "c"]);
        bed.form_cluster(agent_arguments);
        bed
    }

    /// A cluster that runs bare processes, which spares the machine a dockerd for each host.
    pub fn process_cluster(names: &[&str], agent_arguments: &[&str]) -> Self {
        let bed = Self::new(names);
        bed.form_cluster(&[&[PROCESSES], agent_arguments].concat());
        bed
    }

    /// Makes the first host a cluster, joins the others to it, and starts every agent.
    pub fn form_cluster(&self, agent_arguments: &[&str]) {
        self.form_cluster_with(|host| host.start_agent(agent_arguments));
    }

    pub fn form_cluster_with(&self, start_agent: impl Fn(&Host)) {
        let (first, others) = self.hosts.split_first().expect("a bed has hosts");
        first.init().succeeds();
        start_agent(first);
        for host in others {
            host.join(&first.join_token()).succeeds();
            start_agent(host);
        }
        for host in &self.hosts {
            wait_until("every node sees every other as usable", || {
                host.nodes().iter().filter(|node| node.excluded.is_none()).count() == self.hosts.len()
            });
        }
    }

    /// Applies a new policy, and returns its copy once all is ready for a takeover.
    #[track_caller]
    pub fn deploy(&self, policy: &PolicyFile) -> Run {
        let earlier_runs = self.verdict().runs().len();
        self.hosts[0].apply(policy);
        let run = self.await_run(earlier_runs);
        let status = self.await_settled(&run);
        assert_eq!(run.node, status.settings.candidates[0], "the first candidate should hold a new policy");
        run
    }

    /// Waits until Tenure too calls `run` the ready holder, every voter is there, and the other candidates stand by.
    #[track_caller]
    pub fn await_settled(&self, run: &Run) -> Policy {
        self.host(&run.node).await_status(&format!("all is settled around {run}"), |policy| {
            let (holder, margin) = (&policy.lease.holders[0], policy.lease.voter_margin);
            let expected =
                |node: &str| if node == run.node { PlacementState::Running } else { PlacementState::Standby };
            (holder.holder_node_id.as_ref(), holder.token, holder.ready) == (Some(&run.node), run.token, true)
                && policy.placements.iter().all(|placement| placement.state == expected(&placement.node_id))
                && policy.lease.excluded_nodes.is_empty()
                && margin.reachable == margin.voters
        })
    }

    /// Waits until no operation runs and every slot has a ready copy that the judge has seen. Returns those, by slot.
    #[track_caller]
    pub fn await_service(&self, asked: &Host) -> Vec<Run> {
        let runs = |policy: &Policy| -> Option<Vec<Run>> {
            let verdict = self.verdict();
            let run = |holder: &Holder| {
                let run = verdict.runs().iter().rfind(|run| holder.ready && run.token == holder.token)?;
                (now().since(run.last) < Duration::from_millis(200)).then(|| run.clone())
            };
            policy.lease.holders.iter().map(run).collect()
        };
        wait_for("every slot serves", || {
            let is_idle = |it: &Policy| it.operation.as_ref().is_none_or(|it| it.state != OperationState::Running);
            runs(
                &asked.await_status("every slot serves, and no operation runs", |it| is_idle(it) && runs(it).is_some()),
            )
        })
    }

    /// Makes the workload on `host` fail its health checks, or pass them again.
    pub fn set_sick(&self, host: &Host, is_sick: bool) {
        self.trail.set_sick(host.name(), is_sick);
    }

    #[track_caller]
    pub fn await_holder_leading(&self, holder: &Host) {
        wait_until("the holder leads its group", || holder.leader().as_deref() == Some(holder.name()));
    }

    /// Returns a leader that is not the holder, stopping the holder's agent for an election if need be.
    /// The agents must run with [`LEADER_STAYS`].
    #[track_caller]
    pub fn lead_from_elsewhere(&self, run: &Run) -> &Host {
        let holder = self.host(&run.node);
        let other = self.hosts.iter().find(|host| host.name() != run.node).expect("there is another host");
        // On a busy machine the holder can win the next election too.
        wait_for("a voter other than the holder leads", || {
            let leader = other.leader()?;
            if leader != run.node {
                return Some(self.host(&leader));
            }
            holder.end_agent_with(Signal::TERM);
            wait_until("another node leads", || other.leader().is_some_and(|leader| leader != run.node));
            holder.start_agent_again();
            self.await_settled(run);
            // Until a renewal of the usual length has replaced it, the restart grace would delay a takeover.
            self.assert_runs_on_for(run, tenure_lease::Timing::DEFAULT.ttl() / 2);
            None
        })
    }
}

impl Host {
    /// Power returns, and the agent and any dockerd start as they would at boot.
    pub fn boot(&self) {
        self.boot_with(LiveRestore::Off);
    }

    pub fn boot_with(&self, live_restore: LiveRestore) {
        self.power_on();
        if self.dir().join("docker").exists() {
            self.dockerd().start(live_restore);
        }
        self.launch_agent_again();
    }
}
