//! What a copy is given, and what happens when it fails by itself.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};
use tenure_integration::bed::{Bed, POLICY, PolicyFile, wait_for};
use tenure_integration::judge::Run;

use crate::expect::{self, A_LEASE_AND_MORE};

const AWKWARD_VALUE: &str = "two words; $HOME `id` \"quoted\"";

/// Checks what all copies see, and returns the rest.
fn deploy_and_look_inside(bed: &Bed, policy: PolicyFile) -> (Run, BTreeMap<String, String>) {
    let file = bed.shared_dir().join("description");
    let run = bed.deploy(&policy.env("SECRET", AWKWARD_VALUE).option(&format!("--describe={}", file.display())));
    let text = wait_for("the copy describes itself", || fs::read_to_string(&file).ok().filter(|text| !text.is_empty()));
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    let seen: BTreeMap<String, String> = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();

    assert_eq!([&seen["TENURE_NODE"], &seen["TENURE_POLICY"], &seen["SECRET"]], ["a", POLICY, AWKWARD_VALUE]);
    assert_eq!(serde_json::from_str::<Value>(&seen["lease"]).unwrap(), json!({ "slot": 0, "token": run.token }));
    for question in [&["status", POLICY, "--json"], &["events", POLICY, "--json"], &["raft", "log", POLICY]] {
        let answer = bed.host("b").tenure(question).succeeds();
        assert!(!answer.contains("two words"), "a value of env shows in {answer}");
    }
    (run, seen)
}

#[test]
fn a_container_sees_its_node_policy_and_a_read_only_lease_file() {
    let bed = Bed::cluster(&[]);

    let (_, seen) = deploy_and_look_inside(&bed, bed.container_policy());

    assert_eq!(seen["lease_writable"], "false");
    bed.assert_never_two();
}

#[test]
fn a_process_also_sees_its_slot_and_token() {
    let bed = Bed::new(&["a", "b", "c"]);
    bed.form_cluster(&["--runtime=process"]);

    let (run, seen) = deploy_and_look_inside(&bed, bed.process_policy());

    assert_eq!([&seen["TENURE_SLOT"], &seen["TENURE_TOKEN"]], ["0", &run.token.unwrap().to_string()]);
    bed.assert_never_two();
}

#[test]
fn standbys_are_created_and_not_started_and_a_takeover_uses_one() {
    let bed = Bed::cluster(&[]);
    let [a, b, c] = bed.hosts();
    let old = bed.deploy(&bed.container_policy());

    for (host, status) in [(a, "running"), (b, "created"), (c, "created")] {
        let [container] = host.dockerd().containers().try_into().unwrap();
        assert_eq!([container.status, container.restart_policy], [status, "no"]);
        assert!(container.cgroup_parent.starts_with(&format!("{}/", host.copies_cgroup())));
    }
    let standby = b.dockerd().containers().remove(0);

    a.power_off();
    expect::successor(&bed, &old, b);
    let [running] = b.dockerd().containers().try_into().unwrap();
    assert_eq!(running.id, standby.id);
    bed.assert_never_two();
}

#[test]
fn a_copy_that_keeps_crashing_is_restarted_in_place_and_then_moves_on() {
    let bed = Bed::cluster(&[]);
    let [a, _, _] = bed.hosts();

    a.apply(&bed.container_policy().option("--crash=3").option("--crash-only-on=a"));

    let elsewhere = || bed.verdict().runs().iter().find(|run| run.node != "a").cloned();
    let healthy = wait_for("the copy moves on", elsewhere);
    assert_eq!(healthy.node, "b");
    let (first, second) = (bed.await_run(0), bed.await_run(1));
    assert_eq!([&first.node, &second.node], ["a", "a"]);
    assert_eq!(first.token, second.token, "a restart in place is no new holding");
    bed.assert_runs_on_for(&healthy, A_LEASE_AND_MORE);
    bed.assert_never_two();
}

#[test]
fn a_copy_that_fails_everywhere_shows_its_exit_code_and_last_output() {
    let bed = Bed::cluster(&[]);
    let [a, _, c] = bed.hosts();

    a.apply(&bed.container_policy().option("--crash=42"));

    let status = c.await_status("the copy has failed everywhere, with a warning", |policy| {
        policy.placements.iter().all(|placement| placement.last_failure.is_some()) && !policy.warnings.is_empty()
    });
    assert_eq!(status.placements.len(), 3);
    for placement in status.placements {
        let failure = placement.last_failure.unwrap();
        assert_eq!(failure.exit_code, Some(42));
        assert!(failure.last_output.contains(&format!("crashed on {}", placement.node_id)), "{failure:?}");
    }
    let shown = c.tenure(&["status", POLICY]).succeeds();
    assert!(shown.contains("42") && shown.contains("the workload crashed"), "{shown}");
    bed.assert_never_two();
}
