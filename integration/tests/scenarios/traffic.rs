//! Connections through the ingress, while holders come and go.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use tenure_client::types::OperationState;
use tenure_integration::bed::{Bed, Clients, Exchange, Host, INGRESS_PORT, POLICY, answer_on, now, wait_until};

use crate::expect::{self, SHORT_TTL};

const NAMES: [&str; 4] = ["a", "b", "c", "edge"];
const PATIENCE: Duration = Duration::from_secs(40);

pub fn steady_clients(edge: &Host) -> Clients {
    edge.clients(&[edge.at(INGRESS_PORT)], Duration::from_millis(20), PATIENCE)
}

#[track_caller]
pub fn assert_none_failed(exchanges: &[Exchange]) {
    let failed: Vec<_> = exchanges.iter().filter(|it| it.answer.is_err()).collect();
    assert!(failed.is_empty() && !exchanges.is_empty(), "of {} requests, these failed: {failed:#?}", exchanges.len());
}

#[test]
fn a_containers_traffic_outlasts_a_hung_dockerd_and_a_handoff_and_follows_a_takeover() {
    let bed = Bed::with_dockerds(&["a", "b", "c"]);
    bed.form_cluster(&[]);
    let [a, b, c] = bed.hosts();
    // With no network at all, only a socket made inside the container reaches it.
    let policy = bed.container_policy().serving().behind(&["c"]).with("container.network", "none");
    let first = bed.deploy(&policy.with("route.drain", "30s"));
    c.await_holders(&["a"]);
    a.dockerd().signal(Signal::STOP);
    let clients = steady_clients(c);
    clients.await_answer_from("a");
    a.dockerd().signal(Signal::CONT);

    let established = c.send(c.at(INGRESS_PORT), "/echo").unwrap();
    assert_echoes(&established);
    c.tenure(&["handoff", POLICY, "--to", "b", "--no-wait"]).succeeds();
    c.await_route("new connections wait", |route| route.queued > 10);
    assert_echoes(&established);
    assert_eq!(bed.verdict().runs().len(), 1, "the old copy has its time to drain");
    drop(established);
    let second = expect::successor(&bed, &first, b);
    clients.await_answer_from("b");
    assert_none_failed(&clients.finish());

    bed.await_settled(&second);
    bed.set_cost(b, Duration::from_millis(200));
    let clients = steady_clients(c);
    clients.await_answer_from("b");
    b.power_off();
    let died = now();
    clients.await_answer_from("a");
    let failed: Vec<_> = clients.finish().into_iter().filter(|it| it.answer.is_err()).collect();
    assert!(!failed.is_empty() && failed.iter().all(|it| it.began < died), "{failed:#?}");
    let served = bed.served();
    assert!(failed.iter().all(|it| !served.iter().any(|served| served.id == it.id && served.node != "b")));
    bed.assert_never_two();
}

#[track_caller]
fn assert_echoes(mut stream: &std::net::TcpStream) {
    let mut heard = [0; 4];
    stream.write_all(b"ping").and_then(|()| stream.read_exact(&mut heard)).unwrap();
    assert_eq!(&heard, b"ping");
}

#[test]
fn replicas_roll_and_lose_a_host_and_only_what_was_sent_to_it_fails() {
    let bed = Bed::process_cluster(&NAMES, &[]);
    let [a, _, c, edge] = bed.hosts();
    let policy = bed.process_policy().ttl(SHORT_TTL).with("replicas", 3).serving().behind(&["edge"]);
    let policy = policy.env("PASSWORD", "a secret of the policy");
    a.apply(&policy);
    bed.await_service(a);
    edge.await_holders(&["a", "b", "c"]);
    a.tenure(&["node", "remove", "edge"]).fails_saying(&["ingress of policy writer"]);

    let clients = steady_clients(edge);
    a.apply(&policy.env("VERSION", "2"));
    assert_eq!(expect::operation(a, "rollout").state, OperationState::Succeeded);
    for node in ["a", "b", "c"] {
        clients.await_answer_from(node);
    }
    assert_none_failed(&clients.finish());
    assert_eq!(bed.verdict().runs().len(), 6);
    assert!(a.remembers("a secret of the policy") && !edge.remembers("a secret of the policy"));

    let clients = steady_clients(edge);
    clients.await_answer_from("c");
    bed.isolate(c);
    let cut = now();
    edge.await_holders(&["a", "b"]);
    clients.await_answer_from("a");
    let after: Vec<_> = clients.finish().into_iter().filter(|it| it.began > cut).collect();
    assert_none_failed(&after);
    assert!(!bed.served().iter().any(|it| it.node == "c" && after.iter().any(|sent| sent.id == it.id)));
    bed.assert_never_two();
}

#[test]
fn nothing_reaches_a_copy_that_is_not_ready_or_whose_lease_has_gone() {
    let bed = Bed::process_cluster(&NAMES, &[]);
    let [a, b, c, edge] = bed.hosts();
    bed.set_sick(a, true);
    let policy = bed.process_policy().option("--ignore-sigterm").ttl(Duration::from_secs(8)).serving();
    a.apply(&policy.behind(&["edge"]).with("health.start_period", "1m"));
    let old = bed.await_run(0);
    edge.await_holders(&[]);
    let clients = steady_clients(edge);
    edge.await_route("connections wait", |route| route.queued > 25);
    assert!(bed.served().is_empty());
    bed.set_sick(a, false);
    clients.await_answer_from("a");
    assert_none_failed(&clients.finish());
    bed.await_settled(&old);

    // The ingress still reaches it, and the copy ignores SIGTERM.
    let mut established = edge.send(edge.at(INGRESS_PORT), "/echo").unwrap();
    assert_echoes(&established);
    let clients = steady_clients(edge);
    bed.cut(a, b);
    bed.cut(a, c);
    assert!(established.read(&mut [0]).is_err(), "the connection is reset, and not just ended");
    let cut = now();
    let new = expect::successor(&bed, &old, b);
    clients.await_answer_from("b");
    clients.finish();

    let old = bed.verdict().runs()[0].clone();
    assert!(cut < old.last, "the gate cut the connection while the copy still ran");
    // A request that got through just before may take the copy a moment to note.
    let late = cut + old.last.since(cut) / 2;
    assert!(bed.served().iter().all(|it| (Some(it.token) == old.token && it.at < late) || Some(it.token) == new.token));
    bed.assert_never_two();
}

#[test]
fn shares_follow_speed_and_reports_and_an_overload_is_refused() {
    let bed = Bed::process_cluster(&NAMES, &[]);
    let [a, b, c, edge] = bed.hosts();
    let policy = bed.process_policy().with("replicas", 3).serving().behind(&["edge"]);
    a.apply(&policy.with("route.queue_limit", 5).with("route.queue_delay", "1m"));
    edge.await_holders(&["a", "b", "c"]);

    bed.set_cost(c, Duration::from_millis(400));
    let clients = steady_clients(edge);
    edge.await_route("c has lost weight", |route| route.holders[2].weight < 20);
    let since = now();
    wait_until("many more are served", || bed.served().iter().filter(|it| it.at > since).count() > 90);
    let later: Vec<_> = clients.finish().into_iter().filter(|it| it.began > since).collect();
    assert_none_failed(&later);
    assert!(later.iter().filter(|it| it.is_from("c")).count() < later.len() / 6);

    bed.set_report(a, &["Tenure-Max-Connections: 2"]);
    bed.set_report(b, &["tenure-weight: 0"]);
    bed.set_report(c, &["Tenure-Weight: 0", "Tenure-Max-Connections: many"]);
    edge.await_route("a alone takes two", |it| {
        it.holders.iter().map(|it| it.weight > 0 && it.limit == 2).eq([true, false, false])
    });
    a.await_status("the bad header shows", |it| {
        it.placements[2].message.as_ref().is_some_and(|it| it.contains("Max-Conn"))
    });
    let connect = || edge.send(edge.at(INGRESS_PORT), "/echo");
    let held = [(); 2].map(|()| connect().inspect(assert_echoes).unwrap());
    let waiting = [(); 5].map(|()| edge.send(edge.at(INGRESS_PORT), "/hold/0").unwrap());
    edge.await_route("five wait", |route| route.queued == 5);
    assert!(connect().and_then(|mut refused| refused.read(&mut [0])).is_err());
    drop(held);
    assert!(waiting.into_iter().all(|stream| answer_on(stream).as_deref() == Ok("a")));
    assert_eq!(edge.await_route("none waits", |route| route.queued == 0).totals.full, 1);
}

#[test]
fn a_route_changes_without_a_restart_shows_a_taken_port_and_carries_bytes_unchanged() {
    let bed = Bed::process_cluster(&["a", "b", "c"], &[]);
    let [a, b, _] = bed.hosts();
    let policy = bed.process_policy().serving();
    let run = bed.deploy(&policy);
    a.apply_text(&policy.clone().behind(&["bb"]).text()).fails_saying(&["unknown node \"bb\"", "route.ingress"]);

    let address = b.at(INGRESS_PORT);
    let squatter = b.in_network(|| TcpListener::bind(address)).unwrap();
    let routed = policy.clone().behind(&["a", "b"]);
    a.apply(&routed);
    a.await_status("the taken port shows", |it| it.warnings.iter().any(|it| it.starts_with("ingress b cannot listen")));
    drop(squatter);
    a.await_status("the warning has gone", |policy| policy.warnings.is_empty());
    a.apply_text(&routed.with("name", "other").text()).fails_saying(&["already listens", "policy writer"]);

    // More than every window and buffer holds, to a client that is slow to begin reading.
    let sent: Vec<u8> = (0..6_000_000_u32).flat_map(u32::to_le_bytes).collect();
    for ingress in [a, b] {
        ingress.await_holders(&["a"]);
        let (stream, mut heard) = (ingress.send(ingress.at(INGRESS_PORT), "/echo").unwrap(), Vec::new());
        thread::scope(|scope| {
            scope.spawn(|| (&stream).write_all(&sent).and_then(|()| stream.shutdown(Shutdown::Write)).unwrap());
            thread::sleep(Duration::from_millis(300));
            assert_eq!(answer_on(ingress.send(ingress.at(INGRESS_PORT), "/hold/0").unwrap()).as_deref(), Ok("a"));
            (&stream).read_to_end(&mut heard).unwrap();
        });
        assert!(heard.strip_suffix(b"end") == Some(&sent[..]), "{} bytes came back", heard.len());
    }

    // The holder's agent restarts: the ingress holds new connections back meanwhile.
    let clients = steady_clients(b);
    clients.await_answer_from("a");
    a.end_agent_with(Signal::TERM);
    a.start_agent_again();
    clients.await_answer_from("a");
    assert_none_failed(&clients.finish());

    a.apply(&policy);
    wait_until("the port is closed", || b.send(address, "/").is_err());
    assert_eq!((bed.verdict().runs().len(), a.status().lease.holders[0].token), (1, run.token));
}

#[test]
fn a_slow_client_gets_all_that_a_copy_wrote_before_its_planned_stop() {
    let bed = Bed::process_cluster(&["a", "b", "c"], &[]);
    let [_, b, c] = bed.hosts();
    let first = bed.deploy(&bed.process_policy().serving().behind(&["c"]).with("route.drain", "1s"));
    c.await_holders(&["a"]);
    // Small buffers at the ingress leave most of the answer in the holder's sockets.
    c.in_network(|| std::fs::write("/proc/sys/net/ipv4/tcp_wmem", "4096 16384 16384")).unwrap();
    let (stream, sent, mut heard) = (c.send(c.at(INGRESS_PORT), "/echo").unwrap(), vec![7; 1 << 20], Vec::new());
    (&stream).write_all(&sent).and_then(|()| stream.shutdown(Shutdown::Write)).unwrap();
    c.tenure(&["handoff", POLICY, "--to", "b"]).succeeds();
    expect::successor(&bed, &first, b);
    (&stream).read_to_end(&mut heard).unwrap();
    assert!(heard.strip_suffix(b"end") == Some(&sent[..]), "{} bytes came back", heard.len());
}
