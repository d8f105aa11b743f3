//! A copy's output, read from another node.

use std::fs;

use rustix::process::Signal;
use tenure_integration::bed::{Bed, POLICY, PolicyFile, built_program, wait_until};

fn is_followed_across_a_handoff(bed: &Bed, policy: PolicyFile) {
    let [_, _, c] = bed.hosts();
    bed.deploy(&policy.env("PASSWORD", "hunter22").option("--say=PASSWORD"));
    wait_until("there are two lines", || c.tenure(&["logs", POLICY]).succeeds().lines().count() >= 2);
    assert!(c.tenure(&["logs", POLICY]).succeeds().starts_with("line 0 on a: <redacted>\nline 1 on a"));
    assert_eq!(c.tenure(&["logs", POLICY, "--tail", "1"]).succeeds().lines().count(), 1);

    let follower = c.launch("follow", c.command(built_program("tenure")).args(["logs", POLICY, "--follow"]));
    let followed = || fs::read_to_string(c.dir().join("follow.log")).unwrap();
    wait_until("it follows a", || followed().contains("line 20 on a"));
    c.tenure(&["handoff", POLICY, "--to", "b"]).succeeds();
    wait_until("it follows b", || followed().contains("line 10 on b"));
    follower.end_with(Signal::TERM);

    for node in ["a", "b"] {
        let lines: Vec<_> =
            followed().lines().filter(|it| it.contains(&format!("on {node}:"))).map(String::from).collect();
        let expected: Vec<_> = (0..lines.len()).map(|number| format!("line {number} on {node}: <redacted>")).collect();
        assert_eq!(lines, expected);
    }
    assert!(followed().starts_with(&c.tenure(&["logs", POLICY, "--node", "a"]).succeeds()), "a's last lines are lost");
}

#[test]
fn the_output_of_a_container_is_followed_across_a_handoff() {
    let bed = Bed::cluster(&[]);
    is_followed_across_a_handoff(&bed, bed.container_policy());
}

#[test]
fn the_output_of_a_process_is_followed_across_a_handoff() {
    let bed = Bed::process_cluster(&["a", "b", "c"], &[]);
    is_followed_across_a_handoff(&bed, bed.process_policy());
}
