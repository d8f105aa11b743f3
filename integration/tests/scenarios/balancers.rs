//! HAProxy and nginx, with the configuration that Tenure prints.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use tenure_integration::bed::{Bed, CHECK_PORTS, Host, POLICY, PROCESSES, now, wait_until};

use crate::expect::{self, SHORT_TTL};
use crate::traffic::assert_none_failed;

fn ask(from: &Host, node: &Host, port: u16, question: &str) -> String {
    let (address, mut answer) = (node.at(port), String::new());
    let mut stream = from.in_network(|| TcpStream::connect(address)).unwrap();
    stream.write_all(question.as_bytes()).and_then(|()| stream.read_to_string(&mut answer)).unwrap();
    answer
}

#[test]
fn haproxy_and_nginx_send_only_to_the_ready_holder_and_follow_it() {
    let bed = Bed::new(&["a", "b", "c", "lb"]);
    bed.form_cluster(&[&[PROCESSES][..], &CHECK_PORTS].concat());
    let [a, b, c, lb] = bed.hosts();
    let agent_check = |node| ask(lb, node, 7402, &format!("{POLICY}\n"));
    let holder = |node, method| ask(lb, node, 7401, &format!("{method} /v1/policies/{POLICY}/holder HTTP/1.0\r\n\r\n"));
    bed.set_sick(a, true);
    a.apply(&bed.process_policy().ttl(SHORT_TTL).serving().with("health.start_period", "1m"));
    let first = bed.await_run(0);
    let _balancers = [("haproxy", 81), ("nginx", 82)].map(|(name, port)| lb.follow_with(name, port, a));
    let clients = || [81, 82].map(|port| lb.clients(&[lb.at(port)], Duration::from_millis(25), Duration::from_secs(5)));
    assert!(holder(a, "GET").starts_with("HTTP/1.0 503") && agent_check(a) == "down ready 0% maxconn:1\n");
    let early = clients();
    bed.assert_runs_on_for(&first, Duration::from_secs(1));
    // HAProxy takes a server for up until its first check.
    let checked = now();
    bed.assert_runs_on_for(&first, Duration::from_millis(500));
    assert!(early.into_iter().flat_map(|it| it.finish()).all(|it| it.began < checked || it.answer.is_err()));

    bed.set_report(a, &["Tenure-Weight: 40", "Tenure-Max-Connections: 70"]);
    bed.set_sick(a, false);
    bed.await_settled(&first);
    wait_until("the agent-check has the whole state", || agent_check(a) == "up ready 40% maxconn:70\n");
    assert!(holder(a, "GET").starts_with("HTTP/1.0 200") && holder(b, "GET").starts_with("HTTP/1.0 503"));
    assert!(holder(a, "PUT").starts_with("HTTP/1.0 405"));
    assert!(ask(lb, a, 7401, "GET /v1/policies HTTP/1.0\r\n\r\n").starts_with("HTTP/1.0 404"));
    assert_eq!(ask(lb, a, 7402, "up ready\n"), "down maint 0% maxconn:1\n");
    let await_both = |node| {
        clients().iter().for_each(|it| _ = it.await_answer_from(node));
        for steady in clients() {
            std::thread::sleep(Duration::from_millis(300));
            assert_none_failed(&steady.finish());
        }
    };
    await_both("a");

    a.power_off();
    let second = expect::successor(&bed, &first, b);
    await_both("b");

    b.tenure(&["handoff", POLICY, "--to", "c", "--no-wait"]).succeeds();
    wait_until("the holder drains", || agent_check(b) == "up drain 0% maxconn:1\n");
    expect::successor(&bed, &second, c);
    await_both("c");
    c.tenure(&["stop", POLICY]).succeeds();
    wait_until("a stopped policy is in maintenance", || agent_check(c) == "down maint 0% maxconn:1\n");
    bed.assert_never_two();
}
