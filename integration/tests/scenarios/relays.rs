//! Nodes that have no address, and reach nothing but relays.

use std::io::{Read, Write};
use std::time::Duration;

use rustix::process::Signal;
use tenure_client::types::CertificateAuthority;
use tenure_integration::bed::{AGENT_PORT, Bed, Host, INGRESS_PORT, PROCESSES, wait_until};
use tenure_lease::Timing;

use crate::expect;
use crate::traffic::{assert_none_failed, steady_clients};

const RELAY: &str = "--relay";

fn join_unlisted(host: &Host, token: &str) -> tenure_integration::bed::Outcome {
    host.tenure(&["join", "--name", host.name(), "--host-id", host.name(), token])
}

#[track_caller]
fn await_all_online(bed: &Bed) {
    for host in bed.all_hosts() {
        let count = || host.nodes().iter().filter(|node| node.excluded.is_none()).count();
        wait_until(&format!("{} reaches every node", host.name()), || count() == bed.all_hosts().len());
    }
}

fn behind_nat(bed: &Bed, relays: &[&Host], others: &[&Host]) {
    wait_until("the relays are known", || relays[0].nodes().iter().filter(|node| node.relay).count() == relays.len());
    for (position, host) in others.iter().enumerate() {
        others[..position].iter().for_each(|other| bed.cut(host, other));
        join_unlisted(host, &relays[0].join_token()).succeeds();
        host.start_agent(&[PROCESSES]);
    }
    await_all_online(bed);
    wait_until("only nodes with a runtime have the CA's key", || {
        let shown = relays[0].tenure(&["ca", "show", "--json"]).succeeds();
        serde_json::from_str::<CertificateAuthority>(&shown)
            .unwrap()
            .key_holders
            .iter()
            .eq(others.iter().map(|it| it.name()))
    });
}

#[test]
fn nodes_that_reach_only_two_relays_serve_fail_over_and_outlast_either() {
    let bed = Bed::new(&["a", "b", "c", "r1", "r2"]);
    let [a, b, c, r1, r2] = bed.hosts();
    r1.init().succeeds();
    r1.start_agent(&[RELAY]);
    r2.join(&r1.join_token()).succeeds();
    r2.tenure(&["agent", RELAY, PROCESSES]).fails_saying(&["a relay runs nothing"]);
    r2.start_agent(&[RELAY]);
    behind_nat(&bed, &[r1, r2], &[a, b, c]);
    let (secret, payload) = ("a secret of the policy", "a client's own words");
    let first = bed.deploy(&bed.process_policy().env("PASSWORD", secret).serving().behind(&["c"]));
    assert_eq!(a.status().lease.voters, ["a", "b", "c"]);
    c.await_holders(&["a"]);

    let (mut stream, mut heard) = (c.send(c.at(INGRESS_PORT), "/echo").unwrap(), payload.repeat(500).into_bytes());
    stream.write_all(&heard).and_then(|()| stream.read_exact(&mut heard)).unwrap();
    assert!(b.remembers(secret) && c.remembers(payload), "the search finds what is there");
    assert!([r1, r2].iter().all(|relay| !relay.remembers(secret) && !relay.remembers(payload)));
    drop(stream);

    // Whichever relay a link went through at first, it goes through the second by the time that is lost.
    for relay in [r1, r2] {
        relay.power_off();
        let clients = steady_clients(c);
        bed.assert_runs_on_for(&first, Timing::DEFAULT.ttl());
        clients.await_answer_from("a");
        assert_none_failed(&clients.finish());
        relay.boot();
        await_all_online(&bed);
    }
    assert_eq!(expect::takeovers(a), []);

    let clients = steady_clients(c);
    a.power_off();
    expect::successor(&bed, &first, b);
    clients.await_answer_from("b");
    bed.assert_never_two();
}

#[test]
fn a_lone_relay_is_a_witness_and_gets_back_past_its_certificates_expiry() {
    let bed = Bed::new(&["a", "b", "r"]);
    let [a, b, r] = bed.hosts();
    let (address, lifetime) = (format!("{}:{AGENT_PORT}", r.ip()), Duration::from_secs(8));
    r.tenure(&["init", "--name=r", "--host-id=r"]).fails_saying(&["--advertise"]);
    r.tenure(&["init", "--name=r", "--host-id=r", "--advertise", &address, "--certificate-lifetime=8s"]).succeeds();
    r.start_agent(&["--runtime=none"]);
    join_unlisted(a, &r.join_token()).fails_saying(&["needs a relay"]);
    r.end_agent_with(Signal::TERM);
    r.start_agent(&[RELAY]);
    behind_nat(&bed, &[r], &[a, b]);
    bed.deploy(&bed.process_policy().candidates(&["a", "b"]));
    assert_eq!(a.status().lease.witness.node_id.as_deref(), Some("r"));
    a.tenure(&["node", "remove", "r"]).fails_saying(&["the only relay"]);

    r.power_off();
    std::thread::sleep(lifetime + Duration::from_secs(1));
    r.boot();
    bed.await_run(1);
    await_all_online(&bed);
    bed.assert_never_two();
}

#[test]
fn links_through_a_relay_ride_out_blips() {
    let bed = Bed::new(&["a", "b", "c", "r"]);
    let [a, b, c, r] = bed.hosts();
    r.init().succeeds();
    r.start_agent(&[RELAY]);
    behind_nat(&bed, &[r], &[a, b, c]);
    let run = bed.deploy(&bed.process_policy());

    for _ in 0..2 {
        bed.blip(Timing::DEFAULT.ttl() * 2 / 5);
        bed.assert_runs_on_for(&run, Timing::DEFAULT.ttl() / 2);
    }
    assert_eq!(expect::takeovers(a), []);
}
