//! Random real faults, one after another, over policies of every kind.
//!
//! Each fault says beforehand which copies it may cost. When all has settled again, the copies' own trails must show no
//! overlap and no other restart. One host's programs are never restarted, so that a leak in them adds up.

mod fault;
mod fleet;
mod footprint;
mod reckoning;
mod service;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use tenure_integration::bed::Bed;

use self::fault::{Fault, Harm};
use self::fleet::{Fleet, HOSTS};
use self::footprint::Footprints;

/// Fails on an overlap, a needless restart, or memory that grows.
#[derive(Parser)]
struct Options {
    /// At most 50m, for the workload ends itself after an hour
    #[arg(long = "for", default_value = "30m", value_parser = humantime::parse_duration)]
    span: Duration,
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(service::KINDS.len() as i64..=500))]
    policies: u16,
    /// Repeats the faults of an earlier run, though not their timing
    #[arg(long)]
    seed: Option<u64>,
    /// Leaves the other faults out
    #[arg(long, value_delimiter = ',')]
    only: Vec<Harm>,
}

#[derive(Default)]
struct Tally {
    faults: usize,
    starts: usize,
    needless: usize,
}

fn main() {
    let options = Options::parse();
    let seed = options.seed.unwrap_or_else(rand::random);
    let mut rng = StdRng::seed_from_u64(seed);
    eprintln!("seed {seed}");

    let bed = Bed::new(&HOSTS);
    let mut fleet = Fleet::deploy(&bed, options.policies);
    let mut before = fleet.await_settled();
    let (mut tallies, mut footprints) = (BTreeMap::<_, Tally>::new(), Footprints::default());
    let began = Instant::now();
    let mut harms = if options.only.is_empty() { Harm::value_variants().to_vec() } else { options.only };
    while began.elapsed() < options.span {
        harms.shuffle(&mut rng);
        for &harm in harms.iter().take_while(|_| began.elapsed() < options.span) {
            let fault = Fault::new(harm, &fleet, &mut rng);
            eprintln!("{:4} s  {fault:?}", began.elapsed().as_secs());
            fault.befall(&mut fleet);
            let after = fleet.await_settled();
            let tally = tallies.entry(harm).or_default();
            tally.faults += 1;
            for ((service, before), after) in fleet.services.iter().zip(&before).zip(&after) {
                let may_end = |node: &str| fault.may_cost(service, &before.voters, node);
                let needless = reckoning::needless_restarts(before, after, may_end, service.starts_for_each_loss());
                if needless > 0 {
                    eprintln!("NEEDLESS: {needless} in {}:\n{}", service.name, service.trail.verdict());
                }
                tally.starts += after.starts - before.starts;
                tally.needless += needless;
            }
            footprints.sample(began.elapsed(), &fleet);
            before = after;
        }
    }

    println!("| Fault | Times | Copies started | Needlessly |\n|---|---|---|---|");
    for (harm, Tally { faults, starts, needless }) in &tallies {
        println!("| {harm:?} | {faults} | {starts} | {needless} |");
    }
    println!("\n{footprints}");
    let violations: Vec<_> = fleet.services.iter().flat_map(|service| service.violations()).collect();
    let needless: usize = tallies.values().map(|tally| tally.needless).sum();
    println!("Seed {seed}: {} overlaps or tokens out of order, and {needless} needless restarts.", violations.len());
    // A panic keeps the bed's logs.
    assert!(violations.is_empty(), "{violations:#?}");
    assert!(needless == 0 && footprints.are_flat(), "copies restarted needlessly, or something grew");
}
