use std::assert_matches;

use tenure_lease::audit::EndReason;
use tenure_lease::succession::{Duty, Situation};
use tenure_lease::*;

use crate::fixture::*;

fn consider<R>(log: &Log, offline: &str, decide: impl FnOnce(Situation) -> R) -> R {
    let is_offline = |id| offline.chars().any(|name| node(name).id == id);
    let standing = |id| if is_offline(id) { Err(Exclusion::Offline) } else { Ok(Incarnation(1)) };
    decide(Situation {
        state: &log.state,
        config: log.state.config().unwrap(),
        standing: &standing,
        is_stalled: &|_| false,
        is_also_draining: &|_| false,
    })
}

/// A node's name, "nobody" for freeing the slot, or "wait".
fn next(log: &Log, offline: &str) -> String {
    match consider(log, offline, |situation| situation.pass_on(SLOT, log.slot())) {
        Some(Command::Grant { to, .. }) => to.name,
        Some(_) => "nobody".into(),
        None => "wait".into(),
    }
}

fn duties(log: &Log, names: &str, offline: &str) -> Vec<Duty> {
    names.chars().map(|name| consider(log, offline, |situation| situation.duty(node(name).id))).collect()
}

#[test]
fn a_new_policy_waits_for_its_first_live_candidate_and_a_takeover_does_not() {
    let mut log = Log::default();
    log.configure("abc", "v1").unwrap();
    log.prepared('c');
    assert_eq!([next(&log, ""), next(&log, "ab")], ["wait", "c"]);
    log.prepared('a');
    log.give('a');
    assert_eq!(next(&log, "a"), "c");
}

#[test]
fn an_expired_slot_goes_to_its_holder_if_that_is_back_and_else_down_the_order() {
    let mut log = Log::of("abc");
    log.give('b');
    assert_eq!([next(&log, ""), next(&log, "b"), next(&log, "ab"), next(&log, "abc")], ["b", "a", "c", "nobody"]);
}

#[test]
fn nodes_that_leave_grants_unclaimed_go_to_the_back_in_turn() {
    let mut log = Log::of("abc");
    let offered = (0..5).map(|_| {
        let name = next(&log, "").remove(0);
        log.apply(log.granting(name)).unwrap();
        name
    });
    assert_eq!(offered.collect::<String>(), "abcab");
}

#[test]
fn a_failing_workload_is_tried_on_every_candidate() {
    let mut log = Log::of("abcde");
    let tried = (0..7).map(|_| {
        let name = next(&log, "").remove(0);
        let token = log.give(name);
        let failure = Failure { at: WallTime::UNIX_EPOCH, token, version: log.version(), exit: Exit::default() };
        let preparation = Preparation::Prepared(log.version());
        log.report(name, Condition { preparation, failure: Some(failure), ..Condition::default() });
        log.release(name, token, EndReason::Unhealthy);
        name
    });
    assert_eq!(tried.collect::<String>(), "abcdeab");
}

#[test]
fn a_report_from_before_a_restart_does_not_count() {
    let mut log = Log::of("ab");
    log.give('a');
    let restarted = |_| Ok(Incarnation(2));
    let situation = Situation {
        state: &log.state,
        config: log.state.config().unwrap(),
        standing: &restarted,
        is_stalled: &|_| false,
        is_also_draining: &|_| false,
    };
    assert_matches!(situation.pass_on(SLOT, log.slot()), Some(Command::Expire { .. }));
}

#[test]
fn two_standbys_are_kept_and_another_steps_in_for_one_that_is_offline() {
    use Duty::{Discard, Prepare};
    let mut log = Log::of("abcde");
    log.give('b');
    assert_eq!(duties(&log, "abcdez", ""), [Prepare, Prepare, Prepare, Discard, Discard, Discard]);
    assert_eq!(duties(&log, "de", "a"), [Prepare, Discard]);
}
