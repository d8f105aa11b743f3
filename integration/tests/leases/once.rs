//! The same `--once-per` line on three hosts, with faults throughout.

use std::collections::BTreeSet;
use std::fs;

use jiff::{SignedDuration, Timestamp};
use tenure_integration::bed::{Bed, Host, PROCESSES, Running, Signal, built_program, wait_until};

const WINDOW: SignedDuration = SignedDuration::from_secs(2);

/// A cron that fires several times in each window. The job notes its window and the true time.
fn cron(bed: &Bed, host: &Host) -> Running {
    let job = r#"echo "$TENURE_WINDOW $(date -u +%FT%T.%NZ)" >>"$0""#;
    let script = r#"for _ in $(seq 500); do "$0" run job --once-per 2s -- sh -c "$1" "$2"; sleep 0.4; done"#;
    let mut command = host.command("sh");
    command.args(["-c", script]).arg(built_program("tenure")).arg(job).arg(bed.shared_dir().join("runs"));
    host.launch("cron", &mut command)
}

fn runs(bed: &Bed) -> Vec<[Timestamp; 2]> {
    let text = fs::read_to_string(bed.shared_dir().join("runs")).unwrap_or_default();
    let times = |line: &str| Some(<[_; 2]>::from(line.split_once(' ')?).map(|time| time.parse().unwrap()));
    text.lines().filter_map(times).collect()
}

#[test]
fn no_window_runs_twice() {
    let bed = Bed::new(&["a", "b", "c"]);
    bed.form_cluster_with(|host| {
        host.fake_wall_clock();
        host.start_agent(&[PROCESSES]);
    });
    bed.provide_leases("2s");
    let mut crons: Vec<_> = bed.all_hosts().iter().map(|host| cron(&bed, host)).collect();
    let goes_on = || {
        let before = runs(&bed).len();
        wait_until("two more windows run", || runs(&bed).len() >= before + 2);
    };
    let leader = || bed.lease_leader(bed.host("a"));
    goes_on();

    let wrong = leader();
    for error in [3600, -3600, 1, 0] {
        wrong.set_wall_clock_off_by(SignedDuration::from_secs(error));
        goes_on();
    }
    bed.isolate(leader());
    goes_on();
    bed.heal();

    let crashed = leader();
    crashed.end_agent_with(Signal::KILL);
    goes_on();
    crashed.start_agent_again();

    let dead = leader();
    dead.power_off();
    goes_on();
    dead.boot();
    crons.push(cron(&bed, dead));
    goes_on();

    let mut windows = BTreeSet::new();
    for [window, started] in runs(&bed) {
        assert!(windows.insert(window), "the window of {window} ran twice");
        // No job is early, which is what a fast clock would do, or anything like an hour late.
        assert!(window <= started && started < window + 30 * WINDOW, "the window of {window} ran at {started}");
    }
}
