//! A majority, or the whole cluster, is lost for good.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use tenure_integration::bed::{AGENT_PORT, Bed, Host, Outcome, POLICY, Signal, now, wait_until};
use tenure_lease::audit::Action;
use tenure_lease::{Timing, WallTime};
use tenure_migrations::Format;

use crate::expect::{self, SHORT_TTL};

/// No recovery is possible before a survivor has the CA's key. The catalog need not have heard of that.
fn cluster(names: &[&str], options: &[&str]) -> Bed {
    let bed = Bed::process_cluster(names, options);
    for name in &names[1..] {
        wait_until("it has the CA's key", || bed.host(name).logged().contains("now has the CA's key"));
    }
    bed
}

fn recover(host: &Host, lost: &str, options: &[&str]) -> Outcome {
    host.tenure(&[&["recover", "--lost", lost], options].concat())
}

/// Gives it the time to have been silent.
fn recover_when_allowed(host: &Host, lost: &str, options: &[&str]) -> String {
    wait_until("the lost nodes count as silent", || !recover(host, lost, &[]).stderr.contains("answered"));
    recover(host, lost, &[&["--they-are-off"], options].concat()).succeeds()
}

fn is_refused(host: &Host) {
    assert!(!host.await_agent_exit().success());
    assert!(host.logged().contains("it has been removed from the cluster"), "{}", host.logged());
}

fn join_afresh(host: &Host, through: &Host) {
    fs::remove_dir_all(host.data_dir()).unwrap();
    host.join(&through.join_token()).succeeds();
    host.start_agent_again();
}

/// It takes five minutes, for nothing but the operator's word may shorten the wait.
#[test]
fn two_of_three_voters_are_lost_and_the_longest_lease_is_waited_out() {
    let bed = cluster(&["a", "b", "c"], &["--restart-grace=5m"]);
    let [a, b, c] = bed.hosts();
    let old = bed.deploy(&bed.process_policy().ttl(SHORT_TTL));
    let history = c.events();
    recover(c, "a,b", &["--they-are-off"]).fails_saying(&["nothing was changed", "answered"]);

    // The survivor never hears of the five minutes that the other two grant, and the copy outlives its agent.
    bed.isolate(c);
    a.end_agent_with(Signal::TERM);
    b.power_off();
    bed.heal();
    wait_until("only the plan is shown", || recover(c, "a,b", &[]).stdout.contains("would be out"));
    recover(c, "a", &["--they-are-off"]).fails_saying(&["b does not answer"]);
    recover(c, "a,b", &["--they-are-off", "--off-for=1h"]).fails_saying(&["answered"]);
    recover(c, "a,b,c", &["--they-are-off"]).fails_saying(&["ask one that is not"]);
    assert!(c.tenure(&["status", POLICY]).succeeds().contains("STALE"));

    let began = now();
    assert!(recover_when_allowed(c, "a, b", &[]).contains("a wait of 5m"));
    assert!(c.status().recovering && c.tenure(&["explain", POLICY]).succeeds().contains("before the recovery"));
    // Nor may a policy start that is applied meanwhile: one of its name may have run unknown to the survivor.
    c.apply_text("name = 'later'\ncandidates = ['c']\n[process]\ncommand = ['sleep', '999']").succeeds();
    b.boot();
    is_refused(b);

    bed.assert_runs_on_for(&old, Duration::from_secs(60));
    std::thread::sleep((began + Timing::MAX_TTL).since(now()).saturating_sub(Duration::from_secs(10)));
    assert!(c.tenure(&["status", "later"]).succeeds().contains("Slot 0  free"));
    let new = expect::successor(&bed, &old, c);
    assert!(new.first.since(began) >= Timing::MAX_TTL, "{new} began too soon");
    wait_until("the later policy runs", || c.tenure(&["status", "later"]).succeeds().contains("held by c"));
    let events = c.events();
    assert!(
        history.iter().zip(&events).all(|(before, after)| (before.at, &before.details) == (after.at, &after.details))
    );
    let since: Vec<_> = events[history.len()..].iter().map(|event| event.action).collect();
    assert_eq!(since, [Action::PolicyRecovered, Action::LeaseFailover]);

    a.launch_agent_again();
    is_refused(a);
    [a, b].into_iter().for_each(|host| join_afresh(host, c));
    bed.await_settled(&new);
    c.await_status("all three vote again", |policy| policy.lease.voters.len() == 3);
    c.tenure(&["raft", "verify", POLICY]).succeeds();
    c.power_off();
    expect::successor(&bed, &new, a);
    bed.assert_never_two();
}

#[test]
fn several_survivors_recover_only_what_is_lost_and_from_the_newest_replica() {
    let bed = cluster(&["a", "b", "c", "d", "e"], &[]);
    let [a, b, c, d, e] = bed.hosts();
    wait_until("all five vote in the catalog", || a.nodes().iter().all(|node| node.catalog_voter));
    let policy = bed.process_policy().candidates(&["a", "b", "c", "d", "e"]).ttl(SHORT_TTL);
    a.apply(&policy);
    let old = bed.await_service(a).remove(0);
    let other = |name: &str, nodes: &str| {
        format!("name = '{name}'\ncandidates = {nodes}\n[process]\ncommand = ['sleep', '999']")
    };
    a.apply_text(&other("sound", "['d', 'e', 'a']")).succeeds();
    a.apply_text(&other("gone", "['a', 'b', 'c']")).succeeds();
    let sound = || d.tenure(&["status", "sound"]).succeeds().lines().nth(1).unwrap().to_owned();
    wait_until("the sound policy runs", || sound().ends_with(", ready"));

    e.end_agent_with(Signal::KILL);
    a.apply(&policy.stop_grace(Duration::from_secs(7)));
    wait_until("d has the change", || {
        d.tenure(&["raft", "log", POLICY, "--replica=d"]).succeeds().contains("sets revision 2")
    });
    // Frozen together, so that nothing moves in between.
    e.launch_agent_again();
    [a, b, c].into_iter().for_each(Host::freeze);
    [a, b, c].into_iter().for_each(Host::power_off);
    wait_until("the two meet", || e.tenure(&["node", "list"]).stdout.matches("online").count() == 2);

    let plan = recover_when_allowed(e, "a,b,c", &[]);
    let source = |name: &str| plan.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    assert_eq!([source("gone"), source("sound")], [Some("nowhere:"), None], "{plan}");
    assert_eq!(d.status().settings.stop_grace.0, Duration::from_secs(7));
    d.tenure(&["status", "gone"]).fails_saying(&["no policy"]);
    recover(d, "a,b,c", &["--they-are-off"]).fails_saying(&["another node has begun"]);

    // It can be run again, and the operator can then vouch for the rest of the wait.
    e.end_agent_with(Signal::KILL);
    e.start_agent_again();
    wait_until("the wait is cut short", || recover(e, "a,b,c", &["--they-are-off", "--off-for=5m"]).code == Some(0));
    expect::successor(&bed, &old, d);
    wait_until("the policy that kept its majority runs", || sound().contains("held by d"));
    c.boot();
    is_refused(c);
    bed.assert_never_two();
}

#[test]
fn a_backup_is_restored_twice_and_tokens_rise_each_time() {
    let bed = cluster(&["a", "b", "c"], &[]);
    let [a, b, c] = bed.hosts();
    let first = bed.deploy(&bed.process_policy().ttl(SHORT_TTL).env("PASSWORD", "hunter2"));
    let token = a.tenure(&["token", "create", "--role=read"]).succeeds();
    let file = bed.shared_dir().join("backup.json");
    let path = file.to_str().unwrap();
    a.tenure(&["backup", path]).succeeds();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    a.tenure(&["handoff", POLICY, "--to=b"]).succeeds();
    let mut last = expect::successor(&bed, &first, b);
    [a, b, c].into_iter().for_each(Host::power_off);

    let address = format!("{}:{AGENT_PORT}", a.ip());
    let restore = |file: &str, options: &[&str]| {
        a.tenure(&[&["restore", file, "--name=a", "--host-id=a", "--advertise", &address], options].concat())
    };
    let off = ["--they-are-off", "--off-for=5m"];
    a.power_on();
    restore(path, &["--they-are-off"]).fails_saying(&["already holds node a"]);
    fs::remove_dir_all(a.data_dir()).unwrap();
    restore(path, &[]).fails_saying(&["power off a, b, c", "--they-are-off"]);
    restore(path, &off).fails_saying(&["cannot have been off for that long"]);

    let mut backup: serde_json::Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    let mut write = |key: &str, value: serde_json::Value| {
        backup[key] = value;
        // As an editor on Windows would save it.
        fs::write(&file, format!("\u{feff}{backup:#}").replace('\n', "\r\n")).unwrap();
    };
    write("tenureBackupFormat", 99.into());
    restore(path, &off).fails_saying(&["format 99", "newer"]);
    write("tenureBackupFormat", Format::NEWEST.0.into());
    write("takenAt", (WallTime::now() + Duration::from_hours(1)).to_string().into());
    restore(path, &["--they-are-off"]).fails_saying(&["behind", "--token-above"]);
    write("takenAt", (WallTime::now() - Duration::from_hours(1)).to_string().into());
    let half = bed.shared_dir().join("half.json");
    fs::write(&half, &fs::read(&file).unwrap()[..2000]).unwrap();
    restore(half.to_str().unwrap(), &off).fails_saying(&["not a whole backup"]);
    assert!(!a.data_dir().exists());

    for round in 0..2 {
        if round == 1 {
            a.power_off();
            a.power_on();
            fs::remove_dir_all(a.data_dir()).unwrap();
        }
        restore(path, &off).succeeds();
        a.start_agent_again();
        last = expect::successor(&bed, &last, a);
    }
    // The backup knew of no named lease, and the job may have run since it was taken.
    assert_eq!(a.tenure(&["run", "report", "--once-per=366d", "--", "echo", "ran"]).succeeds(), "");
    assert!(a.tenure(&["backup", "-"]).succeeds().contains("hunter2"));
    a.tenure(&["status", "--server", &address, "--token", token.trim()]).succeeds();

    // Together they are a majority of the old voters, and neither knows the new node.
    [b, c].into_iter().for_each(Host::boot);
    [b, c].into_iter().for_each(is_refused);
    join_afresh(b, a);
    a.await_status("b stands by", |it| it.placements[1].state == tenure_client::types::PlacementState::Standby);
    bed.assert_runs_on_for(&last, SHORT_TTL);
    bed.assert_never_two();
}

#[test]
fn voters_that_were_replaced_too_soon_are_recovered_from_with_the_whole_wait() {
    let bed = cluster(&["a", "b", "c", "d", "e"], &[]);
    let [a, b, c, _, _] = bed.hosts();
    wait_until("all five vote in the catalog", || a.nodes().iter().all(|node| node.catalog_voter));
    bed.deploy(&bed.process_policy().ttl(SHORT_TTL));
    recover(c, "", &[]).fails_saying(&["not a valid name"]);
    c.tenure(&["recover", "--they-are-off"]).fails_saying(&["every group still has a majority"]);

    [a, b].into_iter().for_each(Host::power_off);
    for host in [a, b] {
        host.power_on();
        let (name, address) = (host.name(), format!("{}:{AGENT_PORT}", host.ip()));
        wait_until("it is replaced", || {
            let Some(token) = c.tenure(&["token", "create"]).stdout_if_ok() else { return false };
            host.tenure(&["join", "--replace", "--name", name, "--advertise", &address, "--host-id", name, &token]).code
                == Some(0)
        });
        host.launch_agent_again();
    }
    wait_until("the word on how long is refused", || {
        c.tenure(&["recover", "--they-are-off", "--off-for=1h"]).stderr.contains("leave out --off-for")
    });
    assert!(c.tenure(&["recover", "--they-are-off"]).succeeds().contains("a wait of 5m"));
    assert!(c.await_status("the new nodes vote", |policy| policy.lease.voter_margin.margin == 1).recovering);
}
