//! Who stops a copy, and when.

use std::assert_matches;
use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{CWD, RenameFlags};
use rustix::process::Signal;
use tenure::runtime::GuardError::{Ended, Io};
use tenure_integration::bed::{Running, wait_until};
use tenure_lease::{Slot, Token};
use tenure_watchdog::now;

use crate::fixture::*;

#[tokio::test]
async fn the_watchdog_alone_kills_the_whole_tree_at_kill_at_and_no_other_nodes() {
    let (mut node, neighbour) = (Node::started().await, Node::started().await);
    tokio::join!(node.run_stubborn(), neighbour.run_stubborn());
    let deadline = node.expire_in(100, 700);
    node.stop_agent();
    node.assert_dead_by(deadline.kill_at).await;
    assert!(node.last_alive().unwrap() + SLACK > deadline.kill_at, "it was denied its grace");
    neighbour.assert_alive();
}

#[tokio::test]
async fn the_main_process_alone_gets_one_sigterm() {
    let node = Node::started().await;
    let script = "(trap 'echo child >> signals' TERM; echo > ready; while :; do sleep 0.01; done) &
                  trap 'echo main >> signals' TERM; echo > set; while :; do sleep 0.01; done";
    node.run(&node.script(script), armed(1, LONG, LONG)).await;
    node.read("ready");
    node.read("set");
    let deadline = node.expire_in(200, 1000);
    assert_eq!(node.read("signals"), "main");
    assert!(now() >= deadline.term_at);
    node.guard().terminate(ID);
    soon(node.guard().vacated(ID)).await;
    assert!(now() >= deadline.kill_at);
    assert_eq!(node.read("signals"), "main");
}

#[tokio::test]
async fn a_stopped_watchdog_is_not_replaced_and_kills_nothing_that_was_renewed() {
    let node = Node::started().await;
    node.run_stubborn().await;
    let watchdog = node.watchdog();
    node.expire_in(1000, 1000);
    pause(50).await;
    signal(watchdog, Signal::STOP);
    node.expire_in(LONG, LONG);
    pause(1200).await;
    assert!(node.guard().watchdog_silence() > Duration::from_secs(1));
    assert_eq!(node.watchdog(), watchdog);
    signal(watchdog, Signal::CONT);
    wait_until("it gives a sign of life", || node.guard().watchdog_silence() < SLACK);
    pause(100).await;
    node.assert_alive();
}

#[tokio::test]
async fn a_watchdog_that_ends_is_replaced_by_one_that_knows_the_deadlines() {
    let node = Node::started().await;
    node.run_stubborn().await;
    for ending in [Signal::TERM, Signal::KILL] {
        node.assert_alive();
        let old = node.watchdog();
        signal(old, ending);
        pause(500 + SLACK.as_millis() as u64).await;
        assert_eq!(state(old), None, "it was not reaped");
        assert_ne!(node.watchdog(), old);
    }
    let deadline = node.expire_in(1000, 1000);
    signal(node.watchdog(), Signal::KILL);
    node.assert_dead_by(deadline.kill_at).await;
}

#[tokio::test]
async fn the_agent_alone_kills_the_whole_tree_whatever_became_of_the_keeper() {
    for fate in [Signal::STOP, Signal::KILL] {
        let node = Node::started().await;
        node.run_stubborn().await;
        signal(node.watchdog(), Signal::STOP);
        signal(node.pid("keeper"), fate);
        assert!(node.guard().is_occupied(ID));
        soon(node.guard().end(ID, Token(1))).await;
        assert!(!node.guard().is_occupied(ID));
        node.assert_silent().await;
        if fate == Signal::STOP {
            signal(node.pid("keeper"), Signal::CONT);
        }
    }
}

#[tokio::test]
async fn the_watchdog_alone_kills_what_outlived_its_keeper() {
    let node = Node::started().await;
    node.run_stubborn().await;
    signal(node.pid("keeper"), Signal::KILL);
    await_exit(node.pid("main"));
    node.assert_alive();
    node.assert_dead_by(node.expire_in(50, 100).kill_at).await;
}

#[tokio::test]
async fn ended_tokens_stay_ended_across_restarts() {
    let mut node = Node::started().await;
    node.guard().end(ID, Token(5)).await;
    let runs_out = armed(7, 400, 400);
    assert_matches!(node.guard().arm(ID, armed(5, LONG, LONG)).await, Err(Ended(Token(5))));
    node.guard().arm(ID, runs_out).await.unwrap();
    assert_eq!(node.guard().armed(ID), Some(runs_out));
    pause(400).await;
    signal(node.watchdog(), Signal::KILL);
    node.start_agent().await.unwrap();
    assert_eq!(node.guard().armed(ID), None);
    assert_matches!(node.guard().set_deadline(ID, Token(7), armed(7, LONG, LONG).deadline), Err(Ended(_)));
    for token in 4..=7 {
        assert!(matches!(node.guard().arm(ID, armed(token, LONG, LONG)).await, Err(Ended(_))), "{token}");
    }
    node.guard().arm(ID, armed(8, LONG, LONG)).await.unwrap();
}

#[tokio::test]
async fn nothing_starts_until_the_watchdog_has_opened_the_gate() {
    let node = Node::started().await;
    signal(node.watchdog(), Signal::STOP);
    let (copy, first) = (node.stubborn(), armed(1, 500, 500));
    let (outcome, extended) = tokio::join!(biased; node.guard().arm(ID, first), async {
        let extended = node.expire_in(800, 800);
        assert!(node.runtime().start(&copy, Slot(0), Token(1)).await.is_err());
        extended
    });
    assert!(matches!(outcome, Err(Ended(_))) && now() >= extended.term_at);
    signal(node.watchdog(), Signal::CONT);
    pause(100).await;
    assert!(node.runtime().start(&copy, Slot(0), Token(1)).await.is_err());
    assert_eq!(node.writers(), 0);
}

#[tokio::test]
async fn a_new_token_inherits_no_process() {
    let node = Node::started().await;
    node.run_stubborn().await;
    node.guard().arm(ID, armed(2, LONG, LONG)).await.unwrap();
    node.assert_silent().await;
}

#[tokio::test]
async fn a_record_that_cannot_be_read_ends_its_token() {
    let damages: [fn(String) -> String; 3] = [
        |record| record[..20].to_owned(),
        |record| record.replace(r#""format":1"#, r#""format":2"#),
        |record| record.replace(&tenure_watchdog::boot_id().unwrap(), "another"),
    ];
    for damage in damages {
        let node = Node::started().await;
        node.run_stubborn().await;
        fs::write(node.record(), damage(fs::read_to_string(node.record()).unwrap())).unwrap();
        node.assert_dead_by(now()).await;
        assert_matches!(node.guard().arm(ID, armed(1, LONG, LONG)).await, Err(Ended(_)));
        node.guard().arm(ID, armed(2, LONG, LONG)).await.unwrap();
    }
}

#[tokio::test]
async fn removing_the_run_directory_kills_the_copies_and_ends_the_watchdog() {
    let node = Node::started().await;
    node.run_stubborn().await;
    let watchdog = node.watchdog();
    fs::remove_dir_all(node.run_dir().path()).unwrap();
    await_exit(watchdog);
    node.assert_silent().await;
    assert_eq!(node.guard().watchdog_silence(), Duration::MAX);
    assert_eq!(node.guard().placements(), []);
}

#[tokio::test]
async fn records_are_dropped_only_when_the_agent_is_gone_and_the_copy_dead() {
    let mut node = Node::new();
    let mut command = Command::new(&node.neighbours.watchdog);
    command.arg("--run-dir").arg(node.run_dir().path()).args(["--drop-after", "100ms"]).stderr(Stdio::null());
    let _watchdog = Running::spawn(&mut command);
    wait_until("the watchdog runs", || node.run_dir().last_sign_of_life().is_some());
    assert!(!command.status().unwrap().success(), "a second watchdog ran");
    node.start_agent().await.unwrap();
    node.run_stubborn().await;
    node.guard().end(placement(2), Token(1)).await;
    pause(1200).await;
    assert_eq!(node.guard().placements(), [ID, placement(2)]);

    let deadline = node.expire_in(2500, 2500);
    node.stop_agent();
    wait_until("the idle placement is dropped", || node.run_dir().placements().unwrap() == [ID]);
    wait_until("the other is dropped", || node.run_dir().placements().unwrap().is_empty());
    assert!(node.last_alive().unwrap() + SLACK > deadline.kill_at);
    node.assert_silent().await;
}

#[tokio::test]
async fn the_watchdog_is_woken_unless_it_is_sure_to_look_in_time() {
    let mut node = Node::started().await;
    node.guard().arm(ID, armed(1, LONG, LONG)).await.unwrap();
    let events = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();
    inotify::add_watch(&events, node.record().parent().unwrap(), WatchFlags::CLOSE_WRITE).unwrap();
    let wakes = |node: &Node, millis| {
        node.expire_in(millis, millis);
        rustix::io::read(&events, &mut [0; 4096]).is_ok()
    };
    assert!(!wakes(&node, LONG * 3));
    assert!(wakes(&node, LONG * 2));

    // Neither a write that failed nor an earlier agent is known to have woken it.
    let draft = node.run_dir().placement(ID).file("record.new");
    fs::create_dir(&draft).unwrap();
    node.guard().set_deadline(ID, Token(1), armed(1, LONG, LONG).deadline).unwrap_err();
    fs::remove_dir(&draft).unwrap();
    assert!(wakes(&node, LONG * 4));
    node.start_agent().await.unwrap();
    assert!(wakes(&node, LONG * 5));
}

#[tokio::test]
async fn a_read_that_fails_leaves_the_last_deadline_in_force() {
    for of_the_record in [true, false] {
        let node = Node::started().await;
        node.run_stubborn().await;
        let file = if of_the_record { node.record() } else { node.run_dir().placement(ID).file("status") };
        let spare = node.memory.path().join("spare");
        // A link to itself cannot be opened, and is neither missing nor damaged.
        std::os::unix::fs::symlink(&file, &spare).unwrap();
        let swap = || rustix::fs::renameat_with(CWD, &file, CWD, &spare, RenameFlags::EXCHANGE).unwrap();
        swap();
        let renewal = node.guard().set_deadline(ID, Token(1), armed(1, LONG, LONG).deadline);
        assert!(matches!(renewal, Err(Io(_))), "{renewal:?}");
        assert!(node.guard().armed(ID).is_some());
        wait_until("the watchdog has tried", || fs::read_to_string(node.run_dir().log()).unwrap().contains("keeping"));
        node.assert_alive();
        swap();

        let deadline = node.expire_in(1500, 1500);
        pause(750).await;
        swap();
        node.assert_dead_by(deadline.kill_at).await;
        assert!(node.last_alive().unwrap() + SLACK > deadline.kill_at, "it was killed early");
        assert_eq!(node.guard().armed(ID), None);
    }
}
