use proptest::prelude::*;
use tenure_lease::audit::Action::*;
use tenure_lease::audit::{AuditLog, CursorTooOld, EndReason};
use tenure_lease::*;

use crate::fixture::*;

#[test]
fn tokens_start_above_those_of_deleted_policies() {
    assert_eq!(Log::of("abc").give('a'), Token(41));
}

#[test]
fn a_grant_fails_if_the_holder_renewed_first() {
    let mut log = Log::of("abc");
    let token = log.give('a');
    let grant = log.granting('b');
    log.renew('a', token, stamp(1, 2), false).unwrap();
    assert_eq!(log.apply(grant), Err(Rejection::Outdated));
    assert_eq!(log.holder(), Some("a"));
}

#[test]
fn a_renewal_fails_if_the_grant_came_first() {
    let mut log = Log::of("abc");
    let token = log.give('a');
    log.apply(log.granting('b')).unwrap();
    assert_eq!(log.renew('a', token, stamp(1, 2), false), Err(Rejection::NotHolder(token)));
}

#[test]
fn repeated_and_overtaken_renewals_do_not_restart_the_timer() {
    let mut log = Log::of("abc");
    let token = log.give('a');
    log.renew('a', token, stamp(2, 1), false).unwrap();
    let timed_from = log.slot().changed;
    assert!(log.renew('a', token, stamp(2, 1), false).is_ok());
    assert_eq!(log.renew('a', token, stamp(1, 99), false), Err(Rejection::Outdated));
    assert_eq!(log.slot().changed, timed_from);
}

#[test]
fn a_rebooted_node_cannot_claim_the_same_token_again() {
    let mut log = Log::of("abc");
    let token = log.give('a');
    assert_eq!(log.renew('a', token, stamp(2, 1), true), Err(Rejection::NotHolder(token)));
}

#[test]
fn a_node_cannot_renew_or_release_for_another() {
    let mut log = Log::of("abc");
    let token = log.give('a');
    assert_eq!(log.renew('b', token, stamp(1, 2), false), Err(Rejection::NotHolder(token)));
    log.release('b', token, EndReason::Rollout);
    assert_eq!(log.holder(), Some("a"));
}

#[test]
fn each_kind_of_move_has_its_event_and_an_unclaimed_grant_has_none() {
    let mut log = Log::of("abc");
    log.give('a');
    log.apply(log.granting('b')).unwrap();
    let token = log.give('c');
    log.release('c', token, EndReason::HostShutdown);
    let token = log.give('b');
    log.release('b', token, EndReason::LeaseExpired);
    log.give('b');
    assert_eq!(log.actions(), [LeaseGranted, LeaseFailover, LeaseHandoff, LeaseFenced, LeaseReacquired]);

    let failover = log.state.events().after(None).unwrap().find(|event| event.action == LeaseFailover).unwrap();
    let details = &failover.details;
    assert_eq!((details.from_node_id.as_deref(), details.to_node_id.as_deref()), (Some("a"), Some("c")));
    assert_eq!((details.token, details.reason), (Some(Token(43)), Some(EndReason::LeaseExpired)));
    assert!(details.noticed_at < details.takeover_at);
}

#[test]
fn a_late_release_is_one_fence_event_and_frees_nothing() {
    let mut log = Log::of("abc");
    let token = log.give('a');
    log.give('b');
    log.release('a', token, EndReason::HostFrozen);
    log.release('a', token, EndReason::HostFrozen);
    assert_eq!(log.holder(), Some("b"));
    assert_eq!(log.actions(), [LeaseGranted, LeaseFailover, LeaseFenced]);
}

#[test]
fn settings_change_once_and_a_late_repeat_undoes_nothing() {
    let mut log = Log::of("abc");
    let reorder = log.configuring("cba", "v1");
    assert_eq!(log.apply(reorder.clone()), Ok(Revision(2)));
    assert_eq!(log.apply(reorder.clone()), Ok(Revision(2)));
    assert_eq!(log.version(), Revision(1));
    assert_eq!(log.configure("cba", "v2"), Ok(Revision(3)));
    assert_eq!(log.apply(reorder), Err(Rejection::Outdated));
    assert_eq!(log.version(), Revision(3));
}

#[test]
fn a_deleted_policy_is_finished_only_when_its_lease_has_ended() {
    let mut log = Log::of("abc");
    let token = log.give('a');
    log.apply(Command::Delete { actor: "a test".into(), base: None }).unwrap();
    assert!(!log.state.is_finished());
    assert_eq!(log.apply(log.granting('b')), Err(Rejection::Deleting));
    assert_eq!(log.configure("abc", "v2"), Err(Rejection::Deleting));
    log.release('a', token, EndReason::LeaseClosed);
    assert!(log.state.is_finished());
}

#[test]
fn only_the_last_thousand_events_are_kept_and_an_older_cursor_is_told_so() {
    let mut log = Log::of("ab");
    for name in "ab".chars().cycle().take(AuditLog::KEPT + 9) {
        log.give(name);
    }
    let events = log.state.events();
    assert_eq!(events.after(None).unwrap().count(), AuditLog::KEPT);
    assert_eq!(events.after(Some(10)).unwrap().next().unwrap().id, 11);
    assert_eq!(events.after(Some(9)).err(), Some(CursorTooOld { cursor: 9, oldest: 11 }));
}

#[test]
fn an_arrival_is_remembered_by_its_whole_log_id() {
    let (mut arrivals, first) = (Arrivals::default(), EntryId { index: 7, term: 1, leader: NodeId(1) });
    let rewritten = EntryId { leader: NodeId(2), ..first };
    arrivals.note(first, at(100));
    arrivals.note(rewritten, at(900));
    arrivals.applied(7, [rewritten].into_iter(), at(950));
    assert_eq!(arrivals.of(rewritten, at(1000)), at(900));
    assert_eq!(arrivals.of(first, at(1000)), at(1000), "an entry that is not remembered has only just arrived");
}

proptest! {
    #![proptest_config(seeded())]

    /// Each step is a new command or, as after a retry, any earlier one again.
    #[test]
    fn repeats_never_revive_a_token_or_double_an_event(steps in prop::collection::vec((0..5, 0..3_usize, any::<prop::sample::Index>()), 1..80)) {
        let (mut log, mut sent, mut ended) = (Log::of("abc"), Vec::<Command>::new(), Vec::new());
        for (sequence, (kind, who, earlier)) in (1..).zip(steps) {
            let (name, token) = (['a', 'b', 'c'][who], log.state.last_token());
            let renewal = Renewal { slot: SLOT, token, stamp: stamp(1, sequence), ttl: T, claims: Some(Revision(1)), unfenced: false, retains: false };
            let command = match kind {
                0 => log.granting(name),
                1 => Command::Renew { node: node(name), renewal },
                2 => releasing(name, SLOT, token, EndReason::Unhealthy),
                _ if sent.is_empty() => continue,
                _ => earlier.get(&sent).clone(),
            };
            sent.push(command.clone());
            _ = log.apply(command);
            prop_assert!(log.state.last_token() >= token);
            prop_assert!(ended.iter().all(|&token| log.state.has_ended(token)));
            ended.extend(Some(token).filter(|&token| log.state.has_ended(token)));
        }
        let takeovers: Vec<_> = log.state.events().after(None).unwrap().filter(|event| event.details.takeover_id.is_some()).collect();
        prop_assert!(takeovers.is_sorted_by(|a, b| a.details.token < b.details.token));
    }
}
