//! A disk stalls or fills up. Raft's heartbeats go on meanwhile, so no election comes of its own accord.

use std::time::Duration;

use tenure_client::types::PlacementState;
use tenure_integration::bed::{Bed, Disk, Host, LEADER_STAYS, POLICY, PROCESSES, wait_until};
use tenure_integration::judge::Run;
use tenure_lease::audit::Action;

use crate::expect::{self, A_LEASE_AND_MORE, SHORT_TTL};

/// Runs `fault` on the disk of the group's leader. It must leave the copy alone, and a voter that still counts.
fn on_the_leaders_disk(leader_holds: bool, fault: impl Fn(&Bed, &Disk, &dyn Fn())) {
    let bed = Bed::new(&["a", "b", "c"]);
    let hosts @ [a, b, c] = bed.hosts();
    let disks = hosts.each_ref().map(|host| host.mount_disk(&host.data_dir()));
    bed.form_cluster(if leader_holds { &[PROCESSES] } else { &[PROCESSES, LEADER_STAYS] });
    let run = bed.deploy(&bed.process_policy().ttl(SHORT_TTL));
    let leader = if leader_holds {
        bed.await_holder_leading(a);
        a
    } else {
        bed.lead_from_elsewhere(&run)
    };
    let disk = &disks[hosts.iter().position(|host| host.name() == leader.name()).unwrap()];
    let healthy = if leader.name() == "c" { b } else { c };

    fault(&bed, disk, &|| {
        expect::undisturbed(&bed, &run);
        assert!(lag(healthy, leader).is_none_or(|lag| lag > 10), "the disk still takes writes");
        assert_ne!(healthy.leader().as_deref(), Some(leader.name()));
    });

    its_vote_counts_again(&bed, &run, leader, healthy);
}

fn lag(asked: &Host, of: &Host) -> Option<u64> {
    asked.raft_status()?.members.iter().find(|member| member.node_id == of.name())?.lag
}

fn its_vote_counts_again(bed: &Bed, run: &Run, healed: &Host, other: &Host) {
    wait_until("the voter has caught up", || lag(other, healed) == Some(0));
    bed.assert_runs_on_for(run, SHORT_TTL);
    other.power_off();
    bed.assert_runs_on_for(run, 2 * SHORT_TTL);
    bed.assert_never_two();
}

fn stall(_: &Bed, disk: &Disk, meanwhile: &dyn Fn()) {
    let _stall = disk.stall();
    meanwhile();
}

fn fill(bed: &Bed, disk: &Disk, meanwhile: &dyn Fn()) {
    // The store has set space aside for its log, which renewals alone would take an hour to use up.
    let has_failed = || bed.hosts::<3>().iter().any(|host| host.logged().contains("cannot write to the store"));
    let mut round = 0;
    wait_until("the agent says that it cannot write", || {
        disk.fill();
        round += 1;
        let bulky = bed.container_policy().env("BULK", &format!("{round:060000}")).text();
        // Whether this is acknowledged does not matter.
        bed.host("c").apply_text(&bulky.replace(POLICY, "bulky"));
        has_failed()
    });
    meanwhile();
    disk.make_room();
}

#[test]
fn the_disk_stalls_under_a_leader_that_is_not_the_holder() {
    on_the_leaders_disk(false, stall);
}

#[test]
fn the_disk_stalls_under_the_holder() {
    on_the_leaders_disk(true, stall);
}

#[test]
fn the_disk_fills_up_under_a_leader_that_is_not_the_holder() {
    on_the_leaders_disk(false, fill);
}

#[test]
fn the_disk_fills_up_under_the_holder() {
    on_the_leaders_disk(true, fill);
}

#[test]
fn a_copy_that_will_not_die_keeps_its_slot_and_the_status_says_so() {
    let bed = Bed::process_cluster(&["a", "b", "c"], &[]);
    let [a, b, c] = bed.hosts();
    let volume = bed.shared_dir().join("volume");
    let disk = a.mount_disk(&volume);
    let stall = disk.stall();
    let policy = bed.process_policy().ttl(SHORT_TTL).stop_grace(Duration::from_secs(1)).writing_in(&volume);
    let old = bed.deploy(&policy);

    c.apply(&policy.candidates(&["b", "c"]));

    let renewals = || c.raft_log().iter().filter(|entry| entry.kind == "renew" && entry.token == old.token).count();
    let before = renewals();
    std::thread::sleep(A_LEASE_AND_MORE);
    assert!(renewals() > before + 10, "the holder should go on renewing");
    assert!(c.raft_log().iter().all(|entry| entry.kind != "release"));
    assert_eq!(bed.verdict().nodes(), ["a"]);
    let status = c.status();
    assert_eq!(status.lease.holders[0].token, old.token);
    let is_stuck = status.placements.iter().any(|it| it.node_id == "a" && it.state == PlacementState::Stuck);
    assert!(is_stuck && status.warnings.iter().any(|warning| warning.contains("will not die")), "{status:#?}");

    drop(stall);
    let new = expect::successor(&bed, &old, b);
    expect::one_takeover(&bed, Action::LeaseHandoff, &old, &new);
    c.await_status("the warning is gone", |policy| policy.warnings.is_empty());
    bed.assert_never_two();
}

#[test]
fn a_holder_whose_disk_is_stalled_can_be_told_to_hand_off() {
    let bed = Bed::new(&["a", "b", "c"]);
    let [a, b, c] = bed.hosts();
    let disk = a.mount_disk(&a.data_dir());
    bed.form_cluster(&[PROCESSES]);
    let old = bed.deploy(&bed.process_policy().ttl(SHORT_TTL));
    let _stall = disk.stall();
    wait_until("another node leads", || c.leader().is_some_and(|leader| leader != "a"));

    c.tenure(&["handoff", POLICY, "--to=b"]).succeeds();

    expect::one_takeover(&bed, Action::LeaseHandoff, &old, &expect::successor(&bed, &old, b));
    bed.assert_never_two();
}

#[test]
fn slow_commits_do_not_turn_each_renewal_into_an_entry_for_every_voter() {
    let bed = Bed::new(&["a", "b", "c"]);
    let [a, b, c] = bed.hosts();
    let disks = [b, c].map(|host| host.mount_disk(&host.data_dir()));
    bed.form_cluster(&[PROCESSES]);
    let run = bed.deploy(&bed.process_policy().ttl(Duration::from_secs(10)));
    bed.await_holder_leading(a);

    let stalls = disks.each_ref().map(Disk::stall);
    bed.assert_runs_on_for(&run, Duration::from_secs(4));
    drop(stalls);
    bed.assert_runs_on_for(&run, Duration::from_secs(1));

    let log = a.tenure(&["raft", "log", POLICY, "--all", "--kind=renew"]).succeeds();
    let mut sent_at: Vec<_> = log.split_whitespace().filter(|word| word.ends_with('Z')).collect();
    let entries = sent_at.len();
    sent_at.sort();
    sent_at.dedup();
    // Copies can still arrive just after a commit.
    assert!(sent_at.len() >= 6 && entries <= sent_at.len() + 4, "{log}");
}
