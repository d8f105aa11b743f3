//! What must hold both in a cgroup and in a marked process tree.

mod deadlines;
mod processes;
