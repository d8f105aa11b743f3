//! Nodes that are no longer who they were are kept out, and are told the way back. Honest ones never are.

use std::fs;
use std::time::Duration;

use tenure_client::types::RaftStatus;
use tenure_integration::bed::{Bed, Host, POLICY, Signal, now, wait_until};

use crate::common::{PROCESSES, address, await_linked, cluster, copy_dir, log};

const A_WHILE: Duration = Duration::from_secs(3);
const THE_CURE: &str = "tenure join --replace --name c";

fn rejoin(host: &Host, through: &Host) {
    wait_until("the node is seen to be offline", || {
        through.nodes().iter().all(|node| node.name != host.name() || node.excluded.is_some())
    });
    let (name, token) = (host.name(), through.join_token());
    host.tenure(&["join", "--replace", "--name", name, "--advertise", &address(host), "--host-id", name, &token])
        .succeeds();
    host.start_agent_again();
}

/// The rejoined `c` votes in the policy and in the catalog, and takes over: with `a` dead, nothing works without it.
fn c_is_whole_again(bed: &Bed) {
    let [a, b, c] = bed.hosts();
    rejoin(c, a);
    bed.await_settled(&bed.await_run(0));
    wait_until("the new node has replaced the old among the voters", || {
        let raft: RaftStatus =
            serde_json::from_str(&a.tenure(&["raft", "status", POLICY, "--json"]).succeeds()).unwrap();
        raft.members.len() == 3
            && raft.members.iter().all(|member| member.voter)
            && b.nodes().iter().all(|node| node.catalog_voter)
    });
    a.power_off();
    assert_eq!(bed.await_run(1).node, "c");
    wait_until("the catalog has a quorum", || b.tenure(&["token", "create"]).code == Some(0));
    bed.assert_never_two();
}

fn cluster_with_c_next() -> Bed {
    let bed = cluster(&["a", "b", "c"]);
    bed.deploy(&bed.process_policy().candidates(&["a", "c", "b"]));
    bed
}

#[test]
fn a_node_restored_from_a_backup_is_refused_for_good_and_can_rejoin() {
    let bed = cluster_with_c_next();
    let ([a, b, c], run) = (bed.hosts(), bed.await_run(0));
    let backup = c.dir().join("backup");
    c.end_agent_with(Signal::TERM);
    copy_dir(&c.data_dir(), &backup);
    c.start_agent_again();
    bed.await_settled(&run);
    bed.assert_runs_on_for(&run, A_WHILE);
    c.end_agent_with(Signal::TERM);
    // What the peers know must outlast their own agents.
    for peer in [a, b] {
        peer.end_agent_with(Signal::TERM);
        peer.start_agent_again();
    }

    copy_dir(&backup, &c.data_dir());
    c.tenure(&["agent", PROCESSES]).fails_saying(&["rolled back", THE_CURE]);
    bed.isolate(c);
    c.tenure(&["agent", PROCESSES]).fails_saying(&["rolled back", THE_CURE]);
    bed.heal();
    c_is_whole_again(&bed);
}

#[test]
fn a_node_with_a_corrupt_store_is_refused_by_name_and_can_rejoin() {
    let bed = cluster_with_c_next();
    let [_, _, c] = bed.hosts();
    c.end_agent_with(Signal::KILL);
    for file in fs::read_dir(c.data_dir().join("node/store/rocksdb")).unwrap().flatten() {
        if file.path().extension().is_some_and(|extension| extension == "log") {
            fs::write(file.path(), vec![0x55; file.metadata().unwrap().len() as usize]).unwrap();
        }
    }
    c.tenure(&["agent", PROCESSES]).fails_saying(&["corrupt", "node/store", THE_CURE]);
    c_is_whole_again(&bed);
}

#[test]
fn a_replaced_node_that_comes_back_is_refused() {
    let bed = cluster(&["a", "b", "c"]);
    let [a, b, c] = bed.hosts();
    let old = c.dir().join("old");
    c.tenure(&[
        "join",
        "--replace",
        "--name=c",
        "--advertise=c.test",
        "--data-dir",
        old.to_str().unwrap(),
        "--host-id=c",
        &a.join_token(),
    ])
    .fails_saying(&["c is online"]);
    c.end_agent_with(Signal::TERM);
    fs::rename(c.data_dir(), &old).unwrap();
    c.tenure(&["agent", PROCESSES]).fails_saying(&["no node", "--replace"]);
    rejoin(c, a);

    c.tenure(&[
        "agent",
        "--runtime=none",
        "--listen=127.0.0.1:7401",
        "--run-dir=/run/old",
        "--data-dir",
        old.to_str().unwrap(),
    ])
    .fails_saying(&["replaced", THE_CURE]);
    await_linked(&[a, b, c]);
}

#[test]
fn a_clone_of_a_running_holder_is_refused_and_the_holder_is_not_disturbed() {
    let bed = Bed::new(&["a", "b", "c", "clone"]);
    let [a, b, c, clone] = bed.hosts();
    a.init().succeeds();
    a.start_agent(&[PROCESSES]);
    for host in [b, c] {
        host.join(&a.join_token()).succeeds();
        host.start_agent(&[PROCESSES]);
    }
    await_linked(&[a, b, c]);
    let run = bed.deploy(&bed.process_policy());

    a.signal_agent(Signal::STOP);
    copy_dir(&a.data_dir(), &clone.data_dir());
    a.signal_agent(Signal::CONT);
    clone.tenure(&["agent", PROCESSES]).fails_saying(&["clone", "new name"]);

    bed.assert_runs_on_for(&run, 2 * A_WHILE);
    bed.await_settled(&run);
    assert!([b, c].iter().any(|peer| log(peer).contains("refused a node that is a clone")));
    bed.assert_never_two();
}

#[test]
fn no_kill_or_loss_of_power_gets_an_honest_node_refused() {
    let bed = cluster_with_c_next();
    let [a, b, c] = bed.hosts();
    for round in 0..12 {
        let victim = [b, c][round % 2];
        if round % 3 == 0 {
            victim.power_off();
            victim.power_on();
        } else {
            victim.end_agent_with(Signal::KILL);
        }
        victim.start_agent_again();
        await_linked(&[a, b, c]);
    }
    assert!([a, b, c].iter().all(|host| !log(host).contains("rolled back")));
    bed.assert_never_two();
}

#[test]
fn a_node_is_removed_only_when_nothing_needs_it() {
    let bed = cluster(&["a", "b", "c", "d"]);
    let [a, b, c, d] = bed.hosts();
    let policy = bed.process_policy().candidates(&["a", "b"]);
    let run = bed.deploy(&policy);
    let remove = |name| a.tenure(&["node", "remove", name]);

    remove("cc").fails_saying(&["no node named"]);
    remove("b").fails_saying(&["candidate of policy writer"]);
    a.apply_text(&format!("witness = \"c\"\n{}", policy.text())).succeeds();
    a.await_status("c is the witness", |policy| policy.lease.voters == ["a", "b", "c"]);
    remove("c").fails_saying(&["configured witness of policy writer"]);
    a.apply(&policy);
    b.end_agent_with(Signal::KILL);
    a.await_status("b is offline", |policy| policy.lease.voter_margin.reachable == 2);
    remove("c").fails_saying(&["policy writer would lose its quorum", "the catalog would lose its quorum"]);
    b.start_agent_again();
    bed.await_settled(&run);

    remove("c").succeeds();
    assert!(!c.await_agent_exit().success());
    assert!(log(c).contains("removed") && log(c).contains(THE_CURE), "{}", log(c));
    a.await_status("d has become the witness", |policy| policy.lease.voters == ["a", "b", "d"]);
    c.tenure(&["agent", PROCESSES]).fails_saying(&["removed", THE_CURE]);
    rejoin(c, a);
    await_linked(&[a, b, c, d]);
    bed.assert_runs_on_for(&run, A_WHILE);
    bed.assert_never_two();
}

#[test]
fn a_clone_of_an_idle_node_is_refused_too() {
    let bed = Bed::new(&["a", "b", "clone"]);
    let [a, b, clone] = bed.hosts();
    a.init().succeeds();
    a.start_agent(&[PROCESSES]);
    b.join(&a.join_token()).succeeds();
    b.start_agent(&["--runtime=none"]);
    await_linked(&[a, b]);
    std::thread::sleep(A_WHILE);

    b.signal_agent(Signal::STOP);
    copy_dir(&b.data_dir(), &clone.data_dir());
    b.signal_agent(Signal::CONT);
    clone.tenure(&["agent", "--runtime=none"]).fails_saying(&["clone"]);
    await_linked(&[a, b]);
}

#[test]
fn removing_a_holder_does_not_shorten_its_lease() {
    const TTL: Duration = Duration::from_secs(15);
    let bed = cluster(&["a", "b", "c"]);
    let [a, b, _] = bed.hosts();
    let policy = |candidates| format!("lease_ttl = \"15s\"\n{}", bed.process_policy().candidates(candidates).text());
    a.apply_text(&policy(&["a", "b", "c"])).succeeds();
    bed.await_settled(&bed.await_run(0));

    let cut_at = now();
    bed.isolate(a);
    wait_until("a is no candidate", || b.apply_text(&policy(&["b", "c"])).code == Some(0));
    wait_until("a is removed", || b.tenure(&["node", "remove", "a"]).code == Some(0));
    // Its last renewal may be a tenth of the ttl older than the cut, and more on a busy machine.
    assert!(bed.await_run(1).first > cut_at + TTL * 8 / 10);
    bed.assert_never_two();

    // By now its certificate does not even get it a greeting.
    b.tenure(&["ca", "rotate"]).succeeds();
    bed.heal();
    assert!(!a.await_agent_exit().success());
    assert!(log(a).contains("tenure join --replace --name a"), "{}", log(a));
}
