//! How soon a waiter follows a release, and what 100,000 leases that run out together do to a slot.

use std::time::{Duration, Instant};

use futures::future::join_all;
use tenure_integration::bed::{Bed, Host, KEY, WORKLOAD, built_program, now, wait_until};
use tenure_lease::named::MAX_LEASES;

use super::tenure::Tenure;
use super::{CLIENTS, millis, on};
use crate::page::{Section, Standing, Target};
use crate::tally::seconds;

const TURNS_EACH: usize = 34;
const GAP: Duration = Duration::from_millis(20);
const SLOT_TTL: Duration = Duration::from_secs(1);
/// Long enough to acquire them all.
const ALL_END_AFTER: Duration = Duration::from_secs(20);

/// From one command's last line to the next one's first, in order of length.
fn gaps(bed: &Bed, turns: usize) -> Vec<Duration> {
    let script = format!(r#"for _ in $(seq {turns}); do "$0" run {KEY} -- "$@" --crash=0; done"#);
    let start = |host: &Host| {
        let mut turns = host.command("sh");
        host.launch("turns", turns.args(["-c", &script]).arg(built_program("tenure")).arg(WORKLOAD).arg(bed.trail()))
    };
    let mut hosts: Vec<_> = bed.all_hosts().iter().map(start).collect();
    hosts.iter_mut().for_each(|host| assert!(host.wait_patiently().is_some_and(|status| status.success())));
    bed.assert_never_two();
    let mut gaps: Vec<_> = bed.verdict().outages().iter().map(|outage| outage.length).collect();
    gaps.sort();
    gaps
}

fn mass_expiry(bed: &Bed) -> Target {
    let leader = bed.lease_leader(bed.host("a"));
    let run = bed.deploy(&bed.process_policy().ttl(SLOT_TTL));
    let (tenure, end) = (Tenure::at(leader), Instant::now() + ALL_END_AFTER);
    on(leader, async move || {
        let acquire = async |client| {
            let mut connection = tenure.connect().await;
            for number in (client..MAX_LEASES).step_by(CLIENTS) {
                connection.acquire(&format!("lease-{number}"), end - Instant::now()).await;
            }
        };
        join_all((0..CLIENTS).map(acquire)).await;
    });
    let held = || leader.api("policies/default/leases?after=z")["total"].as_u64();
    assert_eq!(held(), Some(MAX_LEASES as u64));
    std::thread::sleep(end - Instant::now());
    wait_until("they have all run out", || held() == Some(0));
    let (took, until) = (end.elapsed(), now() + 2 * SLOT_TTL);
    std::thread::sleep(3 * SLOT_TTL);
    let last = bed.verdict().runs().last().cloned();
    let is_undisturbed = last.is_some_and(|last| last.id == run.id && last.last > until);
    Target {
        what: "100,000 leases run out at once, and a copy with a lease of 1 s on the same nodes runs on".into(),
        found: format!(
            "it {}; all had ended in {}",
            if is_undisturbed { "ran on" } else { "was stopped" },
            seconds(took)
        ),
        standing: Standing::of(is_undisturbed, true),
    }
}

pub fn measure(most_trials: usize) -> Section {
    let cluster = || Bed::lease_cluster(&["a", "b", "c"], "5s");
    let gaps = gaps(&cluster(), TURNS_EACH.min(most_trials));
    let [median, p95, worst] = [gaps.len() / 2, gaps.len() * 95 / 100, gaps.len() - 1].map(|place| gaps[place]);
    let waiter = Target {
        what: "The next `tenure run` command starts within 20 ms of the last one's end, 95 times in 100".into(),
        found: format!("median {}, p95 {}, worst {}, of {}", millis(median), millis(p95), millis(worst), gaps.len()),
        standing: Standing::of(p95 <= GAP, most_trials >= TURNS_EACH),
    };
    let mut section = Section::default();
    section.targets(vec![waiter, mass_expiry(&cluster())]);
    section
}
