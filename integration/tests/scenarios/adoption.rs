//! Containers that `docker run` started.

use std::time::Duration;

use rustix::process::Signal;
use tenure_client::types::{Mode, PlacementState, Policy};
use tenure_integration::bed::{Bed, Host, IMAGE, POLICY, PolicyFile, wait_until};
use tenure_integration::judge::{Run, Violation};
use tenure_lease::audit::Action;

use crate::expect::{self, SHORT_TTL};

const SECRET: &str = "hunter2-and-then-some";

fn run_by_hand(bed: &Bed, host: &Host, docker_options: &[&str], options: &[&str]) -> Run {
    let shared = bed.shared_dir().display().to_string();
    let mount = format!("--volume={shared}:{shared}");
    let command = bed.container_policy().command(options);
    let command: Vec<_> = command.iter().map(String::as_str).collect();
    let start = ["run", "--detach", "--name", POLICY, "--network=none", &mount];
    host.dockerd().docker(&[&start, docker_options, &[IMAGE], &command].concat()).succeeds();
    bed.await_run(0)
}

fn adopting(bed: &Bed, host: &Host) -> PolicyFile {
    bed.container_policy().ttl(SHORT_TTL).with("adopt.node", host.name()).with("adopt.container", POLICY)
}

fn pid(host: &Host) -> String {
    host.dockerd().docker(&["inspect", "--format={{.State.Pid}}", POLICY]).succeeds()
}

fn await_standbys(asked: &Host, count: usize) {
    let standbys = |it: &Policy| it.placements.iter().filter(|it| it.state == PlacementState::Standby).count();
    asked.await_status(&format!("{count} candidates stand by"), |policy| standbys(policy) == count);
}

/// The adopted container alone was told no token.
#[track_caller]
fn assert_never_two(bed: &Bed, adopted: &Run) {
    let newest = bed.verdict().runs().last().unwrap().clone();
    bed.assert_runs_on_for(&newest, Duration::from_millis(500));
    let verdict = bed.verdict();
    assert!(matches!(&verdict.violations()[..], [Violation::NoToken(run)] if run.id == adopted.id), "{verdict}");
}

#[test]
fn a_container_is_adopted_disabled_and_enabled_with_one_pid_and_then_fails_over() {
    let bed = Bed::cluster(&[]);
    let [a, b, c] = bed.hosts();
    let password = format!("--env=PASSWORD={SECRET}");
    let options = [&*password, "--label=team=a \"b\"", "--memory=64m", "--read-only", "--cap-drop=NET_RAW"];
    let adopted = run_by_hand(&bed, b, &options, &["--say=PASSWORD"]);
    let first_pid = pid(b);

    let file = b.tenure(&["adopt", POLICY, "--candidates=a,b,c"]).succeeds();
    let health = format!("[health]\nexec = {:?}\ninterval = '300ms'", bed.container_policy().command(&["--check"]));
    let applied = a.apply_text(&format!("lease_ttl = '3s'\nsettle = '1s'\n{file}\n{health}")).succeeds();
    assert!(applied.contains("b adopts the container writer"), "{applied}");
    let held = c.await_status("b holds it", |it| it.lease.mode == Mode::Lease && it.lease.holders[0].ready);
    assert_eq!(held.lease.holders[0].holder_node_id.as_deref(), Some("b"));
    let output = c.tenure(&["logs", POLICY]).succeeds();
    assert!(output.contains("line 0") && !output.contains(SECRET), "{output}");
    await_standbys(c, 2);

    assert!(c.tenure(&["disable", POLICY]).succeeds().contains("retained by b"));
    let lease = c.status().lease;
    let retained: Vec<_> =
        lease.retained_holders.iter().map(|it| (it.slot.0, &*it.holder_node_id, it.confirmed)).collect();
    assert_eq!((lease.mode, retained, &lease.holders[0].holder_node_id), (Mode::Legacy, vec![(0, "b", true)], &None));
    // It needs neither its agent nor a majority now, and nobody takes its place.
    b.end_agent_with(Signal::KILL);
    bed.assert_runs_on_for(&adopted, 2 * SHORT_TTL);
    b.start_agent_again();

    c.tenure(&["enable", POLICY]).succeeds();
    bed.assert_runs_on_for(&adopted, SHORT_TTL);
    assert_eq!((pid(b), &c.status().lease.holders), (first_pid, &held.lease.holders));
    let modes: Vec<_> = c.events().into_iter().filter_map(|event| event.details.mode).collect();
    assert_eq!(modes, [Mode::Lease, Mode::Closing, Mode::Legacy, Mode::Bootstrapping, Mode::Lease]);

    b.power_off();
    let new = expect::successor(&bed, &adopted, a);
    expect::one_takeover(&bed, Action::LeaseFailover, &Run { node: "b".into(), ..adopted.clone() }, &new);
    let format =
        "--format={{.HostConfig.Memory}} {{.HostConfig.ReadonlyRootfs}} {{.Config.Labels.team}} {{.Config.Env}}";
    let copy = a.dockerd().docker(&["inspect", format, &a.dockerd().containers()[0].id]).succeeds();
    assert!(copy.starts_with("67108864 true a \"b\" ") && copy.contains(SECRET), "{copy}");
    assert_never_two(&bed, &adopted);
}

#[test]
fn the_watchdog_alone_kills_an_adopted_container_which_then_cannot_be_started() {
    let bed = Bed::cluster(&[]);
    let [a, b, c] = bed.hosts();
    let adopted = run_by_hand(&bed, b, &["--volume=/kept"], &["--ignore-sigterm", "--detach-child"]);
    a.apply(&adopting(&bed, b));
    expect::mode(c, Mode::Lease);
    await_standbys(c, 2);
    let twin = adopting(&bed, b).text().replace("name = \"writer\"", "name = \"twin\"");
    a.apply_text(&twin).succeeds();
    wait_until("no other policy gets it", || {
        a.tenure(&["status", "twin"]).stdout.contains("another policy has adopted it")
    });
    a.tenure(&["delete", "twin"]).succeeds();
    bed.assert_runs_on_for(&adopted, Duration::from_secs(1));

    b.dockerd().signal(Signal::STOP);
    b.end_agent_with(Signal::KILL);
    expect::successor(&bed, &adopted, a);
    assert_never_two(&bed, &adopted);

    b.dockerd().signal(Signal::CONT);
    b.start_agent_again();
    wait_until("the container is removed", || b.dockerd().docker(&["inspect", POLICY]).code != Some(0));
    assert_eq!(b.dockerd().docker(&["volume", "ls", "--quiet"]).succeeds().lines().count(), 1);
}

#[test]
fn nothing_starts_until_the_container_can_be_adopted_and_it_is_recreated_when_it_stops() {
    let bed = Bed::cluster(&[]);
    let [a, b, c] = bed.hosts();
    b.tenure(&["adopt", POLICY]).fails_saying(&["there is no container writer"]);
    a.apply(&adopting(&bed, b));
    let status = expect::reason(c, "adoption_failed", "there is no such container");
    assert_eq!((status.lease.mode, status.lease.retained_holders[0].confirmed), (Mode::Bootstrapping, false));
    await_standbys(c, 2);

    let adopted = run_by_hand(&bed, b, &["--restart=always", "--tmpfs=/scratch", "--tty"], &[]);
    b.tenure(&["adopt", POLICY]).fails_saying(&["Tmpfs, Tty", "--allow-differences"]);
    let written = b.tenure(&["adopt", POLICY, "--allow-differences"]);
    assert!(written.stdout.contains(r#"candidates = ["b", "a", "c"]"#), "{}", written.stdout);
    assert!(written.stderr.contains("docker update --restart no writer"), "{}", written.stderr);
    expect::reason(c, "adoption_failed", "its restart policy is always");
    bed.assert_runs_on_for(&adopted, SHORT_TTL);
    assert_eq!(b.logged().matches("its restart policy is always").count(), 1, "the reason is logged once");
    // A container that was never adopted is not the policy's to stop.
    a.tenure(&["delete", POLICY]).succeeds();
    a.apply(&adopting(&bed, b));
    expect::reason(c, "adoption_failed", "its restart policy is always");

    b.dockerd().docker(&["update", "--restart=no", POLICY]).succeeds();
    let token = expect::mode(c, Mode::Lease).lease.holders[0].token;
    bed.assert_runs_on_for(&adopted, Duration::from_secs(1));
    a.apply_text(&adopting(&bed, c).text()).fails_saying(&["only a new policy adopts a container"]);

    b.dockerd().docker(&["kill", POLICY]).succeeds();
    assert_eq!(expect::successor(&bed, &adopted, b).token, token);
    b.dockerd().docker(&["start", POLICY]).fails_saying(&["No such container"]);
    assert_never_two(&bed, &adopted);
}
