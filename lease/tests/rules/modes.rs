use std::time::Duration;

use proptest::prelude::*;
use tenure_lease::audit::{Action, EndReason};
use tenure_lease::mode::{Mode, Obstacle, Switch};
use tenure_lease::planner::{Fleet, Participant, Role};
use tenure_lease::settings::{Adopt, Container, Fallback, Settings};
use tenure_lease::succession::Situation;
use tenure_lease::*;

use crate::fixture::*;

const DISABLE: Switch = Switch::Disable { removes_standbys: false };
const TWO_MINUTES: Duration = Duration::from_secs(120);

impl Log {
    fn switch(&mut self, switch: Switch) -> Outcome {
        self.apply(Command::Mode { turn: self.state.modes().turn, switch, actor: None, note: None })
    }

    fn retain(&mut self, name: char, token: Token, stamp: Stamp) -> Outcome {
        let renewal = Renewal { slot: SLOT, token, stamp, ttl: T, claims: None, unfenced: false, retains: true };
        self.apply(Command::Renew { node: node(name), renewal })
    }

    fn fail_over(&mut self) -> Outcome {
        self.apply(Command::FailOver { slot: SLOT, after: self.slot().changed, actor: "a controller".into() })
    }

    fn down(&mut self, name: char, upto: Token) {
        self.apply(Command::Down { node: node(name), upto, actor: "a test".into(), note: None }).unwrap();
    }

    fn set(&mut self, change: impl FnOnce(&mut Settings)) -> Outcome {
        let mut command = self.configuring("abc", "v1");
        if let Command::Configure { settings, .. } = &mut command {
            change(settings);
        }
        self.apply(command)
    }

    fn adopt(&mut self, adopt: Option<(char, &str)>) -> Outcome {
        self.set(|settings| {
            settings.adopt = adopt.map(|(node, name)| Adopt { node: node.into(), container: name.into() });
            (settings.container, settings.process) = (Some(Container::default()), None);
        })
    }

    fn mode(&self) -> Mode {
        self.state.modes().mode
    }

    /// Capital letters are outdated, `r` is a relay, and every run has been heard for `known_for`.
    fn next_switch(
        &self,
        nodes: &str,
        voters: &str,
        known_for: Duration,
        hindered_for: Duration,
    ) -> Result<Switch, Option<Duration>> {
        let participant = |name: char| Participant {
            node: node(name.to_ascii_lowercase()),
            role: if name.eq_ignore_ascii_case(&'r') { Role::Relay } else { Role::Candidate },
            presence: Some((known_for, name.is_lowercase())),
            silence: Duration::ZERO,
        };
        let fleet = Fleet {
            voters: voters.chars().map(node).collect(),
            participants: nodes.chars().map(participant).collect(),
        };
        let standing = |id: NodeId| {
            if nodes.contains(id.0 as u8 as char) { Ok(Incarnation(1)) } else { Err(Exclusion::DaemonOutdated) }
        };
        let config = self.state.config().unwrap();
        Situation {
            state: &self.state,
            config,
            standing: &standing,
            is_stalled: &|_| false,
            is_also_draining: &|_| false,
        }
        .next_switch(&fleet, hindered_for)
    }
}

/// `a` is retained.
fn legacy() -> (Log, Token) {
    let mut log = Log::of("abc");
    let token = log.give('a');
    log.switch(DISABLE).unwrap();
    assert_eq!(log.switch(Switch::Enter(Mode::Legacy)), Err(Rejection::Impossible));
    log.retain('a', token, stamp(1, 2)).unwrap();
    log.switch(Switch::Enter(Mode::Legacy)).unwrap();
    (log, token)
}

#[test]
fn no_copy_is_retained_in_lease_mode() {
    let mut log = Log::of("abc");
    let token = log.give('a');
    assert_eq!(log.retain('a', token, stamp(1, 2)), Err(Rejection::Leased));
    assert_eq!(log.fail_over(), Err(Rejection::Leased));
    log.down('a', token);
    assert_eq!((log.holder(), log.actions()), (Some("a"), vec![Action::LeaseGranted]));
}

#[test]
fn a_reserved_slot_is_freed_by_no_timer_and_by_no_renewal_of_an_earlier_period() {
    let (mut log, token) = legacy();
    log.switch(Switch::Enable).unwrap();
    assert_eq!(log.fail_over(), Err(Rejection::Leased));
    log.switch(Switch::Enter(Mode::Bootstrapping)).unwrap();
    assert_eq!(log.renew('a', token, stamp(1, 1), false), Err(Rejection::Outdated));
    assert_eq!(log.apply(log.granting('b')), Err(Rejection::Reserved));
    log.down('a', Token(token.0 - 1));
    assert_eq!((log.mode(), log.holder()), (Mode::Bootstrapping, Some("a")));

    log.renew('a', token, stamp(1, 3), false).unwrap();
    assert_eq!(log.mode(), Mode::Lease);
    log.give('b');
}

#[test]
fn a_copy_that_was_failed_over_keeps_the_policy_out_of_lease_mode_until_it_is_accounted_for() {
    let (mut log, old) = legacy();
    log.fail_over().unwrap();
    log.give('b');
    log.switch(Switch::Enable).unwrap();
    log.switch(Switch::Enter(Mode::Bootstrapping)).unwrap();
    assert_eq!(log.mode(), Mode::Bootstrapping);
    log.release('a', old, EndReason::Superseded);
    assert_eq!((log.mode(), log.holder()), (Mode::Lease, Some("b")));
}

#[test]
fn an_adoption_reserves_the_slot_until_its_first_renewal_and_happens_once() {
    let mut log = Log::default();
    log.adopt(Some(('b', "typo"))).unwrap();
    assert_eq!((log.mode(), log.holder(), log.state.last_token()), (Mode::Bootstrapping, Some("b"), Token(41)));
    assert_eq!(log.apply(log.granting('a')), Err(Rejection::Reserved));
    log.adopt(Some(('b', "web"))).unwrap();
    assert_eq!(log.retain('b', Token(41), stamp(1, 1)), Err(Rejection::NotHolder(Token(41))));

    log.retain('b', Token(42), stamp(1, 1)).unwrap();
    log.renew('b', Token(42), stamp(1, 2), false).unwrap();
    assert_eq!((log.mode(), log.actions()), (Mode::Lease, vec![Action::LeaseGranted, Action::ModeChanged]));
    assert_eq!(log.adopt(Some(('c', "web"))), Err(Rejection::Impossible));
    log.adopt(None).unwrap();
    assert_eq!(log.slot().lease.as_ref().and_then(Lease::version), Some(log.version()));
}

#[test]
fn an_adoption_is_withdrawn_only_while_its_node_leaves_the_container_alone() {
    let mut log = Log::default();
    log.adopt(Some(('b', "web"))).unwrap();
    log.report('b', Condition { running: Some(log.state.last_token()), ..Condition::default() });
    assert_eq!(log.adopt(None), Err(Rejection::Reserved));
    log.apply(Command::Delete { actor: "a test".into(), base: None }).unwrap();
    assert!(!log.state.is_finished());
    log.report('b', Condition::default());
    assert!(log.state.is_finished());
}

#[test]
fn a_recovery_keeps_the_slot_of_a_survivor_whose_copy_may_have_no_deadline() {
    let mut old = Log::of("abc");
    let token = old.give('a');
    // The lost voters may have let it be retained since.
    old.switch(DISABLE).unwrap();
    let recovered = |lost: &str| {
        let (mut log, seed) = (Log::default(), Box::new(old.state.seed().unwrap()));
        let lost = lost.chars().map(String::from).collect();
        log.apply(Command::Restore { seed, former: GroupId(1), token_floor: Token(99), lost, actor: String::new() })
            .unwrap();
        assert_eq!(log.state.broken_invariants(token).next(), None);
        log.apply(Command::Reopen).unwrap();
        log
    };
    assert_eq!(recovered("ab").holder(), None);
    let mut log = recovered("bc");
    assert_eq!(log.apply(log.granting('b')), Err(Rejection::Reserved));
    log.release('a', token, EndReason::LeaseExpired);
    assert_eq!((log.give('a'), log.mode()), (Token(100), Mode::Closing));
}

#[test]
fn a_reservation_that_was_scaled_away_can_be_released_after_a_recovery() {
    let (old, token) = legacy();
    let (mut log, mut seed) = (Log::default(), Box::new(old.state.seed().unwrap()));
    seed.unguarded[0].0 = Slot(1);
    let (former, token_floor) = (GroupId(1), Token(99));
    log.apply(Command::Restore { seed, former, token_floor, lost: Vec::new(), actor: String::new() }).unwrap();
    assert_eq!(log.state.reservations().count(), 1);
    log.apply(releasing('a', Slot(1), token, EndReason::LeaseExpired)).unwrap();
    assert_eq!(log.state.reservations().count(), 0);
}

#[test]
fn by_default_a_policy_falls_back_after_two_minutes_and_returns_after_two_more() {
    let (mut log, second) = (Log::of("abc"), Duration::from_secs(1));
    let noted = Switch::Note(Some(Obstacle::RelaysNotCapable));
    assert_eq!(log.next_switch("abcR", "abc", second, second), Ok(noted));
    log.switch(noted).unwrap();
    assert_eq!(log.next_switch("abcR", "abc", second, 9 * TWO_MINUTES), Err(None));
    log.set(|settings| settings.fallback = Fallback::Backend).unwrap();
    assert_eq!(log.next_switch("abcR", "abc", second, TWO_MINUTES - second), Err(Some(second)));
    assert_eq!(log.next_switch("abcR", "abc", second, TWO_MINUTES), Ok(Switch::Enter(Mode::Closing)));

    for switch in [Switch::Enter(Mode::Closing), Switch::Enter(Mode::Legacy), Switch::Note(None)] {
        log.switch(switch).unwrap();
    }
    assert_eq!(log.next_switch("abcr", "abc", TWO_MINUTES - second, second), Err(Some(second)));
    assert_eq!(log.next_switch("abCr", "abc", TWO_MINUTES, second), Err(None));
    assert_eq!(log.next_switch("abcr", "abc", TWO_MINUTES, second), Ok(Switch::Enter(Mode::Bootstrapping)));
}

#[test]
fn a_voter_lost_to_an_exclusion_changes_no_mode() {
    let mut log = Log::of("abc");
    log.set(|settings| settings.fallback = Fallback::Backend).unwrap();
    log.switch(Switch::Note(Some(Obstacle::InsufficientVoters))).unwrap();
    assert_eq!(log.next_switch("abC", "ab", TWO_MINUTES, TWO_MINUTES), Err(None));
    assert_eq!(log.next_switch("abc", "ab", TWO_MINUTES, TWO_MINUTES), Ok(Switch::Enter(Mode::Closing)));
    let all_outdated = Switch::Note(Some(Obstacle::CandidatesNotCapable));
    assert_eq!(log.next_switch("ABC", "abc", TWO_MINUTES, TWO_MINUTES), Ok(all_outdated));
}

#[test]
fn a_retained_copy_gets_a_deadline_only_from_a_prompt_answer_and_has_its_grace_when_it_ends() {
    let mut holding = Holding::resume(SLOT, Token(1), Deadline::NEVER, Timing::new(T), at(0));
    holding.set_retaining(false);
    assert!(holding.renew(at(60_000), stamp(1, 1)).retains);
    holding.accepted(stamp(1, 1), at(63_000));
    assert_eq!(holding.deadline(), Some(Deadline::NEVER));
    holding.renew(at(64_000), stamp(1, 2));
    holding.accepted(stamp(1, 2), at(64_010));
    assert_eq!(holding.deadline(), Some(Timing::new(T).deadline(at(64_000))));
    assert!(!holding.renew(at(64_010), stamp(1, 3)).retains);

    let mut holding = Holding::resume(SLOT, Token(1), Deadline::NEVER, Timing::new(T), at(0));
    holding.end(EndReason::Handoff, at(60_000));
    assert_eq!(holding.deadline(), Some(Deadline { term_at: at(60_000), kill_at: at(60_250) }));
}

proptest! {
    #![proptest_config(seeded())]

    /// Renewals and their replies are lost, repeated and overtaken, and the holder believes any mode at all.
    #[test]
    fn a_copy_has_no_deadline_only_while_its_slot_is_reserved(steps in prop::collection::vec((0..8u8, any::<usize>()), 0..150)) {
        let mut log = Log::of("abc");
        let token = log.give('a');
        let mut holding = Holding::resume(SLOT, token, Timing::new(T).deadline(at(0)), Timing::new(T), at(0));
        let (mut sent, mut accepted, mut incarnation) = (Vec::new(), Vec::new(), 2);
        let switches = [DISABLE, Switch::Enable, Switch::Enter(Mode::Legacy), Switch::Enter(Mode::Bootstrapping)];
        for (millis, (step, pick)) in (0..).step_by(10).zip(steps) {
            // The latest few, mostly.
            let recent = |count: usize| count.checked_sub(1 + pick % if pick % 7 == 0 { 50 } else { 2 });
            match step {
                0 => holding.set_retaining(pick % 2 == 0),
                1 => _ = log.switch(switches[pick % switches.len()]),
                2 | 3 => sent.push(holding.renew(at(millis), stamp(incarnation, millis))),
                4 | 5 => if let Some(renewal) = recent(sent.len()).map(|place| sent[place]) {
                    accepted.extend(log.apply(Command::Renew { node: node('a'), renewal }).map(|_| renewal.stamp));
                },
                6 => recent(accepted.len()).into_iter().for_each(|place| holding.accepted(accepted[place], at(millis))),
                _ if pick % 4 == 0 => {
                    incarnation += 1;
                    holding = Holding::resume(SLOT, token, holding.deadline().unwrap(), Timing::new(T), at(millis));
                }
                _ => {}
            }
            prop_assert!(holding.deadline() != Some(Deadline::NEVER) || log.slot().lease.as_ref().unwrap().is_reserved());
            prop_assert_eq!(log.state.broken_invariants(token).next(), None);
        }
    }
}

#[test]
fn a_failover_that_is_asked_for_twice_is_met_and_not_refused() {
    let (mut log, _) = legacy();
    log.fail_over().unwrap();
    log.give('b');
    let (config, fleet) = (log.state.config().unwrap(), Fleet { voters: Vec::new(), participants: Vec::new() });
    let situation = Situation {
        state: &log.state,
        config,
        standing: &|_| Ok(Incarnation(1)),
        is_stalled: &|_| false,
        is_also_draining: &|_| false,
    };
    let vet = |from: &str| {
        let request = mode::Request::FailOver { slot: SLOT, from: Some(from.into()) };
        situation.vet_mode(&request, &fleet, |_| T, "a controller".into(), None)
    };
    assert_eq!([vet("a"), vet("c")], [Ok(None), Err("slot 0 has changed hands".into())]);
}

#[test]
fn an_outdated_ingress_is_an_obstacle_and_so_are_missing_watchdogs_if_no_candidate_has_one() {
    let log = Log::of("abc");
    let obstacle = |without_watchdog: &str, is_ingress_capable| {
        let presence = Some((TWO_MINUTES, is_ingress_capable));
        let ingress = Participant { node: node('i'), role: Role::Ingress, presence, silence: Duration::ZERO };
        let fleet = Fleet { voters: "abc".chars().map(node).collect(), participants: vec![ingress] };
        let has_watchdog = |id: NodeId| !without_watchdog.contains(id.0 as u8 as char);
        let situation = Situation {
            state: &log.state,
            config: log.state.config().unwrap(),
            standing: &|id| has_watchdog(id).then_some(Incarnation(1)).ok_or(Exclusion::WatchdogMissing),
            is_stalled: &|_| false,
            // A drain must not hide either.
            is_also_draining: &|_| true,
        };
        situation.obstacle(&fleet).map(|reason| (reason.code, reason.nodes.len()))
    };
    assert_eq!(obstacle("ab", true), None);
    assert_eq!(obstacle("abc", true), Some(("watchdog_missing".into(), 3)));
    assert_eq!(obstacle("", false), Some(("ingress_not_capable".into(), 1)));
}
