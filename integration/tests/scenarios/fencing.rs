//! The holder lives on but cannot keep its lease. Its copy must be gone before the next one starts.

use tenure_integration::bed::{Bed, Host, Signal, built_program};
use tenure_integration::judge::Run;
use tenure_lease::audit::Action;

use crate::expect::{self, A_LEASE_AND_MORE};

#[test]
fn a_holder_that_is_cut_off_stops_first_and_healing_moves_nothing() {
    let bed = Bed::cluster(&[]);
    let [a, b, _] = bed.hosts();
    let old = bed.deploy(&bed.container_policy());

    bed.isolate(a);
    let new = expect::successor(&bed, &old, b);
    bed.assert_never_two();

    bed.heal();
    bed.await_settled(&new);
    bed.assert_runs_on_for(&new, A_LEASE_AND_MORE);
    expect::one_takeover(&bed, Action::LeaseFailover, &old, &new);
    bed.assert_never_two();
}

/// Leaves only `a`'s watchdog to stop a copy that ignores SIGTERM. Returns that copy and its successor.
fn hang_the_holders_agent_and_dockerd(bed: &Bed) -> (Run, Run) {
    let [a, b, _] = bed.hosts();
    let old = bed.deploy(&bed.container_policy().stubborn());
    a.dockerd().signal(Signal::STOP);
    a.signal_agent(Signal::STOP);
    let new = expect::successor(bed, &old, b);
    (old, new)
}

#[test]
fn the_watchdog_kills_a_stubborn_container_while_agent_and_dockerd_hang() {
    let bed = Bed::cluster(&[]);
    let [a, _, _] = bed.hosts();

    let (old, new) = hang_the_holders_agent_and_dockerd(&bed);
    bed.assert_never_two();

    a.dockerd().signal(Signal::CONT);
    a.signal_agent(Signal::CONT);
    bed.await_settled(&new);
    bed.assert_runs_on_for(&new, A_LEASE_AND_MORE);
    expect::one_takeover(&bed, Action::LeaseFailover, &old, &new);
    bed.assert_never_two();
}

/// Shows that the scenario above can fail, and that it is the watchdog that passes it.
#[test]
fn without_the_watchdogs_kill_the_judge_sees_two_copies() {
    let bed = Bed::with_dockerds(&["a", "b", "c"]);
    bed.form_cluster_with(|host| {
        host.plant_watchdog(&built_program("watchdog-without-kill"));
        host.start_agent(&[]);
    });

    let (_, new) = hang_the_holders_agent_and_dockerd(&bed);
    bed.assert_runs_on_for(&new, A_LEASE_AND_MORE);

    let verdict = bed.verdict();
    assert!(verdict.overlap().is_some_and(|overlap| overlap > A_LEASE_AND_MORE / 2), "{verdict}");
}

#[test]
fn the_watchdog_kills_a_stubborn_process_tree_while_the_agent_hangs() {
    let bed = Bed::new(&["a", "b", "c"]);
    bed.form_cluster(&["--runtime=process"]);
    let [a, b, _] = bed.hosts();
    let old = bed.deploy(&bed.process_policy().stubborn());

    a.signal_agent(Signal::STOP);

    expect::successor(&bed, &old, b);
    bed.assert_never_two();
}

fn a_start_is_stuck_until_the_slot_has_moved(take_the_slot_from: impl Fn(&Bed, &Host)) {
    let bed = Bed::with_dockerds(&["a", "b", "c"]);
    let [a, b, _] = bed.hosts();
    let trap = a.dockerd().trap_next_start();
    bed.form_cluster(&[]);
    b.apply(&bed.container_policy().stubborn());
    trap.await_stuck();

    take_the_slot_from(&bed, a);
    let run = bed.await_run(0);
    trap.release();

    bed.assert_runs_on_for(&run, A_LEASE_AND_MORE);
    assert_eq!(bed.verdict().nodes(), ["b"]);
    bed.assert_never_two();
}

#[test]
fn a_late_start_never_runs_on_a_host_that_was_cut_off() {
    a_start_is_stuck_until_the_slot_has_moved(Bed::isolate);
}

#[test]
fn a_late_start_never_runs_on_a_host_whose_agent_hangs() {
    a_start_is_stuck_until_the_slot_has_moved(|_, holder| holder.signal_agent(Signal::STOP));
}

#[test]
fn a_holder_that_lost_the_majority_stops_and_reacquires_when_it_is_back() {
    let bed = Bed::cluster(&[]);
    let [a, b, c] = bed.hosts();
    let old = bed.deploy(&bed.container_policy());

    // With b gone for good, no majority can form without a.
    b.power_off();
    bed.isolate(c);
    bed.await_silence();
    bed.heal();

    let new = expect::successor(&bed, &old, a);
    expect::one_takeover(&bed, Action::LeaseReacquired, &old, &new);
    bed.assert_never_two();
}
