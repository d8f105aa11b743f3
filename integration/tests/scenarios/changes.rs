//! An operator changes or deletes a policy.

use tenure_integration::bed::{Bed, POLICY, wait_until};
use tenure_lease::audit::{Action, EndReason};

use crate::expect::{self, A_LEASE_AND_MORE};

#[test]
fn applying_the_same_file_again_changes_nothing() {
    let bed = Bed::cluster(&[]);
    let [a, b, c] = bed.hosts();
    let policy = bed.container_policy().env("GREETING", "hello");
    let run = bed.deploy(&policy);
    let everything = || (a.status().revision, a.events(), [a, b, c].map(|host| host.dockerd().containers()));
    let before = everything();

    assert!(b.apply(&policy).contains("unchanged"));

    expect::undisturbed(&bed, &run);
    assert_eq!(everything(), before);
    bed.assert_never_two();
}

#[test]
fn a_changed_workload_is_restarted_once_and_the_standbys_follow() {
    let bed = Bed::cluster(&[]);
    let [a, b, _] = bed.hosts();
    let old = bed.deploy(&bed.container_policy());
    let old_standby = b.dockerd().containers();
    let description = bed.shared_dir().join("description");

    b.apply(&bed.container_policy().option(&format!("--describe={}", description.display())));

    let new = bed.await_run(1);
    bed.await_settled(&new);
    bed.assert_runs_on_for(&new, A_LEASE_AND_MORE);
    assert!(description.exists(), "the new copy is of the old version");
    assert_eq!(new.node, old.node);
    assert_eq!(a.dockerd().containers().len(), 1);
    let new_standby = b.dockerd().containers();
    assert!(new_standby.len() == 1 && new_standby[0].id != old_standby[0].id, "{new_standby:#?}");
    bed.assert_never_two();
}

#[test]
fn a_holder_that_is_no_longer_a_candidate_hands_off_after_its_stop_grace() {
    let bed = Bed::cluster(&[]);
    let [a, b, c] = bed.hosts();
    let policy = bed.container_policy().stubborn();
    let old = bed.deploy(&policy);

    c.apply(&policy.candidates(&["b", "c"]));

    // The default grace is longer than a lease, so the holder must go on renewing while its copy stops.
    let new = expect::successor(&bed, &old, b);
    let old = bed.await_run(0);
    assert!(old.last.since(old.first) >= c.status().settings.stop_grace.0, "{old} was cut short");
    let event = expect::one_takeover(&bed, Action::LeaseHandoff, &old, &new);
    assert_eq!(event.details.reason, Some(EndReason::CandidateRemoved));
    wait_until("a has removed its container", || a.dockerd().containers().is_empty());
    bed.assert_never_two();
}

#[test]
fn a_deleted_policy_leaves_no_container_and_comes_back_with_a_higher_token() {
    let bed = Bed::cluster(&[]);
    let [a, b, c] = bed.hosts();
    let old = bed.deploy(&bed.container_policy());

    c.tenure(&["delete", POLICY]).succeeds();

    bed.await_silence();
    for host in [a, b, c] {
        wait_until("the containers are gone", || host.dockerd().containers().is_empty());
        wait_until("the policy is gone", || host.tenure(&["status", POLICY]).code != Some(0));
        host.tenure(&["status", POLICY]).fails_saying(&[POLICY]);
    }

    let new = bed.deploy(&bed.container_policy().candidates(&["b", "c", "a"]));
    assert!(new.token > old.token, "after {old} came {new}");
    bed.assert_never_two();
}

#[test]
fn a_node_outside_the_group_answers_for_the_policy_and_changes_it() {
    let bed = Bed::new(&["a", "b", "c", "d"]);
    let [a, b, c, d] = bed.hosts();
    bed.form_cluster_with(|host| host.start_agent(&["--runtime", if host.name() == "d" { "none" } else { "process" }]));
    d.apply(&bed.process_policy());
    let old = bed.await_run(0);
    let status = bed.await_settled(&old);
    assert_eq!(status.lease.voters, ["a", "b", "c"]);

    for host in [b, c, d] {
        assert_eq!(host.status().lease.holders, status.lease.holders);
        assert_eq!(host.events(), a.events());
        wait_until("it names the leader", || host.leader().as_deref() == Some("a"));
        assert!(host.tenure(&["raft", "log", POLICY]).succeeds().contains("grant"));
    }

    a.power_off();
    let new = expect::successor(&bed, &old, b);
    d.await_status("b holds the slot", |policy| policy.lease.holders[0].token == new.token);
    d.tenure(&["delete", POLICY]).succeeds();
    bed.await_silence();
    bed.assert_never_two();
}
