//! A quick batch of the simulator's seeds. `make simulate` runs as many as you like.

use std::ops::Range;

use tenure_integration::sim;

fn require_no_violation(seeds: impl IntoIterator<Item = u64>) {
    for run in seeds.into_iter().map(sim::run) {
        assert!(run.result.is_ok(), "{run}");
    }
}

/// In two halves, for two cores.
const BATCH: [Range<u64>; 2] = [0..100, 100..200];

#[test]
fn the_promises_hold_in_the_first_hundred_seeds() {
    require_no_violation(BATCH[0].clone());
}

#[test]
fn the_promises_hold_in_the_second_hundred_seeds() {
    require_no_violation(BATCH[1].clone());
}

#[test]
fn a_seed_replays_exactly() {
    let fingerprint = |seed| {
        let run = sim::run(seed);
        (run.digest, run.story)
    };
    for seed in 1000..1005 {
        let on_another_thread = std::thread::spawn(move || fingerprint(seed));
        assert_eq!(fingerprint(seed), on_another_thread.join().unwrap());
    }
    assert_ne!(fingerprint(1000), fingerprint(1010));
}
