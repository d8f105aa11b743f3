//! A host, an agent or a watchdog stands still for a while, and then goes on as if no time had passed.

use std::thread::sleep;
use std::time::Duration;

use tenure_integration::bed::{Bed, Host, Signal, now, wait_for, wait_until};
use tenure_lease::audit::{Action, EndReason};
use tenure_lease::{Exclusion, Timing};

use crate::expect::{self, SHORT_TTL};

#[test]
fn a_holder_frozen_for_a_moment_keeps_its_slot() {
    let bed = Bed::process_cluster(&["a", "b", "c"], &[]);
    let [a, _, _] = bed.hosts();
    let run = bed.deploy(&bed.process_policy());

    a.freeze();
    sleep(Duration::from_millis(1500));
    a.thaw();

    expect::undisturbed(&bed, &run);
    bed.assert_never_two();
}

/// Nothing can stop a frozen host from running once it thaws, so this is the one scenario that allows two copies.
#[test]
fn a_holder_frozen_for_two_leases_is_replaced_and_its_copy_dies_on_thaw() {
    let bed = Bed::cluster(&[]);
    let [a, b, _] = bed.hosts();
    let old = bed.deploy(&bed.container_policy().stubborn());

    a.freeze();
    let new = expect::successor(&bed, &old, b);
    bed.assert_runs_on_for(&new, Timing::DEFAULT.ttl());
    bed.assert_never_two();
    // With no peer to tell it, the deadline alone must do.
    bed.isolate(a);
    a.thaw();
    let thawed = now();

    bed.assert_runs_on_for(&new, Duration::from_secs(2));
    let outlived_by = bed.await_run(0).last.since(thawed);
    assert!(outlived_by < Timing::DEFAULT.fence_grace(), "the old copy ran for {outlived_by:?} after the thaw");
    bed.heal();
    bed.await_settled(&new);
    expect::one_takeover(&bed, Action::LeaseFailover, &old, &new);
    assert_eq!(bed.verdict().nodes(), ["a", "b"]);
}

#[test]
fn a_watchdog_stopped_for_8_s_costs_nothing_and_for_12_s_the_slot() {
    let bed = Bed::process_cluster(&["a", "b", "c"], &[]);
    let [a, b, c] = bed.hosts();
    let old = bed.deploy(&bed.process_policy().ttl(SHORT_TTL).stubborn());

    a.signal_watchdog(Signal::STOP);
    sleep(Duration::from_secs(8));
    a.signal_watchdog(Signal::CONT);
    expect::undisturbed(&bed, &old);

    a.signal_watchdog(Signal::STOP);
    let stopped = now();
    let new = expect::successor(&bed, &old, b);
    assert!(bed.await_run(0).last.since(stopped) < Duration::from_secs(12), "{}", bed.verdict());
    let event = expect::one_takeover(&bed, Action::LeaseFailover, &old, &new);
    assert_eq!(event.details.reason, Some(EndReason::WatchdogLost));
    assert!(c.events().iter().any(|event| event.action == Action::LeaseFenced && event.details.token == old.token));
    assert!(c.raft_log().iter().any(|entry| entry.kind == "release" && entry.token == old.token));
    c.await_status("a is excluded", |policy| {
        policy.lease.excluded_nodes.iter().any(|it| it.node_id == "a" && it.reason == Exclusion::WatchdogMissing)
    });

    a.signal_watchdog(Signal::CONT);
    bed.await_settled(&new);
    bed.assert_runs_on_for(&new, SHORT_TTL);
    bed.assert_never_two();
}

/// The agents take turns, so that each message waits in a socket until its reader is let run.
#[test]
fn a_node_that_hears_of_its_lease_only_after_it_has_run_out_starts_nothing() {
    // All the turns must fit into the tenth of this for which a grant waits to be claimed.
    let ttl = Duration::from_secs(20);
    let bed = Bed::process_cluster(&["a", "b", "c"], &[]);
    let [a, b, c] = bed.hosts();
    // The old copy is held up by its disk, so that the slot comes free at a moment of this test's choosing.
    let volume = bed.shared_dir().join("volume");
    let disk = a.mount_disk(&volume);
    let stall = disk.stall();
    let policy = bed.process_policy().ttl(ttl).stop_grace(Duration::from_secs(1)).writing_in(&volume);
    let old = bed.deploy(&policy);
    bed.await_holder_leading(a);

    a.apply(&policy.candidates(&["b", "c"]));
    wait_until("the old copy is killed", || a.logged().contains("is still there"));

    b.signal_agent(Signal::STOP);
    drop(stall);
    wait_until("the slot is granted to b", || a.logged().contains("granted to b"));
    let take_turn = |waiting: &Host, running: &Host| {
        waiting.signal_agent(Signal::STOP);
        running.signal_agent(Signal::CONT);
        sleep(Duration::from_millis(120));
    };
    let claim = wait_for("b's claim is accepted", || {
        assert_eq!(bed.verdict().nodes(), ["a"], "b did not get its claim in, or heard the reply in time");
        take_turn(a, b);
        take_turn(b, a);
        a.events().into_iter().find(|event| event.details.to_node_id.as_deref() == Some("b"))
    });
    // The acceptance is now waiting in b's socket, and nothing will follow it.
    bed.isolate(b);

    let new = expect::successor(&bed, &old, c);
    assert!(new.token > claim.details.token);
    b.signal_agent(Signal::CONT);
    bed.assert_runs_on_for(&new, Duration::from_secs(3));
    bed.heal();
    bed.await_settled(&new);
    assert_eq!(bed.verdict().nodes(), ["a", "c"]);
    bed.assert_never_two();
}
