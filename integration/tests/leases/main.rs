//! Named leases, `tenure run` and the bus, with real agents and watchdogs on several test hosts.

mod api;
mod examples;
mod linearizability;
mod once;
mod run;
mod wrapper;
