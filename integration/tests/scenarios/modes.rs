//! Leaving lease mode and coming back, with nodes that are cut off or outdated.

use std::assert_matches;
use std::time::Duration;

use rustix::process::Signal;
use tenure_client::types::{ExcludedNode, Mode, PlacementState};
use tenure_integration::bed::{Bed, Host, POLICY, PROCESSES, PolicyFile, Running, now, wait_until};
use tenure_lease::Exclusion;
use tenure_lease::audit::{Action, EndReason};
use tenure_lease::controller::{self, ACTIVE};

use crate::expect::{self, SHORT_TTL};
use crate::traffic::{assert_none_failed, steady_clients};

const OUTDATED: &str = "--withhold-capability=availability_lease_v2";
const RELAY: &str = "--relay";

fn policy(bed: &Bed) -> PolicyFile {
    bed.process_policy().ttl(SHORT_TTL).with("settle", "2s")
}

fn active_controller(host: &Host) -> Running {
    let controller = host.start_controller(&[]);
    let holder = || host.tenure(&["lease", "show", ACTIVE, "--policy", controller::POLICY, "--json"]).stdout;
    wait_until("the controller is active", || holder().contains("\"token\""));
    controller
}

fn restart_with(host: &Host, arguments: &[&str]) {
    host.end_agent_with(Signal::TERM);
    host.start_agent(arguments);
}

#[test]
fn a_holder_that_is_cut_off_while_closing_fences() {
    let bed = Bed::process_cluster(&["a", "b", "c"], &[]);
    let [a, b, c] = bed.hosts();
    let old = bed.deploy(&policy(&bed).ttl(2 * SHORT_TTL).stubborn());
    bed.isolate(a);
    wait_until("another node leads", || c.leader().is_some_and(|leader| leader != "a"));
    c.tenure(&["disable", POLICY, "--no-wait"]).succeeds();
    let lease = c.status().lease;
    assert_eq!((lease.mode, &*lease.retained_holders[0].holder_node_id), (Mode::Closing, "a"));
    assert!(!lease.retained_holders[0].confirmed);

    expect::successor(&bed, &old, b);
    let retained = &expect::mode(c, Mode::Legacy).lease.retained_holders[0];
    assert_eq!((&*retained.holder_node_id, retained.confirmed), ("b", true));
    bed.assert_never_two();
}

#[test]
fn a_retained_holder_that_is_cut_off_while_enabling_keeps_its_slot_until_its_host_is_said_to_be_off() {
    let bed = Bed::process_cluster(&["a", "b", "c"], &[]);
    let [a, b, c] = bed.hosts();
    let old = bed.deploy(&policy(&bed));
    let _controller = active_controller(c);
    c.tenure(&["disable", POLICY]).succeeds();
    // With its watchdog stopped it cannot be guarded, which holds the policy in bootstrapping for the cut.
    a.signal_watchdog(Signal::STOP);
    bed.assert_runs_on_for(&old, SHORT_TTL);
    c.tenure(&["enable", POLICY, "--no-wait"]).succeeds();
    expect::mode(c, Mode::Bootstrapping);
    c.tenure(&["node", "down", "a"]).fails_saying(&["node a is online"]);
    bed.isolate(a);
    a.signal_watchdog(Signal::CONT);

    bed.assert_runs_on_for(&old, 3 * SHORT_TTL);
    let lease = expect::reason(c, "holders_unguarded", "tenure node down").lease;
    assert_eq!((lease.mode, &*lease.retained_holders[0].holder_node_id), (Mode::Bootstrapping, "a"));
    c.apply(&policy(&bed).candidates(&["b", "c"]));
    c.tenure(&["node", "remove", "a"]).fails_saying(&["with no deadline"]);

    a.power_off();
    assert!(c.tenure(&["node", "down", "a", "--note=unplugged"]).succeeds().contains(POLICY));
    let new = expect::successor(&bed, &old, b);
    expect::mode(c, Mode::Lease);
    let event = expect::one_takeover(&bed, Action::LeaseFailover, &old, &new);
    assert_eq!(event.details.reason, Some(EndReason::NodeDown));
    bed.assert_never_two();
}

#[test]
fn a_legacy_policy_serves_moves_when_asked_and_comes_back_after_a_reboot() {
    let bed = Bed::process_cluster(&["a", "b", "c"], &[]);
    let [a, b, c] = bed.hosts();
    let first = bed.deploy(&policy(&bed).with("settle", "1h").serving().behind(&["c"]));
    c.await_holders(&["a"]);
    let clients = steady_clients(c);
    c.tenure(&["disable", POLICY, "--remove-standbys"]).succeeds();
    c.await_status("none stands by", |it| it.placements[1..].iter().all(|it| it.state == PlacementState::Idle));
    bed.assert_runs_on_for(&first, SHORT_TTL);
    assert!(c.tenure(&["handoff", POLICY, "--to=b"]).succeeds().contains("retained by b"));
    let second = expect::successor(&bed, &first, b);
    clients.await_answer_from("b");
    assert_none_failed(&clients.finish());

    b.power_off();
    bed.await_silence();
    let silent_until = now() + 2 * SHORT_TTL;
    wait_until("a lease would have run out", || now() > silent_until);
    assert_eq!(bed.verdict().nodes(), ["a", "b"]);
    b.boot();
    expect::successor(&bed, &second, b);
    c.await_holders(&["b"]);

    c.tenure(&["enable", POLICY, "--no-wait"]).succeeds();
    let status = expect::reason(a, "participants_settling", "for 1h with no restart");
    assert_eq!(
        (status.lease.mode, status.lease.reason.unwrap().node_ids),
        (Mode::Legacy, ["a", "b", "c"].map(String::from).into())
    );
    c.tenure(&["delete", POLICY]).succeeds();
    bed.await_silence();
    bed.assert_never_two();
}

#[test]
fn an_outdated_candidate_changes_no_mode_and_an_outdated_relay_does_only_with_a_fallback() {
    let bed = Bed::new(&["a", "b", "c", "relay"]);
    bed.form_cluster_with(|host| host.start_agent(&[if host.name() == "relay" { RELAY } else { PROCESSES }]));
    let [a, b, c, relay] = bed.hosts();
    let wait = Duration::from_secs(4);
    let falling_back = policy(&bed).with("fallback", "backend").with("fallback_after", "4s");
    let run = bed.deploy(&falling_back);

    restart_with(b, &[PROCESSES, OUTDATED]);
    let excluded = [ExcludedNode { node_id: "b".into(), reason: Exclusion::DaemonOutdated }];
    c.await_status("b is excluded", |it| it.lease.excluded_nodes == excluded);
    let capabilities: Vec<_> = c.nodes().into_iter().map(|node| node.capabilities.len()).collect();
    assert_eq!(capabilities, [1, 0, 1, 1]);
    c.tenure(&["handoff", POLICY, "--to=b"]).fails_saying(&["daemon_outdated"]);
    bed.assert_runs_on_for(&run, wait + SHORT_TTL / 2);
    assert_matches!(c.status().lease, lease if lease.mode == Mode::Lease && lease.reason.is_none());
    restart_with(b, &[PROCESSES]);

    restart_with(relay, &[RELAY, OUTDATED]);
    let reason = expect::mode(c, Mode::Legacy).lease.reason.unwrap();
    assert_eq!((&*reason.code, &reason.relay_ids[..]), ("relays_not_capable", &["relay".to_owned()][..]));
    let closing = c.events().into_iter().find(|event| event.details.mode == Some(Mode::Closing)).unwrap();
    assert!(closing.at.duration_since(reason.since).unsigned_abs() >= wait * 9 / 10, "{closing:?} after {reason:?}");
    restart_with(relay, &[RELAY]);
    assert_eq!(expect::mode(c, Mode::Lease).lease.reason, None);

    c.apply(&policy(&bed));
    let _controller = active_controller(c);
    restart_with(relay, &[RELAY, OUTDATED]);
    expect::reason(c, "relays_not_capable", "upgrade the relay");
    bed.assert_runs_on_for(&run, wait + SHORT_TTL / 2);
    assert_eq!((c.status().lease.mode, bed.verdict().nodes()), (Mode::Lease, vec!["a"]));
    bed.isolate(a);
    let new = expect::successor(&bed, &run, b);
    assert_eq!(
        expect::one_takeover(&bed, Action::LeaseFailover, &run, &new).details.reason,
        Some(EndReason::LeaseExpired)
    );
    bed.assert_never_two();
}

#[test]
fn an_outdated_holder_can_be_drained() {
    let bed = Bed::process_cluster(&["a", "b", "c"], &[]);
    let [a, b, c] = bed.hosts();
    let old = bed.deploy(&policy(&bed));
    restart_with(a, &[PROCESSES, OUTDATED]);

    c.tenure(&["node", "drain", "a"]).succeeds();

    expect::successor(&bed, &old, b);
    assert_eq!(expect::reasons(c), [EndReason::Drain]);
}
