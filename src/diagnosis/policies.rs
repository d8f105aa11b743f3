//! Findings on one policy, from its status.

use tenure_client::types::Level::{Problem, Warning};
use tenure_client::types::{Finding, OperationState, PlacementState, Policy};
use tenure_lease::mode::Obstacle;
use tenure_lease::{Exclusion, WitnessWarning};

use super::{NO_QUORUM_CURE, bad, good};

pub fn of_policy(policy: &Policy) -> Vec<Finding> {
    let findings = margin(policy).into_iter().chain(mode(policy)).chain(copies(policy)).chain(witness(policy));
    findings.map(|finding| Finding { policies: vec![policy.settings.name.clone()], ..finding }).collect()
}

fn margin(Policy { lease, stale, .. }: &Policy) -> Option<Finding> {
    let margin = lease.voter_margin;
    let offline =
        lease.excluded_nodes.iter().filter(|it| it.reason == Exclusion::Offline && lease.voters.contains(&it.node_id));
    let offline = offline.map(|it| it.node_id.as_str()).collect::<Vec<_>>().join(", ");
    Some(match margin.margin {
        ..0 => {
            let message =
                format!("there is no quorum without {offline}: a strict copy has been stopped, and none can start");
            bad(Problem, "margin", message, NO_QUORUM_CURE)
        }
        _ if *stale => {
            let cure = "if this lasts, look for cut links and stalled disks with `tenure doctor`";
            bad(Problem, "margin", "no leader with a quorum answered, although most voters are online", cure)
        }
        _ if margin.voters < 3 => {
            let message = format!("it cannot fail over with {} of the 3 voters that takes", margin.voters);
            bad(
                Warning,
                "margin",
                message,
                "join nodes on further hosts; one with `--runtime none` will do as a witness",
            )
        }
        0 if margin.reachable > margin.required => {
            let message = "it has no voter to spare but the one on the controller's host";
            bad(Warning, "margin", message, "run the controller on a host where none of its voters is")
        }
        0 => {
            let message = format!("without {offline}, losing one more voter stops the workload");
            bad(
                Warning,
                "margin",
                message,
                format!("start {offline}, or apply the policy with other candidates in their place"),
            )
        }
        spare => good("margin", format!("{spare} of {} voters may be lost", margin.voters)),
    })
}

/// Too few voters are a matter of the margin.
fn mode(Policy { lease, .. }: &Policy) -> Option<Finding> {
    let reason = lease.reason.as_ref().filter(|reason| reason.code != Obstacle::InsufficientVoters.to_string())?;
    let (what, cure) =
        reason.message.rsplit_once("; ").unwrap_or((&reason.message, "it goes on by itself once that is over"));
    Some(bad(Warning, "mode", format!("it is in {} mode: {what}", lease.mode), cure))
}

fn copies(policy: &Policy) -> Vec<Finding> {
    let mut findings = Vec::new();
    let is_offline =
        |node: &str| policy.lease.excluded_nodes.iter().any(|it| it.node_id == node && it.reason == Exclusion::Offline);
    for placement in policy.placements.iter().filter(|placement| !is_offline(&placement.node_id)) {
        let (node, why) = (&placement.node_id, placement.message.as_deref());
        let logs = format!("`tenure logs POLICY --node {node}` shows its output");
        findings.extend(match (placement.state, why, &placement.last_failure) {
            (PlacementState::Stuck, ..) => Some(bad(
                Problem,
                "copy",
                format!("the copy on {node} will not die, so its slot stays put"),
                format!("reboot {node}"),
            )),
            (PlacementState::Unable, Some(why), _) => {
                let cure = format!("mend that on {node}, or apply the policy with a workload that it can run");
                Some(bad(Warning, "standby", format!("{node} cannot prepare the workload: {why}"), cure))
            }
            (PlacementState::Running, Some(why), _) => Some(bad(Warning, "copy", format!("on {node}, {why}"), logs)),
            (.., Some(failure)) => {
                let how = failure.exit_code.map_or("failed".to_owned(), |code| format!("exited with code {code}"));
                Some(bad(Warning, "copy", format!("the copy on {node} last {how}"), logs))
            }
            _ => None,
        });
    }
    let down = policy.lease.copies().filter(|holder| !holder.ready).count();
    let is_moving = policy.operation.as_ref().is_some_and(|it| it.state == OperationState::Running);
    let has_standby =
        policy.placements.iter().any(|it| it.state == PlacementState::Standby && !is_offline(&it.node_id));
    findings.extend(match () {
        () if policy.deleting || policy.settings.workload().is_none() => None,
        () if policy.stopped => Some(bad(Warning, "slot", "it is stopped", "`tenure start POLICY`, if it should run")),
        () if policy.recovering => {
            let cure = "wait, five minutes at most; `tenure status POLICY` says until when";
            Some(bad(Problem, "slot", "nothing starts until the leases from before the recovery have run out", cure))
        }
        () if down > 0 => {
            let message = format!("{down} of its {} slots have no ready copy", policy.lease.holders.len());
            let cure = "`tenure explain POLICY` says what keeps each candidate from running it";
            Some(bad(if is_moving { Warning } else { Problem }, "slot", message, cure))
        }
        () if !has_standby && policy.placements.len() > policy.lease.holders.len() => Some(bad(
            Warning,
            "standby",
            "no candidate stands by to take over",
            "bring one of the other candidates back",
        )),
        () => None,
    });
    if let Some(failed) = policy.operation.as_ref().filter(|it| it.state == OperationState::Failed) {
        let message = format!("its last {} failed: {}", failed.kind, failed.message.as_deref().unwrap_or_default());
        findings.push(bad(Warning, "operation", message, "mend the cause, and ask for it or apply the file again"));
    }
    if !policy.stray_holders.is_empty() {
        let message = format!("a second copy may run on {}", policy.stray_holders.join(", "));
        findings.push(bad(Problem, "copy", message, "bring that node back or, once it is off, `tenure node down` it"));
    }
    findings
}

fn witness(policy: &Policy) -> Option<Finding> {
    let (message, cure) = match policy.lease.witness.warning? {
        WitnessWarning::WitnessNearCandidate => {
            ("its witness is under 2 ms from a candidate, so it may share its outages", "join a node at another site")
        }
        WitnessWarning::NoEligibleWitness if policy.lease.voters.len() < 3 => return None,
        WitnessWarning::NoEligibleWitness => {
            ("no node can be its witness", "join a node on a host that has no candidate")
        }
        WitnessWarning::ConfiguredWitnessUnavailable => {
            ("its configured witness is away, and another stands in", "start that node, or apply another `witness`")
        }
    };
    Some(bad(Warning, "witness", message, cure))
}
