//! A deterministic simulator: the real openraft, lease rules and agent, on hosts that are models.
//!
//! Each agent has a tokio runtime of its own whose clock only moves when the world steps it. So a host can run
//! fast or slow, stand still, or lose its agent between any two awaits. A seed decides everything.

mod checker;
mod controller;
mod disk;
mod faults;
mod host;
mod machine;
mod modes;
mod named;
mod network;
mod plots;
mod recovery;
mod service;
mod world;

use std::fmt;

use rand::SeedableRng;
use rand::rngs::SmallRng;

pub use checker::Violation;
pub use modes::Turn;
pub use plots::{Plot, Upset};
pub use service::Story;
use world::World;

pub struct Run {
    pub seed: u64,
    pub plot: Plot,
    pub result: Result<(), Violation>,
    /// Faults, starts and stops, in order.
    pub story: Vec<String>,
    /// Of every message and its time. Two runs of one seed have the same.
    pub digest: u64,
}

pub fn run(seed: u64) -> Run {
    run_plot(seed, Plot::of(seed))
}

pub fn run_plot(seed: u64, plot: Plot) -> Run {
    let mut world = World::new(SmallRng::seed_from_u64(seed), plot);
    let result = plot.play(&mut world);
    Run { seed, plot, result, digest: world.network.lock().digest(), story: std::mem::take(&mut world.story) }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "seed {} ({:?})", self.seed, self.plot)?;
        self.story.iter().try_for_each(|line| writeln!(f, "  {line}"))?;
        match &self.result {
            Ok(()) => write!(f, "  no violation"),
            Err(violation) => write!(f, "  VIOLATION: {violation}"),
        }
    }
}
