//! The failover benchmark: Tenure and its peers on the same test bed, judged by the workload's own output.

mod breakdown;
mod calm;
mod chart;
mod fault;
mod handoff;
mod leases;
mod load;
mod page;
mod report;
mod schedule;
mod systems;
mod tally;
#[cfg(test)]
mod tests;
mod traffic;
mod trial;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, ensure};
use clap::{Parser, ValueEnum, value_parser};

use self::page::Section;
use self::schedule::Results;

/// Measures failover and calm. Fails if Tenure misses a target, or a trial breaks.
#[derive(Parser)]
struct Options {
    /// The first three run side by side, and each of the others alone.
    #[arg(default_value = "peers")]
    parts: Vec<Part>,
    /// A page in which to replace each part's figures, with the chart beside it. A shortened run writes nothing.
    #[arg(long)]
    page: Option<PathBuf>,
    /// Shortens the run: at most this many trials of each fault.
    #[arg(long, value_parser = value_parser!(u16).range(1..))]
    trials: Option<u16>,
    /// Shortens the run: compares only the systems with one of these in their names.
    #[arg(long)]
    only: Vec<String>,
    /// How long to watch for needless restarts. Less than the default shortens the run.
    #[arg(long, default_value = "10m", value_parser = watchable)]
    watch_for: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// Tenure, etcdctl lock, consul lock and Nomad, under every fault.
    Peers,
    /// No faults, with a lease of 500 ms.
    Calm,
    /// Takeovers and calm with a witness 80 ms away.
    Witness,
    /// The steps of a takeover.
    Breakdown,
    /// Planned moves of a container.
    Handoff,
    /// No faults, with every core and the disk kept busy.
    Busy,
    /// Named leases beside etcd: rate, latency and cost.
    Leases,
    /// A waiter's start, and 100,000 leases that run out at once.
    Turnover,
    /// How soon the ingress, HAProxy and nginx follow a fault.
    Following,
    /// A slow replica, and an overload.
    Sharing,
    /// The ingress beside two HAProxy hops.
    Throughput,
}

fn watchable(text: &str) -> anyhow::Result<Duration> {
    let span = humantime::parse_duration(text)?;
    ensure!((1..=50 * 60).contains(&span.as_secs()), "give 1s to 50m: the workload ends itself after an hour");
    Ok(span)
}

fn main() -> anyhow::Result<ExitCode> {
    let options = Options::parse();
    let chosen = Part::value_variants().iter().copied().filter(|part| options.parts.contains(part));
    let (alone, together): (Vec<Part>, Vec<Part>) =
        chosen.partition(|part| !matches!(part, Part::Peers | Part::Calm | Part::Witness));
    if let Some(page) = &options.page {
        // Before the run, and not ten minutes into it.
        options.parts.iter().try_for_each(|part| part.spliced_into(page, "").map(drop))?;
    }
    let mut has_failed = false;
    for parts in [&together[..]].into_iter().chain(alone.chunks(1)) {
        let sections: Vec<_> = thread::scope(|scope| {
            let running: Vec<_> = parts.iter().map(|part| scope.spawn(|| part.run(&options))).collect();
            running.into_iter().map(|part| part.join()).collect()
        });
        for (part, section) in parts.iter().zip(sections) {
            // A part that panicked has said why, and the others' figures are still good.
            has_failed |= section.map_or(Ok(true), |section| options.publish(*part, &section?))?;
        }
    }
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

impl Part {
    fn name(self) -> String {
        self.to_possible_value().expect("no part is hidden").get_name().to_owned()
    }

    fn run(self, options: &Options) -> anyhow::Result<Section> {
        let (began, most_trials) = (Instant::now(), options.trials.map_or(usize::MAX, usize::from));
        let section = match self {
            Self::Peers => compare(&options.only, most_trials)?,
            Self::Calm => calm::on_a_short_lease(options.watch_for),
            Self::Witness => calm::with_a_far_witness(options.watch_for, most_trials),
            Self::Breakdown => breakdown::measure(most_trials),
            Self::Handoff => handoff::measure(most_trials),
            Self::Leases => leases::compare(most_trials)?,
            Self::Turnover => leases::upsets::measure(most_trials),
            Self::Busy => calm::on_a_busy_machine(options.watch_for),
            Self::Following => traffic::following::measure(most_trials),
            Self::Sharing => traffic::sharing::measure(),
            Self::Throughput => traffic::throughput::measure(most_trials),
        };
        eprintln!("{} took {} s", self.name(), began.elapsed().as_secs());
        Ok(section)
    }

    fn spliced_into(self, page: &Path, text: &str) -> anyhow::Result<String> {
        let splice = || page::splice(&fs::read_to_string(page)?, &self.name(), text);
        splice().with_context(|| format!("cannot put figures in {}", page.display()))
    }
}

impl Options {
    /// Returns whether the part failed.
    fn publish(&self, part: Part, section: &Section) -> anyhow::Result<bool> {
        println!("\n## {}\n\n{}", part.name(), section.text);
        let Some(page) = &self.page else { return Ok(section.has_failed) };
        if self.trials.is_some() || !self.only.is_empty() || self.watch_for < calm::LONG_ENOUGH {
            println!("The run was shortened, so {} stays as it is.", page.display());
        } else {
            fs::write(page, part.spliced_into(page, &section.text)?)?;
            section.chart.iter().try_for_each(|svg| fs::write(page.with_file_name(chart::FILE), svg))?;
        }
        Ok(section.has_failed)
    }
}

fn compare(only: &[String], most_trials: usize) -> anyhow::Result<Section> {
    let is_chosen =
        |name: &str| only.is_empty() || only.iter().any(|word| name.to_lowercase().contains(&word.to_lowercase()));
    let mut stages = schedule::stages();
    for stage in &mut stages {
        stage.retain(|entrant| is_chosen(entrant.system.name));
        for entrant in stage {
            (entrant.deaths, entrant.others) = (entrant.deaths.min(most_trials), entrant.others.min(most_trials));
        }
    }
    let systems = || stages.iter().flatten().map(|entrant| &entrant.system);
    ensure!(systems().next().is_some(), "no system has any of {only:?} in its name");
    // First, so that a missing program is found at once.
    let versions = systems().map(|system| (system.name, system.version())).collect();
    let mut results = schedule::run(&stages);
    results.sort_by_key(|Results { system, .. }| (system.class, !system.is_tenure(), system.name.to_lowercase()));
    Ok(report::comparison(&results, &versions))
}
