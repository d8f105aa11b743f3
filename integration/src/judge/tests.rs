use std::assert_matches;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn verdict(trail: &str) -> Verdict {
    let mut judge = Judge::default();
    judge.read(trail).unwrap();
    judge.verdict()
}

fn outage_nanos(verdict: &Verdict) -> Vec<u128> {
    verdict.outages().iter().map(|outage| outage.length.as_nanos()).collect()
}

#[test]
fn a_clean_takeover_is_one_outage() {
    let verdict = verdict("a 1 x 10\na 1 x 20\nb 2 y 70\nb 2 y 80\n");
    assert_eq!(verdict.nodes(), ["a", "b"]);
    assert_eq!(outage_nanos(&verdict), [50]);
    assert_eq!(verdict.violations(), []);
}

#[test]
fn one_late_line_of_the_old_copy_is_overlap() {
    let verdict = verdict("a 1 x 10\nb 2 y 70\na 1 x 75\nb 2 y 80\n");
    assert_eq!(verdict.overlap(), Some(Duration::from_nanos(5)));
    assert_eq!(verdict.outages(), []);
}

#[test]
fn replicas_may_run_at_once_but_not_in_one_slot_or_on_one_node() {
    let two = verdict("a 2 x 10 0\nb 1 y 15 1\na 2 x 30 0\nc 3 z 40 0\nc 3 z 60 0\nb 1 y 60 1\n");
    assert_eq!(two.violations(), []);
    let at = |nanos| Moment::after_boot(Duration::from_nanos(nanos));
    assert_eq!([two.fewest_running(at(20), at(29)), two.fewest_running(at(20), at(50))], [2, 1]);
    assert!(verdict("a 1 x 10 1\nb 2 y 15 1\na 1 x 20 1\n").overlap().is_some());
    assert!(verdict("a 1 x 10 0\na 2 y 15 1\na 1 x 20 0\n").overlap().is_some());
}

#[test]
fn a_stray_copy_that_wrote_once_is_overlap() {
    assert_eq!(verdict("b 2 y 70\na 3 x 75\nb 2 y 80\n").overlap(), Some(Duration::ZERO));
}

#[test]
fn two_runs_with_one_token_may_follow_each_other_but_not_overlap() {
    assert_eq!(verdict("a 1 x 10\na 1 x 20\na 1 y 30\n").violations(), []);
    assert!(verdict("a 1 x 10\na 1 y 15\na 1 x 20\n").overlap().is_some());
}

#[test]
fn a_token_must_rise_when_the_node_changes_and_may_never_fall() {
    for trail in ["a 2 x 10\nb 2 y 20\n", "a 2 x 10\nb 1 y 20\n", "a 2 x 10\na 1 y 20\n"] {
        assert!(matches!(verdict(trail).violations()[..], [Violation::TokenOrder { .. }]), "{trail}");
    }
}

#[test]
fn a_copy_without_a_token_is_a_violation() {
    assert_matches!(verdict("a - x 10\n").violations()[..], [Violation::NoToken(_)]);
}

#[test]
fn a_damaged_trail_gets_no_verdict() {
    for trail in ["\n", "a 1 x\n", "a one x 10\n", "a 1 x soon\n", "a 1 x 10 a 1 x 20\n", "a 1 x 10\nb 1 x 20\n"] {
        assert!(Judge::default().read(trail).is_err(), "{trail}");
    }
}

/// The first and last nanosecond of each run.
fn lives() -> impl Strategy<Value = Vec<(u64, u64)>> {
    prop::collection::vec((0..200u64, 0..30u64).prop_map(|(first, length)| (first, first + length)), 1..6)
}

fn lines(lives: &[(u64, u64)]) -> Vec<String> {
    let of_run =
        |(run, &(first, last)): (usize, &(u64, u64))| (first..=last).map(move |at| format!("a 1 {run} {at}\n"));
    lives.iter().enumerate().flat_map(of_run).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn overlap_and_outages_agree_with_counting_the_copies_at_every_instant(lives in lives()) {
        let verdict = verdict(&lines(&lives).concat());
        let copies_throughout = |from, to| lives.iter().filter(|&&(first, last)| first <= from && to <= last).count();
        let whole = lives.iter().map(|life| life.0).min().unwrap()..lives.iter().map(|life| life.1).max().unwrap();

        prop_assert_eq!(verdict.overlap().is_some(), (0..=whole.end).any(|at| copies_throughout(at, at) > 1));
        let idle = whole.filter(|&at| copies_throughout(at, at + 1) == 0).count();
        prop_assert_eq!(outage_nanos(&verdict).iter().sum::<u128>(), idle as u128);
    }

    #[test]
    fn neither_the_order_of_lines_nor_the_size_of_reads_matters(
        (ordered, shuffled) in lives().prop_flat_map(|lives| (Just(lines(&lives)), Just(lines(&lives)).prop_shuffle())),
        read_size in 1..40usize,
    ) {
        let mut judge = Judge::default();
        for piece in shuffled.concat().as_bytes().chunks(read_size) {
            judge.read(str::from_utf8(piece).unwrap()).unwrap();
        }
        prop_assert_eq!(judge.verdict(), verdict(&ordered.concat()));
    }
}
