//! The Tenure agent and command line.

pub mod agent;
mod api;
pub mod catalog;
pub mod cli;
pub mod clock;
pub mod controller;
pub mod daemon;
pub mod diagnosis;
pub mod group;
pub mod peer;
mod route;
pub mod runtime;
mod signals;
#[cfg(test)]
mod testing;
mod web;
