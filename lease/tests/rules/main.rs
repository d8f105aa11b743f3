//! The rules, told as stories and as properties.

mod allowance;
mod audit;
mod env_file;
mod fixture;
mod health;
mod holding;
mod modes;
mod named;
mod operations;
mod recovery;
mod settings;
mod state;
mod succession;
mod traffic;
mod upgrade;
mod vigil;
mod voters;
