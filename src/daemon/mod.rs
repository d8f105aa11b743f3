//! A real node: its directory, keys and sockets, and the commands `init`, `join` and `agent`.

mod address;
mod authority;
mod backup;
mod credentials;
mod data_dir;
#[cfg(test)]
mod decoder_tests;
mod enrollment;
mod examiner;
mod listener;
mod logging;
mod notary;
mod petition;
mod relays;
mod run;
mod secret;
mod setup;
mod strangers;
mod threads;
mod unattended;
mod upkeep;

pub use address::Address;
pub(crate) use address::bind;
pub use backup::{Backup, RestoreOptions, restore};
pub(crate) use data_dir::{open_stopped, write_private};
pub(crate) use enrollment::check_host_id;
pub use examiner::examine_stopped;
pub(crate) use logging::{LogFormat, start as start_log};
pub(crate) use notary::Notary;
pub use run::{AgentOptions, run};
pub(crate) use setup::machine_id;
pub use setup::{InitOptions, JoinOptions, init, join};
pub use unattended::{EnrollOptions, FormOptions, enroll, form};
