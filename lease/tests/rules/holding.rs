use std::time::Duration;

use proptest::prelude::*;
use tenure_lease::audit::EndReason;
use tenure_lease::*;

use crate::fixture::*;

fn claiming() -> Holding {
    Holding::claim(SLOT, Token(1), Revision(1), Timing::new(T))
}

/// Last renewed at 0.
fn held() -> Holding {
    let mut holding = claiming();
    holding.renew(at(0), stamp(1, 1));
    holding.accepted(stamp(1, 1), at(1));
    holding
}

#[test]
fn the_deadline_counts_from_before_the_renewal_was_sent() {
    let mut holding = claiming();
    holding.renew(at(1000), stamp(1, 1));
    assert_eq!((holding.deadline(), holding.is_confirmed()), (None, false));
    holding.accepted(stamp(1, 1), at(3000));
    assert_eq!(holding.deadline(), Some(Deadline { term_at: at(4600), kill_at: at(4850) }));
}

#[test]
fn a_claim_that_is_answered_too_late_starts_nothing() {
    let mut holding = claiming();
    holding.renew(at(0), stamp(1, 1));
    holding.accepted(stamp(1, 1), at(3600));
    assert!(!holding.is_confirmed());
}

#[test]
fn a_renewal_that_succeeds_after_sigterm_does_not_bring_the_holding_back() {
    let mut holding = held();
    holding.renew(at(3500), stamp(1, 2));
    holding.accepted(stamp(1, 2), at(3600));
    assert_eq!(holding.ended(), Some(EndReason::LeaseExpired));
    assert_eq!(holding.deadline().unwrap().kill_at, at(3850));
}

#[test]
fn a_resumed_holding_keeps_its_restart_grace_until_the_group_answers() {
    let long = Timing::new(Duration::from_secs(30)).deadline(at(0));
    let mut holding = Holding::resume(SLOT, Token(1), long, Timing::new(T), at(1000));
    assert!(holding.renew(at(1000), stamp(2, 1)).ttl > Duration::from_secs(28));
    assert_eq!((holding.deadline(), holding.is_confirmed()), (Some(long), false));

    holding.renew(at(1200), stamp(2, 2));
    holding.accepted(stamp(2, 1), at(1201));
    assert_eq!(holding.renew(at(2000), stamp(2, 3)).ttl, T);
    holding.accepted(stamp(2, 2), at(2001));
    assert_eq!(
        holding.deadline(),
        Some(Timing::new(T).deadline(at(2000))),
        "the late, longer reply counts for nothing"
    );
}

#[test]
fn a_lowered_ttl_waits_one_old_ttl_and_a_raised_one_does_not() {
    let (mut holding, short) = (held(), Duration::from_secs(1));
    holding.retime(Timing::new(short), at(100));
    assert_eq!(holding.renew(at(500), stamp(1, 2)).ttl, T);
    assert_eq!(holding.renew(at(5100), stamp(1, 3)).ttl, short);
    holding.retime(Timing::new(2 * T), at(5101));
    assert!(holding.renewal_due() <= at(5101));
    assert_eq!(holding.renew(at(5101), stamp(1, 4)).ttl, 2 * T);
}

#[test]
fn after_a_long_freeze_only_a_new_renewal_saves_the_copy() {
    let thawed = || {
        let mut holding = held();
        holding.renew(at(500), stamp(1, 2));
        holding.frozen(2 * T, at(600));
        holding.accepted(stamp(1, 2), at(601));
        assert_eq!(holding.deadline(), Some(Deadline::abrupt(at(1100))));
        assert!(holding.renewal_due() <= at(601));
        holding.renew(at(601), stamp(1, 3));
        holding
    };
    let (mut saved, mut lost) = (thawed(), thawed());
    saved.accepted(stamp(1, 3), at(610));
    saved.check(at(1100));
    assert_eq!(saved.ended(), None);
    lost.check(at(1100));
    assert_eq!(lost.ended(), Some(EndReason::HostFrozen));
}

#[test]
fn a_copy_outlives_its_lease_only_between_an_accepted_request_and_the_switch_back() {
    let mut holding = held();
    assert!(!holding.renew(at(400), stamp(1, 2)).unfenced);
    holding.set_strict(false);
    assert!(holding.renew(at(500), stamp(1, 3)).unfenced);
    holding.accepted(stamp(1, 2), at(501));
    assert_eq!(holding.deadline(), Some(Timing::new(T).deadline(at(400))));
    holding.accepted(stamp(1, 3), at(502));
    holding.renew(at(60_000), stamp(1, 4));
    holding.check(at(60_000));
    assert_eq!((holding.ended(), holding.deadline().unwrap().term_at), (None, at(660_000)));

    let mut resumed = Holding::resume(SLOT, Token(1), holding.deadline().unwrap(), Timing::new(T), at(61_000));
    resumed.set_strict(false);
    assert_eq!(resumed.renew(at(61_000), stamp(2, 1)).ttl, T);
    assert_eq!(resumed.deadline().unwrap().term_at, at(661_000));

    holding.set_strict(true);
    holding.accepted(stamp(1, 4), at(60_001));
    assert_eq!(holding.ended(), Some(EndReason::LeaseExpired));
}

#[test]
fn a_superseded_copy_gets_no_grace() {
    let mut holding = held();
    holding.end(EndReason::Superseded, at(100));
    assert_eq!(holding.deadline(), Some(Deadline::abrupt(at(100))));
}

#[test]
fn a_copy_that_keeps_failing_is_given_up_and_then_tried_more_slowly() {
    let mut restarts = Restarts::default();
    let mut round = || std::iter::from_fn(|| restarts.failed(false)).map(|pause| pause.as_millis()).collect::<Vec<_>>();
    assert_eq!(round(), [100, 400, 1600]);
    assert_eq!(round(), [200, 800, 3200]);
    assert_eq!((0..40).map(|_| round()).last().unwrap(), [30_000; 3]);
}

#[test]
fn a_start_that_hangs_is_given_up_at_once_and_gets_longer_next_time() {
    let mut restarts = Restarts::default();
    let patience = std::iter::repeat_with(|| {
        let within = restarts.start_within().as_secs();
        assert_eq!(restarts.failed(true), None);
        within
    });
    assert_eq!(patience.take(5).collect::<Vec<_>>(), [5, 10, 20, 30, 30]);
}

#[test]
fn a_watchdog_is_lost_only_if_it_stays_silent_while_the_agent_is_looking() {
    let (mut pulse, seconds) = (Pulse::default(), Duration::from_secs);
    assert!(!pulse.is_lost(seconds(15), at(15_000)), "both have just been thawed");
    assert!(!pulse.is_lost(seconds(0), at(15_500)));
    let looks = [8, 9, 10, 11].map(|silence| pulse.is_lost(seconds(silence), at(16_000) + seconds(silence)));
    assert_eq!(looks, [false, false, true, true]);
}

proptest! {
    #![proptest_config(seeded())]

    /// Any renewal may turn out to be the last one committed, answered or not. So from the moment that it is
    /// sent, the copy must be dead on a slow clock before its ttl is over on a fast one.
    #[test]
    fn the_deadline_is_inside_the_lease_of_every_renewal_that_could_be_the_last(
        steps in prop::collection::vec((0..7, 0..900_u64, 500..60_000_u64, any::<prop::sample::Index>()), 1..100),
    ) {
        let (mut holding, mut now, mut sent) = (claiming(), at(0), Vec::new());
        for (sequence, (kind, pause, millis, which)) in (1..).zip(steps) {
            now = now + Duration::from_millis(pause);
            match kind {
                0..3 => sent.push((holding.renew(now, stamp(1, sequence)), now)),
                3 | 4 if !sent.is_empty() => {
                    let position = which.index(sent.len());
                    holding.accepted(sent[position].0.stamp, now);
                    sent.drain(..position);
                }
                5 => holding.retime(Timing::new(Duration::from_millis(millis)), now),
                _ if pause < 50 => _ = holding.extend_for_restart(Duration::from_millis(millis), now),
                _ => {}
            }
            for (renewal, reading) in &sent {
                let Some(deadline) = holding.deadline() else { break };
                prop_assert!(deadline.kill_at.since(*reading) * 10 / 9 < renewal.ttl * 10 / 11);
            }
        }
    }
}
