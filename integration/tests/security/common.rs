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

/// The node's keys and certificates, as they are on its disk.
pub fn identity(host: &Host) -> serde_json::Value {
    serde_json::from_slice(&fs::read(host.data_dir().join("node/identity.json")).unwrap()).unwrap()
}

#[track_caller]
pub fn api_token(host: &Host, options: &[&str]) -> String {
    host.tenure(&[&["token", "create"], options].concat()).succeeds().trim().to_owned()
}

/// `server`'s API, as curl on `client` sees it.
pub struct Curl<'a> {
    client: &'a Host,
    server: &'a Host,
}

impl<'a> Curl<'a> {
    pub fn new(client: &'a Host, server: &'a Host) -> Self {
        fs::write(client.dir().join("ca.pem"), server.tenure(&["ca", "show"]).succeeds()).unwrap();
        Self { client, server }
    }

    /// Returns the status and the body.
    #[track_caller]
    pub fn call(&self, token: &str, method: &str, path: &str, body: &str) -> (u16, String) {
        fs::write(self.client.dir().join("body"), body).unwrap();
        let mut curl = self.client.command("curl");
        curl.args(["--silent", "--show-error", "--max-time", "20", "--write-out", "%{http_code}", "--request", method]);
        curl.arg("--cacert").arg(self.client.dir().join("ca.pem"));
        curl.args(["--header", &format!("Authorization: Bearer {token}")]);
        curl.arg("--data-binary").arg(format!("@{}/body", self.client.dir().display()));
        let output = Outcome::of(curl.arg(format!("https://{}{path}", address(self.server)))).succeeds();
        let (body, status) = output.split_at(output.len() - 3);
        (status.parse().unwrap(), body.to_owned())
    }
}
