//! Which trials run side by side.
//!
//! Trials mostly wait, but starting a cluster keeps the cores busy for a moment. That is nothing to a system that
//! needs 20 s, and much to one that needs half a second. So systems of like speed run together, the slowest first.

use std::time::Duration;
use std::{iter, thread};

use parking_lot::Mutex;

use crate::fault::Fault;
use crate::systems::{System, consul, etcd, nomad, tenure};
use crate::tally::{Tally, Trial};
use crate::trial::Series;

/// Lanes are started this far apart, so that their clusters do not all start at once.
const STAGGER: Duration = Duration::from_millis(1500);

pub struct Entrant {
    pub system: System,
    /// Trials for each of the two deaths of the holder's host.
    pub deaths: usize,
    /// Trials for each other fault.
    pub others: usize,
    /// Clusters that run at once.
    pub lanes: usize,
}

pub fn stages() -> Vec<Vec<Entrant>> {
    let entrant = |system, deaths, others, lanes| Entrant { system, deaths, others, lanes };
    vec![
        vec![
            entrant(nomad::at_defaults(), 3, 2, 7),
            entrant(nomad::tuned(), 3, 2, 3),
            entrant(nomad::tuned_to_fence(), 3, 2, 3),
            entrant(consul::at_defaults(), 3, 2, 5),
            entrant(consul::tuned(), 3, 2, 4),
        ],
        vec![entrant(tenure::at_defaults(), 10, 3, 3), entrant(etcd::at_defaults(), 10, 3, 6)],
        vec![entrant(tenure::tuned(), 25, 5, 1), entrant(etcd::tuned(), 10, 3, 1)],
    ]
}

pub struct Results<'a> {
    pub system: &'a System,
    /// `None` for a trial that broke.
    pub trials: Vec<(Fault, Option<Trial>)>,
}

impl Results<'_> {
    pub fn tally(&self, counts: impl Fn(Fault) -> bool) -> Tally {
        self.trials.iter().filter(|(fault, _)| counts(*fault)).map(|(_, trial)| trial.clone()).collect()
    }
}

/// The trials of one entrant that have yet to begin, and what the others found.
struct Progress<'a> {
    entrant: &'a Entrant,
    waiting: Mutex<Vec<Fault>>,
    done: Mutex<Vec<(Fault, Option<Trial>)>>,
}

pub fn run(stages: &[Vec<Entrant>]) -> Vec<Results<'_>> {
    let stages: Vec<Vec<Progress>> = stages.iter().map(|stage| stage.iter().map(Progress::new).collect()).collect();
    thread::scope(|background| {
        for stage in &stages {
            thread::scope(|scope| {
                let most_lanes = stage.iter().map(|progress| progress.entrant.lanes).max().unwrap_or(0);
                for lane in 0..most_lanes {
                    for progress in stage.iter().filter(|progress| lane < progress.entrant.lanes) {
                        // A trial that idles for minutes gets a lane of its own, and holds no later stage up.
                        match progress.take(|fault| progress.idles_for_minutes(fault)) {
                            Some(fault) => _ = background.spawn(move || progress.work_through([fault])),
                            None => {
                                _ = scope.spawn(|| progress.work_through(iter::from_fn(|| progress.take(|_| true))))
                            }
                        }
                        thread::sleep(STAGGER);
                    }
                }
            });
        }
    });
    let all = stages.into_iter().flatten();
    all.map(|progress| Results { system: &progress.entrant.system, trials: progress.done.into_inner() }).collect()
}

impl<'a> Progress<'a> {
    fn new(entrant: &'a Entrant) -> Self {
        let count = |fault: Fault| if fault.kills_holder() { entrant.deaths } else { entrant.others };
        let waiting = Fault::ALL.into_iter().rev().flat_map(|fault| vec![fault; count(fault)]).collect();
        Self { entrant, waiting: Mutex::new(waiting), done: Mutex::default() }
    }

    fn idles_for_minutes(&self, fault: Fault) -> bool {
        fault == Fault::LeadingHolderDies && self.entrant.system.pace.takeover_within.as_secs() > 300
    }

    fn take(&self, is_wanted: impl Fn(Fault) -> bool) -> Option<Fault> {
        self.waiting.lock().pop_if(|fault| is_wanted(*fault))
    }

    fn work_through(&self, faults: impl IntoIterator<Item = Fault>) {
        let mut series = Series::new(&self.entrant.system);
        for fault in faults {
            let trial = series.next_trial(fault);
            self.done.lock().push((fault, trial));
        }
    }
}
