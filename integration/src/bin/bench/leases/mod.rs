//! Named leases beside etcd: three servers of each in turn, on the same cores and disk, with TLS and fsync on both.

mod etcd;
mod load;
mod tenure;
pub mod upsets;

use std::time::Duration;

use rustix::process::Pid;
use tenure_integration::bed::{Bed, Host, Running};
use tenure_integration::usage;

use self::load::{Caller, Figures, flat_out, steadily};
use self::tenure::Tenure;
use crate::page::{Section, Standing, Target};

const CLIENTS: usize = 64;
const ROUNDS: usize = 3;
const FLAT_OUT_FOR: Duration = Duration::from_secs(3);
const STEADY_FOR: Duration = Duration::from_secs(10);
/// 1,000 leases in all.
const STEADY_CLIENTS: usize = 50;
const STEADY_EACH: usize = 20;

struct Cost {
    per_second: f64,
    /// Of all three servers.
    cores: f64,
    /// Of the largest server, in MiB.
    memory: f64,
    anonymous: f64,
}

fn on<T: Send + 'static, Work: Future<Output = T>>(host: &Host, work: impl FnOnce() -> Work + Send + 'static) -> T {
    host.spawn_client(work).join().expect("the clients finish")
}

fn cost<C: Caller, Callers: Future<Output = Vec<C>>>(
    host: &Host,
    servers: Vec<Vec<Pid>>,
    callers: impl FnOnce() -> Callers + Send + 'static,
) -> Cost {
    on(host, async move || {
        let callers = callers().await;
        let usage = std::thread::spawn(move || usage::measure_processes(&servers, STEADY_FOR));
        let per_second = steadily(callers, STEADY_EACH, STEADY_FOR).await;
        let usage = usage.join().expect("the servers run");
        let memory = usage.iter().map(|it| it.agent_memory + it.watchdog_memory).fold(0.0, f64::max);
        let anonymous = usage.iter().map(|it| it.anonymous_memory).fold(0.0, f64::max);
        Cost { per_second, cores: usage.iter().map(|it| it.cores).sum(), memory, anonymous }
    })
}

/// The round with the middle rate.
fn speed<C: Caller, Callers: Future<Output = Vec<C>>>(
    host: &Host,
    rounds: usize,
    callers: impl FnOnce(String) -> Callers + Clone + Send + 'static,
) -> Figures {
    let round = |_| {
        let (callers, prefix) = (callers.clone(), format!("{:x}", rand::random::<u32>()));
        on(host, async move || flat_out(callers(prefix).await, FLAT_OUT_FOR).await)
    };
    let mut rounds: Vec<_> = (0..rounds).map(round).collect();
    rounds.sort_by(|one, other| one.per_second.total_cmp(&other.per_second));
    rounds[rounds.len() / 2]
}

fn millis(span: Duration) -> String {
    format!("{:.2} ms", span.as_secs_f64() * 1000.0)
}

pub fn compare(most_trials: usize) -> anyhow::Result<Section> {
    let rounds = ROUNDS.min(most_trials);
    let (our_cost, our_one, our_many, through_follower) = {
        let bed = Bed::lease_cluster(&["a", "b", "c"], "5s");
        let leader = bed.lease_leader(bed.host("a"));
        let follower = bed.all_hosts().iter().find(|host| host.name() != leader.name()).expect("there are three");
        let servers = bed.all_hosts().iter().map(|host| vec![host.agent_pid(), host.watchdog_pid()]).collect();
        let tenure = Tenure::at(leader);
        let cost = cost(leader, servers, async move || tenure.holders("steady", STEADY_CLIENTS, STEADY_EACH).await);
        let renew = |host, rounds, clients| {
            let tenure = Tenure::at(host);
            speed(host, rounds, async move |prefix| tenure.holders(&prefix, clients, 1).await)
        };
        (cost, renew(leader, rounds, 1), renew(leader, rounds, CLIENTS), renew(follower, 1, CLIENTS))
    };

    let servers = |cluster: &etcd::Cluster| cluster.servers.iter().map(Running::pid).map(|pid| vec![pid]).collect();
    let (keeping_cost, kept_alive) = {
        let cluster = etcd::Cluster::start()?;
        let (leader, etcd) = cluster.leader();
        let steady = etcd.clone();
        let keepers = async move || steady.keepers(STEADY_CLIENTS, STEADY_CLIENTS, STEADY_EACH).await;
        (cost(leader, servers(&cluster), keepers), speed(leader, 1, async move |_| etcd.keepers(CLIENTS, 1, 1).await))
    };
    let cluster = etcd::Cluster::start()?;
    let (leader, etcd) = cluster.leader();
    let steady = etcd.clone();
    let writers = async move || steady.writers(STEADY_CLIENTS, STEADY_CLIENTS, STEADY_EACH).await;
    let their_cost = cost(leader, servers(&cluster), writers);
    let write = |clients, connections| {
        let etcd = etcd.clone();
        speed(leader, rounds, async move |_| etcd.writers(clients, connections, 1).await)
    };
    let (their_one, apart, together) = (write(1, 1), write(CLIENTS, CLIENTS), write(CLIENTS, 1));

    let (their_rate, their_p99) = (apart.per_second.max(together.per_second), apart.p99.min(together.p99));
    let (rate, latency) = (our_many.per_second / their_rate, our_one.median.div_duration_f64(their_one.median));
    let (memory, cores) = (our_cost.memory / their_cost.memory, our_cost.cores / their_cost.cores);
    let target =
        |what: &str, found, holds| Target { what: what.into(), found, standing: Standing::of(holds, rounds == ROUNDS) };
    let mut section = Section::default();
    section.targets(vec![
        target("64 clients: at least 2 times etcd's committed writes", format!("{rate:.2} times"), rate >= 2.0),
        target(
            "64 clients: a lower p99",
            format!("{} against {}", millis(our_many.p99), millis(their_p99)),
            our_many.p99 < their_p99,
        ),
        target("One client: at most 0.5 of etcd's median latency", format!("{latency:.2}"), latency <= 0.5),
        target("1,000 leases renewed each second: at most 0.5 of etcd's memory", format!("{memory:.2}"), memory <= 0.5),
        target("1,000 leases renewed each second: at most 0.5 of etcd's CPU", format!("{cores:.2}"), cores <= 0.5),
    ]);
    let speeds = [
        ("Tenure, committed renewals", "1", our_one),
        ("etcd, committed writes", "1", their_one),
        ("Tenure, committed renewals", "64", our_many),
        ("Tenure, committed renewals", "64, through a follower", through_follower),
        ("etcd, committed writes", "64", apart),
        ("etcd, committed writes", "64, on one connection", together),
        ("etcd, keep-alives, **not replicated**", "64, on one connection", kept_alive),
    ];
    let row = |(what, clients, it): (&str, &str, Figures)| {
        [what.into(), clients.into(), format!("{:.0}", it.per_second), millis(it.median), millis(it.p99)]
    };
    section.table(["What", "Clients", "Per second", "Median", "p99"], speeds.map(row));
    let costs = [
        ("Tenure, committed renewals", our_cost),
        ("etcd, committed writes", their_cost),
        ("etcd, keep-alives, **not replicated**", keeping_cost),
    ];
    let row = |(what, it): (&str, Cost)| {
        [
            what.into(),
            format!("{:.0}", it.per_second),
            format!("{:.3}", it.cores),
            format!("{:.0} MiB ({:.0})", it.memory, it.anonymous),
        ]
    };
    section.table(
        ["1,000 leases", "Per second", "Cores, all three servers", "Resident, largest server (without mapped files)"],
        costs.map(row),
    );
    section.paragraph(&format!("etcd is version {}.", cluster.version()));
    Ok(section)
}
