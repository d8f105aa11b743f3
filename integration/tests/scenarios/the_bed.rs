//! The bed's faults are what they claim to be, and its judge sees real copies. Tenure plays no part here.

use std::io::{ErrorKind, Read};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, panic, thread};

use tenure_integration::bed::{Bed, Host, IMAGE, LiveRestore, Outcome, Running, Signal, WORKLOAD, now, wait_until};
use tenure_lease::Token;

const A_MOMENT: Duration = Duration::from_millis(500);

fn create_container(bed: &Bed, host: &Host, token: u64, options: &[&str]) -> String {
    let shared = bed.shared_dir().display();
    let lease_file = format!("{shared}/lease-{token}.json");
    fs::write(&lease_file, format!(r#"{{"slot":0,"token":{token}}}"#)).unwrap();
    let create = [
        "create",
        &format!("--volume={shared}:{shared}"),
        &format!("--env=TENURE_NODE={}", host.name()),
        &format!("--env=TENURE_LEASE_FILE={lease_file}"),
        IMAGE,
        "/workload",
        &bed.trail().display().to_string(),
    ];
    host.dockerd().docker(&[&create, options].concat()).succeeds().trim().to_owned()
}

fn run_container(bed: &Bed, host: &Host, token: u64, options: &[&str]) {
    host.dockerd().docker(&["start", &create_container(bed, host, token, options)]).succeeds();
}

fn run_process(bed: &Bed, host: &Host, options: &[&str]) -> Running {
    Running::spawn(host.command(WORKLOAD).arg(bed.trail()).args(options))
}

#[test]
fn the_judge_sees_a_dead_hosts_container_end_and_two_containers_overlap() {
    let bed = Bed::with_dockerds(&["a", "b"]);
    let [a, b] = bed.hosts();
    run_container(&bed, a, 1, &["--ignore-sigterm", "--detach-child"]);
    assert_eq!(bed.await_run(0).token, Some(Token(1)));

    a.power_off();
    run_container(&bed, b, 2, &[]);
    bed.await_run(1);
    bed.assert_never_two();
    assert_eq!(bed.verdict().outages().len(), 1);

    a.power_on();
    a.dockerd().start(LiveRestore::Off);
    assert_eq!(a.dockerd().containers()[0].status, "exited");
    run_container(&bed, a, 3, &[]);
    wait_until("the judge sees two copies", || bed.verdict().overlap().is_some());
    assert_eq!(bed.verdict().nodes(), ["a", "b", "a"]);
}

#[test]
fn a_dead_host_tells_its_peers_nothing_and_boots_afresh() {
    let bed = Bed::new(&["a", "b"]);
    let [a, b] = bed.hosts();
    let shell = |script| Outcome::of(a.command("sh").args(["-c", script])).succeeds();
    let first_boot = shell("touch /run/left-over; cat /proc/sys/kernel/random/boot_id");
    assert!(shell("getent hosts b.test").starts_with(&b.ip().to_string()));
    let address = (b.ip(), 9000);
    let listener = b.in_network(|| TcpListener::bind(address)).unwrap();
    let connection = OwnedFd::from(a.in_network(|| TcpStream::connect(address)).unwrap());
    let _connections_owner = Running::spawn(a.command("sleep").arg("infinity").stdin(connection));
    let (mut peer, _) = listener.accept().unwrap();
    thread::sleep(A_MOMENT);

    a.power_off();
    a.power_on();

    peer.set_read_timeout(Some(A_MOMENT * 4)).unwrap();
    assert_eq!(peer.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_ne!(shell("test ! -e /run/left-over && cat /proc/sys/kernel/random/boot_id"), first_boot);
    assert!(hears(b, a));
}

fn hears(listener: &Host, speaker: &Host) -> bool {
    let [listening, speaking] = [listener, speaker].map(|host| {
        let address = (host.ip(), 0);
        host.in_network(|| UdpSocket::bind(address)).unwrap()
    });
    listening.set_read_timeout(Some(A_MOMENT)).unwrap();
    (0..3).any(|_| speaking.send_to(b"?", listening.local_addr().unwrap()).is_ok() && listening.recv(&mut [0]).is_ok())
}

#[test]
fn a_cut_takes_only_the_links_that_it_names() {
    let bed = Bed::new(&["a", "b", "c"]);
    let [a, b, c] = bed.hosts();
    assert_eq!(Outcome::of(a.command("ip").args(["route", "show", "default"])).succeeds(), "");

    bed.cut_one_way(a, b);
    assert_eq!([hears(b, a), hears(a, b), hears(c, a)], [false, true, true]);
    bed.heal();
    bed.cut(a, b);
    assert_eq!([hears(b, a), hears(a, b), hears(c, a)], [false, false, true]);
    bed.heal();
    bed.isolate(c);
    assert_eq!([hears(c, a), hears(b, c), hears(b, a), hears(a, b)], [false, false, true, true]);
}

#[test]
fn a_frozen_hosts_container_stands_still_until_the_thaw() {
    let bed = Bed::with_dockerds(&["a"]);
    let [a] = bed.hosts();
    run_container(&bed, a, 1, &[]);
    let run = bed.await_run(0);

    a.freeze();
    bed.await_silence();
    a.thaw();

    bed.assert_runs_on_for(&run, A_MOMENT);
}

#[test]
fn a_container_outlives_its_dockerd_only_with_live_restore() {
    let bed = Bed::new(&["a"]);
    let [a] = bed.hosts();
    a.dockerd().start(LiveRestore::On);
    run_container(&bed, a, 1, &[]);
    let run = bed.await_run(0);

    a.dockerd().end_with(Signal::TERM);
    a.dockerd().start(LiveRestore::On);
    bed.assert_runs_on_for(&run, A_MOMENT);

    a.dockerd().end_with(Signal::TERM);
    a.dockerd().start(LiveRestore::Off);
    bed.await_silence();
}

#[test]
fn a_stuck_start_request_runs_its_container_late_when_nothing_guards_it() {
    let bed = Bed::with_dockerds(&["a"]);
    let [a] = bed.hosts();
    let container = create_container(&bed, a, 1, &[]);
    let trap = a.dockerd().trap_next_start();

    let client = Running::spawn(a.command("docker").args(["start", &container]).stdout(Stdio::null()));
    trap.await_stuck();
    drop(client);
    thread::sleep(A_MOMENT);
    let released_at = now();
    trap.release();

    assert!(bed.await_run(0).first > released_at);
}

#[test]
fn a_detached_child_keeps_its_run_alive() {
    let bed = Bed::new(&["a"]);
    let [a] = bed.hosts();
    let parent = run_process(&bed, a, &["--detach-child"]);
    let run = bed.await_run(0);
    bed.assert_runs_on_for(&run, A_MOMENT);

    drop(parent);

    bed.assert_runs_on_for(&run, A_MOMENT);
}

fn cgroups_named_after(bed_dir: &std::path::Path) -> Vec<PathBuf> {
    let hierarchies = fs::read_dir("/sys/fs/cgroup").unwrap().map(|entry| entry.unwrap().path());
    let places = hierarchies.chain(["/sys/fs/cgroup".into()]).map(|place| place.join(bed_dir.file_name().unwrap()));
    places.filter(|cgroup| cgroup.exists()).collect()
}

#[test]
fn a_bed_leaves_nothing_running_and_keeps_its_files_only_after_a_failure() {
    for fails in [false, true] {
        let bed = Bed::with_dockerds(&["a"]);
        run_container(&bed, bed.host("a"), 1, &[]);
        let dir = bed.shared_dir().parent().unwrap().to_owned();
        assert!(!cgroups_named_after(&dir).is_empty());

        let scenario = panic::AssertUnwindSafe(move || {
            let _bed = bed;
            assert!(!fails, "a failure on purpose");
        });
        assert_eq!(panic::catch_unwind(scenario).is_err(), fails);

        assert_eq!(cgroups_named_after(&dir), [] as [PathBuf; 0]);
        assert_eq!(fs::remove_dir_all(&dir).is_ok(), fails);
    }
}

#[test]
fn a_new_bed_sweeps_up_after_a_killed_test_and_spares_a_live_one() {
    const VICTIM_REPORTS_TO: &str = "VICTIM_REPORTS_TO";
    let live = Bed::new(&["a"]);
    let _copy = run_process(&live, live.host("a"), &[]);
    let run = live.await_run(0);
    if let Some(report) = env::var_os(VICTIM_REPORTS_TO) {
        std::os::unix::fs::symlink(live.shared_dir().parent().unwrap(), report).unwrap();
        rustix::process::kill_process(rustix::process::getpid(), Signal::KILL).unwrap();
    }

    let report = live.shared_dir().join("victim");
    let mut this_test = Command::new(env::current_exe().unwrap());
    this_test.args(["--exact", thread::current().name().unwrap()]).env(VICTIM_REPORTS_TO, &report);
    assert_eq!(Outcome::of(&mut this_test).code, None);
    let victim = fs::read_link(report).unwrap();
    drop(Bed::new(&[]));

    assert_eq!(cgroups_named_after(&victim), [] as [PathBuf; 0]);
    assert!(!victim.exists());
    live.assert_runs_on_for(&run, A_MOMENT);
}
