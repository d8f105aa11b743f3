//! Named leases on the test bed: `tenure run`, and what it takes to be a client.

use std::process::Command;

use tenure_client::types::{NamedLease, RaftStatus};
use tenure_client::{ApiToken, Client, SOCKET};
use tenure_lease::named::DEFAULT_POLICY;

use super::process::{Outcome, Running, built_program};
use super::wait::{wait_for, wait_until};
use super::{AGENT_PORT, Bed, Host, WORKLOAD};

/// The key that [`Bed::contend`] asks for.
pub const KEY: &str = "job";

impl Bed {
    /// A cluster whose policy `default` has this ttl, and all the voters that it will have.
    pub fn lease_cluster(names: &[&str], ttl: &str) -> Self {
        let bed = Self::process_cluster(names, &[]);
        bed.provide_leases(ttl);
        bed
    }

    pub fn provide_leases(&self, ttl: &str) {
        self.hosts[0].apply_text(&format!("name = {DEFAULT_POLICY:?}\nlease_ttl = {ttl:?}")).succeeds();
        self.lease_leader(&self.hosts[0]);
    }

    /// Of the policy `default`.
    #[track_caller]
    pub fn lease_leader(&self, asked: &Host) -> &Host {
        let leader = || asked.ask::<RaftStatus>(&["raft", "status", DEFAULT_POLICY]).filter(|it| !it.stale)?.leader;
        self.host(&wait_for("the policy has a leader", leader))
    }

    /// Runs the workload under `tenure run`, and returns once that holds the lease or waits for it.
    #[track_caller]
    pub fn contend(&self, host: &Host, workload_options: &[&str]) -> Running {
        let mut command = host.run_under(&[KEY]);
        let running = host.launch("run", command.arg(WORKLOAD).arg(self.trail()).args(workload_options));
        let who = format!("pid {} on {}", running.pid(), host.name());
        wait_until(&format!("{who} is in line"), || host.line(KEY).contains(&who));
        running
    }
}

impl Host {
    /// `tenure run ARGUMENTS --`, to which the caller adds the command.
    pub fn run_under(&self, arguments: &[&str]) -> Command {
        let mut command = self.daemon(built_program("tenure"));
        command.arg("run").args(arguments).arg("--");
        command
    }

    /// Who holds the key, and then who waits.
    pub fn line(&self, key: &str) -> Vec<String> {
        let lease = wait_for("the lease is shown", || self.ask::<NamedLease>(&["lease", "show", key]));
        lease.holders.into_iter().map(|it| it.holder).chain(lease.waiters.into_iter().map(|it| it.holder)).collect()
    }

    /// What the agent's socket answers to a GET beneath `/v1`.
    #[track_caller]
    pub fn api(&self, path: &str) -> serde_json::Value {
        let mut curl = self.command("curl");
        curl.args(["--silent", "--unix-socket"])
            .arg(self.data_dir().join(SOCKET))
            .arg(format!("http://agent/v1/{path}"));
        serde_json::from_str(&Outcome::of(&mut curl).succeeds()).expect("the API answers in JSON")
    }

    pub fn api_address(&self) -> String {
        format!("{}:{AGENT_PORT}", self.ip())
    }

    #[track_caller]
    pub fn lease_token(&self) -> ApiToken {
        self.tenure(&["token", "create", "--role=lease"]).succeeds().parse().expect("it prints a token")
    }

    /// It has to be used on some test host's network.
    pub fn remote_client(&self, token: &ApiToken) -> Client {
        Client::remote(&self.api_address(), token, None).expect("the address is well formed")
    }

    /// Runs `work` on this host's network, beside the caller.
    pub fn spawn_client<T: Send + 'static, Work: Future<Output = T>>(
        &self,
        work: impl FnOnce() -> Work + Send + 'static,
    ) -> std::thread::JoinHandle<T> {
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
        self.in_network(move || std::thread::spawn(move || runtime().block_on(work())))
    }
}
