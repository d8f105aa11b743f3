use std::time::Duration;

use proptest::prelude::*;
use tenure_lease::health::{Probe, Tracker, Verdict};
use tenure_lease::settings::Health;
use tenure_lease::{Moment, Span};

use crate::fixture::seeded;

fn second(number: u64) -> Moment {
    Moment::after_boot(Duration::from_secs(number))
}

fn tracker(start_period: u64, was_ready: bool) -> Tracker {
    Tracker::new(
        Health { start_period: Span(Duration::from_secs(start_period)), ..Health::default() },
        Duration::from_secs(10),
        was_ready,
        second(0),
    )
}

/// One probe a second: `+` passes, `-` fails, `~` fails early, `?` cannot be run and `.` is delayed. A letter for each verdict.
fn verdicts(mut tracker: Tracker, probes: &str) -> String {
    let verdict = |(at, probe)| {
        let probe = match probe {
            '+' => Probe::Passed(Default::default()),
            '-' => Probe::Failed("no".into()),
            '~' => Probe::Early("not yet".into()),
            '.' => Probe::Delayed("hung".into()),
            _ => Probe::NotRun("refused".into()),
        };
        match tracker.observe(probe, second(at)) {
            Verdict::Starting => 's',
            Verdict::Ready => 'r',
            Verdict::Proven => 'R',
            Verdict::Unhealthy(_) => 'U',
        }
    };
    (0..).zip(probes.chars()).map(verdict).collect()
}

#[test]
fn three_failures_in_a_row_count_once_the_copy_has_passed_or_had_its_time() {
    for (was_ready, probes, expected) in [
        (false, "-------+", "ssssssUU"),
        (false, "+---", "rrrU"),
        (false, "-+--+--+", "srrrrrrr"),
        (false, "+--??????-", "rrrrrrrrrU"),
        (false, "??????????", "ssssssUUUU"),
        (false, "..........+", "ssssssssssr"),
        (false, "--........-----", "ssssssssssssssU"),
        (false, "+--......-", "rrrrrrrrrU"),
        (false, "~~~~~~~~~+~~~", "sssssssssrrrU"),
        (false, "-+++++++++++", "srrrrrrrrrrR"),
        (false, "+??????????--", "rrrrrrrrrrrrr"),
        (true, "-------", "rrrrrrU"),
    ] {
        assert_eq!(verdicts(tracker(4, was_ready), probes), expected, "{probes}");
    }
}

#[test]
fn only_a_starting_copy_is_asked_more_often_than_the_interval() {
    let mut starting = tracker(60, false);
    let pauses = [0, 2, 59, 60].map(|at| starting.pause(second(at)).as_millis());
    assert_eq!(pauses, [25, 500, 1000, 5000]);
    starting.observe(Probe::Passed(Default::default()), second(1));
    assert_eq!(starting.pause(second(1)), Duration::from_secs(5));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn probes_that_could_not_be_run_change_no_verdict_on_a_ready_copy(probes in "[+][-+?]{0,30}") {
        let run = probes.replace('?', "");
        let all = verdicts(tracker(0, false), &probes);
        prop_assert_eq!(all.ends_with('U'), run.contains("---"));
        prop_assert_eq!(all.contains('r'), run.split("---").next().unwrap().contains('+'));
    }
}
