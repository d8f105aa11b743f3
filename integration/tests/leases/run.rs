//! Three hosts run the same `tenure run` line, and one command runs.

use std::time::Duration;

use tenure_integration::bed::{Bed, Host, KEY, Outcome, Running, Signal, built_program, wait_until};
use tenure_integration::judge::Run;

const TTL: Duration = Duration::from_secs(3);
const STUBBORN: [&str; 2] = ["--ignore-sigterm", "--detach-child"];
const LOST: Option<i32> = Some(124);

fn cluster() -> Bed {
    Bed::lease_cluster(&["a", "b", "c"], "3s")
}

/// The leader, and then the others.
fn by_role(bed: &Bed) -> [&Host; 3] {
    let leader = bed.lease_leader(bed.host("a"));
    let mut hosts = bed.hosts::<3>().each_ref();
    hosts.sort_by_key(|host| host.name() != leader.name());
    hosts
}

#[track_caller]
fn next_runs_on(bed: &Bed, index: usize, host: &Host) -> Run {
    let run = bed.await_run(index);
    assert_eq!(run.node, host.name(), "the first in line should be next");
    run
}

#[test]
fn one_command_runs_through_deaths_and_partitions() {
    let bed = cluster();
    let [leader, second, third] = by_role(&bed);
    let [_dead, mut cut_off, _third]: [Running; 3] = [leader, second, third].map(|host| bed.contend(host, &STUBBORN));
    next_runs_on(&bed, 0, leader);

    leader.power_off();
    next_runs_on(&bed, 1, second);
    leader.power_on();
    leader.start_agent_again();
    let _first = bed.contend(leader, &STUBBORN);

    bed.isolate(second);
    let run = next_runs_on(&bed, 2, third);
    assert_eq!(cut_off.wait_patiently().unwrap().code(), LOST);
    bed.heal();

    bed.cut(third, leader);
    bed.assert_runs_on_for(&run, 2 * TTL);
    bed.assert_never_two();
}

#[test]
fn a_command_outlives_the_leader_and_a_restart_of_its_own_agent() {
    let bed = Bed::lease_cluster(&["a", "b", "c"], "5s");
    let [leader, holder, waiter] = by_role(&bed);
    let _wrappers = [holder, waiter].map(|host| bed.contend(host, &[]));
    let run = next_runs_on(&bed, 0, holder);

    holder.end_agent_with(Signal::TERM);
    holder.start_agent_again();
    bed.assert_runs_on_for(&run, TTL);
    leader.power_off();
    bed.assert_runs_on_for(&run, 2 * TTL);
    assert_eq!(waiter.line(KEY).len(), 2);
}

#[test]
fn a_wrapper_that_is_killed_or_stopped_leaves_nothing_running_past_its_lease() {
    let bed = cluster();
    let [a, b, c] = bed.hosts();
    let [killed, mut stopped, _last] = [a, b, c].map(|host| bed.contend(host, &STUBBORN));

    // With the agent stopped as well, the watchdog is on its own.
    next_runs_on(&bed, 0, a);
    a.signal_agent(Signal::STOP);
    killed.end_with(Signal::KILL);
    next_runs_on(&bed, 1, b);
    a.signal_agent(Signal::CONT);

    // And here the agent is.
    b.signal_watchdog(Signal::STOP);
    stopped.signal(Signal::STOP);
    next_runs_on(&bed, 2, c);
    bed.assert_never_two();

    stopped.signal(Signal::CONT);
    b.signal_watchdog(Signal::CONT);
    assert_eq!(stopped.wait_patiently().unwrap().code(), LOST);
    [a, b].into_iter().for_each(crate::wrapper::await_tidy);
}

#[test]
fn a_broken_lease_stops_its_command_before_the_next_starts() {
    let bed = cluster();
    let [a, b, c] = bed.hosts();
    let [mut broken, _next] = [a, b].map(|host| bed.contend(host, &STUBBORN));
    let old = next_runs_on(&bed, 0, a);
    let is_current = || c.api(&format!("policies/default/tokens/{}", old.token.unwrap()))["current"].clone();
    assert_eq!(is_current(), true);

    c.tenure(&["lease", "break", KEY]).succeeds();

    assert_eq!(is_current(), false);
    next_runs_on(&bed, 1, b);
    assert_eq!(broken.wait_patiently().unwrap().code(), LOST);
    let events = c.tenure(&["events", "default"]).succeeds();
    assert!(events.contains("lease_broken") && events.contains("uid 0 on c"), "{events}");
    bed.assert_never_two();
}

#[test]
fn a_command_under_a_lease_cannot_leave_it_for_another() {
    let bed = cluster();
    let (a, tenure) = (bed.host("a"), built_program("tenure"));
    let nested = Outcome::of(a.run_under(&["outer"]).arg(tenure).args(["run", "inner", "--", "echo", "ran"]));
    assert_eq!((nested.code, nested.stdout.as_str()), (Some(125), ""));
    nested.fails_saying(&["already runs under a lease"]);
}

#[test]
fn a_host_whose_watchdog_is_silent_uses_no_window_up() {
    let bed = cluster();
    let [a, b, _] = bed.hosts();
    a.signal_watchdog(Signal::STOP);
    wait_until("it counts as silent", || a.tenure(&["doctor"]).stdout.contains("watchdog: it is silent"));
    let [on_a, on_b] = [a, b].map(|host| Outcome::of(host.run_under(&[KEY, "--once-per=366d"]).args(["echo", "ran"])));
    on_a.fails_saying(&["watchdog is silent"]);
    assert_eq!(on_b.succeeds(), "ran\n");
}

/// The hosts share their clocks, so the test writes down what the agent would on hearing a peer after a pause.
#[test]
fn after_a_pause_of_its_vm_a_command_runs_on_only_if_it_can_renew_at_once() {
    let bed = Bed::lease_cluster(&["a", "b", "c"], "20s");
    let [a, _, _] = bed.hosts();
    let mut wrapper = bed.contend(a, &STUBBORN);
    let run = bed.await_run(0);
    let has_lost_in_all = |minutes: u64| {
        let script = r#"cd /run/tenure/placements/* && printf %s "$0" >draft && mv draft frozen"#;
        let nanos = Duration::from_mins(minutes).as_nanos().to_string();
        Outcome::of(a.command("sh").args(["-c", script, &nanos])).succeeds();
    };

    has_lost_in_all(1);
    bed.assert_runs_on_for(&run, TTL);
    bed.isolate(a);
    has_lost_in_all(2);

    assert_eq!(wrapper.wait_patiently().unwrap().code(), LOST);
    assert!(std::fs::read_to_string(a.dir().join("run.log")).unwrap().contains("host_frozen"));
}
