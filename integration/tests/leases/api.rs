//! The routes, the bus and the client's guard.

use std::fs;
use std::time::Duration;

use futures::{StreamExt, stream};
use tenure_client::types::{AcquireRequest, Bus, LeaseList, Message, PublishRequest};
use tenure_client::{Client, Error, Leases, Read, Wanted};
use tenure_integration::bed::{Bed, POLICY, Signal, built_program, wait_until};
use tenure_lease::audit::EndReason;
use tenure_lease::named::MAX_MESSAGE_BYTES;
use tenure_lease::{Span, Timing};

#[test]
fn the_bus_is_followed_through_a_change_of_leader_and_shows_its_members() {
    let bed = Bed::lease_cluster(&["a", "b", "c"], "2s");
    let leader = bed.lease_leader(bed.host("a"));
    let other = bed.all_hosts().iter().find(|host| host.name() != leader.name()).unwrap();
    let publish = |body: &str| other.tenure(&["bus", "publish", "--sender=app", "--", body]).succeeds();
    let bodies = ["<b>$(one)</b>\n\u{1b}[2J", "two", "three"];
    assert_eq!(publish(bodies[0]), "1\n");
    let _follower =
        other.launch("follow", other.command(built_program("tenure")).args(["bus", "read", "--follow", "--json"]));
    let followed = || -> Vec<String> {
        let lines = fs::read_to_string(other.dir().join("follow.log")).unwrap();
        lines
            .lines()
            .filter_map(|line| serde_json::from_str::<Message>(line).ok())
            .map(|it| it.body.to_string())
            .collect()
    };
    publish(bodies[1]);
    wait_until("both are followed", || followed().len() == 2);

    leader.power_off();
    assert_eq!(publish(bodies[2]), "3\n");
    wait_until("the third is followed", || followed().len() > 2);
    assert_eq!(followed(), bodies);
    assert_eq!(other.tenure(&["bus", "read", "--after=2"]).succeeds().lines().count(), 1);
    assert!(!other.tenure(&["bus", "read"]).succeeds().contains('\u{1b}'));
    wait_until("the dead member shows as offline", || {
        let bus: Bus = serde_json::from_value(other.api("policies/default/bus")).unwrap();
        assert_eq!((bus.queued, bus.members.len()), (3, 3));
        bus.members.iter().all(|member| member.online == (member.node_id != leader.name()))
    });
    other.tenure(&["bus", "publish", &"x".repeat(MAX_MESSAGE_BYTES + 1)]).fails_saying(&["16 KiB"]);
}

#[test]
fn roles_bound_what_a_token_may_do_and_a_guard_tells_when_it_is_lost() {
    let bed = Bed::process_cluster(&["a"], &[]);
    let [a] = bed.hosts();
    let reader = a.remote_client(&a.tenure(&["token", "create", "--role=read"]).succeeds().parse().unwrap());
    let (app, admin) = (a.remote_client(&a.lease_token()), Client::local(&a.data_dir()).unwrap());
    a.tenure(&["lease", "list"]).succeeds();
    a.apply_text("name = 'locks'").succeeds();
    fn problem<T>(result: Result<T, Error>, code: &str) {
        assert!(result.as_ref().err().is_some_and(|error| error.is(code)), "not {code}: {:?}", result.err());
    }
    let client = a.spawn_client(async move || {
        problem(reader.acquire("locks", "k", &AcquireRequest::default()).await, "forbidden");
        problem(reader.publish("locks", &PublishRequest::default()).await, "forbidden");
        problem(app.reserve_run().await, "forbidden");
        problem(app.acquire("locks", "No Key", &AcquireRequest::default()).await, "invalid");
        let too_long = AcquireRequest { wait: Some(Span(Duration::from_secs(21))), ..AcquireRequest::default() };
        problem(app.acquire("locks", "k", &too_long).await, "invalid");

        let leases = Leases::new(app.clone(), []).of_policy("locks");
        let two = Wanted { limit: Some(2), wait: Some(Duration::ZERO), ..Wanted::default() };
        let (first, second) = (leases.acquire("k", &two).await.unwrap(), leases.acquire("k", &two).await.unwrap());
        problem(leases.acquire("k", &two).await, "held");
        app.break_lease("locks", "k", Some(first.token())).await.unwrap();
        assert_eq!(first.lost().await, EndReason::LeaseClosed);
        assert_eq!([first.is_valid(), second.is_valid()], [false, true]);
        assert_eq!(reader.lease("locks", "k", Read::Linearizable).await.unwrap().holders.len(), 2);

        for _ in 0..66 {
            leases.publish(None, &"x".repeat(MAX_MESSAGE_BYTES)).await.unwrap();
        }
        problem(leases.next_messages(Some(1)).await, "cursor_too_old");
        assert_eq!(leases.next_messages(Some(65)).await.unwrap().messages[0].id, 66);
        admin.delete("locks").await.unwrap();
        assert_eq!(second.lost().await, EndReason::LeaseClosed);
        second.token()
    });
    let last = client.join().unwrap();

    wait_until("the policy has gone with its last lease", || !a.tenure(&["status"]).succeeds().contains("locks"));
    a.apply_text("name = 'locks'").succeeds();
    let next =
        tenure_integration::bed::Outcome::of(a.run_under(&["k", "--policy=locks"]).args(["printenv", "TENURE_TOKEN"]));
    assert!(next.succeeds().trim().parse::<u64>().unwrap() > last.0);
}

#[test]
fn thousands_of_leases_survive_a_restart_and_run_out_together_beside_a_copy() {
    const KEPT: usize = 1500;
    let bed = Bed::lease_cluster(&["a", "b", "c"], "5s");
    let [a, b, c] = bed.hosts();
    let run = bed.deploy(&bed.process_policy());
    let acquire = |prefix: &'static str, ttl| {
        let (client, request) = (Client::local(&a.data_dir()).unwrap(), AcquireRequest { ttl, ..Default::default() });
        let acquiring = a.spawn_client(async move || {
            let one = async |key: String| client.acquire("default", &key, &request).await.unwrap();
            stream::iter(0..KEPT).map(|number| one(format!("{prefix}{number}"))).buffer_unordered(16).count().await
        });
        acquiring.join().unwrap()
    };
    let listed = |host: &tenure_integration::bed::Host| -> LeaseList {
        serde_json::from_str(&host.tenure(&["lease", "list", "--json"]).succeeds()).unwrap()
    };
    acquire("long", Some(Span(Timing::MAX_TTL)));
    acquire("short", None);
    wait_until("the short ones have run out", || b.api("policies/default/leases")["total"] == KEPT);

    c.end_agent_with(Signal::KILL);
    c.start_agent_again();
    wait_until("the restarted node has them all", || c.api("policies/default/leases?stale=true")["total"] == KEPT);
    assert_eq!(listed(c).leases.iter().filter(|lease| lease.key.starts_with("long")).count(), KEPT);
    bed.assert_runs_on_for(&run, Duration::from_secs(1));
    assert_eq!(b.tenure(&["bus", "publish", "--policy", POLICY, "a workload has a bus too"]).succeeds(), "1\n");
    [POLICY, "default"].into_iter().for_each(|policy| _ = a.tenure(&["raft", "verify", policy]).succeeds());
    assert!(!a.tenure(&["events", POLICY]).succeeds().contains("fenced"));
}
