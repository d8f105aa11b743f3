//! Who gets in and who does not, what stays secret, and what is bounded, with real agents on several test hosts.

mod api;
mod certificates;
mod common;
mod flood;
mod identity;
mod limits;
mod peers;
mod secrets;
mod wire;
