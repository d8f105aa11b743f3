//! Going from one release to the next, and back until that is finalized.
//!
//! The previous release is played by this one in the first format. `make test-upgrade` puts a real build of it in
//! that place, and the scenarios then also check what only such a build can show.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use tenure_client::SOCKET;
use tenure_client::types::{ClusterFormat, Diagnosis, Level, RaftState};
use tenure_integration::bed::{Bed, Host, Outcome, POLICY, PROCESSES, Signal, built_program, wait_until};
use tenure_integration::judge::Run;
use tenure_lease::Exclusion;
use tenure_migrations::{Format, Runner};

use crate::expect::{self, SHORT_TTL};

fn previous_build() -> Option<PathBuf> {
    env::var_os("TENURE_PREVIOUS_BUILD").map(PathBuf::from)
}

fn previous_cluster() -> Bed {
    let bed = Bed::new(&["a", "b", "c"]);
    match previous_build() {
        Some(program) => bed.all_hosts().iter().for_each(|host| host.install(&program)),
        None => bed.host("a").init_with(&["--format=1"]),
    }
    bed.form_cluster(&[PROCESSES]);
    bed
}

fn start_previous(host: &Host) {
    host.install(&previous_build().unwrap_or_else(|| built_program("tenure")));
    host.start_agent_again();
}

fn upgrade(host: &Host) {
    assert!(host.end_agent_with(Signal::TERM).success());
    host.install(&built_program("tenure"));
    host.start_agent_again();
}

fn store(host: &Host) -> PathBuf {
    host.data_dir().join("node/store")
}

fn stored_formats(bed: &Bed) -> [Format; 3] {
    bed.hosts().each_ref().map(|host| Runner::OF_THIS_RELEASE.check(&store(host)).unwrap())
}

/// Every file's name and checksum.
fn fingerprint(host: &Host) -> String {
    Outcome::of(Command::new("find").arg(store(host)).args(["-type", "f", "-exec", "sha256sum", "{}", "+"])).succeeds()
}

#[track_caller]
fn ask(host: &Host, verb: &str) -> ClusterFormat {
    serde_json::from_str(&host.tenure(&["upgrade", verb, "--json"]).succeeds()).unwrap()
}

fn doctors_word(host: &Host) -> (Level, String) {
    let diagnosis: Diagnosis = serde_json::from_str(&host.tenure(&["doctor", "--json"]).stdout).unwrap();
    let finding = diagnosis.findings.into_iter().find(|finding| finding.check == "upgrade").unwrap();
    (finding.level, format!("{}: {}", finding.message, finding.cure.unwrap_or_default()))
}

#[track_caller]
fn await_finalized(bed: &Bed) {
    for host in bed.all_hosts() {
        wait_until("the upgrade is finalized", || {
            let seen = ask(host, "status");
            !seen.finalizing && seen.nodes.iter().all(|node| node.store_format == Some(Format::NEWEST.0))
        });
    }
    assert_eq!(stored_formats(bed), [Format::NEWEST; 3]);
}

#[track_caller]
fn assert_never_moved(bed: &Bed, run: &Run) {
    bed.await_settled(run);
    bed.assert_runs_on_for(run, SHORT_TTL);
    assert_eq!(bed.verdict().runs().len(), 1);
    assert_eq!(expect::takeovers(bed.host(&run.node)), []);
}

#[test]
fn nodes_are_upgraded_one_by_one_under_a_running_copy_and_can_go_back_until_that_is_finalized() {
    let bed = previous_cluster();
    let [a, b, c] = bed.hosts();
    let policy = bed.process_policy();
    let run = bed.deploy(&policy);

    for host in [c, b, a] {
        upgrade(host);
        // Entries and answers of each release reach the other.
        c.apply(&policy.clone().with("failback_after", format!("{}h", host.name().as_bytes()[0])));
        bed.all_hosts().iter().for_each(|asked| _ = asked.status());
        bed.await_settled(&run);
    }
    b.tenure(&["disable", POLICY]).fails_saying(&["tenure upgrade finalize"]);
    b.apply_text(&policy.clone().with("fallback", "backend").text()).fails_saying(&["tenure upgrade finalize"]);
    let (level, word) = doctors_word(b);
    assert!(level == Level::Warning && word.contains("tenure upgrade finalize"), "{word}");

    assert!(a.end_agent_with(Signal::TERM).success());
    b.tenure(&["upgrade", "finalize"]).fails_saying(&["node a is offline"]);
    let before = fingerprint(a);
    a.tenure(&["raft", "verify", POLICY, "--offline"]).succeeds();
    assert_eq!(fingerprint(a), before);
    start_previous(a);
    bed.await_settled(&run);
    if previous_build().is_some() {
        b.tenure(&["upgrade", "finalize"]).fails_saying(&["node a knows only format 1"]);
        a.apply(&policy);
        upgrade(a);
    }
    assert_eq!(stored_formats(&bed), [Format::FIRST; 3]);

    let agents = bed.hosts::<3>().each_ref().map(Host::agent_pid);
    assert_eq!(ask(c, "finalize").format, Format::NEWEST.0);
    await_finalized(&bed);
    assert_eq!(doctors_word(b).0, Level::Ok);
    assert!(b.tenure(&["upgrade", "finalize"]).succeeds().contains("nothing left"));
    assert!(b.nodes().iter().all(|node| node.version.as_deref() == Some(env!("CARGO_PKG_VERSION"))));
    assert_eq!(bed.hosts().each_ref().map(Host::agent_pid), agents);
    assert_never_moved(&bed, &run);
    b.tenure(&["disable", POLICY]).succeeds();

    if let Some(previous) = previous_build() {
        c.end_agent_with(Signal::KILL);
        let before = fingerprint(c);
        c.install(&previous);
        c.tenure(&["agent", PROCESSES]).fails_saying(&["has format 2", "run a newer Tenure"]);
        assert_eq!(fingerprint(c), before);
        fs::remove_dir_all(c.data_dir()).unwrap();
        c.join(&a.join_token()).fails_saying(&["format 2", "newer Tenure"]);
    }
}

#[test]
fn a_store_that_cannot_migrate_takes_nothing_new_and_its_node_keeps_its_copy() {
    let bed = previous_cluster();
    let [a, b, _] = bed.hosts();
    if previous_build().is_some() {
        bed.all_hosts().iter().for_each(upgrade);
    }
    let policy = bed.process_policy();
    let run = bed.deploy(&policy);
    bed.await_holder_leading(a);

    let in_the_way = store(a).join("FORMAT.new");
    fs::create_dir(&in_the_way).unwrap();
    b.tenure(&["upgrade", "finalize"]).succeeds();
    b.apply(&policy.with("failback_after", "1h"));
    let revision = b.status().revision;
    assert!(ask(b, "status").finalizing && doctors_word(b).1.contains("run this release on a,"));
    assert!(a.end_agent_with(Signal::TERM).success());

    let has =
        |host: &Host, text| Outcome::of(Command::new("grep").args(["-rq", text]).arg(store(host))).code == Some(0);
    assert_eq!(stored_formats(&bed), [Format::FIRST, Format::NEWEST, Format::NEWEST]);
    assert_eq!([a, b].map(|host| has(host, "Finalize")), [false, true]);
    let is_applied = |host: &Host| {
        let state = host.tenure(&["raft", "state", POLICY, "--offline", "--json"]).succeeds();
        serde_json::from_str::<RaftState>(&state).unwrap().revision == revision
    };
    assert!(!is_applied(a));
    fs::remove_dir(in_the_way).unwrap();

    if let Some(previous) = previous_build() {
        a.install(&previous);
        a.launch_agent_again();
        let is_outdated = |reason| reason == Exclusion::DaemonOutdated;
        let status =
            b.await_status("a is outdated", |it| it.lease.excluded_nodes.iter().any(|it| is_outdated(it.reason)));
        assert_eq!(status.lease.voter_margin.reachable, 2);
        wait_until("a renews, and no longer lives on its restart grace", || {
            b.raft_log().iter().rfind(|entry| entry.kind == "renew").is_some_and(|it| it.text.ends_with("for 5s"))
        });
        bed.assert_runs_on_for(&run, expect::A_LEASE_AND_MORE);
        assert!(a.end_agent_with(Signal::TERM).success());
        assert!(!has(a, "Finalize") && !is_applied(a));
        a.install(&built_program("tenure"));
    }
    a.start_agent_again();
    await_finalized(&bed);
    bed.await_holder_leading(a);
    assert_never_moved(&bed, &run);
    assert!(a.end_agent_with(Signal::TERM).success() && is_applied(a));
}

#[test]
fn finalizing_ends_by_itself_after_a_crash_and_a_backup_keeps_the_format_that_it_was_made_in() {
    let bed = previous_cluster();
    let [a, b, c] = bed.hosts();
    let backups = [Format::FIRST, Format::NEWEST].map(|it| (it, format!("{}/{it}.json", bed.shared_dir().display())));
    a.tenure(&["backup", &backups[0].1]).succeeds();

    // As if every host had died just after `c` was asked to finalize.
    for host in [a, b, c] {
        host.end_agent_with(Signal::KILL);
        host.install(&built_program("tenure"));
    }
    Runner::OF_THIS_RELEASE.run(&store(c), Format::NEWEST).unwrap();
    bed.all_hosts().iter().for_each(Host::launch_agent_again);
    wait_until("the agents answer", || [a, b, c].iter().all(|host| host.tenure(&["status"]).code == Some(0)));
    await_finalized(&bed);
    a.tenure(&["backup", &backups[1].1]).succeeds();

    for host in [a, b, c] {
        host.end_agent_with(Signal::KILL);
    }
    for (format, file) in backups {
        fs::remove_dir_all(a.data_dir().join("node")).unwrap();
        let node = ["--name=a", "--host-id=a", &format!("--advertise={}", a.ip())];
        a.tenure(&[&["restore", &file, "--they-are-off"][..], &node].concat()).succeeds();
        a.start_agent_again();
        let restored = ask(a, "status");
        assert_eq!((restored.format, restored.finalizing), (format.0, false));
        a.end_agent_with(Signal::KILL);
    }
}

#[test]
fn slots_move_both_ways_between_releases_and_each_reads_what_the_other_wrote() {
    let bed = previous_cluster();
    let [a, b, c] = bed.hosts();
    [b, c].into_iter().for_each(upgrade);
    let policy = bed.process_policy().ttl(SHORT_TTL);
    b.apply(&policy);
    bed.await_settled(&bed.await_run(0));

    b.tenure(&["handoff", POLICY, "--to=b"]).succeeds();
    let old = bed.await_run(1);
    bed.await_settled(&old);
    b.power_off();
    let new = expect::successor(&bed, &old, a);
    b.boot();
    bed.await_settled(&new);
    for (asked, verb) in [(c, "stop"), (a, "start")] {
        asked.tenure(&[verb, POLICY]).succeeds();
    }
    bed.await_service(a);

    // Enough entries for snapshots of the catalog and the policy, which the previous release then has to start from.
    let publish = format!("policies/{POLICY}/bus/messages");
    for (path, body) in [("join-tokens", "{}"), (&publish, r#"{"body": "filler"}"#)] {
        let mut curl = c.command("curl");
        curl.args(["--silent", "--fail", "--fail-early", "--data", body, "--unix-socket"])
            .arg(c.data_dir().join(SOCKET));
        Outcome::of(curl.arg(format!("http://agent/v1/{path}#[1-110]"))).succeeds();
    }
    wait_until("there is a snapshot", || c.raft_status().is_some_and(|status| status.snapshot_index.is_some()));
    assert!(c.end_agent_with(Signal::TERM).success());
    start_previous(c);
    assert_eq!(c.events(), b.events());
    a.tenure(&["raft", "verify", POLICY]).succeeds();
    assert!(bed.all_hosts().iter().all(|host| !host.logged().contains("cannot be read")));
    bed.assert_never_two();
}
