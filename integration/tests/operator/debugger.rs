//! `tenure raft`, live and on the data directories of stopped agents.

use std::process::Command;

use tenure_client::types::{RaftEntry, Verification};
use tenure_integration::bed::{Host, Outcome, POLICY, Signal, wait_until};
use tenure_raft_store::{Disk, Op, RocksDisk};

use crate::common::*;

fn raft(host: &Host, what: &str, options: &[&str]) -> Outcome {
    host.tenure(&[&["raft", what, POLICY], options].concat())
}

fn entries(host: &Host, options: &[&str]) -> Vec<RaftEntry> {
    raft(host, "log", &[&["--json"], options].concat())
        .succeeds()
        .lines()
        .map(|it| serde_json::from_str(it).unwrap())
        .collect()
}

#[test]
fn a_failover_reads_the_same_live_and_offline() {
    let bed = failed_over();
    let [_, b, c] = bed.hosts();
    wait_until("renewals are folded", || raft(c, "log", &["--holding=2"]).succeeds().contains(" times until "));
    let story =
        ["a claims slot 0 with token 1", "granted to b", "a is excluded (offline)", "b claims slot 0 with token 2"];
    assert_says(&raft(c, "log", &[]).succeeds(), &story);

    let grants = entries(c, &["--kind=GRANT", "--node=b"]);
    let [grant] = &grants[..] else { panic!("{grants:?}") };
    assert_eq!(grant.token.unwrap().0, 2);
    let range = [format!("--from={}", grant.index - 2), format!("--to={}", grant.index)];
    assert_eq!(
        entries(c, &[&range[0], &range[1]]).iter().map(|it| grant.index - it.index).collect::<Vec<_>>(),
        [2, 1, 0]
    );
    assert_eq!(entries(c, &["--since", &grant.at.unwrap().to_string(), "--limit=1"]), grants);
    assert_eq!([entries(c, &["--until=1h"]).len(), entries(c, &["--slot=1"]).len()], [0, 0]);
    raft(c, "log", &["--kind=grnt"]).fails_saying(&["grant"]);
    raft(c, "log", &["--since=yesterday"]).fails_saying(&["8h"]);
    raft(c, "state", &["--at=999999"]).fails_saying(&["last entry"]);

    let states = |options: &[&str]| {
        [grant.index - 1, grant.index].map(|at| {
            let text = raft(c, "state", &[&[&*format!("--at={at}")], options].concat()).succeeds();
            text.split_once('\n').unwrap().1.to_owned()
        })
    };
    let live = states(&[]);
    assert_says(&live.concat(), &["0     a     1", "0     b     2      unclaimed", "a (lease_expired)"]);
    assert_says(&raft(c, "verify", &[]).succeeds(), &["not checked", "sound", "sound"]);

    raft(c, "log", &["--offline"]).fails_saying(&["an agent is running"]);
    [b, c].into_iter().for_each(|host| _ = host.end_agent_with(Signal::TERM));
    let fingerprint = || {
        Outcome::of(
            Command::new("sh").args(["-c", "find . -type f | sort | xargs sha256sum"]).current_dir(c.data_dir()),
        )
        .succeeds()
    };
    let before = fingerprint();
    assert_says(&raft(c, "log", &["--offline"]).succeeds(), &story);
    assert_says(&raft(c, "status", &["--offline"]).succeeds(), &["OFFLINE", "voter"]);
    assert_eq!(states(&["--offline"]), live);
    let others = ["a", "b"].map(|name| format!("--compare={}", bed.host(name).data_dir().display()));
    assert_says(
        &raft(c, "verify", &["--offline", &others[0], &others[1]]).succeeds(),
        &["a, b", "sound", "sound", "sound"],
    );
    c.tenure(&["raft", "log", "wirter", "--offline"]).fails_saying(&["did you mean \"writer\""]);
    assert_eq!(fingerprint(), before);
}

/// Replaces some bytes in each of the policy's records of these kinds that has them.
#[tokio::main(flavor = "current_thread")]
async fn tamper(host: &Host, kinds: &[u8], from: &[u8], to: &[u8]) {
    let disk = RocksDisk::open(&host.data_dir().join("node/store")).unwrap();
    let group = |id: u64| [&b"g"[..], &id.to_be_bytes()].concat();
    let mut ops = Vec::new();
    for (key, mut value) in disk.scan(group(1)..group(2), usize::MAX).await.unwrap() {
        if let Some(at) =
            value.windows(from.len()).position(|window| window == from).filter(|_| kinds.contains(&key[9]))
        {
            value[at..at + from.len()].copy_from_slice(to);
            ops.push(Op::Put(key, value.into()));
        }
    }
    assert!(!ops.is_empty(), "there is nothing to tamper with");
    disk.write_lazily(ops);
}

#[test]
fn verify_finds_a_replica_that_was_tampered_with() {
    let (bed, _) = deployed();
    let [a, b, c] = bed.hosts();
    let faults = |host, options: &[&str]| {
        let outcome = raft(host, "verify", &[&["--json"], options].concat());
        let found: Verification = serde_json::from_str(&outcome.stdout).unwrap();
        assert_eq!(outcome.code == Some(0), found.ok);
        found.replicas.into_iter().map(|replica| replica.faults.join("; ")).collect::<Vec<_>>()
    };
    let (who, somebody) = (b"uid 0 on a", b"uid 7 on a");
    wait_until("a snapshot is taken", || c.raft_status().is_some_and(|it| it.snapshot_index.is_some()));
    wait_until("c has one too", || raft(c, "log", &["--replica=c", "--from=110"]).succeeds().contains("times"));
    assert_eq!(faults(a, &[]), ["", "", ""]);

    c.end_agent_with(Signal::TERM);
    tamper(c, b"e", who, somebody);
    assert_says(&faults(c, &["--offline"])[0], &["has been altered", "uid 7 on a sets revision 1"]);
    tamper(c, b"e", somebody, who);
    tamper(c, b"s", who, somebody);
    assert_says(&faults(c, &["--offline"])[0], &["the state in its snapshot is not the one that its entries lead to"]);

    // Thorough enough to be at one with itself, so that only the others can tell.
    tamper(c, b"en", who, somebody);
    assert_eq!(faults(c, &["--offline"]), [""]);
    c.start_agent_again();
    let found = faults(b, &[]);
    assert_eq!(found[..2], ["", ""]);
    assert_says(&found[2], &["its audit event 1 differs from that on a, b", "its entry"]);
    raft(b, "verify", &[]).fails_saying(&["tenure join --replace"]);
}
