//! Tenure's test bed, fault scenarios and benchmarks.
