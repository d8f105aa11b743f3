//! Steps that several of these tests take.

use std::fs;
use std::path::Path;
use std::process::Command;

use tenure_integration::bed::{AGENT_PORT, Bed, Host, Outcome, wait_until};

pub const PROCESSES: &str = "--runtime=process";

pub fn cluster(names: &[&str]) -> Bed {
    let bed = Bed::new(names);
    bed.form_cluster(&[PROCESSES]);
    bed
}

pub fn address(host: &Host) -> String {
    format!("{}:{AGENT_PORT}", host.ip())
}

pub fn log(host: &Host) -> String {
    fs::read_to_string(host.dir().join("agent.log")).unwrap()
}

pub fn copy_dir(from: &Path, to: &Path) {
    _ = fs::remove_dir_all(to);
    Outcome::of(Command::new("cp").arg("-a").arg(from).arg(to)).succeeds();
}

/// Every one of `hosts` has a link to every other.
#[track_caller]
pub fn await_linked(hosts: &[&Host]) {
    for host in hosts {
        wait_until(&format!("{} reaches the others", host.name()), || {
            let nodes = host.nodes();
            hosts.iter().all(|other| nodes.iter().any(|node| node.name == other.name() && node.excluded.is_none()))
        });
    }
}
