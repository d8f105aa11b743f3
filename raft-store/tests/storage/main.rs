//! The store, through its public interface. The full-disk test mounts a file system, so it needs root.

mod codec;
mod damage;
mod endurance;
mod fixture;
mod formats;
mod groups;
mod model;
mod openraft_suites;
mod stall;
