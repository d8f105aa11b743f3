//! A real node: its directory, keys and sockets, and the commands `init`, `join` and `agent`.

mod address;
mod authority;
mod data_dir;
mod enrollment;
mod listener;
mod run;
mod setup;

pub use enrollment::Invitation;
pub use run::{AgentOptions, run};
pub use setup::{JoinOptions, NodeOptions, init, join};
