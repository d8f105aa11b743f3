//! The README and `docs/`, followed as they are written.

mod accounts;
mod hosts;
mod mistakes;
mod nginx;
mod pages;
mod reader;
mod tours;
