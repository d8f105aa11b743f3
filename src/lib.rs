//! The Tenure agent and command line.

pub mod runtime;
