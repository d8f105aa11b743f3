//! `tenure run` as a user of `flock` expects it.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use tenure_integration::bed::{Bed, Host, KEY, Outcome, Signal, built_program, wait_until};

fn run(host: &Host, arguments: &[&str], command: &[&str]) -> Outcome {
    Outcome::of(host.run_under(arguments).args(command))
}

/// No placement and no gate is left.
pub fn await_tidy(host: &Host) {
    let script =
        format!("ls /run/tenure/placements; find /sys/fs/cgroup -path '*{}/*-gate.slice'", host.copies_cgroup());
    wait_until("the agent has cleared up", || Outcome::of(host.command("sh").args(["-c", &script])).stdout.is_empty());
}

#[test]
fn the_command_gets_what_the_wrapper_got_and_the_wrapper_ends_as_it_does() {
    let bed = Bed::process_cluster(&["a"], &[]);
    let [a] = bed.hosts();
    assert!(a.tenure(&["status", "default"]).succeeds().contains("default"), "every cluster has it");
    let script = r#"cd "$1"; echo in | OWN="a b" "$0" run job -- sh -c 'cat; echo "$OWN|$1|$PWD|$TENURE_TOKEN"; echo err >&2; exit 7' sh '$x; --y'"#;
    let outcome = Outcome::of(a.command("sh").args(["-c", script]).arg(built_program("tenure")).arg(a.dir()));
    let said = format!("in\na b|$x; --y|{}|1\n", a.dir().display());
    assert_eq!((outcome.code, outcome.stdout, outcome.stderr.as_str()), (Some(7), said, "err\n"));

    for (command, code) in [(&["sh", "-c", "kill -USR1 $$"][..], 138), (&["/etc/hosts"], 126), (&["no-such"], 127)] {
        assert_eq!(run(a, &[KEY], command).code, Some(code), "{command:?}");
    }
    // What the command leaves behind is gone before the lease is.
    let left = run(a, &[KEY], &["sh", "-c", "setsid sleep 600 >/dev/null 2>&1 & echo $!"]).succeeds();
    let state = fs::read_to_string(format!("/proc/{}/status", left.trim())).unwrap_or_default();
    assert!(state.is_empty() || state.contains("zombie"), "{state}");
    assert_eq!(a.line(KEY), [""; 0]);
    await_tidy(a);

    // The command has the terminal, and one ^C reaches it once.
    let typing = r#"(while [ ! -e ready ]; do sleep 0.1; done; printf '\003'; sleep 2) | script -qec "$0" /dev/null"#;
    let counting =
        r#"test -t 0 && : </dev/tty && trap "echo caught" INT && touch ready; for _ in $(seq 10); do sleep 0.1; done"#;
    let line =
        format!("exec env --default-signal=INT {} run job -- sh -c '{counting}'", built_program("tenure").display());
    let said =
        Outcome::of(a.command("sh").args(["-c", &format!("cd \"$1\"; {typing}"), &line]).arg(a.dir())).succeeds();
    assert_eq!(said.matches("caught").count(), 1, "{said}");
}

#[test]
fn a_held_lease_is_skipped_or_waited_for_and_signals_are_passed_on() {
    let bed = Bed::process_cluster(&["a"], &[]);
    let [a] = bed.hosts();
    let [holder, leaver, _next] = [(); 3].map(|()| bed.contend(a, &[]));
    bed.await_run(0);

    for (option, code) in [(&["--no-wait"][..], 75), (&["--wait=200ms"], 75), (&["-n", "-E", "0"], 0)] {
        let outcome = run(a, &[&[KEY], option].concat(), &["echo", "ran"]);
        assert_eq!((outcome.code, outcome.stdout + &outcome.stderr), (Some(code), String::new()), "{option:?}");
    }
    assert_eq!(leaver.end_with(Signal::TERM).code(), Some(143));
    assert_eq!(a.line(KEY).len(), 2, "whoever gives up leaves the line");

    let status = holder.end_with(Signal::TERM);
    assert_eq!((status.code(), status.signal()), (Some(0), None), "the workload obeys SIGTERM");
    bed.await_run(1);
    bed.assert_never_two();
}

#[test]
fn what_cannot_be_guarded_is_refused_with_its_cause() {
    let bed = Bed::new(&["a"]);
    let [a] = bed.hosts();
    let refused = |arguments: &[&str], words: &[&str]| {
        let outcome = run(a, arguments, &["echo", "ran"]);
        assert_eq!((outcome.code, outcome.stdout.as_str()), (Some(125), ""), "{outcome:?}");
        outcome.fails_saying(words);
    };
    a.init().succeeds();
    refused(&[KEY], &["no agent is running"]);
    a.start_agent(&["--runtime=none"]);
    refused(&[KEY], &["no watchdog", "--runtime none"]);
    a.end_agent_with(Signal::TERM);
    a.start_agent(&["--runtime=process"]);
    a.apply(&bed.process_policy().candidates(&["a"]));

    refused(&[KEY, "--server=127.0.0.1:7400"], &["--server"]);
    refused(&[KEY, "--ttl=10ms"], &["from 500ms to 5m"]);
    refused(&[KEY, "--once-per=1500ms"], &["whole number of seconds"]);
    refused(&[KEY, "--limit=0"], &["from 1 to 1000"]);
    refused(&[KEY, "--policy=writer"], &["runs a workload"]);
    refused(&[KEY, "--policy=writter"], &["did you mean \"writer\""]);
    a.apply_text("name = 'writer'").fails_saying(&["delete it first"]);
    a.tenure(&["delete", "default"]).fails_saying(&["cannot be deleted"]);
    assert!(run(a, &[KEY, "--ttl=4s"], &["true"]).stderr.contains("shorter than the policy's"));
}
