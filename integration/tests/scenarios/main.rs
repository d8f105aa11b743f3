//! Tenure's promises, shown with real agents, watchdogs and containers on several test hosts.
//!
//! A scenario asserts what happens and in which order, never how fast: that is the benchmark's job.

mod calm;
mod changes;
mod clocks;
mod copies;
mod disks;
mod docker;
mod expect;
mod failover;
mod fencing;
mod kills;
mod links;
mod pauses;
mod refusals;
mod the_bed;
mod upkeep;
