//! Certificates renew themselves, the CA can be replaced, and its key is only where it should be.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;
use tenure::peer::greeting::Greeting;
use tenure::peer::link::{receive_one, send_one};
use tenure_client::types::CertificateAuthority;
use tenure_integration::bed::{Bed, Host, Signal, wait_until};

use crate::common::{PROCESSES, address, api_token, await_linked, identity, log};
use crate::wire::{self, Protocol};

const VOTES_ONLY: &str = "--runtime=none";
const LIFETIME: Duration = Duration::from_secs(8);

/// `a` and `b` have a runtime, and `c` only votes.
fn cluster(lifetime: Duration) -> Bed {
    let bed = Bed::new(&["a", "b", "c"]);
    let [a, b, c] = bed.hosts();
    let lifetime = format!("--certificate-lifetime={}s", lifetime.as_secs());
    a.tenure(&["init", "--name=a", "--host-id=a", "--advertise", &address(a), &lifetime]).succeeds();
    a.start_agent(&[PROCESSES]);
    for (host, runtime) in [(b, PROCESSES), (c, VOTES_ONLY)] {
        host.join(&a.join_token()).succeeds();
        host.start_agent(&[runtime]);
    }
    await_linked(&[a, b, c]);
    await_key_on(a, &["a", "b"]);
    bed
}

fn authority(host: &Host) -> CertificateAuthority {
    serde_json::from_str(&host.tenure(&["ca", "show", "--json"]).succeeds()).unwrap()
}

#[track_caller]
fn await_key_on(asked: &Host, holders: &[&str]) {
    wait_until(&format!("the CA's key is on {holders:?}"), || authority(asked).key_holders == holders);
}

fn signing_keys(host: &Host) -> Vec<String> {
    identity(host)["signingKeys"].as_object().unwrap().keys().cloned().collect()
}

#[test]
fn certificates_are_renewed_again_and_again_and_no_copy_notices() {
    let bed = cluster(LIFETIME);
    let [a, b, c] = bed.hosts();
    let run = bed.deploy(&bed.process_policy().candidates(&["a", "b"]));
    bed.assert_runs_on_for(&run, 2 * LIFETIME);
    for host in [a, b, c] {
        assert!(log(host).matches("has a new certificate").count() >= 3, "{}", log(host));
        assert!(authority(host).node_certificate_expires_at > jiff::Timestamp::now());
    }
    // Only new handshakes show that the new certificates are in use.
    b.end_agent_with(Signal::KILL);
    b.start_agent_again();
    await_linked(&[a, b, c]);
    assert_eq!(bed.verdict().runs().len(), 1);
}

#[test]
fn nodes_that_were_all_offline_past_expiry_get_back_with_their_state() {
    let bed = cluster(LIFETIME);
    let [a, b, c] = bed.hosts();
    let old = bed.deploy(&bed.process_policy().candidates(&["a", "b"]));
    bed.hosts::<3>().iter().for_each(Host::power_off);
    sleep(LIFETIME + Duration::from_secs(2));

    // Without the founder, and beginning with the node that cannot sign.
    for host in [c, b] {
        host.power_on();
        host.launch_agent_again();
    }
    let new = bed.await_run(1);
    assert!(new.node == "b" && new.token > old.token, "{new}");
    a.power_on();
    a.start_agent_again();
    await_linked(&[a, b, c]);
    bed.assert_never_two();
}

#[tokio::test]
async fn a_rotation_disturbs_no_copy_ends_the_old_ca_and_loses_no_offline_node() {
    let bed = cluster(Duration::from_secs(3600));
    let [a, b, c] = bed.hosts();
    let run = bed.deploy(&bed.process_policy().candidates(&["a", "b"]));
    let (token, old_credentials) = (api_token(a, &["--role=read"]), wire::tls(&identity(c)));

    // Asked of the node that has no key.
    c.tenure(&["ca", "rotate"]).succeeds();
    await_key_on(a, &["a", "b"]);
    c.end_agent_with(Signal::KILL);
    let mut old_link = wire::link(&wire::tls(&identity(c)), c, a).await;
    a.tenure(&["ca", "rotate"]).succeeds();
    assert!(wire::is_closed_within(&mut old_link, wire::PATIENCE).await, "a link outlived the CA that vouched for it");
    bed.assert_runs_on_for(&run, Duration::from_secs(6));
    assert_eq!(signing_keys(a), ["2"]);

    let mut stale = wire::connect(&old_credentials, Protocol::Peer, c, a).await;
    let refusal = receive_one::<Greeting>(&mut stale).await.unwrap_err().to_string();
    assert!(refusal.contains("UnknownCA"), "{refusal}");

    c.start_agent_again();
    await_linked(&[a, b, c]);
    await_key_on(a, &["a", "b"]);
    assert_eq!((signing_keys(b), signing_keys(c)), (vec!["2".to_owned()], vec![]));
    b.tenure(&["status", "--server", &address(c), "--token", &token]).succeeds();
    bed.await_settled(&run);
    assert_eq!(bed.verdict().runs().len(), 1);
}

#[test]
fn a_rotation_keeps_the_old_ca_until_a_second_node_has_the_new_key() {
    let bed = cluster(Duration::from_secs(3600));
    let [a, b, _] = bed.hosts();
    await_key_on(a, &["a", "b"]);
    b.end_agent_with(Signal::KILL);

    a.tenure(&["ca", "rotate"]).fails_saying(&["the old CA is still trusted"]);
    assert_eq!(signing_keys(a), ["0", "1"]);

    b.start_agent_again();
    wait_until("the rotation ends", || signing_keys(a) == ["1"] && signing_keys(b) == ["1"]);
}

#[tokio::test]
async fn a_founder_that_only_votes_hands_the_key_over_and_is_not_missed() {
    let bed = Bed::new(&["a", "b", "c", "d"]);
    let [a, b, c, d] = bed.hosts();
    a.init().succeeds();
    let key = identity(a)["signingKeys"]["0"].as_str().unwrap().lines().nth(2).unwrap().to_owned();
    a.start_agent(&[VOTES_ONLY]);
    let tokens = [a.join_token(), a.join_token()];
    b.join(&tokens[0]).succeeds();
    b.start_agent(&[PROCESSES]);
    await_key_on(a, &["b"]);
    wait_until("the founder has deleted the key", || signing_keys(a).is_empty());
    // This token names only the founder.
    c.join(&tokens[1]).succeeds();
    c.start_agent(&[VOTES_ONLY]);
    await_linked(&[a, b, c]);
    wait_until("all three vote", || a.nodes().iter().all(|node| node.catalog_voter));
    a.tenure(&["node", "remove", "b"]).fails_saying(&["b alone has the CA's key"]);

    for (protocol, why) in [(Protocol::Petition, "with a runtime"), (Protocol::AnonymousPetition, "only a node")] {
        let mut connection = wire::connect(&wire::tls(&identity(c)), protocol, c, b).await;
        send_one(&mut connection, &"Keys").await.unwrap();
        let answer: Value = receive_one(&mut connection).await.unwrap();
        assert!(answer["Err"]["Other"].as_str().is_some_and(|refusal| refusal.contains(why)));
    }
    for host in [a, c] {
        let mut grep = std::process::Command::new("grep");
        assert_eq!(grep.args(["-rqF", "--", &key]).arg(host.dir()).status().unwrap().code(), Some(1));
    }

    a.power_off();
    wait_until("the catalog has a quorum", || c.tenure(&["token", "list"]).code == Some(0));
    d.join(&c.join_token()).succeeds();
    d.start_agent(&[PROCESSES]);
    await_key_on(c, &["b", "d"]);
}

#[test]
fn a_node_moves_to_another_address() {
    let bed = cluster(Duration::from_secs(3600));
    let [a, b, c] = bed.hosts();
    let token = api_token(a, &["--role=read"]);
    c.end_agent_with(Signal::TERM);
    let before = fs::read(c.data_dir().join("node/identity.json")).unwrap();
    c.tenure(&["agent", VOTES_ONLY, "--advertise=node-1.tenure.internal"]).fails_saying(&["reserved"]);
    assert!(before == fs::read(c.data_dir().join("node/identity.json")).unwrap());

    c.start_agent(&[VOTES_ONLY, "--advertise=c.test:7500"]);
    wait_until("the others have the new address", || b.nodes()[2].address.as_deref() == Some("c.test:7500"));
    let asks_c = || a.tenure(&["node", "list", "--server=c.test:7500", "--token", &token]).code == Some(0);
    wait_until("its certificate has the new name", asks_c);
    c.end_agent_with(Signal::TERM);
    c.start_agent(&[VOTES_ONLY]);
    await_linked(&[a, b, c]);
    assert!(asks_c());
}
