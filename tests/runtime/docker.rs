//! Containers, on a dockerd of the test's own.

use std::assert_matches;
use std::fs;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tenure::runtime::{CopySpec, RuntimeError};
use tenure_integration::bed::{Bed, Dockerd, IMAGE, LiveRestore, wait_until};
use tenure_lease::settings::{Container, RuntimeKind, Workload};
use tenure_lease::{Slot, Token};
use tenure_watchdog::now;

use crate::fixture::*;

fn dockerd(bed: &Bed) -> Dockerd<'_> {
    bed.host("host").dockerd()
}

async fn node_on(bed: &Bed, name: &'static str) -> Node {
    let mut node = Node::new();
    (node.kind, node.name) = (RuntimeKind::Docker, name);
    node.neighbours.docker_host = dockerd(bed).address();
    node.options.cgroup = Some(bed.host("host").copies_cgroup());
    node.start_agent().await.unwrap();
    node
}

async fn setting() -> (Bed, Node) {
    let bed = Bed::with_dockerds(&["host"]);
    let node = node_on(&bed, "a").await;
    (bed, node)
}

fn container(node: &Node, options: &[&str]) -> Container {
    Container {
        image: IMAGE.into(),
        command: ["/workload", "/shared/trail"].iter().chain(options).map(|word| word.to_string()).collect(),
        mounts: vec![format!("{}:/shared", node.dir.path().display())],
        network: Some("none".into()),
        ..Container::default()
    }
}

fn writer(node: &Node, options: &[&str]) -> CopySpec {
    node.copy(Workload::Container(container(node, options)))
}

fn the_only_container(bed: &Bed) -> tenure_integration::bed::Container {
    let [only] = dockerd(bed).containers().try_into().expect("there is one container");
    only
}

#[tokio::test]
async fn a_standby_is_kept_as_it_is_and_cannot_be_started_by_hand() {
    let (bed, node) = setting().await;
    let copy = writer(&node, &[]);
    node.runtime().prepare(&copy).await.unwrap();
    let standby = the_only_container(&bed);
    assert_eq!((&*standby.status, &*standby.restart_policy), ("created", "no"));
    let labels = ["cluster", "node", "policy", "placement"].map(|name| &*standby.labels[&format!("tenure.{name}")]);
    assert_eq!(labels, ["cluster", "a", "writer", "g1n1"]);
    dockerd(&bed).docker(&["update", "--restart=always", &standby.id]).succeeds();
    node.runtime().prepare(&copy).await.unwrap();
    assert_eq!(the_only_container(&bed), standby);

    // Each barrier alone: the missing mount, the pids limit, and the watchdog's kill.
    let placement = node.run_dir().placement(ID);
    let start = || dockerd(&bed).docker(&["start", &standby.id]);
    let limit =
        |limit| [node.door(), node.door().join("..")].map(|dir| fs::write(dir.join("pids.max"), limit).unwrap());
    signal(node.watchdog(), Signal::STOP);
    limit("max");
    start().fails_saying(&["lease"]);
    limit("0");
    placement.make_lease_dir().unwrap();
    start().fails_saying(&[]);
    assert_eq!(node.writers(), 0);
    limit("max");
    fs::write(placement.lease_dir().join("lease.json"), r#"{"slot":0,"token":1}"#).unwrap();
    start().succeeds();
    node.assert_alive();
    signal(node.watchdog(), Signal::CONT);
    node.assert_dead_by(now()).await;
}

#[tokio::test]
async fn a_start_stuck_in_a_stopped_dockerd_never_runs_once_its_token_is_over() {
    let (bed, node) = setting().await;
    let copy = writer(&node, &[]);
    node.runtime().prepare(&copy).await.unwrap();
    for (token, by_the_agent) in [(1, true), (2, false)] {
        node.runtime().prepare(&copy).await.unwrap();
        node.guard().arm(ID, armed(token, LONG, LONG)).await.unwrap();
        dockerd(&bed).signal(Signal::STOP);
        let (started, ()) = tokio::join!(node.runtime().start(&copy, Slot(0), Token(token)), async {
            pause(200).await;
            if by_the_agent {
                signal(node.watchdog(), Signal::STOP);
                node.guard().end(ID, Token(token)).await;
            } else {
                node.guard().set_deadline(ID, Token(token), armed(token, 0, 0).deadline).unwrap();
                pause(SLACK.as_millis() as u64).await;
            }
            dockerd(&bed).signal(Signal::CONT);
        });
        assert!(
            matches!(&started, Err(RuntimeError::Refused(text)) if text.contains("failed to start")),
            "{started:?}"
        );
        assert_eq!(node.writers(), 0);
        signal(node.watchdog(), Signal::CONT);
    }
    node.run(&copy, armed(3, LONG, LONG)).await;
    node.assert_alive();
}

#[tokio::test]
async fn a_paused_container_dies_on_time_while_dockerd_is_stopped_and_its_neighbour_runs_on() {
    let (bed, node) = setting().await;
    node.run(&writer(&node, &["--ignore-sigterm", "--detach-child"]), armed(1, LONG, LONG)).await;
    node.assert_alive();
    dockerd(&bed).docker(&["pause", &the_only_container(&bed).id]).succeeds();
    let neighbour = node_on(&bed, "b").await;
    neighbour.run(&writer(&neighbour, &[]), armed(1, LONG, LONG)).await;
    dockerd(&bed).signal(Signal::STOP);
    let deadline = node.expire_in(100, 200);
    soon(node.guard().vacated(ID)).await;
    assert!((deadline.kill_at..deadline.kill_at + SLACK).contains(&now()));
    dockerd(&bed).signal(Signal::CONT);

    node.guard().end(ID, Token(1)).await;
    node.runtime().remove(ID).await.unwrap();
    node.guard().forget(ID).unwrap();
    assert_eq!(node.runtime().placements().await.unwrap(), []);
    assert_eq!(neighbour.runtime().placements().await.unwrap(), [ID]);
    neighbour.assert_alive();
}

#[tokio::test]
async fn a_container_that_exits_is_reported_and_starts_again_even_for_a_new_agent() {
    let (bed, mut node) = setting().await;
    let copy = writer(&node, &["--crash=7"]);
    node.run(&copy, armed(1, LONG, LONG)).await;
    soon(node.guard().vacated(ID)).await;
    // At once, before dockerd knows of the exit.
    node.runtime().start(&copy, Slot(0), Token(1)).await.unwrap();
    soon(node.guard().vacated(ID)).await;
    assert_eq!(node.writers(), 2);
    wait_until("dockerd knows", || the_only_container(&bed).status == "exited");
    let exit = node.runtime().exited(&copy).await;
    assert!(exit.code == Some(7) && !exit.output.is_empty(), "{exit:?}");

    dockerd(&bed).docker(&["rmi", "--force", IMAGE]).succeeds();
    node.start_agent().await.unwrap();
    node.runtime().start(&copy, Slot(0), Token(1)).await.unwrap();
    wait_until("it has run again", || node.writers() == 3);
}

#[tokio::test]
async fn a_new_version_waits_beside_the_running_one_and_then_replaces_it() {
    let (bed, node) = setting().await;
    let (old, new) = (writer(&node, &[]), writer(&node, &["--describe=/shared/seen"]));
    node.run(&old, armed(1, LONG, LONG)).await;
    node.assert_alive();
    node.runtime().prepare(&new).await.unwrap();
    node.runtime().start(&new, Slot(0), Token(1)).await.unwrap();
    assert_eq!((dockerd(&bed).containers().len(), node.writers()), (2, 1));
    node.guard().terminate(ID);
    soon(node.guard().vacated(ID)).await;
    node.guard().end(ID, Token(1)).await;

    node.run(&new, armed(2, LONG, LONG)).await;
    let seen = node.read("seen");
    assert!(["TENURE_NODE=a", "TENURE_POLICY=writer", r#""token":2"#].iter().all(|line| seen.contains(line)), "{seen}");
    assert_eq!(the_only_container(&bed).status, "running");
}

#[tokio::test]
async fn a_new_image_under_the_same_name_makes_a_new_standby() {
    let (bed, node) = setting().await;
    node.runtime().prepare(&writer(&node, &[])).await.unwrap();
    let old = the_only_container(&bed);
    dockerd(&bed).docker(&["create", "--name=scratch", IMAGE, "/workload"]).succeeds();
    dockerd(&bed).docker(&["commit", "scratch", IMAGE]).succeeds();
    dockerd(&bed).docker(&["rm", "scratch"]).succeeds();
    node.runtime().prepare(&writer(&node, &[])).await.unwrap();
    assert_ne!(the_only_container(&bed).id, old.id);

    // The test host has a loopback of its own, on which nothing listens.
    let absent = Container { image: "127.0.0.1:1/absent".into(), ..container(&node, &[]) };
    let refusal = node.runtime().prepare(&node.copy(Workload::Container(absent))).await.unwrap_err();
    assert!(refusal.to_string().contains("failed to pull 127.0.0.1:1/absent"), "{refusal}");
}

#[tokio::test]
async fn dockerd_cannot_keep_the_agent_of_an_armed_copy_from_restarting() {
    let (bed, mut node) = setting().await;
    let copy = writer(&node, &[]);
    let mut restart_within = async |limit: Duration| {
        let began = Instant::now();
        node.start_agent().await.unwrap();
        assert!(began.elapsed() < limit + SLACK, "{:?}", began.elapsed());
        node.guard().arm(ID, armed(1, LONG, LONG)).await.unwrap();
    };
    dockerd(&bed).signal(Signal::STOP);
    restart_within(Duration::from_secs(1)).await;
    restart_within(Duration::ZERO).await;
    dockerd(&bed).signal(Signal::CONT);
    dockerd(&bed).end_with(Signal::TERM);
    restart_within(Duration::ZERO).await;

    assert_matches!(node.runtime().prepare(&copy).await, Err(RuntimeError::Unavailable(_)));
    dockerd(&bed).start(LiveRestore::Off);
    node.runtime().start(&copy, Slot(0), Token(1)).await.unwrap();
    node.assert_alive();
}

#[tokio::test]
async fn prepare_removes_a_container_that_runs_outside_its_gate() {
    let (bed, node) = setting().await;
    let copy = writer(&node, &[]);
    node.run(&copy, armed(1, LONG, LONG)).await;
    let running = the_only_container(&bed);
    node.runtime().prepare(&copy).await.unwrap();
    assert_eq!(the_only_container(&bed), running);
    node.guard().end(ID, Token(1)).await;
    node.runtime().prepare(&copy).await.unwrap();
    assert_eq!(the_only_container(&bed).id, running.id);

    node.run(&copy, armed(2, LONG, LONG)).await;
    let pid = dockerd(&bed).docker(&["inspect", "--format={{.State.Pid}}", &running.id]).succeeds();
    let outside = node.door().ancestors().nth(3).unwrap().join("outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("cgroup.procs"), pid.trim()).unwrap();
    node.runtime().prepare(&copy).await.unwrap();
    node.assert_silent().await;
    assert_eq!(the_only_container(&bed).status, "created");
}
