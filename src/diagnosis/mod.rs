//! The judgement behind `tenure doctor` and `tenure explain`. It is given the facts, and does no I/O.

mod format;
mod hosts;
mod policies;
mod story;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use tenure_client::types::{ClusterFormat, Finding, Level, Node, PolicyList};
use tenure_lease::WallTime;

pub use hosts::of_host;
pub use policies::of_policy;
pub use story::{cause, timeline};

/// What can be learned of a node with or without its agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostFacts {
    /// Where copies run, or why there is no such place. `None` for a node that runs none.
    pub cgroup: Option<Result<String, String>>,
    /// Its version, or what is wrong with it. `None` for a node that runs no containers.
    pub docker: Option<Result<String, String>>,
    pub free_bytes: Option<u64>,
    pub certificate_expires_at: WallTime,
    pub certificate_lifetime: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkup {
    pub node: String,
    pub host: Option<HostFacts>,
    /// `None` for a node that needs no watchdog.
    pub watchdog_silence: Option<Duration>,
    pub write_latency: Duration,
    pub write_stall: Duration,
    pub peers: Vec<PeerFacts>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerFacts {
    pub name: String,
    /// `None` while it is offline.
    pub round_trip: Option<Duration>,
    pub clock_ahead: Option<SignedDuration>,
}

pub struct Cluster {
    pub now: WallTime,
    /// Of the catalog.
    pub has_quorum: bool,
    pub nodes: Vec<Node>,
    pub format: ClusterFormat,
    pub key_holders: Vec<String>,
    /// `Err` names a node that did not answer.
    pub checkups: Vec<Result<Checkup, String>>,
    pub policies: PolicyList,
}

fn good(check: &str, message: impl Into<String>) -> Finding {
    let (check, message) = (check.to_owned(), message.into());
    Finding { level: Level::Ok, check, node_id: None, policies: Vec::new(), message, cure: None }
}

pub fn bad(level: Level, check: &str, message: impl Into<String>, cure: impl Into<String>) -> Finding {
    Finding { level, cure: Some(cure.into()), ..good(check, message) }
}

const NO_QUORUM_CURE: &str = "start the voters that are offline; if most are lost for good, power them off and run `tenure recover --lost NODES`";

/// Gravest first. What is true of many policies is said once.
pub fn of_cluster(cluster: &Cluster) -> Vec<Finding> {
    let mut findings = hosts::of_nodes(cluster);
    findings.push(format::of_format(&cluster.format));
    if !cluster.has_quorum {
        let message =
            "the catalog has no quorum: no policy can be applied and no node can join, though failovers go on";
        findings.push(bad(Level::Problem, "catalog", message, NO_QUORUM_CURE));
    }
    let unreadable = cluster.policies.unavailable.iter().map(|policy| Finding {
        policies: vec![policy.name.clone()],
        ..bad(
            Level::Problem,
            "policy",
            "no replica answers, or it has no settings",
            "start its voters, or apply its file again",
        )
    });
    let mut alike = BTreeMap::<_, Finding>::new();
    for mut finding in cluster.policies.policies.iter().flat_map(of_policy).chain(unreadable) {
        let policies = std::mem::take(&mut finding.policies);
        alike.entry((finding.check.clone(), finding.message.clone())).or_insert(finding).policies.extend(policies);
    }
    findings.extend(alike.into_values());
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.level));
    findings
}
