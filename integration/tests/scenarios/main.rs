//! Tenure's promises, shown with real agents, watchdogs and containers on several test hosts.
//!
//! A scenario asserts what happens and in which order, never how fast: that is the benchmark's job.

mod adoption;
mod available;
mod backups;
mod balancers;
mod calm;
mod changes;
mod clocks;
mod containers;
mod copies;
mod disks;
mod docker;
mod expect;
mod failover;
mod fencing;
mod formats;
mod health;
mod interruptions;
mod kills;
mod links;
mod logs;
mod modes;
mod moves;
mod pauses;
mod refusals;
mod relays;
mod replicas;
mod rollouts;
mod the_bed;
mod traffic;
mod upkeep;
mod voters;
