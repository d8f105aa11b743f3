//! Steps that several of these tests take.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use tenure_integration::bed::{AGENT_PORT, Bed, Host, Outcome};
use tenure_integration::judge::Run;

pub const TTL: Duration = Duration::from_secs(3);

pub fn deployed() -> (Bed, Run) {
    let bed = Bed::process_cluster(&["a", "b", "c"], &[]);
    let run = bed.deploy(&bed.process_policy().ttl(TTL));
    (bed, run)
}

/// `a` has died, and `b` is ready in its place.
pub fn failed_over() -> Bed {
    let (bed, _) = deployed();
    bed.host("a").power_off();
    await_holder(bed.host("c"), "b");
    bed
}

pub fn await_holder(asked: &Host, holder: &str) {
    asked.await_status("the holder is ready", |policy| policy.is_held_by(holder) && policy.lease.holders[0].ready);
}

pub fn sleeper(name: &str, candidates: &str) -> String {
    format!("name = '{name}'\ncandidates = {candidates}\n[process]\ncommand = ['sleep', '999']")
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A program that `scripts/install test` has put in `.deps`.
pub fn tool(path: &str) -> PathBuf {
    let program = repository().join(".deps/tools").join(path);
    assert!(program.exists(), "{} is missing; `make test` installs it", program.display());
    program
}

/// One of those on `host`, in the host's directory.
pub fn tool_on(host: &Host, path: &str) -> Command {
    let mut command = host.command("env");
    command.arg("--chdir").arg(host.dir()).arg(tool(path));
    command
}

pub fn url(host: &Host) -> String {
    format!("https://{}:{AGENT_PORT}", host.ip())
}

/// Also writes `ca.pem` and `token` in the host's directory.
pub fn token(host: &Host, role: &str) -> String {
    let token = host.tenure(&["token", "create", "--role", role]).succeeds().trim().to_owned();
    fs::write(host.dir().join("ca.pem"), host.tenure(&["ca", "show"]).succeeds()).unwrap();
    fs::write(host.dir().join("token"), &token).unwrap();
    token
}

pub struct Answer {
    pub status: u16,
    pub head: String,
    pub text: String,
}

impl Answer {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("this is not JSON: {}", self.text))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }
}

#[track_caller]
pub fn curl(host: &Host, arguments: &[&str]) -> Answer {
    let output = Outcome::of(
        host.command("curl").args(["--silent", "--show-error", "--include", "--max-time", "60"]).args(arguments),
    );
    let output = output.succeeds();
    let (head, text) = output.split_once("\r\n\r\n").unwrap();
    Answer { status: head.split(' ').nth(1).unwrap().parse().unwrap(), head: head.to_owned(), text: text.to_owned() }
}

/// Through the host's own socket.
#[track_caller]
pub fn call(host: &Host, path: &str, options: &[&str]) -> Answer {
    let socket = host.data_dir().join("agent.sock");
    curl(host, &[&["--unix-socket", socket.to_str().unwrap(), &format!("http://agent{path}")], options].concat())
}

#[track_caller]
pub fn get(host: &Host, path: &str) -> Value {
    let answer = call(host, path, &[]);
    assert_eq!(answer.status, 200, "{path}: {}", answer.text);
    answer.json()
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    let mut rest = text;
    for phrase in phrases {
        rest = rest.split_once(phrase).unwrap_or_else(|| panic!("{phrase:?} is missing, or too early, in:\n{text}")).1;
    }
}
