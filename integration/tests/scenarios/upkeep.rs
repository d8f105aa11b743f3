//! Planned work on a running cluster: upgrades, shutdowns, and changes of ttl and of voters.

use std::time::Duration;

use tenure_integration::bed::{Bed, PROCESSES, Signal, now, wait_until};
use tenure_lease::Span;
use tenure_lease::audit::{Action, EndReason};

use crate::expect::{self, SHORT_TTL};

#[test]
fn a_restart_grace_covers_three_leases_but_not_an_agent_that_stays_away() {
    let bed = Bed::process_cluster(&["a", "b", "c"], &["--restart-grace=18s"]);
    let [a, b, _] = bed.hosts();
    let old = bed.deploy(&bed.process_policy().ttl(SHORT_TTL).stubborn());

    assert!(a.end_agent_with(Signal::TERM).success());
    bed.assert_runs_on_for(&old, 3 * SHORT_TTL);
    a.start_agent_again();
    expect::undisturbed(&bed, &old);

    assert!(a.end_agent_with(Signal::TERM).success());
    bed.assert_runs_on_for(&old, 3 * SHORT_TTL);
    let new = expect::successor(&bed, &old, b);
    expect::one_takeover(&bed, Action::LeaseFailover, &old, &new);
    bed.assert_never_two();
}

#[test]
fn the_ttl_goes_up_and_down_under_a_running_copy() {
    // A lowered ttl takes effect only after one more lease of the old length.
    let long = Duration::from_secs(15);
    let bed = Bed::process_cluster(&["a", "b", "c"], &[]);
    let [a, b, c] = bed.hosts();
    let policy = bed.process_policy().stubborn();
    let old = bed.deploy(&policy.clone().ttl(SHORT_TTL));

    for ttl in [long, SHORT_TTL] {
        c.apply(&policy.clone().ttl(ttl));
        wait_until("the holder renews for the new ttl", || {
            let newest = c.raft_log().into_iter().rfind(|entry| entry.kind == "renew");
            newest.is_some_and(|entry| entry.text.ends_with(&format!("for {}", Span(ttl))))
        });
        bed.assert_runs_on_for(&old, SHORT_TTL * 3 / 2);
    }

    // The watchdog must have given up the long deadline, and the voters the long wait.
    a.signal_agent(Signal::STOP);
    let stopped = now();
    let new = expect::successor(&bed, &old, b);
    assert!(new.first.since(stopped) < long * 2 / 3, "{}", bed.verdict());
    expect::one_takeover(&bed, Action::LeaseFailover, &old, &new);
    bed.assert_never_two();
}

#[test]
fn a_host_that_shuts_down_hands_its_slot_off() {
    let bed = Bed::new(&["a", "b", "c"]);
    let [a, b, _] = bed.hosts();
    a.fake_shutdown();
    bed.form_cluster(&[PROCESSES]);
    let old = bed.deploy(&bed.process_policy());

    assert!(a.end_agent_with(Signal::TERM).success());
    a.power_off();

    let new = expect::successor(&bed, &old, b);
    let event = expect::one_takeover(&bed, Action::LeaseHandoff, &old, &new);
    assert_eq!(event.details.reason, Some(EndReason::HostShutdown));
    bed.assert_never_two();
}

#[test]
fn new_candidates_replace_the_voters_and_move_no_copy() {
    let bed = Bed::process_cluster(&["a", "b", "c", "d", "e"], &[]);
    let [a, b, c, d, _] = bed.hosts();
    let policy = bed.process_policy().ttl(SHORT_TTL);
    let old = bed.deploy(&policy);

    c.apply(&policy.candidates(&["a", "d", "e"]));
    a.await_status("the voters are replaced", |policy| policy.lease.voters == ["a", "d", "e"]);
    bed.await_settled(&old);
    b.power_off();
    c.power_off();
    expect::undisturbed(&bed, &old);

    // No voter of the first three is left, and the history is still whole.
    let history = a.events();
    a.power_off();
    let new = expect::successor(&bed, &old, d);
    expect::one_takeover(&bed, Action::LeaseFailover, &old, &new);
    assert_eq!(d.events()[..history.len()], history);
    bed.assert_never_two();
}
