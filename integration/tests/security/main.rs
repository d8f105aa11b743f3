//! Who gets in and who does not, what stays secret, and what is bounded, with real agents on several test hosts.

mod common;
mod identity;
