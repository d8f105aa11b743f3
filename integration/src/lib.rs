//! Tenure's test bed, fault scenarios and benchmarks.

pub mod bed;
pub mod judge;
pub mod sim;
pub mod usage;
