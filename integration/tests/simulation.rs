//! A quick batch of the simulator's seeds. `make simulate` runs as many as you like.

use clap::ValueEnum;
use tenure_integration::sim::{self, Plot, Run, Story, Turn, Upset};

fn require_no_violation(runs: impl Iterator<Item = Run>) {
    for run in runs {
        assert!(run.result.is_ok(), "{run}");
    }
}

#[test]
fn the_promises_hold_in_the_first_hundred_seeds() {
    require_no_violation((0..100).map(sim::run));
}

#[test]
fn the_promises_hold_in_the_second_hundred_seeds() {
    require_no_violation((100..200).map(sim::run));
}

/// The tightest case: a short ttl, a group that some replicas have only just heard of, and a leader that restarts.
#[test]
fn a_crash_of_the_holders_agent_restarts_nothing() {
    require_no_violation((0..40).map(|seed| sim::run_plot(seed, Plot::Calm(Upset::AgentCrashes))));
}

#[test]
fn the_longest_blip_of_every_link_restarts_nothing() {
    require_no_violation((0..20).map(|seed| sim::run_plot(seed, Plot::Calm(Upset::AllLinksBlip))));
}

#[test]
fn every_story_of_a_service_ends_well() {
    for &story in Story::value_variants() {
        require_no_violation((0..4).map(|seed| sim::run_plot(seed, Plot::Service(story))));
    }
}

#[test]
fn every_change_of_mode_ends_well() {
    for &turn in Turn::value_variants() {
        require_no_violation((0..4).map(|seed| sim::run_plot(seed, Plot::Modes(turn))));
    }
}

/// In these the operator also asks for the standbys to be removed.
#[test]
fn a_holder_that_fences_while_closing_is_replaced() {
    require_no_violation(
        [15, 16, 18].into_iter().map(|seed| sim::run_plot(seed, Plot::Modes(Turn::CutOffWhileClosing))),
    );
}

#[test]
fn a_controller_archives_each_event_once_and_its_upgrade_costs_no_copy_or_majority() {
    require_no_violation(
        (0..4).map(|seed| sim::run_plot(seed, Plot::Archive)).chain([sim::run_plot(0, Plot::Upgrade)]),
    );
}

#[test]
fn a_recovery_outlasts_crashes() {
    require_no_violation((0..12).map(|seed| sim::run_plot(seed, Plot::MajorityLost)));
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
