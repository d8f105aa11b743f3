//! Kills a copy when its lease runs out.
