use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use proptest::prelude::*;
use tenure_lease::WallTime;
use tenure_lease::controller::upgrade::{Phase, RunBy, State, Upgrade};
use tenure_lease::controller::{Circle, Sighting, Survey};
use tenure_lease::voters::majority;

use crate::fixture::seeded;

fn set(names: &str) -> BTreeSet<String> {
    names.chars().map(String::from).collect()
}

/// What a command does to its node, in seconds from its start.
#[derive(Clone, Copy, Debug)]
struct Course {
    exits: i64,
    goes_down: i64,
    comes_up: i64,
    votes: i64,
}

const PROMPT: Course = Course { exits: 3, goes_down: 1, comes_up: 3, votes: 5 };
const NEVER: i64 = 1_000_000;

/// A cluster that an upgrade runs on, one second at a time. It judges by what the nodes really do.
struct World {
    circles: Vec<Circle>,
    courses: BTreeMap<String, Course>,
    /// When each command was started, and by whom.
    started: BTreeMap<String, (i64, String)>,
    upgrade: Upgrade,
    runner: String,
    second: i64,
    counts_starts: bool,
}

impl World {
    /// Every member of a policy votes, and the first is its holder.
    fn new(nodes: &str, catalog: &str, policies: &[impl AsRef<str>]) -> Self {
        let circle = |names| Circle { members: set(names), voters: set(names), ..Circle::default() };
        let policy = |names| Circle { makes_peers: true, holders: set(&str::to_owned(names)[..1]), ..circle(names) };
        Self {
            circles: policies.iter().map(|it| policy(it.as_ref())).chain([circle(catalog)]).collect(),
            courses: set(nodes).into_iter().map(|node| (node, PROMPT)).collect(),
            started: BTreeMap::new(),
            upgrade: Upgrade::begin("1".into(), &set(nodes), RunBy::Controller, None, WallTime::UNIX_EPOCH),
            runner: "first".into(),
            second: 0,
            counts_starts: true,
        }
    }

    fn with(mut self, node: &str, course: Course) -> Self {
        self.courses.insert(node.into(), course);
        self
    }

    fn now(&self) -> WallTime {
        WallTime::UNIX_EPOCH + SignedDuration::from_secs(self.second)
    }

    fn is_past(&self, node: &str, moment: fn(&Course) -> i64) -> bool {
        self.started.get(node).is_some_and(|(at, _)| self.second >= at + moment(&self.courses[node]))
    }

    fn is_away_until(&self, node: &str, moment: fn(&Course) -> i64) -> bool {
        self.is_past(node, |it| it.goes_down) && !self.is_past(node, moment)
    }

    fn survey(&self) -> Survey {
        let sighting = |node: &String| {
            let is_up = !self.is_away_until(node, |it| it.comes_up);
            let starts = 1 + u64::from(self.is_past(node, |it| it.comes_up));
            (node.clone(), Sighting { is_up, starts: (is_up && self.counts_starts).then_some(starts) })
        };
        let nodes = self.courses.keys().map(sighting).collect();
        let mut survey = Survey { nodes, circles: self.circles.clone(), unreadable: None };
        let examined: Vec<_> = self.upgrade.to_examine(&survey).into_iter().map(str::to_owned).collect();
        for circle in &mut survey.circles {
            if !circle.makes_peers || examined.iter().any(|node| circle.members.contains(node)) {
                circle.caught_up = circle.members.clone();
                circle.caught_up.retain(|node| !self.is_away_until(node, |it| it.votes));
            }
        }
        survey
    }

    fn tick(&mut self) {
        self.second += 1;
        let now = self.now();
        for (node, (_, runner)) in &self.started {
            if *runner == self.runner && self.is_past(node, |it| it.exits) {
                self.upgrade.exited(node, runner, &Ok(()), now);
            }
        }
        let (survey, before) = (self.survey(), self.upgrade.clone());
        self.upgrade.advance(&survey, &self.runner, now);
        for (old, new) in before.nodes.iter().zip(&self.upgrade.nodes) {
            if new.update_phase == Phase::Updating && old.update_phase != Phase::Updating {
                let earlier = self.started.insert(new.node_id.clone(), (self.second, self.runner.clone()));
                assert_eq!(earlier, None, "the command for {} ran twice", new.node_id);
            }
        }
        for Circle { voters, .. } in &self.circles {
            let voting = voters.iter().filter(|node| !self.is_away_until(node, |it| it.votes)).count();
            assert!(voting >= majority(voters.len()).min(voters.len() - 1), "{voters:?} lost their majority");
        }
    }

    fn run_for(&mut self, seconds: i64) {
        (0..seconds).for_each(|_| self.tick());
    }

    fn finish(&mut self) -> State {
        while self.upgrade.is_running() {
            assert!(self.second < 20_000, "it never ends: {:#?}", self.upgrade);
            self.tick();
        }
        self.upgrade.state
    }

    /// Nodes that were started together are joined.
    fn order(&self) -> String {
        let mut waves = BTreeMap::<i64, String>::new();
        self.started.iter().for_each(|(node, (at, _))| waves.entry(*at).or_default().push_str(node));
        waves.into_values().collect::<Vec<_>>().join(" ")
    }

    fn phase(&self, node: &str) -> (Phase, String) {
        let update = self.upgrade.nodes.iter().find(|it| it.node_id == node).unwrap();
        (update.update_phase, update.update_waiting_for.concat())
    }

    fn message(&self) -> &str {
        self.upgrade.message.as_deref().unwrap()
    }
}

#[test]
fn standbys_go_before_holders_and_strangers_go_together_as_the_catalog_allows() {
    for (nodes, catalog, policies, order) in [
        ("abc", "abc", &["abc"][..], "b c a"),
        ("abc", "abc", &["ab", "bc", "bc"], "c b a"),
        ("abc", "abc", &["abc", "abc", "bac", "cab", "cab", "cab"], "b a c"),
        ("abcdef", "abcde", &["abc", "def"], "be cf ad"),
        ("abcde", "abcde", &["abc", "cba", "dec", "ced"], "be ad c"),
        ("abcde", "abcde", &[], "ab cd e"),
        ("abcde", "abc", &[], "ade b c"),
    ] {
        let mut world = World::new(nodes, catalog, policies);
        assert_eq!((world.finish(), world.order().as_str()), (State::Succeeded, order), "{policies:?}");
    }
}

#[test]
fn a_peer_that_is_online_and_not_caught_up_is_waited_for() {
    let mut world = World::new("abc", "abc", &["abc"]).with("b", Course { votes: 100, ..PROMPT });
    world.run_for(100);
    let waiting = (Phase::WaitingForLeasePeers, "b".to_owned());
    assert_eq!([world.phase("c"), world.phase("a")], [waiting, (Phase::Pending, String::new())]);
    world.tick();
    assert_eq!(world.phase("c").0, Phase::Updating);
}

#[test]
fn a_peer_stops_blocking_three_minutes_after_its_restart() {
    let mut world = World::new("abcde", "abcde", &["abcde"]).with("b", Course { votes: NEVER, ..PROMPT });
    assert_eq!(world.finish(), State::Failed);
    assert_eq!((world.started["c"].0 - world.started["b"].0, world.order()), (PROMPT.exits + 180, "b c d e a".into()));
    assert_eq!(world.message(), "b does not vote again, 30 minutes after its command");
}

#[test]
fn a_wait_for_the_majority_fails_after_thirty_minutes_and_names_the_peers() {
    let mut world = World::new("abc", "abc", &["abc"]).with("b", Course { votes: NEVER, ..PROMPT });
    assert_eq!((world.finish(), world.second, world.order()), (State::Failed, 2 + 1800, "b".into()));
    assert_eq!(world.message(), "c has waited 30 minutes for b to vote again");
}

#[test]
fn a_command_that_restarts_nothing_holds_its_peers_up_for_three_minutes() {
    let idle = Course { exits: 1, goes_down: NEVER, comes_up: NEVER, votes: NEVER };
    let mut world = World::new("ab", "a", &["ab"]).with("b", idle);
    assert_eq!((world.finish(), world.started["a"].0), (State::Succeeded, 2 + 180));

    let mut world = World::new("ab", "a", &["ab"]).with("b", idle);
    world.tick();
    world.runner = "second".into();
    assert_eq!((world.finish(), world.order()), (State::Failed, "b".into()));
    assert!(world.message().contains("the command for b is gone"), "{}", world.message());
}

#[test]
fn without_a_count_of_starts_a_node_that_was_seen_offline_has_restarted() {
    let mut world = World { counts_starts: false, ..World::new("abc", "abc", &["abc"]) };
    world.tick();
    world.runner = "second".into();
    assert_eq!((world.finish(), world.order()), (State::Succeeded, "b c a".into()));
}

#[test]
fn a_failed_command_starts_no_other_and_the_next_upgrade_waits_for_what_is_in_flight() {
    let mut world = World::new("abcdef", "abcde", &["abc", "def"]).with("e", Course { exits: 50, ..PROMPT });
    world.tick();
    world.upgrade.exited("b", "first", &Err("exited with code 3".into()), world.now());
    world.run_for(20);
    assert_eq!((world.upgrade.state, world.order()), (State::Failed, "be".into()));
    assert_eq!(world.message(), "the command for b exited with code 3");

    world.upgrade = Upgrade::begin("2".into(), &set("f"), RunBy::Controller, Some(&world.upgrade), world.now());
    world.tick();
    assert_eq!(world.phase("f"), (Phase::WaitingForLeasePeers, "e".into()));
    assert_eq!(world.finish(), State::Succeeded);
}

#[test]
fn a_node_that_a_cancelled_upgrade_left_in_flight_gets_the_next_ones_command_too() {
    let mut world = World::new("ab", "a", &["ab"]);
    world.tick();
    world.upgrade.fail("it was cancelled", world.now());
    world.upgrade = Upgrade::begin("2".into(), &set("b"), RunBy::Controller, Some(&world.upgrade), world.now());
    world.run_for(PROMPT.votes);
    assert_eq!(world.phase("b").0, Phase::Pending);
    world.upgrade.advance(&world.survey(), "first", world.now());
    assert_eq!(world.phase("b").0, Phase::Updating);
}

#[test]
fn nothing_starts_while_a_policy_cannot_be_read() {
    let mut world = World::new("a", "a", &["a"]);
    let survey = Survey { unreadable: Some("lost".into()), ..world.survey() };
    for second in [0, 1800] {
        world.second = second;
        world.upgrade.advance(&survey, "first", world.now());
    }
    assert_eq!(world.message(), "a has waited 30 minutes because policy lost cannot be read");
}

const NODES: &str = "abcdefgh";

fn policies() -> impl Strategy<Value = Vec<String>> {
    let members = prop::sample::subsequence(Vec::from_iter(NODES.chars()), 1..=5).prop_shuffle();
    prop::collection::vec(members.prop_map(String::from_iter), 0..6)
}

/// The command may end before the agent has even gone down.
fn courses(catching_up: impl Strategy<Value = i64>) -> impl Strategy<Value = Vec<Course>> {
    let course = |(exits, goes_down, away, lag): (i64, i64, i64, i64)| Course {
        exits,
        goes_down,
        comes_up: goes_down + away,
        votes: goes_down + away + lag,
    };
    prop::collection::vec((1..20_i64, 1..15_i64, 1..10_i64, catching_up).prop_map(course), NODES.len())
}

fn world(policies: &[String], courses: Vec<Course>) -> World {
    World { courses: set(NODES).into_iter().zip(courses).collect(), ..World::new(NODES, "abcde", policies) }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn peers_are_never_away_together_whenever_the_controller_dies(
        policies in policies(),
        courses in courses(0..10_i64),
        deaths in prop::collection::vec(0..40_i64, 0..4),
    ) {
        let mut world = world(&policies, courses);
        for (life, seconds) in deaths.into_iter().enumerate() {
            world.run_for(seconds);
            world.runner = life.to_string();
        }
        prop_assert_eq!((world.finish(), world.started.len()), (State::Succeeded, NODES.len()));
        for members in &policies {
            let turn = |node: &String| (world.started[node].0, world.started[node].0 + world.courses[node].votes);
            let mut turns: Vec<_> = set(members).iter().map(turn).collect();
            turns.sort_unstable();
            prop_assert!(turns.windows(2).all(|pair| pair[0].1 <= pair[1].0), "{members}: {turns:?}");
        }
    }

    #[test]
    fn a_holder_goes_last_wherever_some_order_allows_that_for_all(
        policies in policies(),
        courses in courses(0..10_i64),
        ranks in Just(Vec::from_iter(NODES.chars())).prop_shuffle(),
    ) {
        let by_rank = |members: &String| String::from_iter(ranks.iter().filter(|node| members.contains(**node)));
        let policies: Vec<_> = policies.iter().map(by_rank).collect();
        let mut world = world(&policies, courses);
        world.finish();
        for members in &policies {
            let last = set(members).into_iter().max_by_key(|node| world.started[node].0).unwrap();
            prop_assert_eq!(last, &members[..1]);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..seeded() })]

    #[test]
    fn nodes_that_come_back_late_or_never_cost_no_group_its_majority(
        policies in policies(),
        courses in courses(prop_oneof![4 => 0..10_i64, 2 => 170..400_i64, 1 => Just(NEVER)]),
    ) {
        let mut world = world(&policies, courses);
        let is_hopeless = world.circles.iter().flat_map(|it| &it.members).any(|it| world.courses[it].votes >= NEVER);
        prop_assert_eq!(world.finish() == State::Failed, is_hopeless);
    }
}
