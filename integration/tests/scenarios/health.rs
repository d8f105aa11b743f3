//! Health checks of every kind.

use rustix::process::Signal;
use tenure_integration::bed::{Bed, PolicyFile};
use tenure_lease::audit::EndReason;

use crate::expect::{self, A_LEASE_AND_MORE};

/// Not ready until it passes, and gives its slot up once it stays unhealthy.
fn follows_its_check(bed: &Bed, policy: &PolicyFile, complaint: &str) {
    let [a, b, _] = bed.hosts();
    bed.set_sick(a, true);
    a.apply(&policy.clone().with("health.start_period", "1m"));
    let status = a.await_status("the check fails", |policy| policy.placements[0].message.is_some());
    assert!(!status.lease.holders[0].ready && status.placements[0].message.as_ref().unwrap().contains("health check"));
    bed.set_sick(a, false);
    let old = bed.await_run(0);
    bed.await_settled(&old);

    bed.set_sick(a, true);

    let new = expect::successor(bed, &old, b);
    let failure = bed.await_settled(&new).placements.remove(0).last_failure.unwrap();
    assert!(failure.last_output.contains(complaint), "{failure:?}");
    assert_eq!(expect::reasons(b), [EndReason::Unhealthy]);
    bed.assert_never_two();
}

fn by_exec(policy: PolicyFile) -> PolicyFile {
    let command = policy.command(&["--check"]);
    policy.checked_by("health.exec", command)
}

#[test]
fn a_container_follows_an_http_check() {
    let bed = Bed::cluster(&[]);
    let policy = bed.container_policy().option("--serve=8080").checked_by("health.http", "http://127.0.0.1:8080/ready");
    follows_its_check(&bed, &policy, "503");
}

#[test]
fn a_process_follows_an_exec_check() {
    let bed = Bed::process_cluster(&["a", "b", "c"], &[]);
    follows_its_check(&bed, &by_exec(bed.process_policy()), "exited with code 1: checked on a");
}

#[test]
fn a_container_follows_its_images_own_check() {
    let bed = Bed::cluster(&[]);
    let check = serde_json::json!(bed.container_policy().command(&["--check"]));
    for host in bed.all_hosts() {
        host.dockerd().import("checked:1", &format!("HEALTHCHECK CMD {check}"));
    }
    let policy = bed.container_policy().image("checked:1").checked_by("health.docker", true);
    follows_its_check(&bed, &policy, "exited with code 1: checked on a");
}

#[test]
fn an_exec_check_that_a_hung_dockerd_cannot_run_restarts_nothing() {
    let bed = Bed::cluster(&[]);
    let [a, _, _] = bed.hosts();
    let run = bed.deploy(&by_exec(bed.container_policy()).with("health.timeout", "2s").with("health.failures", 1));

    a.dockerd().signal(Signal::STOP);
    bed.assert_runs_on_for(&run, A_LEASE_AND_MORE);
    a.dockerd().signal(Signal::CONT);
    a.end_agent_with(Signal::TERM);
    a.start_agent_again();

    expect::undisturbed(&bed, &run);
    assert!(a.status().lease.holders[0].ready);
}
