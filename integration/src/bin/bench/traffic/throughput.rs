//! The ingress and gate beside two HAProxy hops with mutual TLS between them, in front of the same nginx.

use std::fs;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use tenure_integration::bed::{Bed, Host, INGRESS_PORT, Outcome, POLICY, Running, SERVICE_PORT, balancer};

use super::generator::{Figures, Load, SMALL};
use super::millis;
use crate::page::{Section, Standing};

const ROUNDS: usize = 3;
const EACH_FOR: Duration = Duration::from_secs(2);
const HAPROXY_PORT: u16 = 81;
const MIDDLING: &str = "/bulk-128k";
const BULK: &str = "/bulk";
/// Two figures this close are the same, for one differs by as much from run to run.
const MATCHES_WITHIN: f64 = 0.05;

pub fn measure(most_trials: usize) -> Section {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).expect("a soft limit may be raised");
    let bed = Bed::process_cluster(&["a", "edge", "client"], &[]);
    let [a, edge, client] = bed.hosts();
    for (path, length) in [(SMALL, 100), (MIDDLING, 128 << 10), (BULK, 1 << 20)] {
        fs::write(a.dir().join(&path[1..]), vec![b'x'; length]).expect("the answer is written");
    }
    let site = format!(
        "keepalive_requests 1000000000; open_file_cache max=9; server {{ listen {SERVICE_PORT} backlog=4096; root {}; \
         location {BULK} {{ sendfile on; }} }}",
        a.dir().display()
    );
    let route = json!({ "port": SERVICE_PORT, "listen": INGRESS_PORT, "ingress": ["edge"] });
    let policy = json!({ "name": POLICY, "candidates": ["a"], "process": { "command": a.nginx_command(&site) }, "route": route });
    a.apply_text(&toml::to_string(&policy).expect("it holds no null")).succeeds();
    edge.await_holders(&["a"]);
    let token = a.status().lease.holders[0].token;
    let _hops = two_hops(&bed, edge, a);

    let rounds = ROUNDS.min(most_trials);
    let compare = |connections, path, reconnects, rounds| {
        let (load, mut runs) = (Load { connections, path, reconnects }, [Vec::new(), Vec::new()]);
        for _ in 0..rounds {
            for (runs, to) in runs.iter_mut().zip([INGRESS_PORT, HAPROXY_PORT].map(|port| edge.at(port))) {
                runs.push(client.in_network(|| load.run(to, EACH_FOR)).unwrap_or_else(|error| panic!("{to}: {error}")));
                edge.await_route("the connections have ended", |it| it.holders.iter().all(|it| it.connections == 0));
            }
        }
        runs
    };
    let (mut section, mut rows) = (Section::default(), Vec::new());
    let mut judge = |what: String, runs: &[Vec<Figures>; 2], figure: &Figure| {
        let [ours, theirs] = runs.each_ref().map(|runs| {
            let mut values: Vec<_> = runs.iter().map(figure.value).collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        });
        let advantage = if figure.more_is_better { ours / theirs } else { theirs / ours };
        let standing = Standing::of(advantage >= 1.0 - MATCHES_WITHIN, rounds == ROUNDS);
        section.has_failed |= standing == Standing::Missed;
        rows.push([
            what,
            (figure.show)(ours),
            (figure.show)(theirs),
            format!("{advantage:.2}"),
            standing.word().into(),
        ]);
    };
    for (connections, bulk, size) in [(10, BULK, "1 MiB"), (5000, MIDDLING, "128 KiB")] {
        let small = compare(connections, SMALL, false, rounds);
        judge(format!("Requests a second, {connections} connections"), &small, &RATE);
        judge(format!("p99, {connections} connections"), &small, &P99);
        judge(
            format!("Bulk, {connections} connections, {size} answers"),
            &compare(connections, bulk, false, rounds),
            &BYTES,
        );
    }
    judge("Requests a second, a new connection for each".into(), &compare(10, SMALL, true, rounds), &RATE);
    // Last, for it uses up the memory that the kernel allows TCP.
    judge("Bulk, 5000 connections, 1 MiB answers (one run)".into(), &compare(5000, BULK, false, 1), &BYTES);
    assert_eq!(a.status().lease.holders[0].token, token, "the traffic cost the lease");

    section.table(["What", "Tenure", "HAProxy", "Tenure's advantage", "Matches or beats it"], rows);
    let version = Outcome::of(edge.command(balancer("haproxy")).arg("-v")).succeeds();
    section.paragraph(&format!("HAProxy is {}.", version.split(' ').nth(2).unwrap_or_default()));
    section
}

struct Figure {
    value: fn(&Figures) -> f64,
    show: fn(f64) -> String,
    more_is_better: bool,
}

const RATE: Figure = Figure { value: |it| it.requests_per_second, show: |it| format!("{it:.0}"), more_is_better: true };
const BYTES: Figure =
    Figure { value: |it| it.bytes_per_second, show: |it| format!("{:.0} MB/s", it / 1e6), more_is_better: true };
const P99: Figure =
    Figure { value: |it| it.p99.as_secs_f64(), show: |it| millis(Duration::from_secs_f64(it)), more_is_better: false };

fn two_hops(bed: &Bed, near: &Host, far: &Host) -> [Running; 2] {
    let pem = bed.shared_dir().join("hop.pem").display().to_string();
    let make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=hop -days 1";
    Outcome::of(near.command("openssl").args(make.split(' ')).args(["-keyout", &format!("{pem}.key"), "-out", &pem]))
        .succeeds();
    let tls = format!("ssl crt {pem} ca-file {pem} verify required");
    let config = |bind: String, server: String| {
        format!(
            "global\n maxconn 7000\nlisten hop\n mode tcp\n maxconn 7000\n timeout connect 30s\n timeout client 1m\n \
             timeout server 1m\n bind {bind}\n server next {server}\n"
        )
    };
    [
        far.start_haproxy(&config(format!(":{HAPROXY_PORT} {tls}"), format!("127.0.0.1:{SERVICE_PORT}")), HAPROXY_PORT),
        near.start_haproxy(
            &config(format!(":{HAPROXY_PORT}"), format!("{} {tls}", far.at(HAPROXY_PORT))),
            HAPROXY_PORT,
        ),
    ]
}
