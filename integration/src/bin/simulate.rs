//! Runs the simulator over a range of seeds, or tells the story of one.

use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use clap::Parser;
use tenure_integration::sim::{self, Plot, Story, Turn, Upset, Violation};
use tracing_subscriber::EnvFilter;

#[derive(Parser)]
struct Options {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many seeds; with 1, its story is printed, and with TENURE_LOG set the agents' logs too
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// Stop after this many seeds have failed
    #[arg(long, default_value_t = 5)]
    failures: u64,
    /// Give every seed this fault, which must not restart the copy
    #[arg(long)]
    upset: Option<Upset>,
    /// Give every seed this plot about replicas, planned moves or the available mode
    #[arg(long, conflicts_with = "upset")]
    story: Option<Story>,
    /// Give every seed the loss of a majority, and a recovery
    #[arg(long, conflicts_with_all = ["upset", "story"])]
    recovery: bool,
    /// Give every seed clients that contend for a named lease
    #[arg(long, conflicts_with_all = ["upset", "story", "recovery"])]
    named: bool,
    /// Give every seed this plot about adoption or a change of mode
    #[arg(long, conflicts_with_all = ["upset", "story", "recovery", "named"])]
    turn: Option<Turn>,
    /// Give every seed a controller that archives events, and is killed again and again
    #[arg(long, conflicts_with_all = ["upset", "story", "recovery", "named", "turn"])]
    archive: bool,
    /// Give every seed an ordered upgrade of five nodes with 20 policies
    #[arg(long, conflicts_with_all = ["upset", "story", "recovery", "named", "turn", "archive"])]
    upgrade: bool,
    /// Count only two copies at once as a failure
    #[arg(long)]
    overlap_only: bool,
    /// [default: one per core]
    #[arg(long)]
    threads: Option<usize>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    if let Ok(filter) = EnvFilter::try_from_env("TENURE_LOG") {
        tracing_subscriber::fmt().without_time().with_ansi(false).with_env_filter(filter).init();
    }
    let (next, failed, began) = (AtomicU64::new(0), AtomicU64::new(0), Instant::now());
    let finished = AtomicU64::new(0);
    let plot = options
        .upset
        .map(Plot::Calm)
        .or(options.story.map(Plot::Service))
        .or(options.turn.map(Plot::Modes))
        .or(options.archive.then_some(Plot::Archive))
        .or(options.upgrade.then_some(Plot::Upgrade))
        .or(options.recovery.then_some(Plot::MajorityLost))
        .or(options.named.then_some(Plot::NamedLease));
    let work = || {
        while failed.load(Ordering::Relaxed) < options.failures {
            let number = next.fetch_add(1, Ordering::Relaxed);
            if number >= options.seeds {
                return;
            }
            let seed = options.from + number;
            let run = sim::run_plot(seed, plot.unwrap_or(Plot::of(seed)));
            finished.fetch_add(1, Ordering::Relaxed);
            let has_failed = match run.result {
                Err(Violation::Overlap(..)) => true,
                Err(_) => !options.overlap_only,
                Ok(()) => false,
            };
            failed.fetch_add(has_failed.into(), Ordering::Relaxed);
            if has_failed || options.seeds == 1 {
                println!("{run}");
            }
            if (number + 1).is_multiple_of(5000) {
                eprintln!("{} seeds in {:.0?}", number + 1, began.elapsed());
            }
        }
    };
    let threads = options.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));

    let (finished, failed) = (finished.into_inner(), failed.into_inner());
    println!("{finished} seeds in {:.0?}\n{} passed, {failed} failed", began.elapsed(), finished - failed);
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
