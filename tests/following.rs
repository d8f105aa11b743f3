//! `--follow` and `--watch` against a real agent, through what happens to one while people watch.

use std::fs::{self, File};

use tenure_integration::bed::{Bed, POLICY, Running, Signal, built_program, wait_until};

#[test]
fn followers_outlast_an_agent_restart_and_a_policy_made_again() {
    let bed = Bed::new(&["a"]);
    let [a] = bed.hosts();
    bed.form_cluster(&["--runtime=process"]);
    let policy = bed.process_policy().candidates(&["a"]);
    bed.deploy(&policy);
    let file = |name: &str| bed.shared_dir().join(name);
    let count = |name: &str, words: &str| fs::read_to_string(file(name)).unwrap().matches(words).count();
    let _followers = [&["events", "--follow"][..], &["status", "--watch"], &["raft", "log", "--follow", "--limit=50"]]
        .map(|arguments| {
            let mut command = a.command(built_program("tenure"));
            Running::spawn(command.args(arguments).arg(POLICY).stdout(File::create(file(arguments[0])).unwrap()))
        });
    let await_token = |token: u64| {
        for (name, words) in [("events", "goes to a"), ("status", "held by a"), ("raft", "a claims slot 0")] {
            wait_until(&format!("{name} shows token {token}"), || {
                count(name, &format!("{words} with token {token}")) > 0
            });
        }
    };
    await_token(1);

    wait_until("renewals of many polls share a line", || {
        let log = fs::read_to_string(file("raft")).unwrap();
        let counts =
            log.lines().filter_map(|line| line.split_once(" times")?.0.rsplit(' ').next()?.parse::<u32>().ok());
        counts.max() >= Some(10)
    });
    a.end_agent_with(Signal::TERM);
    a.start_agent_again();
    a.tenure(&["delete", POLICY]).succeeds();
    bed.deploy(&policy);

    await_token(2);
    assert_eq!([count("events", "lease_granted"), count("events", "settings_changed")], [2, 2]);
    assert_eq!(count("raft", "sets revision 1"), 2);
}
