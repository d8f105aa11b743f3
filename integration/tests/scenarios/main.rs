//! Tenure's promises, shown with real agents, watchdogs and containers on several test hosts.
//!
//! A scenario asserts what happens and in which order, never how fast: that is the benchmark's job.

mod the_bed;
