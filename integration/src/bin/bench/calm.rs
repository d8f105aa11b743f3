//! Long spells in which nothing should happen: on a short lease, on a busy machine, and with a far witness.

use std::thread;
use std::time::Duration;

use tenure_integration::bed::{Bed, now};
use tenure_lease::Span;

use crate::fault::Fault;
use crate::load;
use crate::page::{Section, Standing, Target};
use crate::report::{cells, no_overlap_or_restart, worst_takeover};
use crate::systems::System;
use crate::systems::tenure::{self, WITNESS_ROUND_TRIP};
use crate::tally::Tally;
use crate::trial::{Series, look_until};

pub const LONG_ENOUGH: Duration = Duration::from_secs(600);
const LONGEST_HELD_WRITE: Duration = Duration::from_secs(60);
const WITNESS_DEATHS: usize = 10;
const WITNESS_TAKEOVER_WITHIN: Duration = Duration::from_secs(6);

pub fn on_a_short_lease(span: Duration) -> Section {
    let mut section = Section::default();
    section.targets(vec![watch(r#"`lease_ttl = "500ms"`"#, &tenure::tuned(), span, |_| thread::sleep(span))]);
    section
}

pub fn on_a_busy_machine(span: Duration) -> Section {
    let (mut section, mut load) = (Section::default(), String::new());
    let target = watch("Defaults, on a busy machine", &tenure::unfavoured(), span, |bed| {
        load = load::saturate(bed.shared_dir(), span);
    });
    section.targets(vec![target]);
    section.paragraph(&load);
    section
}

pub fn with_a_far_witness(span: Duration, most_trials: usize) -> Section {
    let (system, what) = (tenure::with_far_witness(), format!("A witness {} ms away", WITNESS_ROUND_TRIP.as_millis()));
    let faults = [(Fault::LeadingHolderDies, WITNESS_DEATHS), (Fault::FollowingBystanderDies, 3)];
    let (calm, trials) = thread::scope(|scope| {
        let calm = scope.spawn(|| watch(&what, &system, span, |_| thread::sleep(span)));
        let mut series = Series::new(&system);
        let trials = faults.map(|(fault, count)| -> Vec<_> {
            (0..count.min(most_trials)).map(|_| series.next_trial(fault)).collect()
        });
        drop(series);
        (calm.join().expect("the calm cluster's bed failed"), trials)
    });
    let all: Tally = trials.concat().into_iter().collect();
    let [deaths, others] = trials.map(Tally::from_iter);

    let mut section = Section::default();
    let takeover = worst_takeover(&what, &deaths, WITNESS_DEATHS, WITNESS_TAKEOVER_WITHIN);
    section.targets(vec![takeover, no_overlap_or_restart(&what, &all), calm]);
    let row = |(who, tally): (&str, &Tally)| {
        let [trials, median, worst, overlap, restarts] = cells(tally);
        [who.to_owned(), trials, median, worst, overlap, restarts]
    };
    let rows = [("The holder", &deaths), ("The other candidate", &others)].map(row);
    section.table(["Host that dies", "Trials", "Median", "Worst", "Overlap", "Needless restarts"], rows);
    section
}

/// `pass_time` returns after `span`.
fn watch(what: &str, system: &System, span: Duration, pass_time: impl FnOnce(&Bed)) -> Target {
    let cluster = (system.form)(true);
    let (bed, run) = (cluster.bed(), cluster.await_steady());
    let term = || bed.host(&run.node).raft_status().map(|status| status.term);
    let first_term = term();
    pass_time(bed);
    // A busy disk can hold the copy's own writes up for seconds.
    let ended = now();
    let lives_on =
        look_until(ended + LONGEST_HELD_WRITE, || bed.verdict().runs().iter().find(|run| run.last > ended).map(drop));
    let verdict = bed.verdict();
    let restarts = verdict.runs().len() - 1 + usize::from(lives_on.is_none());
    let overlap = if verdict.overlap().is_some() { "overlap" } else { "no overlap" };
    let terms = term().zip(first_term).map_or("unknown".to_owned(), |(last, first)| (last - first).to_string());
    if restarts > 0 {
        bed.all_hosts().iter().for_each(|host| eprintln!("--- the agent on {}\n{}", host.name(), host.logged()));
    }
    Target {
        what: format!("{what}: no needless restart in {} minutes", LONG_ENOUGH.as_secs() / 60),
        found: format!("{restarts} in {}, with {overlap} and {terms} new Raft terms", Span(span)),
        standing: Standing::of(restarts == 0, span >= LONG_ENOUGH),
    }
}
