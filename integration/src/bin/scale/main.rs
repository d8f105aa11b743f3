//! Measures what policies cost as they and their voters grow in number, and how a full node restarts, dies and is drained.

mod fleet;
mod timings;

use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::Parser;
use fleet::Fleet;
use tenure_integration::bed::{Signal, wait_until};
use tenure_integration::usage;
use tenure_lease::audit::Action;
use tenure_lease::{Span, Timing, WallTime};

const GROWTH: [(usize, usize); 5] = [(1, 3), (10, 3), (100, 3), (100, 5), (100, 7)];

#[derive(Parser)]
struct Options {
    /// How many policies the full nodes have; 0 leaves them out
    #[arg(long, default_value_t = 1000)]
    policies: usize,
    /// How long the full nodes are watched before any fault
    #[arg(long, default_value = "10m", value_parser = span)]
    calm: Span,
    /// How long each smaller size is watched; 0s leaves them out
    #[arg(long, default_value = "20s", value_parser = span)]
    growth: Span,
    /// Only time each command and route, with one policy, with one that has a long log, and on full nodes
    #[arg(long)]
    timings: bool,
}

fn span(text: &str) -> Result<Span, String> {
    text.to_owned().try_into()
}

fn main() -> ExitCode {
    let options = Options::parse();
    if options.timings {
        timings::print(options.policies);
        return ExitCode::SUCCESS;
    }
    println!(
        "| Policies | Voters | Cores, all nodes | Busiest node | Agent | Watchdog | `status` of one | of all | Restarts | Elections |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|");
    let mut needless = 0;
    for (policies, voters) in GROWTH.into_iter().filter(|_| !options.growth.0.is_zero()) {
        needless += watch(&Fleet::deploy(policies, voters), options.growth.0);
    }
    if options.policies > 0 {
        let fleet = Fleet::deploy(options.policies, 3);
        needless += watch(&fleet, options.calm.0);
        println!("\n| What befalls one node | Result | Needless restarts |\n|---|---|---|");
        needless += restart(&fleet, Signal::TERM, "SIGTERM")
            + restart(&fleet, Signal::KILL, "SIGKILL")
            + kill(&fleet)
            + drain(&fleet);
    }
    if needless == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

// These four print a row, and return the number of needless restarts.

fn watch(fleet: &Fleet, span: Duration) -> usize {
    let terms = fleet.terms(fleet.host(0));
    let usage = usage::measure(fleet.hosts(), span);
    let most = |of: fn(&usage::Usage) -> f64| usage.iter().map(of).fold(0.0, f64::max);
    let (one, all) = (timings::command(fleet, "status p0"), timings::command(fleet, "status"));
    let elections = fleet.terms(fleet.host(0)).iter().zip(terms).map(|(after, before)| after - before).sum::<u64>();
    let restarts = fleet.start_count() - fleet.policies.len();
    println!(
        "| {} | {} | {:.3} | {:.1}% | {:.1} MiB | {:.1} MiB | {one:.0?} | {all:.0?} | {restarts} | {elections} |",
        fleet.policies.len(),
        fleet.nodes.len(),
        usage.iter().map(|node| node.cores).sum::<f64>(),
        most(|node| node.cores) * 100.0,
        most(|node| node.agent_memory),
        most(|node| node.watchdog_memory),
    );
    restarts
}

fn restart(fleet: &Fleet, signal: Signal, name: &str) -> usize {
    let (before, began) = (fleet.start_count(), Instant::now());
    fleet.host(1).end_agent_with(signal);
    fleet.host(1).start_agent_again();
    let took = began.elapsed();
    sleep(2 * Timing::DEFAULT.ttl());
    fleet.await_settled();
    let restarts = fleet.start_count() - before;
    println!("| {name} to its agent, which starts again | It answers for every policy after {took:.1?} | {restarts} |");
    restarts
}

fn kill(fleet: &Fleet) -> usize {
    let (victim, survivor, before) = (fleet.host(1), fleet.host(0), fleet.starts());
    let held = |starts: &Vec<String>| starts.last().is_some_and(|node| node == victim.name());
    let (lost, started) = (before.values().filter(|starts| held(starts)).count(), fleet.start_count());
    let (died, began) = (WallTime::now(), Instant::now());
    victim.power_off();
    wait_until("every lost copy runs elsewhere", || !fleet.starts().values().any(held));
    let running = began.elapsed();
    sleep(2 * Timing::DEFAULT.ttl());
    let events = fleet.events(survivor).into_iter().flatten();
    let grants = events.filter(|event| event.action == Action::LeaseFailover).filter_map(|it| it.details.takeover_at);
    let granted = grants.map(|at| at.duration_since(died).as_secs_f64()).fold(0.0, f64::max);
    let restarts = fleet.start_count() - started - lost;
    println!(
        "| Loss of power | Its {lost} slots are granted and claimed within {granted:.2}s, and all run within {running:.1?} | {restarts} |"
    );
    restarts
}

fn drain(fleet: &Fleet) -> usize {
    let (drained, started) = (fleet.host(2), fleet.start_count());
    let held =
        fleet.starts().values().filter(|starts| starts.last().is_some_and(|node| node == drained.name())).count();
    let began = Instant::now();
    fleet.host(0).tenure(&["node", "drain", drained.name()]).succeeds();
    let took = began.elapsed();
    sleep(2 * Timing::DEFAULT.ttl());
    let restarts = fleet.start_count() - started - held;
    println!("| Then a second is drained | Its {held} slots are handed off and ready within {took:.1?} | {restarts} |");
    restarts
}
