//! Operations played out by a leader and by nodes that do at once what the log says.

use std::time::Duration;

use tenure_lease::audit::EndReason;
use tenure_lease::operation::Request;
use tenure_lease::planner::Stability;
use tenure_lease::settings::{Failback, PartitionMode, Settings};
use tenure_lease::succession::{Duty, Situation};
use tenure_lease::*;

use crate::fixture::*;

/// The programs "missing" and "broken" cannot be prepared and cannot run, and "slow" is never done preparing.
#[derive(Default)]
struct Play {
    log: Log,
    excluded: Vec<(char, Exclusion)>,
    stalled: Option<char>,
    /// It can prepare nothing.
    unable: Option<char>,
    /// No copy runs there for long.
    failing: Option<char>,
    stability: Stability,
    now: u64,
    story: Vec<String>,
}

impl Play {
    fn of(candidates: &str, replicas: u32) -> Self {
        let mut play = Self::default();
        play.apply(Settings { replicas, ..settings(candidates, "v1") });
        play.story();
        play
    }

    fn change(&mut self, candidates: &str, program: &str) {
        let old = self.log.state.config().unwrap().settings.clone();
        let Settings { candidates, process, .. } = settings(candidates, program);
        self.apply(Settings { candidates, process, ..old });
    }

    fn apply(&mut self, settings: Settings) {
        let candidates = settings.candidates.iter().map(|name| node(name.parse().unwrap())).collect();
        let (base, token_floor, actor) = (self.log.state.revision(), Token(0), String::new());
        self.log.apply(Command::Configure { base, settings: settings.into(), candidates, token_floor, actor }).unwrap();
    }

    fn consider<R>(&mut self, decide: impl FnOnce(Situation, &mut Stability) -> R) -> R {
        let exclusion = |id| self.excluded.iter().find(|(name, _)| node(*name).id == id).map(|(_, why)| *why);
        let standing = |id| exclusion(id).map_or(Ok(Incarnation(1)), Err);
        let state = &self.log.state;
        decide(
            Situation {
                is_also_draining: &|_| false,
                state,
                config: state.config().unwrap(),
                standing: &standing,
                is_stalled: &|id| self.stalled.is_some_and(|name| node(name).id == id),
            },
            &mut self.stability,
        )
    }

    fn ask(&mut self, request: Request) -> Result<(), String> {
        let (id, task) = (self.log.state.operations().next_id(), self.consider(|it, _| it.vet(&request))?);
        let begin = Command::Begin { id, task, actor: Some("a test".into()), note: None };
        // As after a lost reply.
        self.log.apply(begin.clone()).and(self.log.apply(begin)).unwrap();
        Ok(())
    }

    fn program(&self, version: Revision) -> String {
        self.log.state.config_of(version).unwrap().settings.process.as_ref().unwrap().command[0].clone()
    }

    fn act_as(&mut self, name: char) {
        let (id, version) = (node(name).id, self.log.version());
        let before = self.log.state.condition(id).map_or_default(|(_, it)| it.clone());
        let mut condition = before.clone();
        condition.preparation = match (self.consider(|it, _| it.duty(id)), &*self.program(version)) {
            (Duty::Prepare, _) if self.unable == Some(name) => Preparation::Unable(version, "no room".into()),
            (Duty::Wait, _) | (Duty::Prepare, "slow") => condition.preparation,
            (Duty::Discard, _) => Preparation::None,
            (Duty::Prepare, "missing") => Preparation::Unable(version, "no such program".into()),
            (Duty::Prepare, _) => Preparation::Prepared(version),
        };
        if let Some((slot, lease)) = self.log.state.lease_of(id).map(|(slot, lease)| (slot, lease.clone())) {
            let failure = lease
                .version()
                .filter(|&it| self.program(it) == "broken" || self.failing == Some(name))
                .map(|_| EndReason::Unhealthy);
            if let Some(reason) = self.log.state.planned_stop(slot, lease.token).or(failure) {
                self.log.apply(releasing(name, slot, lease.token, reason)).unwrap();
                self.story.push(format!("{name} stops ({reason})"));
            } else if let (None, Some(version)) = (lease.claim, self.log.state.version_to_start(&condition.preparation))
            {
                let (token, claims) = (lease.token, Some(version));
                let renewal =
                    Renewal { slot, token, stamp: stamp(1, 1), ttl: T, claims, unfenced: false, retains: false };
                self.log.apply(Command::Renew { node: node(name), renewal }).unwrap();
                self.story.push(format!("{name} runs {} in {slot}", self.program(version)));
            } else {
                (condition.running, condition.fitness) = (Some(lease.token), Fitness::Proven);
            }
        }
        if condition != before {
            self.log.report(name, condition);
        }
    }

    /// Plays until nothing changes, and tells what has happened.
    fn story(&mut self) -> String {
        for _ in 0..100 {
            let (before, now) = (self.log.state.clone(), at(self.now));
            let is_offline = |name| self.excluded.contains(&(name, Exclusion::Offline));
            let (offline, online): (Vec<_>, Vec<_>) = "abcde".chars().partition(|&name| is_offline(name));
            online.into_iter().for_each(|name| self.act_as(name));
            let command = self.consider(|situation, stability| {
                let is_dead = |lease: &Lease| offline.iter().any(|&name| node(name) == lease.node);
                let mut free = situation.state.slots().filter(|(_, it)| it.lease.as_ref().is_none_or(is_dead));
                free.find_map(|(slot, it)| situation.pass_on(slot, it)).or_else(|| situation.plan(stability, now).ok())
            });
            command.into_iter().for_each(|command| _ = self.log.apply(command).unwrap());
            if self.log.state == before {
                return std::mem::take(&mut self.story).join(", ");
            }
        }
        panic!("it never ends: {:?}", self.story)
    }

    /// Of the latest operation.
    fn outcome(&mut self) -> String {
        self.consider(|situation, _| {
            let operation = situation.state.operations().latest().unwrap();
            let ending = operation.ending.clone().map(|ending| ending.failure.unwrap_or("done".into()));
            ending.unwrap_or_else(|| situation.progress(operation))
        })
    }
}

fn handoff(slot: Option<u8>, to: &str) -> Request {
    Request::Handoff { slot: slot.map(Slot), to: Some(to.to_owned()).filter(|to| !to.is_empty()) }
}

#[test]
fn a_handoff_prepares_even_a_node_that_had_no_standby() {
    let mut play = Play::of("abcde", 1);
    play.ask(handoff(None, "e")).unwrap();
    assert_eq!(play.outcome(), "waiting for e to prepare the workload");
    assert!(play.ask(Request::Restart).unwrap_err().contains("operation 1 is under way"));
    assert_eq!([play.story(), play.outcome()], ["a stops (handoff), e runs v1 in 0", "done"]);
}

#[test]
fn a_request_that_cannot_be_met_says_why() {
    let mut play = Play::of("abc", 2);
    play.excluded.push(('c', Exclusion::Draining));
    for (request, why) in [
        (handoff(None, ""), "the policy has 2 slots; name one from 0 to 1"),
        (handoff(Some(2), ""), "the policy has 2 slots; name one from 0 to 1"),
        (handoff(Some(0), "b"), "b holds slot 1 already"),
        (handoff(Some(0), "c"), "c is excluded (draining)"),
        (handoff(Some(0), "d"), "\"d\" is not a candidate (those are a, b, c)"),
        (handoff(Some(0), ""), "no candidate can take the slot: c is excluded (draining)"),
    ] {
        assert_eq!(play.ask(request), Err(why.into()));
    }
    assert_eq!(play.story(), "");
}

#[test]
fn replicas_roll_and_restart_one_at_a_time_and_in_place() {
    let mut play = Play::of("abc", 2);
    play.change("abc", "v2");
    assert_eq!(play.story(), "a stops (rollout), a runs v2 in 0, b stops (rollout), b runs v2 in 1");
    play.ask(Request::Restart).unwrap();
    assert_eq!(play.story(), "a stops (restart), a runs v2 in 0, b stops (restart), b runs v2 in 1");
}

#[test]
fn a_rollout_that_fails_goes_back_to_the_last_good_version_and_touches_nothing_else() {
    let mut play = Play::of("abc", 2);
    play.change("abc", "missing");
    assert_eq!(play.story(), "");
    assert!(play.outcome().ends_with("no such program; the workload of revision 1 is put back"));
    play.change("abc", "broken");
    assert_eq!(play.story(), "a stops (rollout), a runs broken in 0, a stops (unhealthy), c runs v1 in 0");
    assert_eq!((play.log.version(), play.log.state.revision()), (Revision(1), Revision(5)));
}

#[test]
fn a_takeover_during_a_download_starts_the_last_good_version() {
    let mut play = Play::of("abc", 1);
    play.change("abc", "slow");
    assert_eq!([play.story(), play.outcome()], ["", "waiting for a to prepare the workload"]);
    play.excluded.push(('a', Exclusion::Offline));
    assert_eq!(play.story(), "b runs v1 in 0");
}

#[test]
fn a_node_that_cannot_prepare_the_new_version_is_a_last_resort_with_the_old() {
    let mut play = Play::of("ab", 1);
    play.unable = Some('b');
    play.change("ab", "slow");
    assert_eq!(play.story(), "");
    play.excluded.push(('a', Exclusion::Offline));
    assert_eq!(play.story(), "b runs v1 in 0");
    assert_eq!(play.log.version(), Revision(1));
}

#[test]
fn new_candidates_with_a_bad_version_take_only_one_replica_down() {
    let mut play = Play::of("ab", 2);
    play.change("cde", "broken");
    let story = play.story();
    let expected =
        "a stops (rollout), c runs broken in 0, c stops (unhealthy), d runs v1 in 0, b stops (candidate_removed)";
    assert!(story.starts_with(expected), "{story}");
}

#[test]
fn nothing_is_moved_to_a_node_whose_disk_is_stalled() {
    let mut play = Play { stalled: Some('b'), ..Play::of("abc", 1) };
    assert_eq!(play.ask(handoff(None, "b")), Err("the disk of b is stalled or full".into()));
    play.excluded.push(('a', Exclusion::Draining));
    assert_eq!(play.story(), "a stops (drain), c runs v1 in 0");
}

#[test]
fn each_failback_that_fails_doubles_the_delay() {
    let mut play = Play { failing: Some('a'), ..Play::of("ab", 1) };
    play.apply(Settings { failback_after: Failback(Some(Span(Duration::from_secs(10)))), ..settings("ab", "v1") });
    let is_tried = |&second: &u64| {
        play.now = second * 1000;
        play.story().contains("failback")
    };
    assert_eq!((0..100).filter(is_tried).collect::<Vec<_>>(), [10, 30, 70]);
}

#[test]
fn a_rollout_waits_while_another_replica_is_down_and_a_stop_does_not() {
    let mut play = Play::of("ab", 2);
    play.excluded.push(('b', Exclusion::Offline));
    play.change("ab", "v2");
    assert_eq!(play.story(), "");
    assert!(play.outcome().starts_with("waiting for slot 1 to be filled, but no candidate can take the slot"));
    play.ask(Request::Stop).unwrap();
    assert_eq!([play.story(), play.outcome()], ["a stops (stop)", "done"]);
}

#[test]
fn scaling_touches_only_the_last_slots_and_a_returning_node_takes_its_own() {
    let mut play = Play::of("abc", 1);
    play.apply(Settings { replicas: 3, ..settings("abc", "v1") });
    assert_eq!(play.story(), "b runs v1 in 1, c runs v1 in 2");
    play.excluded = vec![('a', Exclusion::Offline), ('c', Exclusion::Offline)];
    assert_eq!(play.story(), "");
    play.excluded.pop();
    assert_eq!(play.story(), "c runs v1 in 2");
    play.excluded.pop();
    play.apply(Settings { replicas: 2, ..settings("abc", "v1") });
    assert_eq!(play.story(), "c stops (scaled_down), a runs v1 in 0");
}

#[test]
fn a_new_order_moves_a_slot_once_and_a_new_candidate_does_not() {
    let mut play = Play::of("abc", 1);
    play.change("dabc", "v1");
    assert_eq!(play.story(), "");
    play.change("cab", "v1");
    assert_eq!(play.consider(|it, _| it.foresee()), ["a hands slot 0 off to c, which now comes before it"]);
    assert_eq!(play.story(), "a stops (reorder), c runs v1 in 0");
    play.ask(handoff(None, "b")).unwrap();
    assert_eq!(play.story(), "c stops (handoff), b runs v1 in 0");
}

#[test]
fn a_holder_that_has_to_leave_stays_until_another_can_take_over() {
    let mut play = Play::of("ab", 1);
    play.excluded = vec![('a', Exclusion::Draining), ('b', Exclusion::Offline)];
    assert_eq!(play.story(), "");
    play.excluded.pop();
    assert_eq!(play.story(), "a stops (drain), b runs v1 in 0");
    play.change("c", "missing");
    assert_eq!(play.story(), "b stops (candidate_removed), c runs v1 in 0");
}

#[test]
fn the_failback_delay_counts_from_the_end_of_the_last_exclusion() {
    let mut play = Play::of("ab", 1);
    play.apply(Settings { failback_after: Failback(Some(Span(Duration::from_secs(60)))), ..settings("ab", "v1") });
    let mut story_at = |second: u64, exclusion: Option<Exclusion>| {
        (play.now, play.excluded) = (second * 1000, exclusion.map(|why| ('a', why)).into_iter().collect());
        play.story()
    };
    assert_eq!(story_at(0, Some(Exclusion::Offline)), "b runs v1 in 0");
    assert_eq!([story_at(10, None), story_at(69, Some(Exclusion::WatchdogMissing)), story_at(70, None)], [""; 3]);
    assert_eq!([story_at(129, None), story_at(130, None)], ["", "b stops (failback), a runs v1 in 0"]);
}

#[test]
fn a_switch_to_strict_is_pending_until_every_unfenced_copy_is_accounted_for() {
    let mut play = Play::of("ab", 1);
    let token = play.log.state.last_token();
    let unfence = |play: &mut Play, sequence| {
        let renewal = Renewal {
            slot: SLOT,
            token,
            stamp: stamp(1, sequence),
            ttl: T,
            claims: None,
            unfenced: true,
            retains: false,
        };
        play.log.apply(Command::Renew { node: node('a'), renewal }).map(drop)
    };
    assert_eq!(unfence(&mut play, 2), Err(Rejection::Strict));
    play.apply(Settings { partition_mode: PartitionMode::Available, ..settings("ab", "v1") });
    assert_eq!(unfence(&mut play, 3), Ok(()));
    play.excluded.push(('a', Exclusion::Offline));
    assert_eq!(play.story(), "b runs v1 in 0");

    play.apply(settings("b", "v1"));
    play.log.apply(Command::Delete { actor: String::new(), base: None }).unwrap();
    assert_eq!(play.story(), "b stops (lease_closed)");
    assert_eq!((play.log.state.unfenced().collect(), play.log.state.is_finished()), (vec![&node('a')], false));
    play.log.release('a', token, EndReason::Superseded);
    assert!(play.log.state.is_finished());
}
