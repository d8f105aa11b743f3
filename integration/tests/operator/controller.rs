//! `tenure controller`: the archive, the election, backend failover, and ordered upgrades.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tenure_client::Client;
use tenure_client::types::{PlacementState, Policy, PolicyList};
use tenure_integration::bed::{Bed, Host, POLICY, PROCESSES, Running, Signal, built_program, wait_for, wait_until};
use tenure_lease::audit::AuditLog;
use tenure_lease::controller::upgrade::{Phase, State, Upgrade};
use tenure_lease::settings::Settings;
use tenure_lease::{Span, controller};

use crate::common::*;

/// Through all the hosts' agents, the first one first.
fn start_remote(host: &Host, servers: &[&Host], options: &[&str]) -> Running {
    let servers: Vec<_> = servers.iter().map(|server| server.api_address()).collect();
    let remote = ["--server", &servers.join(","), "--token", &token(host, "admin"), "--host-id", host.name()];
    host.start_controller(&[&remote, options].concat())
}

fn await_active(asked: &Host, hosts: &[&str]) {
    wait_until(&format!("the controllers' line is {hosts:?}"), || {
        let lease = asked.api(&format!("policies/{}/leases/{}", controller::POLICY, controller::ACTIVE));
        let line = ["holders", "waiters"].into_iter().filter_map(|it| lease[it].as_array()).flatten();
        line.map(|it| it["holder"].as_str().unwrap()).eq(hosts.iter().copied())
    });
}

fn archive_file(host: &Host) -> PathBuf {
    host.archive_dir().join("events-000001.jsonl")
}

fn parse_lines(text: &str) -> Vec<Value> {
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn archived(host: &Host) -> Vec<Value> {
    parse_lines(&fs::read_to_string(archive_file(host)).unwrap_or_default())
}

/// Sorted, and without what tells the archive's form from the API's.
fn comparable(events: impl IntoIterator<Item = Value>) -> Vec<String> {
    let plain = |mut event: Value| {
        event.as_object_mut().unwrap().retain(|key, _| key != "groupId" && key != "formerGroupId");
        event.to_string()
    };
    let mut events: Vec<_> = events.into_iter().map(plain).collect();
    events.sort();
    events
}

fn await_complete_archive(host: &Host) {
    wait_until("the archive has each of the cluster's events once", || {
        let events = host.tenure(&["events", "--json"]).stdout_if_ok();
        events.is_some_and(|events| comparable(parse_lines(&events)) == comparable(archived(host)))
    });
}

/// Makes an event for each number, in a policy that has the host as its only voter.
fn change(host: &Host, numbers: Range<u64>) -> std::thread::JoinHandle<()> {
    let client = Client::local(&host.data_dir()).unwrap();
    let settings = Settings { candidates: vec![host.name().into()], ..Settings::named("busy") };
    host.spawn_client(async move || {
        for number in numbers {
            let stop_grace = Span(Duration::from_millis(1000 + number));
            client.apply(&Settings { stop_grace, ..settings.clone() }, false).await.unwrap();
        }
    })
}

#[test]
fn the_archive_catches_up_and_has_each_event_once_however_often_the_controller_is_killed() {
    let (bed, _) = deployed();
    let [a, b, c] = bed.hosts();
    c.apply_text(&sleeper("doomed", "['b', 'c']")).succeeds();
    let controller = c.start_controller(&[]);
    await_active(c, &["c"]);
    await_complete_archive(c);
    controller.end_with(Signal::KILL);

    a.power_off();
    assert_eq!(bed.await_run(1).node, "b");
    await_holder(c, "b");
    let since = c.status().lease.holders[0].holder_since.unwrap();
    for _ in 0..2 {
        b.tenure(&["delete", "doomed"]).succeeds();
        b.apply_text(&sleeper("doomed", "['b', 'c']")).succeeds();
    }

    let mut random = StdRng::seed_from_u64(1);
    for life in 0..12 {
        let (before, changes) = (archived(c).len(), change(c, 10 * life..10 * (life + 1)));
        let controller = c.start_controller(&[]);
        if life % 2 == 0 {
            wait_until("the controller is at work", || archived(c).len() > before);
        }
        sleep(Duration::from_millis(random.random_range(0..100)));
        controller.end_with(Signal::KILL);
        changes.join().unwrap();
        // A kill seldom lands inside a write, so this does what one that did would have.
        if life % 3 == 0 {
            let file = File::options().write(true).open(archive_file(c)).unwrap();
            file.set_len(file.metadata().unwrap().len() - random.random_range(1..600)).unwrap();
        }
    }

    let _two_on_one_directory = [c.start_controller(&[]), c.start_controller(&[])];
    await_complete_archive(c);
    let mut lines = archived(c);
    let lives = lines.iter().filter(|it| it["policy"] == "doomed").map(|it| it["groupId"].as_u64());
    assert_eq!(lives.collect::<BTreeSet<_>>().len(), 3);
    lines.retain(|it| it["policy"] == POLICY && it["action"] == "docker.availability.lease_failover");
    let [failover] = lines.try_into().unwrap();
    assert_eq!((&failover["details"]["takeoverAt"], &failover["details"]["toNodeId"]), (&json!(since), &json!("b")));
    bed.assert_never_two();
}

#[test]
fn the_archive_goes_on_through_a_recovery_and_tells_what_it_has_missed() {
    let bed = Bed::process_cluster(&["a", "b", "c"], &[]);
    let [a, b, c] = bed.hosts();
    wait_until("c has the CA's key", || c.logged().contains("now has the CA's key"));
    c.apply_text(&sleeper("carried", "['a', 'b', 'c']")).succeeds();
    let controller = c.start_controller(&[]);
    await_active(c, &["c"]);
    await_complete_archive(c);
    controller.end_with(Signal::KILL);

    [a, b].into_iter().for_each(Host::power_off);
    wait_until("the cluster is recovered", || c.tenure(&["recover", "--lost=a,b", "--they-are-off"]).code == Some(0));
    let controller = c.start_controller(&[]);
    await_complete_archive(c);
    let groups: BTreeSet<_> =
        archived(c).iter().filter(|it| it["policy"] == "carried").map(|it| it["groupId"].as_u64()).collect();
    assert_eq!(groups.len(), 2);
    controller.end_with(Signal::KILL);

    change(c, 0..AuditLog::KEPT as u64 + 5).join().unwrap();
    let _controller = c.start_controller(&[]);
    let last = get(c, "/v1/policies/busy")["lastEventId"].as_u64().unwrap();
    let busy = wait_for("the last event is archived", || {
        let busy: Vec<_> = archived(c).into_iter().filter(|it| it["policy"] == "busy").collect();
        busy.last().is_some_and(|it| it["id"] == last).then_some(busy)
    });
    let oldest = last + 1 - AuditLog::KEPT as u64;
    assert_eq!((&busy[0]["gap"], busy.len()), (&json!({ "after": 0, "before": oldest }), AuditLog::KEPT + 1));
    assert_says(&fs::read_to_string(c.dir().join("controller.log")).unwrap(), &["ERROR", "has a gap", "busy"]);
}

#[test]
fn a_second_controller_takes_over_and_the_active_ones_host_is_not_relied_on() {
    let bed = Bed::process_cluster(&["a", "b", "c", "d"], &[]);
    let [a, b, c, d] = bed.hosts();
    let margin = |name: &str| get(a, &format!("/v1/policies/{name}"))["lease"]["voterMargin"]["margin"].clone();
    let witness = |name: &str| {
        a.apply_text(&sleeper(name, "['a', 'b']")).succeeds();
        get(a, &format!("/v1/policies/{name}"))["lease"]["witness"]["nodeId"].clone()
    };
    let first = bed.host(witness("early").as_str().unwrap());
    let second = if first.name() == "c" { d } else { c };
    assert_eq!(margin("early"), 1);

    let _active = first.start_controller(&[]);
    await_active(a, &[first.name()]);
    let standby = start_remote(b, &[first, a, b], &[]);
    await_active(a, &[first.name(), "b"]);
    wait_until("a voter on the controller's host does not count", || margin("early") == 0);
    assert_eq!(
        (witness("early"), witness("late"), margin("late")),
        (json!(first.name()), json!(second.name()), json!(1))
    );
    await_complete_archive(first);

    first.power_off();
    await_active(a, &["b"]);
    a.tenure(&["stop", "late"]).succeeds();
    await_complete_archive(b);

    b.tenure(&["node", "upgrade"]).fails_saying(&["has no --upgrade-command"]);
    let lease_token = format!("Authorization: Bearer {}", token(a, "lease"));
    for (policy, status) in [("tenure-controller", 403), ("tenure%2Dcontroller", 403), ("default", 200)] {
        let (url, ca) = (format!("{}/v1/policies/{policy}/bus/messages", url(a)), a.dir().join("ca.pem"));
        let options = ["--cacert", ca.to_str().unwrap(), "-H", &lease_token, "--json", r#"{"body": "x"}"#, &url];
        assert_eq!(curl(a, &options).status, status, "{policy}");
    }
    assert!(standby.end_with(Signal::TERM).success());
    b.tenure(&["node", "upgrade"]).fails_saying(&["no controller is active"]);
}

#[test]
fn a_legacy_policy_fails_over_to_a_standby_only_with_a_controller_and_not_for_an_upgrade() {
    let (bed, first) = deployed();
    let [a, b, c] = bed.hosts();
    c.tenure(&["disable", POLICY]).succeeds();
    let controller = c.start_controller(&[]);
    await_active(c, &["c"]);
    let mut upgrading = upgrade_by_asking(&bed, c, &["a"], "a");
    a.end_agent_with(Signal::KILL);
    bed.assert_runs_on_for(&first, 2 * TTL);
    a.start_agent_again();
    fs::write(bed.shared_dir().join("done-a"), "").unwrap();
    assert!(upgrading.wait_patiently().unwrap().success());
    controller.end_with(Signal::TERM);

    a.power_off();
    sleep(2 * TTL);
    let policy = c.status();
    assert_eq!((bed.verdict().nodes(), policy.placements[1].state), (vec!["a"], PlacementState::Standby));
    assert_eq!(policy.lease.retained_holders[0].holder_node_id, "a");

    let _controllers = [b.start_controller(&[]), c.start_controller(&[])];
    let second = bed.await_run(1);
    assert!(second.node == "b" && second.token > first.token, "after {first} came {second}");
    await_complete_archive(c);
    bed.assert_runs_on_for(&second, Duration::from_secs(1));
    bed.assert_never_two();
}

/// Only the test can restart an agent, so this command asks it to, and waits for its word.
const ASKING: &str = r#"#!/bin/sh
cd "$(dirname "$0")" && echo "$TENURE_NODE $TENURE_NODE_HOST $TENURE_NODE_ADDRESS" >> "asked-$1" || exit
for _ in $(seq 1200); do [ -e "done-$1" ] && exit 0; sleep 0.1; done
exit 1
"#;

/// From the command line. Returns once the command for `first` runs.
fn upgrade_by_asking(bed: &Bed, host: &Host, nodes: &[&str], first: &str) -> Running {
    let mut command = host.command(built_program("tenure"));
    command
        .args(["node", "upgrade"])
        .args(nodes)
        .args(["--", "sh", "-c", ASKING])
        .arg(bed.shared_dir().join("upgrade"));
    let upgrading = host.launch("upgrade", &mut command);
    wait_until("the command runs", || bed.shared_dir().join(format!("asked-{first}")).exists());
    upgrading
}

fn latest_upgrade(asked: &Host) -> Upgrade {
    let read = || asked.tenure(&["node", "upgrade", "--status", "--json"]).stdout_if_ok();
    serde_json::from_str(&wait_for("the upgrade is shown", read)).unwrap()
}

fn phase(upgrade: &Upgrade, node: &str) -> (Phase, String) {
    let update = upgrade.nodes.iter().find(|it| it.node_id == node).unwrap();
    (update.update_phase, update.update_waiting_for.concat())
}

fn ready_policies(asked: &Host) -> Vec<Policy> {
    wait_for("every copy is ready", || {
        let list: PolicyList = serde_json::from_value(asked.api("policies")).ok()?;
        let is_ready = list.policies.iter().flat_map(|it| &it.lease.holders).all(|holder| holder.ready);
        (is_ready && list.unavailable.is_empty()).then_some(list.policies)
    })
}

fn names_in(dir: &Path, prefix: &str) -> BTreeSet<String> {
    let names = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter_map(|name| Some(name.strip_prefix(prefix)?.to_owned())).collect()
}

#[test]
fn an_upgrade_of_five_nodes_restarts_no_copy_and_costs_no_policy_its_majority() {
    let bed = Bed::new(&["a", "b", "c", "d", "e"]);
    let [_, b, c, _, _] = bed.hosts();
    let disk = b.mount_disk(&b.data_dir());
    if let Some(previous) = std::env::var_os("TENURE_PREVIOUS_BUILD") {
        bed.all_hosts().iter().for_each(|host| host.install(previous.as_ref()));
    }
    bed.form_cluster(&[PROCESSES]);
    bed.all_hosts().iter().for_each(|host| host.install(&built_program("tenure")));
    wait_until("all five vote in the catalog", || c.nodes().iter().all(|node| node.catalog_voter));
    let dir = bed.shared_dir();
    let (program, pids) = (dir.join("upgrade"), dir.join("pids"));
    fs::write(&program, ASKING).unwrap();
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    let candidates = [["a", "b", "c"], ["c", "b", "a"], ["d", "e", "c"], ["c", "e", "d"]];
    for (number, candidates) in (0..20).zip(candidates.iter().cycle()) {
        let command = json!(["sh", "-c", "echo $$ >> \"$0\"; exec sleep 999", pids]);
        let file = format!(
            "name = 'p{number}'\nlease_ttl = '10s'\ncandidates = {candidates:?}\n[process]\ncommand = {command}"
        );
        c.apply_text(&file).succeeds();
    }
    let copies = wait_for("all run", || fs::read_to_string(&pids).ok().filter(|it| it.lines().count() == 20));
    let options = ["--host-id=c", "--upgrade-command", program.to_str().unwrap()];
    let mut controller = c.start_controller(&options);
    await_active(c, &["c"]);
    let policies = ready_policies(c);
    c.tenure(&["node", "upgrade", "--no-wait"]).succeeds();

    let asked = || &names_in(dir, "asked-") - &names_in(dir, "done-");
    let finish = |node: &str| fs::write(dir.join(format!("done-{node}")), "").unwrap();
    let restart = |nodes: &[&str], witness: &Host, meanwhile: &dyn Fn()| {
        wait_until(&format!("exactly {nodes:?} are asked for"), || asked().iter().eq(nodes));
        nodes.iter().for_each(|node| assert!(bed.host(node).end_agent_with(Signal::TERM).success()));
        for policy in &policies {
            let left = policy.lease.voters.iter().filter(|voter| !asked().contains(*voter)).count();
            assert!(left > policy.lease.voters.len() / 2, "{} has lost its majority", policy.settings.name);
        }
        // Each group answers this only if a majority confirms its leader.
        assert_eq!(ready_policies(witness).len(), policies.len());
        meanwhile();
        nodes.iter().for_each(|node| bed.host(node).start_agent_again());
    };

    restart(&["b", "e"], c, &|| {});
    let stall = disk.stall();
    finish("b");
    sleep(Duration::from_secs(1));
    finish("e");
    // An agent of the previous release counts no starts, so a controller that takes over has only this to go by.
    let is_seen_down = || latest_upgrade(c).nodes.iter().any(|it| it.node_id == "d" && it.was_down);
    restart(&["d"], c, &|| wait_until("d is seen to be down", is_seen_down));
    let waiting = (Phase::WaitingForLeasePeers, "bd".to_owned());
    wait_until("a waits for its peer, and for the catalog's majority", || phase(&latest_upgrade(c), "a") == waiting);
    assert!(c.nodes().iter().any(|node| node.name == "b" && node.excluded.is_none()));
    assert_eq!(phase(&latest_upgrade(c), "b").0, Phase::Restarting, "it is online, and does not follow the logs");

    controller.signal(Signal::KILL);
    controller = c.start_controller(&options);
    finish("d");
    drop(stall);
    restart(&["a"], c, &|| {});
    finish("a");
    restart(&["c"], b, &|| {});
    finish("c");

    wait_until("the upgrade is over", || !latest_upgrade(b).is_running());
    assert_eq!(latest_upgrade(b).state, State::Succeeded);
    for host in bed.all_hosts() {
        let told = format!("{} {} {}\n", host.name(), host.ip(), host.api_address());
        assert_eq!(fs::read_to_string(dir.join(format!("asked-{}", host.name()))).unwrap(), told);
    }
    let holders = |policies: &[Policy]| policies.iter().map(|it| it.lease.holders.clone()).collect::<Vec<_>>();
    assert_eq!(holders(&ready_policies(b)), holders(&policies));
    assert_eq!(fs::read_to_string(&pids).unwrap(), copies);
    let is_alive = |pid| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.starts_with(b"sleep"));
    assert!(copies.lines().all(is_alive));
    drop(controller);
}

#[test]
fn a_command_that_fails_stops_the_upgrade_and_an_interrupt_does_too() {
    let bed = Bed::process_cluster(&["a", "b", "c"], &[]);
    let [a, _, c] = bed.hosts();
    a.apply_text(&sleeper("one", "['a', 'b', 'c']")).succeeds();
    ready_policies(a);
    let dir = bed.shared_dir();
    let ran = dir.join("ran $(x)");
    c.tenure(&["node", "upgrade", "--status"]).fails_saying(&["no upgrade"]);
    c.tenure(&["node", "upgrade", "x", "--", "true"]).fails_saying(&["no node named \"x\""]);
    c.tenure(&["node", "upgrade", "--", "sh", "-c", "echo $1 >> \"$0\"; exit 3", ran.to_str().unwrap()])
        .fails_saying(&["the command for b exited with code 3", "left: a b c"]);
    assert_eq!(fs::read_to_string(&ran).unwrap(), "b\n");

    let mut upgrading = upgrade_by_asking(&bed, c, &[], "b");
    a.tenure(&["node", "upgrade"]).fails_saying(&["another upgrade is running"]);
    upgrading.signal(Signal::INT);
    wait_until("the upgrade has stopped", || latest_upgrade(a).state == State::Failed);
    fs::write(dir.join("done-b"), "").unwrap();
    assert_eq!(upgrading.wait_patiently().unwrap().code(), Some(1));
    assert_eq!(["a", "b"].map(|node| phase(&latest_upgrade(a), node).0), [Phase::Pending, Phase::Restarting]);
}
