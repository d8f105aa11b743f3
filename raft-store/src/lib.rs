//! openraft storage for many groups on one RocksDB.
//!
//! A sync per group would cap a node at a few hundred groups, and openraft's core awaits storage inline, so a
//! call that waited for the disk would stop that group's heartbeats too. Here every group's writes go into one
//! ordered queue, one thread syncs whatever has gathered, and recent entries are served from memory. Because of
//! the one order, a crash keeps a prefix of what the whole node wrote.
//!
//! Everything above [`Disk`] is deterministic, so that it runs unchanged in a simulator.

mod codec;
mod disk;
mod keys;
mod log;
mod machine;
mod memory;
mod queue;
mod rocks;
mod store;
mod tail;

pub use codec::{decode, encode};
pub use disk::{Disk, Done, Key, Op, Pair};
pub use log::LogStore;
pub use machine::{Machine, Note, SnapshotBuilder, StateMachine};
pub use memory::MemoryDisk;
pub use rocks::{OpenError, RocksDisk};
pub use store::Store;
