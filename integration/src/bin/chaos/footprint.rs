//! What the programs that are never restarted hold, over time.

use std::fmt;
use std::time::Duration;

use procfs::process::Process;

use crate::fleet::{Fleet, VETERAN};

const PERIODS: usize = 6;
/// With how far the peak of the last third may be above that of the rest.
const MEASURES: [(&str, f64); 5] = [
    ("Agent, MiB resident", 3.0),
    ("Watchdog, MiB resident", 0.5),
    ("Controller, MiB resident", 1.0),
    ("Agent, open files", 40.0),
    ("Agent, threads", 20.0),
];

#[derive(Default)]
pub struct Footprints(Vec<(Duration, [f64; MEASURES.len()])>);

impl Footprints {
    pub fn sample(&mut self, at: Duration, fleet: &Fleet) {
        let veteran = fleet.bed.host(VETERAN);
        let programs = [veteran.agent_pid(), veteran.watchdog_pid(), fleet.controller.pid()];
        let programs = programs.map(|pid| Process::new(pid.as_raw_pid()).expect("the program runs"));
        let [agent, watchdog, controller] = programs.each_ref().map(tenure_integration::usage::resident);
        let files = programs[0].fd_count().expect("the agent runs");
        let threads = programs[0].stat().expect("the agent runs").num_threads;
        self.0.push((at, [agent, watchdog, controller, files as f64, threads as f64]));
    }

    fn period_ends(&self) -> [Duration; PERIODS] {
        let span = self.0.last().map_or_default(|(at, _)| *at);
        std::array::from_fn(|period| span * (period as u32 + 1) / PERIODS as u32)
    }

    fn peaks(&self, measure: usize) -> [f64; PERIODS] {
        let (ends, mut peaks) = (self.period_ends(), [0.0; PERIODS]);
        for (at, values) in &self.0 {
            let peak = &mut peaks[ends.partition_point(|end| end < at)];
            *peak = values[measure].max(*peak);
        }
        peaks
    }

    pub fn are_flat(&self) -> bool {
        MEASURES.iter().enumerate().all(|(measure, (_, tolerance))| {
            let peaks = self.peaks(measure);
            let (earlier, last_third) = peaks.split_at(PERIODS * 2 / 3);
            let highest = |peaks: &[f64]| peaks.iter().copied().fold(0.0, f64::max);
            highest(last_third) <= highest(earlier) + tolerance
        })
    }
}

impl fmt::Display for Footprints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ends = self.period_ends().map(|end| format!("{:.0}", end.as_secs_f64() / 60.0));
        writeln!(f, "| The peak, in the time up to minute | {} |\n|---|{}", ends.join(" | "), "---|".repeat(PERIODS))?;
        MEASURES.iter().enumerate().try_for_each(|(measure, (name, _))| {
            let peaks = self.peaks(measure).map(|peak| ((peak * 10.0).round() / 10.0).to_string());
            writeln!(f, "| {name} | {} |", peaks.join(" | "))
        })
    }
}
