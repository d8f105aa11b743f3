//! How long each command and route takes, on a node that does not lead the policy that it is asked about.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::{Duration, Instant};

use tenure_integration::bed::{Signal, built_program};

use crate::fleet::Fleet;

/// More than the log and the chronicle keep.
const LONG_LOG: u64 = 12_000;

const COMMANDS: &[&str] = &[
    "status p0",
    "status",
    "events p0",
    "events",
    "explain p0",
    "doctor",
    "logs p0",
    "node list",
    "raft status p0",
    "raft log p0",
    "raft log p0 --all --from 11000 --to 11999",
    "raft log p0 --kind grant",
    "raft state p0 --at 3",
    "raft verify p0",
    "backup -",
    "handoff p0",
];

const ROUTES: &[&str] = &[
    "/v1/policies/p0",
    "/v1/policies?limit=100",
    "/v1/policies/p0/events?limit=100",
    "/v1/policies/p0/tokens/1",
    "/v1/policies/p0/watch?seconds=0",
    "/v1/watch?seconds=0",
    "/v1/openapi.json",
    "/metrics",
    "/readyz",
];

const WITHOUT_QUORUM: &[&str] = &["status p0", "status", "explain p0", "doctor"];
const OFFLINE: &[&str] = &["raft log p0 --offline", "raft verify p0 --offline"];

/// Of eleven runs, or of as many as fit in two seconds.
fn median(mut run: impl FnMut()) -> Duration {
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.len() < 11 && began.elapsed() < Duration::from_secs(2) {
        let start = Instant::now();
        run();
        times.push(start.elapsed());
    }
    times.sort();
    times[times.len() / 2]
}

pub fn command(fleet: &Fleet, line: &str) -> Duration {
    let mut command = Command::new(built_program("tenure"));
    command.args(line.split(' ')).arg("--data-dir").arg(fleet.host(1).data_dir());
    median(|| {
        let output = command.output().expect("tenure runs");
        let has_answered = output.status.success() || line == "doctor" && !output.stdout.is_empty();
        assert!(has_answered, "{line}: {}", String::from_utf8_lossy(&output.stderr));
    })
}

fn route(fleet: &Fleet, path: &str) -> Duration {
    median(|| {
        let (mut socket, mut answer) =
            (UnixStream::connect(fleet.host(1).data_dir().join("agent.sock")).expect("it listens"), Vec::new());
        socket
            .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
            .and_then(|()| socket.read_to_end(&mut answer))
            .expect("it answers");
        assert!(answer.starts_with(b"HTTP/1.0 200"), "{path}: {}", String::from_utf8_lossy(&answer));
    })
}

/// It leaves the fleet stopped.
fn column(fleet: &Fleet, changes: u64) -> Vec<Duration> {
    fleet.lengthen_log(changes);
    let commands = |lines: &[&str]| -> Vec<_> {
        let within =
            |line: &&str| if changes == 0 { line.replace("11000", "0") } else { line.replace("--at 3", "--at 11000") };
        lines.iter().map(|line| command(fleet, &within(line))).collect()
    };
    let routes: Vec<_> = ROUTES.iter().map(|path| route(fleet, path)).collect();
    let healthy = commands(COMMANDS);
    [0, 2].into_iter().for_each(|position| fleet.host(position).power_off());
    std::thread::sleep(Duration::from_secs(8));
    let alone = commands(WITHOUT_QUORUM);
    fleet.host(1).end_agent_with(Signal::KILL);
    [healthy, routes, alone, commands(OFFLINE)].concat()
}

pub fn print(policies: usize) {
    let columns =
        [(1, 0), (1, LONG_LOG), (policies.max(1), 0)].map(|(count, changes)| column(&Fleet::deploy(count, 3), changes));
    let label = |lines: &[&str], before: &str, after: &str| {
        lines.iter().map(|line| format!("`{before}{line}`{after}")).collect()
    };
    let labels: [Vec<_>; 4] = [
        label(COMMANDS, "", ""),
        label(ROUTES, "GET ", ""),
        label(WITHOUT_QUORUM, "", " without a quorum"),
        label(OFFLINE, "", ""),
    ];
    println!("| Milliseconds | One policy | With a long log | {policies} policies |\n|---|---|---|---|");
    for (row, label) in labels.concat().iter().enumerate() {
        let cells = columns.each_ref().map(|column| format!("{:.1}", column[row].as_secs_f64() * 1000.0));
        println!("| {label} | {} |", cells.join(" | "));
    }
}
