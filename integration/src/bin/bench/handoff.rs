//! The gap that a planned move of a container leaves.

use std::time::{Duration, Instant};

use tenure_integration::bed::POLICY;
use tenure_lease::audit::Action;

use crate::page::{Section, Standing, Target};
use crate::systems::tenure;
use crate::tally::seconds;

const HANDOFFS: usize = 21;
const MEDIAN_GAP: Duration = Duration::from_millis(250);

pub fn measure(most_trials: usize) -> Section {
    let cluster = (tenure::at_defaults().form)(true);
    let (bed, count) = (cluster.bed(), HANDOFFS.min(most_trials));
    let hand_off = |done: usize| {
        let holder = bed.host(&cluster.await_steady().node);
        let began = Instant::now();
        holder.tenure(&["handoff", POLICY, "--to", bed.all_hosts()[(done + 1) % 3].name()]).succeeds();
        let took = began.elapsed();
        bed.await_run(done + 1);
        took
    };
    let mut commands: Vec<_> = (0..count).map(hand_off).collect();
    bed.assert_never_two();
    let mut gaps: Vec<_> = bed.verdict().outages().iter().map(|outage| outage.length).collect();
    let events = bed.all_hosts()[0].events().iter().filter(|event| event.action == Action::LeaseHandoff).count();
    [&mut gaps, &mut commands].into_iter().for_each(|times| times.sort());

    let mut section = Section::default();
    section.targets(vec![Target {
        what: format!("The median gap is at most {} s, with no overlap and one event each", MEDIAN_GAP.as_secs_f64()),
        found: format!("{}, with {events} events for {count} handoffs", seconds(gaps[count / 2])),
        standing: Standing::of(gaps[count / 2] <= MEDIAN_GAP && events == count, count == HANDOFFS),
    }]);
    let row = |(what, times): (&str, Vec<_>)| [what.to_owned(), seconds(times[count / 2]), seconds(times[count - 1])];
    section.table(["What", "Median", "Worst"], [("The gap", gaps), ("The whole command", commands)].map(row));
    section
}
