//! Measures how long a workload is out when its holder's host dies, with real containers at default settings.
//!
//! The time is the judge's: from the dead copy's last sign of life to the next copy's first.

use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use clap::{Parser, value_parser};
use tenure_integration::bed::{Bed, LEADER_STAYS};
use tenure_integration::judge::Violation;
use tenure_lease::Timing;

const PROMISED: Duration = Duration::from_millis(5500);

/// Kills the holder's host again and again. Fails if a takeover needs more than 5.5 s, or two copies ever run.
#[derive(Parser)]
struct Options {
    /// In half of them the holder leads its Raft group.
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u16).range(2..=1000))]
    takeovers: u16,
    /// Clusters of three hosts that run side by side.
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u16).range(2..=16))]
    beds: u16,
}

struct Series {
    holder_leads: bool,
    outages: Vec<Duration>,
    violations: Vec<Violation>,
}

fn main() -> ExitCode {
    let Options { takeovers, beds } = Options::parse();
    let all: Vec<Series> = thread::scope(|scope| {
        let mut running = Vec::new();
        for (parity, holder_leads) in [true, false].into_iter().enumerate() {
            let (takeovers, beds) = (share(takeovers.into(), parity, 2), share(beds.into(), parity, 2));
            let counts = (0..beds).map(|bed| share(takeovers, bed, beds)).filter(|count| *count > 0);
            running.extend(counts.map(|count| scope.spawn(move || measure(holder_leads, count))));
        }
        running.into_iter().map(|series| series.join().expect("a bed failed")).collect()
    });

    println!("\n{:<22}{:>10}{:>10}{:>10}", "", "takeovers", "median", "worst");
    summarize("holder leads", all.iter().filter(|series| series.holder_leads));
    summarize("holder does not lead", all.iter().filter(|series| !series.holder_leads));
    let worst = summarize("all", all.iter());
    let violations: Vec<&Violation> = all.iter().flat_map(|series| &series.violations).collect();
    println!("overlaps: {}", violations.iter().filter(|found| matches!(found, Violation::Overlap { .. })).count());

    violations.iter().for_each(|violation| println!("FAILED: {violation}"));
    if worst > PROMISED {
        println!("FAILED: the worst takeover needed more than {PROMISED:?}");
    }
    if worst > PROMISED || !violations.is_empty() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

/// What one of several gets when `total` is dealt out in turn.
fn share(total: usize, which: usize, among: usize) -> usize {
    (which..total).step_by(among).count()
}

fn measure(holder_leads: bool, takeovers: usize) -> Series {
    let bed = Bed::cluster(if holder_leads { &[] } else { &[LEADER_STAYS] });
    let mut run = bed.deploy(&bed.container_policy());
    let mut outages = Vec::new();
    for done in 0..takeovers {
        bed.assert_runs_on_for(&run, Duration::from_secs(1));
        let holder = bed.host(&run.node);
        if holder_leads {
            bed.await_holder_leading(holder);
        } else {
            bed.lead_from_elsewhere(&run);
        }
        // Anywhere between two renewals.
        thread::sleep(Timing::DEFAULT.renew_every().mul_f64(rand::random()));

        holder.power_off();
        run = bed.await_run(done + 1);
        let outage = run.first.since(bed.await_run(done).last);
        let role = if holder_leads { "leader" } else { "follower" };
        println!("{} ({role}) died, and {} took over after {outage:.3?}", holder.name(), run.node);
        outages.push(outage);

        holder.boot();
        bed.await_settled(&run);
    }
    Series { holder_leads, outages, violations: bed.verdict().violations() }
}

/// Prints a row of the table, and returns its worst time.
fn summarize<'a>(label: &str, series: impl Iterator<Item = &'a Series>) -> Duration {
    let mut times: Vec<Duration> = series.flat_map(|series| series.outages.iter().copied()).collect();
    times.sort();
    let count = times.len();
    let (median, worst) = ((times[(count - 1) / 2] + times[count / 2]) / 2, times[count - 1]);
    println!("{label:<22}{count:>10}{median:>10.3?}{worst:>10.3?}");
    worst
}
