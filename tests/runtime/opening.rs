//! What an agent refuses to start with.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use tenure::runtime::Host;
use tenure_lease::Token;
use tenure_lease::settings::RuntimeKind;

use crate::fixture::*;

async fn refusal(node: &mut Node) -> String {
    format!("{:#}", node.start_agent().await.expect_err("it is refused"))
}

#[tokio::test]
async fn an_unfit_host_is_refused_with_the_cause_and_nothing_changed() {
    type Spoil = fn(&mut Node);
    let cases: [(Spoil, &[&str]); 7] = [
        (|node| node.kind = RuntimeKind::Docker, &["no-docker.sock", "--runtime process"]),
        (
            |node| (node.kind, node.neighbours.docker_host) = (RuntimeKind::Docker, "tcp://127.0.0.1:1".into()),
            &["only a local dockerd", "--runtime none"],
        ),
        (|node| node.neighbours.watchdog = node.file("absent"), &["absent is missing"]),
        (|node| node.options.cgroup = Some("/".into()), &["--cgroup", "not the top itself"]),
        (|node| node.options.cgroup.as_mut().unwrap().push_str("/a/../b"), &["--cgroup", "`..`"]),
        (|node| node.options.cgroup = Some("relative".into()), &["--cgroup", "from the top"]),
        (|node| node.options.run_dir = Some("/proc/self/run".into()), &["not on a tmpfs", "--run-dir"]),
    ];
    for (spoil, words) in cases {
        let mut node = Node::new();
        spoil(&mut node);
        let refusal = refusal(&mut node).await;
        assert!(words.iter().all(|word| refusal.contains(word)), "{refusal}");
        assert_eq!(fs::read_dir(&node.memory).unwrap().count(), 0);
        assert!(hierarchies().iter().all(|top| !top.join(node.dir.path().file_name().unwrap()).exists()));
    }
}

#[tokio::test]
async fn a_run_directory_that_others_control_is_refused() {
    let mut node = Node::new();
    let dir = node.options.run_dir.clone().unwrap();
    fs::create_dir(&dir).unwrap();
    fs::set_permissions(&dir, Permissions::from_mode(0o777)).unwrap();
    assert!(refusal(&mut node).await.contains("can be written by other users"));
    std::os::unix::fs::chown(&dir, Some(NOBODY), None).unwrap();
    assert!(refusal(&mut node).await.contains("belongs to another user"));
    fs::remove_dir(&dir).unwrap();
    std::os::unix::fs::symlink(&node.memory, &dir).unwrap();
    assert!(refusal(&mut node).await.contains("is not a directory"));
}

#[tokio::test]
async fn a_node_that_only_votes_needs_no_watchdog() {
    let mut node = Node::new();
    node.neighbours.watchdog = node.file("absent");
    let host = Host::open_among(&node.neighbours, node.dir.path(), "cluster", "a", &[], &node.options).await.unwrap();
    assert!(host.runtimes.is_empty());
    assert_eq!(node.run_dir().watchdog().unwrap(), None);
}

#[tokio::test]
async fn a_new_node_in_an_old_directory_inherits_neither_copies_nor_ended_tokens() {
    let mut node = Node::started().await;
    node.run_stubborn().await;
    node.guard().end(placement(2), Token(100)).await;
    node.name = "b";
    node.start_agent().await.unwrap();
    node.assert_silent().await;
    node.guard().arm(placement(2), armed(1, LONG, LONG)).await.unwrap();
}
