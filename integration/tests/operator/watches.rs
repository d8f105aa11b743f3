//! Watches, and going on with one on another node.

use std::time::Duration;

use tenure_client::types::Notice;
use tenure_client::{Client, Watch};
use tenure_integration::bed::{Bed, Host, POLICY, Signal};

use crate::common::*;

fn watch(host: &Host, policy: Option<&str>, cursor: Option<String>) -> Watch {
    let mut watch = Client::local(&host.data_dir()).unwrap().watch(policy);
    watch.cursor = cursor;
    watch
}

/// All up to the end of the round in which one is `wanted`.
async fn until(watch: &mut Watch, wanted: impl Fn(&Notice) -> bool) -> Vec<Notice> {
    let mut seen = Vec::new();
    while !(seen.iter().any(&wanted) && matches!(seen.last(), Some(Notice::Synced(_)))) {
        let next = tokio::time::timeout(Duration::from_secs(60), watch.next()).await;
        seen.push(next.unwrap_or_else(|_| panic!("it never came, after {seen:#?}")).unwrap());
    }
    seen
}

fn held_by(name: &str, node: &str) -> impl Fn(&Notice) -> bool {
    move |notice| matches!(notice, Notice::Policy(it) if it.settings.name == name && it.is_held_by(node) && it.lease.holders[0].ready)
}

#[tokio::test]
async fn one_policys_events_come_once_each_though_the_watch_moves_to_another_node() {
    let (bed, _) = deployed();
    let [a, b, c] = bed.hosts();
    let mut first = watch(a, Some(POLICY), None);
    let mut seen = until(&mut first, held_by(POLICY, "a")).await;
    c.tenure(&["handoff", POLICY, "--to=b"]).succeeds();
    seen.extend(until(&mut first, held_by(POLICY, "b")).await);
    a.end_agent_with(Signal::KILL);
    b.tenure(&["handoff", POLICY, "--to=c"]).succeeds();

    let mut second = watch(c, Some(POLICY), first.cursor);
    seen.extend(until(&mut second, held_by(POLICY, "c")).await);
    a.start_agent_again();
    b.tenure(&["delete", POLICY]).succeeds();
    seen.extend(until(&mut second, |it| matches!(it, Notice::Synced(it) if it.names == Some(Vec::new()))).await);
    let audit: Vec<_> =
        seen.into_iter().filter_map(|it| if let Notice::Audit(event) = it { Some(*event) } else { None }).collect();
    assert_eq!((audit.len(), &audit), (7, &b.events()));

    let resumed = call(c, &format!("/v1/policies/{POLICY}/watch?seconds=0"), &["-H", "Last-Event-ID: 1-6"]);
    assert_eq!(
        (resumed.header("content-type"), resumed.text.matches("event: audit").count()),
        (Some("text/event-stream"), 1)
    );
    assert_eq!(
        ["x/watch", "writer/watch?after=x"].map(|path| call(c, &format!("/v1/policies/{path}"), &[]).status),
        [404, 422]
    );
}

#[tokio::test]
async fn a_node_without_a_replica_tells_of_changes_and_of_those_that_were_missed() {
    let bed = Bed::process_cluster(&["a", "b", "c", "d"], &[]);
    let [a, b, c, d] = bed.hosts();
    bed.deploy(&bed.process_policy().ttl(TTL));
    a.apply_text(&sleeper("doomed", "['a', 'b', 'c']")).succeeds();
    let mut first = watch(d, None, None);
    until(&mut first, held_by(POLICY, "a")).await;
    a.tenure(&["handoff", POLICY, "--to=b"]).succeeds();
    until(&mut first, held_by(POLICY, "b")).await;

    a.tenure(&["handoff", POLICY, "--to=c"]).succeeds();
    a.tenure(&["delete", "doomed"]).succeeds();
    let mut second = watch(b, None, first.cursor);
    let missed = until(&mut second, held_by(POLICY, "c")).await;
    assert!(missed.iter().any(|it| matches!(it, Notice::Synced(it) if it.names == Some(vec![POLICY.into()]))));

    [a, c].into_iter().for_each(Host::power_off);
    until(&mut second, |it| matches!(it, Notice::Policy(it) if it.stale)).await;
    a.boot();
    until(&mut second, |it| matches!(it, Notice::Policy(it) if !it.stale)).await;
}

#[tokio::test]
async fn a_far_policy_is_heard_of_while_a_near_one_keeps_changing() {
    let bed = Bed::process_cluster(&["a", "b"], &[]);
    let [a, b] = bed.hosts();
    b.apply_text(&sleeper("far", "['b']")).succeeds();
    a.apply_text(&sleeper("near", "['a']")).succeeds();
    let _link = bed.move_away(b, Duration::from_millis(150));
    let mut far = watch(a, Some("far"), None);
    until(&mut far, held_by("far", "b")).await;

    let near = Client::local(&a.data_dir()).unwrap();
    let busy = async {
        for _ in 0..100_000 {
            _ = near.stop("near").await;
        }
    };
    let stopped = async {
        Client::local(&b.data_dir()).unwrap().stop("far").await.unwrap();
        until(&mut far, |it| matches!(it, Notice::Policy(it) if it.stopped)).await
    };
    tokio::select! { biased; () = busy => panic!("the far change was never told"), _ = stopped => {} }
}
