//! Tenure's REST types and client.

pub mod types;
