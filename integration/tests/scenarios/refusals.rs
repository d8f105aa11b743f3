//! Mistakes get an error that names the cause, and change nothing.

use std::net::TcpListener;
use std::path::Path;

use tenure_integration::bed::{AGENT_PORT, Bed, Host, LiveRestore, Outcome, POLICY};

use crate::expect;

const NO_DOCKER: &[&str] = &["--runtime=process"];

fn node_names(asked: &Host) -> Vec<String> {
    asked.nodes().into_iter().map(|node| node.name).collect()
}

/// Every file beneath `dir`, with its checksum. Locks are empty files, and say nothing about the node.
fn files(dir: &Path) -> String {
    let mut find = std::process::Command::new("find");
    Outcome::of(find.arg(dir).args(["-type", "f", "!", "-empty", "-exec", "cksum", "{}", "+"])).stdout
}

#[test]
fn a_bad_policy_file_is_refused() {
    let bed = Bed::new(&["a", "b", "c"]);
    let [a, b, _] = bed.hosts();
    bed.form_cluster(NO_DOCKER);
    let policy = bed.process_policy();
    let run = bed.deploy(&policy);
    let everything = || (a.status().settings, a.status().revision, a.events());
    let before = everything();
    let with_first_line = |line: &str| b.apply_text(&format!("{line}\n{}", policy.text()));

    with_first_line("lease_tll = \"5s\"").fails_saying(&["lease_tll", "lease_ttl", "policy.toml:1"]);
    with_first_line("lease_ttl = \"1ms\"").fails_saying(&["lease_ttl", "500ms", "policy.toml:1"]);
    with_first_line("this is not TOML").fails_saying(&["policy.toml:1"]);
    let unknown_node = policy.clone().candidates(&["a", "zebra"]).text();
    b.apply_text(&unknown_node).fails_saying(&["zebra", "node"]);
    b.apply_text(&unknown_node.replace(POLICY, "another")).fails_saying(&["zebra", "node"]);

    assert_eq!(everything(), before);
    a.tenure(&["status", "another"]).fails_saying(&["another"]);
    expect::undisturbed(&bed, &run);
    bed.assert_never_two();
}

#[test]
fn a_wrong_or_used_join_token_is_refused() {
    let bed = Bed::new(&["a", "b", "c"]);
    let [a, b, c] = bed.hosts();
    a.init().succeeds();
    a.start_agent(NO_DOCKER);
    let token = a.join_token();

    b.join("not-a-token").fails_saying(&["token"]);
    let (start, end) = token.split_at(token.len() - 8);
    let mistyped = format!("{start}{}{}", if end.starts_with('a') { 'b' } else { 'a' }, &end[1..]);
    b.join(&mistyped).fails_saying(&["token"]);
    assert_eq!(files(&b.data_dir()), "");
    assert_eq!(node_names(a), ["a"]);

    b.join(&token).succeeds();
    b.start_agent(NO_DOCKER);
    c.join(&token).fails_saying(&["token", "used"]);
    assert_eq!(files(&c.data_dir()), "");
    assert_eq!(node_names(a), ["a", "b"]);

    c.join(&a.join_token()).succeeds();
    assert_eq!(node_names(a), ["a", "b", "c"]);
}

#[test]
fn an_agent_whose_port_is_taken_does_not_start() {
    let bed = Bed::new(&["a"]);
    let [a] = bed.hosts();
    a.init().succeeds();
    let before = files(&a.data_dir());
    let address = (a.ip(), AGENT_PORT);
    let squatter = a.in_network(|| TcpListener::bind(address)).unwrap();

    a.tenure(&["agent", "--runtime=none"]).fails_saying(&[&AGENT_PORT.to_string(), "in use"]);

    assert_eq!(files(&a.data_dir()), before);
    drop(squatter);
    a.start_agent(&["--runtime=none"]);
}

#[test]
fn an_agent_without_its_dockerd_does_not_start() {
    let bed = Bed::new(&["a"]);
    let [a] = bed.hosts();
    a.init().succeeds();
    let before = files(&a.data_dir());

    a.tenure(&["agent"]).fails_saying(&[&a.dockerd().socket().to_string_lossy(), "--runtime"]);

    assert_eq!(files(&a.data_dir()), before);
    a.dockerd().start(LiveRestore::Off);
    a.start_agent(&[]);
}

#[test]
fn a_data_directory_in_use_is_left_to_its_agent() {
    let bed = Bed::new(&["a"]);
    let [a] = bed.hosts();
    bed.form_cluster(NO_DOCKER);
    let run = bed.deploy(&bed.process_policy().candidates(&["a"]));
    let data_dir = a.data_dir().display().to_string();

    a.tenure(&["agent", "--runtime=process", "--listen=127.0.0.1:7401"]).fails_saying(&[&data_dir, "in use"]);
    a.init().fails_saying(&[&data_dir]);
    a.join(&a.join_token()).fails_saying(&[&data_dir]);

    assert_eq!(node_names(a), ["a"]);
    expect::undisturbed(&bed, &run);
    bed.assert_never_two();
}
