//! Agents are killed in the middle of their writes. Whatever was acknowledged must still be there.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tenure_client::{Client, Read};
use tenure_integration::bed::{Bed, Host, POLICY, Signal, wait_until};
use tenure_lease::settings::Settings;
use tenure_lease::{Revision, Span};
use tokio::sync::oneshot;

use crate::expect::SHORT_TTL;

const KILLS: usize = 200;

/// Changes the policy again and again, each time to a `stop_grace` of its own, and checks it before the next change.
async fn write_and_check(clients: &[Client], mut settings: Settings, acknowledged: &AtomicU64) {
    let mut last: Option<(Revision, Span)> = None;
    let mut clients = clients.iter().cycle();
    for change in 1.. {
        tokio::time::sleep(Duration::from_millis(5)).await;
        let Ok(found) = clients.next().unwrap().policy(POLICY, Read::Linearizable).await else { continue };
        if let Some((revision, grace)) = last {
            // A later revision is a change whose reply was lost.
            let is_kept = found.revision > revision || (found.revision, found.settings.stop_grace) == (revision, grace);
            assert!(is_kept, "revision {revision} with {grace} was acknowledged, and then came {found:#?}");
        }
        settings.stop_grace = Span(Duration::from_millis(change));
        if let Ok(applied) = clients.next().unwrap().apply(&settings, false).await {
            assert!(applied.revision > found.revision, "revision {} was given out twice", applied.revision);
            last = Some((applied.revision, settings.stop_grace));
            acknowledged.fetch_add(1, Ordering::Relaxed);
        }
    }
}

#[test]
fn two_hundred_kills_in_mid_write_lose_nothing_that_was_acknowledged() {
    let bed = Bed::process_cluster(&["a", "b", "c"], &[]);
    let hosts @ [a, b, c] = bed.hosts();
    bed.deploy(&bed.process_policy().ttl(SHORT_TTL));
    let (settings, data_dirs) = (a.status().settings, hosts.each_ref().map(Host::data_dir));
    let acknowledged = &AtomicU64::new(0);

    thread::scope(|scope| {
        // Dropped also by a panic, which the scope would otherwise wait out for ever.
        let (_writing, done) = oneshot::channel::<()>();
        let writer = scope.spawn(move || {
            let clients = data_dirs.map(|dir| Client::local(&dir).unwrap());
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                tokio::select! { () = write_and_check(&clients, settings, acknowledged) => {} _ = done => {} }
            });
        });
        let await_writes = |count| {
            let wanted = acknowledged.load(Ordering::Relaxed) + count;
            wait_until("changes are acknowledged", || {
                assert!(!writer.is_finished(), "the writer objects");
                acknowledged.load(Ordering::Relaxed) >= wanted
            });
        };

        let (mut random, mut kills, began) = (StdRng::seed_from_u64(1), 0, Instant::now());
        while kills < KILLS {
            await_writes(1);
            sleep(Duration::from_micros(random.random_range(0..50_000)));
            let one = random.random_range(0..hosts.len());
            let victims = if random.random_ratio(1, 3) { &hosts[..] } else { &hosts[one..=one] };
            victims.iter().for_each(|host| host.signal_agent(Signal::KILL));
            for host in victims {
                host.await_agent_exit();
                host.launch_agent_again();
            }
            kills += victims.len();
        }
        // The second is preceded by a check of everything before the first.
        await_writes(2);
        println!("{acknowledged:?} changes were acknowledged in {:?}", began.elapsed());
    });

    wait_until("every node gives the same events", || a.events() == b.events() && b.events() == c.events());
    let revisions: Vec<_> = a.events().iter().filter_map(|event| event.details.revision).collect();
    assert!(revisions.is_sorted_by(|one, next| one.next() == *next), "each change has one event: {revisions:?}");
    a.await_status("a copy runs, and every voter is back", |policy| {
        policy.lease.holders[0].ready && policy.lease.voter_margin.margin == 1
    });
    bed.assert_never_two();
}
