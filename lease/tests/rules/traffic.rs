//! Weights, limits, tries and the queue.

use std::assert_matches;
use std::collections::BTreeSet;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tenure_lease::health::Probe;
use tenure_lease::settings::{QueueOrder, Route};
use tenure_lease::traffic::{Board, Call, Decision, Grade, Grader, Miss, Offer, Refusal, Report, TRIES};
use tenure_lease::{GroupId, Moment, NodeId, Slot, Span, Token};

const WEB: GroupId = GroupId(1);
const MS: Duration = Duration::from_millis(1);

fn at(millis: u32) -> Moment {
    Moment::after_boot(MS * millis)
}

fn grade(weight: u8) -> Grade {
    Grader::default().observe(&Probe::Passed(Report { weight: Some(weight), ..Report::default() }), MS)
}

/// Node `n` offers slot `n`.
fn offer(board: &mut Board<u32>, route: GroupId, node: u8, weight: u8, now: Moment) {
    let offer = Offer { slot: Slot(node), token: Token(1), grade: grade(weight) };
    board.set_offer(route, NodeId(node.into()), Some(offer), now);
}

fn board(route: &Route, weights: &[u8]) -> Board<u32> {
    let mut board = Board::new(10_000, 10_000);
    board.set_route(WEB, route);
    (0..).zip(weights).for_each(|(node, &weight)| offer(&mut board, WEB, node, weight, at(0)));
    board
}

type Tries = Vec<(Call<u32>, NodeId)>;

fn decisions(board: &mut Board<u32>) -> (Tries, Vec<(u32, Refusal)>) {
    let (mut tries, mut refusals) = (Vec::new(), Vec::new());
    while let Some(decision) = board.next_decision() {
        match decision {
            Decision::Try(call, node) => tries.push((call, node)),
            Decision::Refuse(client, why) => refusals.push((client, why)),
        }
    }
    (tries, refusals)
}

fn clients(tries: &Tries) -> Vec<u32> {
    tries.iter().map(|(call, _)| call.client).collect()
}

#[test]
fn a_connection_tries_three_holders_then_waits_and_is_refused_in_the_end() {
    let mut board = board(&Route::default(), &[100; 5]);
    board.arrive(WEB, 7, at(0));
    let mut tried = BTreeSet::new();
    for _ in 0..TRIES {
        assert_eq!(board.load(WEB).unwrap().queued, 0);
        let (call, node) = decisions(&mut board).0.pop().unwrap();
        assert!(tried.insert(node));
        if tried.len() == TRIES {
            (0..5).for_each(|node| board.set_offer(WEB, NodeId(node), None, at(0)));
        }
        board.missed(call, node, Miss::Failed, at(0));
    }
    board.tick(at(29_999));
    assert_eq!((board.load(WEB).unwrap().queued, decisions(&mut board).1), (1, vec![]));
    board.tick(at(30_000));
    assert_eq!(decisions(&mut board).1, [(7, Refusal::Timeout)]);
}

#[test]
fn a_queue_keeps_its_order_and_puts_out_whoever_would_be_last() {
    for (queue, served, refused) in [(QueueOrder::Fifo, [0, 1, 2], 3), (QueueOrder::Lifo, [3, 2, 1], 0)] {
        let mut board = board(&Route { queue, queue_limit: 3, ..Route::default() }, &[]);
        (0..4).for_each(|client| board.arrive(WEB, client, at(client)));
        offer(&mut board, WEB, 0, 100, at(20_000));
        let (tries, refusals) = decisions(&mut board);
        assert_eq!((clients(&tries), refusals), (served.into(), vec![(refused, Refusal::Full)]));
    }
}

#[test]
fn a_full_ingress_serves_and_seats_the_higher_priority_first() {
    let (mut board, urgent) = (Board::new(1, 2), GroupId(2));
    for (id, priority) in [(WEB, 0), (urgent, 9)] {
        board.set_route(id, &Route { priority, ..Route::default() });
        offer(&mut board, id, 0, 100, at(0));
    }
    [WEB, WEB, WEB, urgent].into_iter().zip(0..).for_each(|(id, client)| board.arrive(id, client, at(0)));
    assert_eq!(decisions(&mut board).1, [(2, Refusal::Full)]);
    board.ended(WEB, NodeId(0), false, at(1));
    assert_eq!(clients(&decisions(&mut board).0), [3]);
}

#[test]
fn a_lower_token_gets_nothing_once_a_higher_one_has_been_seen() {
    let mut board = board(&Route::default(), &[]);
    for (node, token) in [(0, 1), (1, 2), (0, 1)] {
        board.set_offer(
            WEB,
            NodeId(node),
            Some(Offer { slot: Slot(0), token: Token(token), grade: grade(100) }),
            at(0),
        );
    }
    board.set_offer(WEB, NodeId(1), None, at(0));
    board.arrive(WEB, 0, at(0));
    assert!(decisions(&mut board).0.is_empty());
}

#[test]
fn established_connections_outlast_a_withdrawn_offer_and_not_a_higher_token() {
    let mut board = board(&Route::default(), &[]);
    let offer = |slot, token| Some(Offer { slot: Slot(slot), token: Token(token), grade: grade(100) });
    board.set_offer(WEB, NodeId(0), offer(0, 1), at(0));
    board.arrive(WEB, 0, at(0));
    for (node, offer, is_superseded) in [
        (0, None, false),
        (1, offer(1, 2), false),
        (2, offer(0, 3), true),
        (0, offer(0, 1), true),
        (0, offer(0, 4), false),
    ] {
        board.set_offer(WEB, NodeId(node), offer, at(0));
        assert_eq!(board.is_superseded(WEB, NodeId(0)), is_superseded, "after {offer:?} from {node}");
    }
}

#[test]
fn a_slow_or_failing_check_lowers_the_grade_and_only_the_workload_makes_it_zero() {
    let (mut grader, passed) = (Grader::default(), Probe::Passed(Report::default()));
    let graded = |grade: Grade| (grade.weight(), grade.limit(1000));
    assert_eq!(graded(grader.observe(&passed, MS * 5)), (100, 1000));
    assert_eq!(graded(grader.observe(&passed, MS * 18)), (100, 1000));
    assert_matches!(graded(grader.observe(&passed, MS * 800)), (5..=15, 500));
    assert_eq!(graded(grader.observe(&Probe::Failed(String::new()), MS)), (1, 500));
    assert_eq!(graded(grader.observe(&passed, MS * 5)), (100, 1000));
    assert_eq!(graded(grader.observe(&Probe::NotRun(String::new()), MS * 9000)), (100, 1000));
    let read = |weight: &'static str| Report::read(|name| (name == "Tenure-Weight").then_some(weight.as_bytes()));
    assert_eq!(graded(grader.observe(&Probe::Passed(read(" 0% ")), MS)), (0, 1000));
    assert!(["101", "-1", "", "½"].iter().all(|bad| read(bad).weight.is_none() && read(bad).unreadable.is_some()));
}

/// One holder with `places`, each busy for `cost` ms, under `arrivals(ms)`. Returns each served wait, and the shed.
fn run_queue(route: &Route, ready_at: u32, cost: u32, arrivals: impl Fn(u32) -> u32) -> (Vec<(u32, u32)>, usize) {
    let (mut board, mut ends, mut waits, mut refused) = (board(route, &[]), Vec::new(), Vec::new(), 0);
    for now in 0..ready_at + 4000 {
        if now == ready_at {
            offer(&mut board, WEB, 0, 100, at(now));
        }
        ends.extract_if(.., |end| *end == now).for_each(|_| board.ended(WEB, NodeId(0), false, at(now)));
        (0..arrivals(now)).for_each(|_| board.arrive(WEB, now, at(now)));
        board.tick(at(now));
        let (tries, refusals) = decisions(&mut board);
        refused += refusals.len();
        ends.extend(tries.iter().map(|_| now + cost));
        waits.extend(clients(&tries).into_iter().map(|arrived| (now, now - arrived)));
    }
    (waits, refused)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

    #[test]
    fn shares_are_exactly_the_weights(weights in prop::collection::vec(0..=100_u8, 1..6)) {
        let mut board = board(&Route::default(), &weights);
        (0..weights.iter().map(|&weight| u32::from(weight)).sum()).for_each(|client| board.arrive(WEB, client, at(0)));
        let (tries, _) = decisions(&mut board);
        for (node, weight) in (0..).zip(weights) {
            prop_assert_eq!(tries.iter().filter(|(_, to)| *to == NodeId(node)).count(), usize::from(weight));
        }
    }

    #[test]
    fn a_holder_ten_times_slower_loses_its_share_and_wins_it_back(quick in 3..200_u32) {
        let mut board = board(&Route::default(), &[100; 3]);
        let mut share = |slow: u32| (0..1000).filter(|&client| {
            board.arrive(WEB, client, at(0));
            let (_, node) = decisions(&mut board).0.pop().unwrap();
            board.answered(WEB, node, MS * if node == NodeId(0) { slow } else { quick });
            board.ended(WEB, node, false, at(0));
            node == NodeId(0)
        }).count();
        prop_assert!((1..90).contains(&share(10 * quick)));
        prop_assert!(share(quick) > 270);
    }

    #[test]
    fn a_lasting_overload_is_shed_and_keeps_the_holder_busy(load in 2..5_u32, cost in 2..20_u32, is_lifo: bool) {
        let queue = if is_lifo { QueueOrder::Lifo } else { QueueOrder::Fifo };
        let route = Route { max_connections: cost, queue, queue_limit: 9000, queue_delay: Span(MS * 20), ..Route::default() };
        let (waits, refused) = run_queue(&route, 0, cost, |_| load);
        prop_assert!(waits.len() >= 4000 && refused > 3000);
        prop_assert!(waits.iter().all(|&(now, wait)| now < 400 || wait <= 40));
    }

    #[test]
    fn neither_a_takeover_nor_a_burst_is_shed(ready_at in 0..6000_u32, burst in 1..900_u32) {
        let route = Route { max_connections: 10, ..Route::default() };
        let (waits, refused) = run_queue(&route, ready_at, 10, |now| if now == 0 { burst } else { 0 });
        prop_assert_eq!((waits.len() as u32, refused), (burst, 0));
    }

    #[test]
    fn whatever_happens_every_connection_is_decided_once_and_within_the_limits(
        steps in prop::collection::vec((0..10_u8, 0..2_u64, 0..4_u8, 0..8_u32), 0..400),
    ) {
        let (places, seats) = (9, 5);
        let route = |id: GroupId| Route { max_connections: 2, queue_limit: 4, priority: id.0 as u32, ..Route::default() };
        let (mut board, mut now, mut undecided) = (Board::new(places, seats), at(0), BTreeSet::new());
        let (mut open, mut trying, mut carried) = (BTreeSet::new(), Tries::new(), Vec::new());
        let mut known = BTreeSet::from([GroupId(0), GroupId(1)]);
        known.iter().for_each(|&id| board.set_route(id, &route(id)));
        for (client, (kind, id, node, number)) in (0..).zip(steps) {
            let (id, target) = (GroupId(id), NodeId(node.into()));
            now = now + MS * number.pow(3);
            match kind {
                0 if known.contains(&id) => { open.insert((id, target)); offer(&mut board, id, node, 50, now) }
                1 => { open.remove(&(id, target)); board.set_offer(id, target, None, now) }
                2 if number == 0 => { known.remove(&id); open.retain(|it| it.0 != id); board.remove_route(id) }
                2 => { known.insert(id); board.set_route(id, &route(id)) }
                3 if let Some((call, node)) = trying.pop() => {
                    undecided.insert(call.client);
                    board.missed(call, node, [Miss::Closed, Miss::Full, Miss::Failed][number as usize % 3], now);
                }
                4 if let Some((call, node)) = trying.pop() => { carried.push((call.route, node)); board.admitted(call.route, node, now) }
                5 if let Some((id, node)) = carried.pop() => board.ended(id, node, number == 0, now),
                _ => { undecided.insert(client); board.arrive(id, client, now) }
            }
            let (tries, refusals) = decisions(&mut board);
            prop_assert!(clients(&tries).iter().chain(refusals.iter().map(|(client, _)| client)).all(|it| undecided.remove(it)));
            prop_assert!(tries.iter().all(|(call, node)| open.contains(&(call.route, *node))));
            trying.extend(tries);

            let loads: Vec<_> = [0, 1].into_iter().filter_map(|id| board.load(GroupId(id))).collect();
            let connections = || loads.iter().flat_map(|load| &load.targets).map(|target| target.connections as usize);
            prop_assert_eq!(connections().sum::<usize>(), trying.len() + carried.len());
            prop_assert!(connections().sum::<usize>() <= places && connections().all(|count| count <= 2));
            prop_assert_eq!(loads.iter().map(|load| load.queued).sum::<usize>(), undecided.len());
            prop_assert!(undecided.len() <= seats && loads.iter().all(|load| load.queued <= 4));
            prop_assert_eq!(board.has_waiting(), !undecided.is_empty());
        }
    }
}
