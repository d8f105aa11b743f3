//! `tenure explain` and `tenure doctor`, and what is left of every read without a quorum.

use std::time::Duration;

use jiff::SignedDuration;
use tenure_client::types::{Diagnosis, Level};
use tenure_integration::bed::{Bed, Host, LiveRestore, POLICY, PROCESSES, Signal, wait_until};

use crate::common::*;

/// Waits for a finding, and returns its message and its cure.
#[track_caller]
fn await_finding(asked: &Host, level: Level, check: &str, node: Option<&str>) -> String {
    tenure_integration::bed::wait_for(&format!("the doctor finds a {level} with {check}"), || {
        let outcome = asked.tenure(&["doctor", "--json"]);
        let Diagnosis { findings, .. } = serde_json::from_str(&outcome.stdout).unwrap();
        assert_eq!(outcome.code == Some(0), findings.iter().all(|finding| finding.level < Level::Problem));
        assert!(findings.iter().all(|finding| finding.cure.is_some() == (finding.level > Level::Ok)));
        let found =
            findings.into_iter().find(|it| (it.level, &*it.check, it.node_id.as_deref()) == (level, check, node))?;
        Some(format!("{}; {}", found.message, found.cure.unwrap_or_default()))
    })
}

#[test]
fn explain_tells_a_failover_and_every_read_outlasts_the_quorum() {
    let bed = failed_over();
    let [_, b, c] = bed.hosts();
    let story = [
        "held by b with token 2",
        "because a stopped renewing",
        "with token 1 for 3s, for the last time",
        "its watchdog has killed the copy",
        "granted to b",
        "b claims",
        "runs with token 2 and is ready",
        "cannot take a slot: a is excluded (offline)",
        "holds slot 0",
        "stands by, first in line",
    ];
    assert_says(
        &c.tenure(&["explain", POLICY]).succeeds(),
        &[&story[..], &["without a, losing one more", "cure: start a"]].concat(),
    );
    assert_says(&await_finding(c, Level::Problem, "agent", Some("a")), &["does not answer", "tenure agent"]);

    b.power_off();
    wait_until("c knows that it is alone", || call(c, "/readyz", &[]).status == 503);
    for command in
        ["status", "status writer", "events", "events writer", "explain writer", "node list", "token list", "backup -"]
            .into_iter()
            .chain(["raft status writer", "raft log writer", "raft state writer", "raft verify writer", "doctor"])
    {
        let outcome = c.tenure(&command.split(' ').collect::<Vec<_>>());
        assert_eq!(outcome.code, Some(i32::from(command == "doctor")), "{outcome:#?}");
        assert!(
            !outcome.stdout.is_empty() && (outcome.stdout.contains("STALE") || outcome.stderr.contains("STALE")),
            "{outcome:#?}"
        );
    }
    assert_says(
        &c.tenure(&["explain", POLICY]).succeeds(),
        &[&story[..7], &["no quorum without a, b", "tenure recover"]].concat(),
    );
    assert_says(&call(c, "/metrics", &[]).text, &["tenure_catalog_quorum{node=\"c\"} 0", "policy=\"writer\"} -1"]);
    assert_eq!(call(c, &format!("/v1/policies/{POLICY}/tokens/2"), &[]).json()["type"], "urn:tenure:no_quorum");
}

#[test]
fn the_doctor_finds_what_is_wrong_with_docker_the_watchdog_and_a_stopped_node() {
    let bed = Bed::cluster(&[]);
    let [a, b, c] = bed.hosts();
    bed.deploy(&bed.container_policy());
    for check in ["cgroups", "docker", "watchdog", "clock", "disk", "network", "certificate"] {
        await_finding(a, Level::Ok, check, Some("b"));
    }
    await_finding(a, Level::Ok, "margin", None);

    b.dockerd().signal(Signal::STOP);
    assert_says(&await_finding(a, Level::Problem, "docker", Some("b")), &["does not answer", "restart dockerd"]);
    c.signal_watchdog(Signal::STOP);
    assert_says(&await_finding(a, Level::Problem, "watchdog", Some("c")), &["silent", "tenure-watchdog"]);
    c.signal_watchdog(Signal::CONT);

    c.end_agent_with(Signal::TERM);
    c.dockerd().end_with(Signal::TERM);
    assert_says(&await_finding(c, Level::Problem, "docker", Some("c")), &["is it running"]);
    assert_says(&await_finding(c, Level::Problem, "agent", Some("c")), &["not running"]);
    c.dockerd().start(LiveRestore::Off);
    await_finding(c, Level::Ok, "docker", Some("c"));
    std::fs::remove_dir_all(c.data_dir().join("node/store")).unwrap();
    assert_says(&await_finding(c, Level::Problem, "agent", Some("c")), &["cannot start", "join --replace"]);
}

#[test]
fn the_doctor_finds_a_wrong_clock_a_cut_link_a_long_one_and_a_stalled_disk() {
    let bed = Bed::new(&["a", "b", "c"]);
    let [a, b, c] = bed.hosts();
    let disk = b.mount_disk(&b.data_dir());
    c.fake_wall_clock();
    bed.form_cluster(&[PROCESSES]);
    bed.deploy(&bed.process_policy().ttl(TTL));

    c.set_wall_clock_off_by(SignedDuration::from_secs(-90));
    assert_says(&await_finding(a, Level::Warning, "clock", Some("c")), &["s behind the others'", "NTP"]);
    await_finding(a, Level::Ok, "clock", Some("a"));
    bed.cut(b, c);
    assert_says(&await_finding(a, Level::Warning, "network", Some("b")), &["does not reach c"]);
    bed.heal();
    let stall = disk.stall();
    wait_until("the stall is found", || await_finding(a, Level::Problem, "disk", Some("b")).contains("does not vote"));
    drop(stall);
    let _far = bed.move_away(c, Duration::from_millis(120));
    let slow = await_finding(a, Level::Problem, "network", Some("a"));
    assert_says(&slow, &["a round trip to c", "a lease ttl of 3s needs commits within 60.0 ms", "raise lease_ttl"]);
}
