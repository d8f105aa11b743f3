//! Faults that must not cost a healthy copy its life.

use tenure_integration::bed::{Bed, LEADER_STAYS, Signal};

use crate::expect::{self, A_LEASE_AND_MORE};

#[test]
fn each_other_voter_dies_in_turn() {
    let bed = Bed::cluster(&[]);
    let [_, b, c] = bed.hosts();
    let run = bed.deploy(&bed.container_policy());

    for voter in [b, c] {
        voter.power_off();
        expect::undisturbed(&bed, &run);
        voter.boot();
        bed.await_settled(&run);
    }

    bed.assert_never_two();
}

#[test]
fn the_voter_that_leads_the_group_dies() {
    let bed = Bed::cluster(&[LEADER_STAYS]);
    let run = bed.deploy(&bed.container_policy());

    bed.lead_from_elsewhere(&run).power_off();

    expect::undisturbed(&bed, &run);
    bed.assert_never_two();
}

#[test]
fn the_holders_agent_is_stopped_for_longer_than_a_lease_as_in_an_upgrade() {
    let bed = Bed::cluster(&[]);
    let [a, _, _] = bed.hosts();
    let run = bed.deploy(&bed.container_policy());

    assert!(a.end_agent_with(Signal::TERM).success());
    bed.assert_runs_on_for(&run, A_LEASE_AND_MORE);
    a.start_agent_again();
    expect::undisturbed(&bed, &run);

    // The new agent is in charge of the copy that it found: it stops it when the lease is lost.
    bed.isolate(a);
    expect::successor(&bed, &run, bed.host("b"));
    bed.assert_never_two();
}

#[test]
fn the_holders_agent_is_killed_and_restarted_at_once() {
    let bed = Bed::cluster(&[]);
    let [a, _, _] = bed.hosts();
    let run = bed.deploy(&bed.container_policy());

    a.end_agent_with(Signal::KILL);
    a.start_agent_again();

    expect::undisturbed(&bed, &run);
    bed.assert_never_two();
}

#[test]
fn the_holders_watchdog_is_killed_and_its_successor_enforces() {
    let bed = Bed::cluster(&[]);
    let [a, b, _] = bed.hosts();
    let run = bed.deploy(&bed.container_policy().stubborn());

    a.signal_watchdog(Signal::KILL);
    expect::undisturbed(&bed, &run);

    a.signal_agent(Signal::STOP);
    expect::successor(&bed, &run, b);
    bed.assert_never_two();
}
