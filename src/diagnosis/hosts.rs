//! Findings on nodes: whether each can run and kill copies, and is quick enough for the leases that it votes on.

use std::time::Duration;

use tenure_client::types::Level::{Problem, Warning};
use tenure_client::types::{Finding, Policy};
use tenure_lease::{Exclusion, Span, TOLERATED_WALL_ERROR, Timing, WallTime};

use super::{Checkup, Cluster, HostFacts, PeerFacts, bad, good};

const LEAST_FREE_BYTES: u64 = 512 << 20;
/// A watchdog beats twice a second.
const WATCHDOG_LATE_AFTER: Duration = Duration::from_secs(2);

fn millis(span: Duration) -> String {
    format!("{:.1} ms", span.as_secs_f64() * 1000.0)
}

pub fn of_host(node: &str, host: &HostFacts, now: WallTime) -> Vec<Finding> {
    let cgroup = host.cgroup.as_ref().map(|cgroup| match cgroup {
        Ok(path) => good("cgroups", format!("copies run beneath {path}")),
        Err(why) if host.docker.is_some() => bad(
            Problem,
            "cgroups",
            format!("no container can be guarded: {why}"),
            "run the agent as root, on the host itself",
        ),
        Err(why) => bad(
            Warning,
            "cgroups",
            format!("copies are tracked as process trees, and stopping the agent's service may kill them: {why}"),
            "run the agent as root, or give it a delegated cgroup with --cgroup",
        ),
    });
    let docker = host.docker.as_ref().map(|docker| match docker {
        Ok(version) => good("docker", format!("Docker {version} answers")),
        Err(why) => bad(
            Problem,
            "docker",
            format!("no container can start: {why}"),
            "start or restart dockerd, which leaves the leases alone, and check the agent's DOCKER_HOST",
        ),
    });
    let space = host.free_bytes.map(|free| match format!("{} MiB are free", free >> 20) {
        message if free >= LEAST_FREE_BYTES => good("space", message),
        message => {
            bad(Warning, "space", message, "make room under the data directory: a voter with a full disk stops voting")
        }
    });
    let expires_at = host.certificate_expires_at;
    let left = Duration::try_from(expires_at.duration_since(now)).unwrap_or_default();
    let cure = "start a node that has the CA's key (`tenure ca show` names them), and check the wall clocks";
    let certificate = match left {
        Duration::ZERO => {
            bad(Problem, "certificate", format!("it expired at {expires_at:.0}, so no new link forms"), cure)
        }
        _ if left < host.certificate_lifetime / 3 => {
            bad(Warning, "certificate", format!("it expires at {expires_at:.0}, and should have been renewed"), cure)
        }
        _ => good("certificate", format!("it is good until {expires_at:.0}")),
    };
    let findings = [cgroup, docker, space, Some(certificate)].into_iter().flatten();
    findings.map(|finding| Finding { node_id: Some(node.to_owned()), ..finding }).collect()
}

pub(super) fn of_nodes(cluster: &Cluster) -> Vec<Finding> {
    let mut findings = Vec::new();
    for checkup in &cluster.checkups {
        let (node, found) = match checkup {
            Ok(checkup) => (&checkup.node, of_running(checkup, cluster)),
            Err(node) => {
                let cure = format!(
                    "on {node}, run `tenure doctor`, and start `tenure agent`; if it has lost its data, `tenure join --replace`"
                );
                (node, vec![bad(Problem, "agent", "it does not answer", cure)])
            }
        };
        let excluded = cluster.nodes.iter().find(|it| it.name == *node).and_then(|it| it.excluded);
        let exclusion = match excluded {
            Some(Exclusion::Draining) => {
                Some(("it is drained", format!("`tenure node undrain {node}`, once the work on it is done")))
            }
            Some(Exclusion::DaemonOutdated) => Some(("its agent is outdated", "upgrade Tenure there".to_owned())),
            Some(Exclusion::IdentityPending) => {
                Some(("it has yet to get the catalog", "give the catalog a quorum".to_owned()))
            }
            _ => None,
        };
        let exclusion = exclusion.map(|(why, cure)| bad(Warning, "agent", format!("it gets no slot: {why}"), cure));
        findings.extend(found.into_iter().chain(exclusion).map(|it| Finding { node_id: Some(node.clone()), ..it }));
    }
    if let ([only], [_, _, ..]) = (&cluster.key_holders[..], &cluster.nodes[..]) {
        let message = format!("only {only} has the CA's key, and without it no node can join or renew");
        findings.push(bad(Warning, "certificate", message, "give a second node a runtime, and keep a `tenure backup`"));
    }
    findings
}

fn of_running(checkup: &Checkup, cluster: &Cluster) -> Vec<Finding> {
    let mut findings = checkup.host.as_ref().map_or_default(|host| of_host(&checkup.node, host, cluster.now));
    findings.extend(checkup.watchdog_silence.map(|silence| match silence {
        _ if silence < WATCHDOG_LATE_AFTER => good("watchdog", "it is alive"),
        _ => bad(
            Problem,
            "watchdog",
            "it is silent; after 10 s of that this node stops its copies, and gets no slot",
            "end the `tenure-watchdog` process, which the agent then starts again; `watchdog.log` in the run directory says more",
        ),
    }));
    findings.push(clock(&checkup.peers));

    // The shortest lease that this node votes on, with `peer` if there is one.
    let strictest = |peer: &String| {
        let votes = |policy: &&Policy| [&checkup.node, peer].iter().all(|node| policy.lease.voters.contains(node));
        cluster.policies.policies.iter().filter(votes).min_by_key(|policy| policy.settings.lease_ttl)
    };
    let too_slow = |check, what: &str, took: Duration, policy: Option<&Policy>, cure: &str| {
        let ttl = policy.map_or(Span(Timing::DEFAULT.ttl()), |policy| policy.settings.lease_ttl);
        let allowed = Timing::new(ttl.0).slowest_commit();
        let message =
            format!("{what} {}, and a lease ttl of {ttl} needs commits within {}", millis(took), millis(allowed));
        let enough =
            Span(Duration::from_secs((took.as_secs_f64() * 2.0 * ttl.0.div_duration_f64(allowed)).ceil() as u64));
        let policies = Vec::from_iter(policy.map(|policy| policy.settings.name.clone()));
        let cure = format!("{cure}, or raise lease_ttl to {enough}");
        (took > allowed).then(|| Finding { policies, ..bad(Problem, check, message, cure) })
    };
    let sync = checkup.write_latency;
    findings.push(if checkup.write_stall >= Timing::DEFAULT.offline_after() {
        let message =
            format!("a write has been waiting for {} s, so this node does not vote", checkup.write_stall.as_secs());
        bad(Problem, "disk", message, "make room under the data directory, or mend its disk")
    } else {
        too_slow(
            "disk",
            "a synced write takes",
            sync,
            strictest(&checkup.node),
            "put the data directory on a quicker or quieter disk",
        )
        .unwrap_or_else(|| good("disk", format!("a synced write takes {}", millis(sync))))
    });

    let answers = |peer: &&PeerFacts| cluster.checkups.iter().flatten().any(|other| other.node == peer.name);
    let links: Vec<_> = checkup
        .peers
        .iter()
        .filter(answers)
        .filter_map(|peer| match peer.round_trip {
            None => {
                let message = format!("it does not reach {}, although both run", peer.name);
                Some(bad(Warning, "network", message, "open the advertised ports between the two, both ways"))
            }
            Some(round_trip) => {
                let what = format!("a round trip to {} takes", peer.name);
                too_slow("network", &what, round_trip, Some(strictest(&peer.name)?), "choose closer voters")
            }
        })
        .collect();
    let longest = checkup.peers.iter().filter_map(|peer| peer.round_trip).max().filter(|_| links.is_empty());
    findings
        .extend(longest.map(|longest| good("network", format!("its longest round trip takes {}", millis(longest)))));
    findings.extend(links);
    findings
}

/// A clock is the odd one out if it agrees with fewer than half of the others.
fn clock(peers: &[PeerFacts]) -> Finding {
    let mut offsets: Vec<_> = peers.iter().filter_map(|peer| peer.clock_ahead).collect();
    offsets.sort_by_key(|offset| offset.abs());
    match offsets.get(offsets.len().saturating_sub(1) / 2) {
        Some(offset) if offset.abs() > TOLERATED_WALL_ERROR => {
            let way = if offset.is_negative() { "ahead of" } else { "behind" };
            let message = format!("its time of day is {:.1} s {way} the others'", offset.abs().as_secs_f64());
            bad(
                Warning,
                "clock",
                message,
                "run NTP there; no lease depends on it, but certificates and the times of events do",
            )
        }
        Some(offset) => good("clock", format!("it is within {} of the others'", millis(offset.unsigned_abs()))),
        None => good("clock", "there is no other to compare it with"),
    }
}
