//! The life of a bare process.

use std::fs::{self, File};

use rustix::process::{Signal, geteuid};
use tenure::runtime::RuntimeError::Refused;
use tenure_integration::bed::wait_until;
use tenure_lease::settings::{Process, Workload};
use tenure_lease::{Slot, Token};
use tenure_watchdog::now;

use crate::fixture::*;

#[tokio::test]
async fn it_sees_its_lease_and_nothing_of_the_agents_environment() {
    let node = Node::started().await;
    let mut process = node.process(r#"cat "$TENURE_LEASE_FILE" > lease; env > new; mv new env; exec sleep 60"#);
    process.env.insert("PASSWORD".into(), "two words $HOME".into());
    node.run(&node.copy(Workload::Process(process)), armed(41, LONG, LONG)).await;
    assert_eq!(node.read("lease"), r#"{"slot":0,"token":41}"#);
    let env = node.read("env");
    let told =
        ["PASSWORD=two words $HOME", "TENURE_NODE=a", "TENURE_POLICY=writer", "TENURE_SLOT=0", "TENURE_TOKEN=41"];
    assert!(told.iter().all(|line| env.lines().any(|found| found == *line)), "{env}");
    let allowed = ["PASSWORD=", "TENURE_", "PATH=", "HOME=", "USER=", "PWD=", "SHLVL=", "_="];
    assert!(env.lines().all(|line| allowed.iter().any(|start| line.starts_with(start))), "{env}");
}

#[tokio::test]
async fn its_exit_code_and_last_output_outlast_the_agent_and_it_can_start_again() {
    let mut node = Node::started().await;
    let mut process = node.process("until [ -e go ]; do sleep 0.01; done; seq 300000; echo failed: $KEY >&2; exit 3");
    process.env.insert("KEY".into(), "hunter2".into());
    let (copy, holding) = (node.copy(Workload::Process(process)), armed(1, LONG, LONG));
    node.run(&copy, holding).await;
    node.start_agent().await.unwrap();
    assert_eq!(node.guard().armed(ID), Some(holding));
    assert!(node.guard().is_occupied(ID));
    fs::write(node.file("go"), "").unwrap();
    soon(node.guard().vacated(ID)).await;
    let exit = node.runtime().exited(&copy).await;
    assert_eq!(exit.code, Some(3));
    assert!(exit.output.ends_with("300000\nfailed: <redacted>\n") && exit.output.len() <= 8 * 1024, "{exit:?}");

    let copy = node.script("kill -KILL $$");
    node.runtime().start(&copy, Slot(0), Token(1)).await.unwrap();
    soon(node.guard().vacated(ID)).await;
    assert_eq!(node.runtime().exited(&copy).await.code, Some(137));
}

#[tokio::test]
async fn the_whole_tree_ends_with_the_main_process_with_or_without_the_keeper() {
    let node = Node::started().await;
    node.run_stubborn().await;
    signal(node.pid("main"), Signal::KILL);
    node.assert_dead_by(now()).await;

    let node = Node::started().await;
    node.run_stubborn().await;
    signal(node.pid("keeper"), Signal::STOP);
    let (_, killed_at) = tokio::join!(soon(node.guard().vacated(ID)), async {
        pause(100).await;
        signal(node.pid("main"), Signal::KILL);
        now()
    });
    assert!(now().since(killed_at) < SLACK);
    node.assert_silent().await;

    // The old keeper wakes to find a new copy, which is not its to clear away.
    let old_keeper = node.pid("keeper");
    node.runtime().start(&node.stubborn(), Slot(0), Token(1)).await.unwrap();
    signal(old_keeper, Signal::CONT);
    await_exit(old_keeper);
    node.assert_alive();
}

#[tokio::test]
async fn many_starts_yield_one_copy() {
    let node = Node::started().await;
    let copy = node.script("exec ./workload trail");
    node.guard().arm(ID, armed(1, LONG, LONG)).await.unwrap();
    futures::future::try_join_all((0..8).map(|_| node.runtime().start(&copy, Slot(0), Token(1)))).await.unwrap();
    node.assert_alive();
    pause(200).await;
    assert_eq!(node.writers(), 1);
}

#[tokio::test]
async fn a_start_delayed_past_the_end_of_its_token_never_runs() {
    let node = Node::started().await;
    let copy = node.stubborn();
    node.guard().arm(ID, armed(1, LONG, LONG)).await.unwrap();
    let obstacle = File::create(node.run_dir().placement(ID).file("enter.lock")).unwrap();
    obstacle.lock().unwrap();
    let (started, ()) = tokio::join!(node.runtime().start(&copy, Slot(0), Token(1)), async {
        pause(300).await;
        node.guard().end(ID, Token(1)).await;
        node.guard().arm(ID, armed(2, LONG, LONG)).await.unwrap();
        obstacle.unlock().unwrap();
    });
    assert_eq!(started, Err(Refused("cannot start: token 1 ended before the copy could start".into())));
    assert!(!node.file("main").exists());
}

#[tokio::test]
async fn no_start_outlives_an_end_that_it_races() {
    let node = Node::started().await;
    let copy = node.script("exec ./workload trail");
    for token in 1..=30 {
        node.guard().arm(ID, armed(token, LONG, LONG)).await.unwrap();
        signal(node.watchdog(), Signal::STOP);
        let (_, ended_at) = tokio::join!(node.runtime().start(&copy, Slot(0), Token(token)), async {
            pause(token).await;
            node.guard().end(ID, Token(token)).await;
            now()
        });
        pause(20).await;
        assert!(node.last_alive() < Some(ended_at), "token {token}");
        signal(node.watchdog(), Signal::CONT);
    }
}

#[tokio::test]
async fn what_cannot_run_is_refused_by_name() {
    let node = Node::started().await;
    let fine = || node.process("true");
    let mut cases = vec![
        (Process { command: vec!["no-such-program".into()], ..fine() }, "no-such-program"),
        (Process { command: vec!["./trail".into()], ..fine() }, "./trail"),
        (Process { dir: Some("/no/such/dir".into()), ..fine() }, "/no/such/dir"),
        (Process { user: Some("no-such-user".into()), ..fine() }, "no-such-user"),
    ];
    if !geteuid().is_root() {
        cases.push((Process { user: Some("root".into()), ..fine() }, "only an agent that is root"));
    }
    for (process, cause) in cases {
        let refusal = node.runtime().prepare(&node.copy(Workload::Process(process))).await;
        assert!(matches!(&refusal, Err(Refused(text)) if text.contains(cause)), "{refusal:?}");
    }

    let mut write = std::process::Command::new("sh");
    write.args(["-c", "echo '#!/no/such/shell' > broken; chmod +x broken"]).current_dir(&node.dir).status().unwrap();
    let broken = node.copy(Workload::Process(Process { command: vec!["./broken".into()], ..fine() }));
    node.guard().arm(ID, armed(1, LONG, LONG)).await.unwrap();
    let refusal = node.runtime().start(&broken, Slot(0), Token(1)).await;
    assert!(matches!(&refusal, Err(Refused(text)) if text.contains("broken: No such file")), "{refusal:?}");
}

#[tokio::test]
async fn a_forgotten_placement_leaves_nothing() {
    let node = Node::started().await;
    node.run_stubborn().await;
    assert_eq!(node.runtime().placements().await.unwrap(), [ID]);
    assert!(node.guard().forget(ID).is_err());
    node.guard().end(ID, Token(1)).await;
    node.runtime().remove(ID).await.unwrap();
    assert_eq!(node.runtime().placements().await.unwrap(), []);
    node.guard().forget(ID).unwrap();
    pause(100).await;
    wait_until("its gate is gone", || node.guard().placements().is_empty());
    assert!(!node.record().exists());
}
