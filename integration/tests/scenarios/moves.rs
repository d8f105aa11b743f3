//! An operator moves, stops and starts a copy.

use std::thread::sleep;
use std::time::Duration;

use tenure_client::types::{OperationState, PlacementState};
use tenure_integration::bed::{Bed, POLICY, now};
use tenure_lease::Exclusion;
use tenure_lease::audit::{Action, EndReason};

use crate::expect::{self, SHORT_TTL};

#[test]
fn a_handoff_returns_when_the_new_container_is_ready_and_is_one_event() {
    let bed = Bed::cluster(&[]);
    let [_, b, c] = bed.hosts();
    let old = bed.deploy(&bed.container_policy().option("--serve=8080").checked_by("health.tcp", 8080));

    let said = b.tenure(&["handoff", POLICY, "--to", "c"]).succeeds();

    assert!(said.contains("held by c") && said.trim_end().ends_with(", ready"), "{said}");
    let new = expect::successor(&bed, &old, c);
    assert_eq!(expect::one_takeover(&bed, Action::LeaseHandoff, &old, &new).details.reason, Some(EndReason::Handoff));
    let asked = c.events().into_iter().find(|event| event.action == Action::OperationRequested).unwrap();
    assert_eq!(asked.actor.as_deref(), Some("uid 0 on b"));
    bed.await_settled(&new);
    bed.assert_never_two();
}

#[test]
fn a_request_that_cannot_be_met_is_refused_and_stops_nothing() {
    let bed = Bed::process_cluster(&["a", "b", "c"], &[]);
    let [a, b, _] = bed.hosts();
    let policy = bed.process_policy().candidates(&["a", "b"]);
    let run = bed.deploy(&policy);
    b.tenure(&["node", "drain", "b"]).succeeds();
    a.await_status("b is excluded", |it| it.lease.excluded_nodes.iter().any(|it| it.reason == Exclusion::Draining));

    for (command, why) in [
        (&["handoff", POLICY, "--to", "b"][..], "b is excluded (draining)"),
        (&["handoff", POLICY, "--to", "c"], "is not a candidate"),
        (&["handoff", POLICY, "--to", "a"], "holds slot 0 already"),
        (&["handoff", POLICY, "--slot", "1"], "there is no slot 1"),
        (&["handoff", POLICY], "no candidate can take the slot"),
        (&["node", "drain", "a"], "no other candidate"),
        (&["node", "drain", "aa"], "no node named"),
    ] {
        b.tenure(command).fails_saying(&[why]);
    }
    b.apply_text(&policy.with("replicas", 3).text()).fails_saying(&["3 replicas need as many candidates"]);

    assert_eq!(a.nodes().iter().filter(|node| node.excluded.is_some()).count(), 1);
    expect::undisturbed(&bed, &run);
}

#[test]
fn a_drained_node_hands_off_and_gets_nothing_until_it_is_undrained() {
    let bed = Bed::process_cluster(&["a", "b", "c"], &[]);
    let [a, b, c] = bed.hosts();
    let old = bed.deploy(&bed.process_policy().ttl(SHORT_TTL));

    c.tenure(&["node", "drain", "a"]).succeeds();
    let second = expect::successor(&bed, &old, b);
    assert!(c.tenure(&["node", "list"]).succeeds().contains("draining"));
    b.power_off();
    let third = expect::successor(&bed, &second, c);
    c.tenure(&["node", "undrain", "a"]).succeeds();
    c.tenure(&["handoff", POLICY]).succeeds();

    expect::successor(&bed, &third, a);
    assert_eq!(expect::reasons(a), [EndReason::Drain, EndReason::LeaseExpired, EndReason::Handoff]);
    bed.assert_never_two();
}

#[test]
fn a_container_is_stopped_started_restarted_and_moved_by_a_new_order() {
    let bed = Bed::cluster(&[]);
    let [a, b, c] = bed.hosts();
    bed.deploy(&bed.container_policy());

    b.tenure(&["stop", POLICY]).succeeds();
    let stopped_at = now();
    let status =
        b.await_status("all stand by", |it| it.placements.iter().all(|it| it.state == PlacementState::Standby));
    assert!(status.stopped && status.lease.holders[0].holder_node_id.is_none());
    b.tenure(&["restart", POLICY]).fails_saying(&["is stopped"]);
    bed.await_silence();
    assert!(bed.await_run(0).last < stopped_at, "the command returned before the copy was gone");
    c.tenure(&["start", POLICY]).succeeds();
    c.tenure(&["restart", POLICY]).succeeds();

    let file = a.dir().join("reordered.toml");
    std::fs::write(&file, bed.container_policy().candidates(&["c", "b", "a"]).text()).unwrap();
    let foreseen = a.tenure(&["apply", "--dry-run", &file.to_string_lossy()]).succeeds();
    assert!(foreseen.contains("Voters: c, b, a") && foreseen.contains("a hands slot 0 off to c"), "{foreseen}");
    assert_eq!(a.status().revision, status.revision);
    a.tenure(&["apply", &file.to_string_lossy()]).succeeds();

    assert_eq!(expect::operation(a, "reorder").state, OperationState::Succeeded);
    bed.await_run(3);
    assert_eq!(bed.verdict().nodes(), ["a", "a", "a", "c"]);
    assert_eq!(expect::reasons(a), [EndReason::Stop, EndReason::Restart, EndReason::Reorder]);
    bed.assert_never_two();
}

#[test]
fn a_preferred_host_that_keeps_rebooting_gets_its_slot_back_only_once_it_is_stable() {
    const DELAY: Duration = Duration::from_secs(6);
    let bed = Bed::process_cluster(&["a", "b", "c"], &[]);
    let [a, b, _] = bed.hosts();
    let old = bed.deploy(&bed.process_policy().ttl(SHORT_TTL).with("failback_after", "6s"));
    a.power_off();
    let stand_in = expect::successor(&bed, &old, b);

    for _ in 0..4 {
        a.boot();
        sleep(DELAY / 2);
        a.power_off();
    }
    let booted_at = now();
    a.boot();

    let back = expect::successor(&bed, &stand_in, a);
    assert!(bed.await_run(1).last.since(booted_at) >= DELAY, "{back} came too soon");
    assert_eq!(expect::reasons(b), [EndReason::LeaseExpired, EndReason::Failback]);
    bed.assert_never_two();
}
