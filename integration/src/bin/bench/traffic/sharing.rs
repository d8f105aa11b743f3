//! A slow replica, and more requests than a copy can serve.

use std::thread::sleep;
use std::time::Duration;

use tenure_integration::bed::{Bed, Exchange, Host, INGRESS_PORT, SERVICE_PORT, now};

use super::millis;
use crate::page::{Section, Standing, Target};

const COST: Duration = Duration::from_millis(20);
const WORKERS: u32 = 4;
/// An answer that takes longer is of no use.
const USEFUL_WITHIN: Duration = Duration::from_secs(1);
const EACH_LOAD_FOR: Duration = Duration::from_secs(10);
const MOST_GROWTH: u64 = 32 << 20;

pub fn measure() -> Section {
    let mut section = Section::default();
    slow_replica(&mut section);
    overload(&mut section);
    section
}

fn slow_replica(section: &mut Section) {
    let bed = Bed::process_cluster(&["a", "b", "c", "edge"], &[]);
    let [a, b, c, edge] = bed.hosts();
    [a, b, c].into_iter().for_each(|host| bed.set_cost(host, COST));
    a.apply(&bed.process_policy().with("replicas", 3).serving().behind(&["edge"]));
    edge.await_holders(&["a", "b", "c"]);
    let ways = [vec![edge.at(INGRESS_PORT)], [a, b, c].map(|host| host.at(SERVICE_PORT)).into()];
    let clients = ways.map(|targets| edge.clients(&targets, Duration::from_millis(10), 10 * USEFUL_WITHIN));
    sleep(EACH_LOAD_FOR / 3);
    bed.set_cost(c, 10 * COST);
    let slowed = now();
    sleep(EACH_LOAD_FOR);

    let [(before, after), (_, in_turn)] =
        clients.map(|it| it.finish().into_iter().partition::<Vec<_>, _>(|it| it.began < slowed));
    assert!(after.iter().chain(&in_turn).all(|it| it.answer.is_ok()), "a request failed");
    let mean = |all: &[Exchange]| all.iter().map(Exchange::took).sum::<Duration>() / all.len() as u32;
    let share = |all: &[Exchange]| 100 * all.iter().filter(|it| it.is_from("c")).count() / all.len();
    section.targets(vec![Target {
        what: "One of three replicas turns ten times slower: its share falls, and the mean latency is at most half of round robin's".into(),
        found: format!("{}% to {}%; {} against {}", share(&before), share(&after), millis(mean(&after)), millis(mean(&in_turn))),
        standing: Standing::of(share(&after) < share(&before) && mean(&after) <= mean(&in_turn) / 2, true),
    }]);
}

fn overload(section: &mut Section) {
    let bed = Bed::process_cluster(&["a", "b", "c"], &[]);
    let [a, _, edge] = bed.hosts();
    bed.set_cost(a, COST);
    let policy = bed.process_policy().option(&format!("--workers={WORKERS}")).serving().behind(&["c"]);
    let run = bed.deploy(&policy.clone().with("route.max_connections", 2 * WORKERS));
    edge.await_holders(&["a"]);
    let offer = |percent: u32| {
        let clients = edge.clients(&[edge.at(INGRESS_PORT)], COST * 100 / (WORKERS * percent), USEFUL_WITHIN);
        let began = now();
        sleep(EACH_LOAD_FOR);
        let is_useful =
            |it: &Exchange| it.answer.is_ok() && it.took() <= USEFUL_WITHIN && it.ended < began + EACH_LOAD_FOR;
        let mut useful: Vec<_> = clients.finish().iter().filter(|it| is_useful(it)).map(Exchange::took).collect();
        useful.sort();
        (percent, useful.len() as f64 / EACH_LOAD_FOR.as_secs_f64(), useful[useful.len() / 2])
    };
    let before = memory(edge).0;
    let loads = [80, 100, 120, 300].map(offer);
    let growth = memory(edge).1.saturating_sub(before);
    a.apply(&policy);
    edge.await_route("the limit is lifted", |route| route.holders.iter().any(|it| it.limit > 100));
    let unlimited = offer(300);
    bed.assert_runs_on_for(&run, Duration::ZERO);

    let (peak, overloaded) = (loads.iter().map(|load| load.1).fold(0.0, f64::max), loads[3].1);
    section.targets(vec![Target {
        what: "At three times its capacity, useful throughput is above 90% of the peak, and the ingress grows by less than 32 MiB".into(),
        found: format!("{:.0}%, and {:.1} MiB", 100.0 * overloaded / peak, growth as f64 / f64::from(1 << 20)),
        standing: Standing::of(overloaded > 0.9 * peak && growth < MOST_GROWTH, true),
    }]);
    let limited = loads.map(|load| (load, (2 * WORKERS).to_string()));
    let row = |((percent, rate, median), limit)| [format!("{percent}%"), limit, format!("{rate:.0}"), millis(median)];
    let rows = limited.into_iter().chain([(unlimited, "left at its default".into())]).map(row);
    section.table(["Load, of capacity", "`max_connections`", "Useful answers a second", "Their median latency"], rows);
}

/// The agent's resident bytes now, and at their highest.
fn memory(host: &Host) -> (u64, u64) {
    let status = procfs::process::Process::new(host.agent_pid().as_raw_pid()).and_then(|agent| agent.status());
    let status = status.expect("the agent runs");
    (status.vmrss.unwrap_or_default() << 10, status.vmhwm.unwrap_or_default() << 10)
}
