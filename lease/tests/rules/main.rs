//! The rules, told as stories and as properties.

mod allowance;
mod fixture;
mod holding;
mod settings;
mod state;
mod succession;
mod voters;
