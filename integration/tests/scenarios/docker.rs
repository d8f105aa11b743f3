//! dockerd hangs or restarts, somebody meddles with a standby, or the registry is gone.

use std::time::Duration;

use tenure_client::types::OperationState;
use tenure_integration::bed::{Bed, IMAGE, LiveRestore, POLICY, Signal, wait_until};
use tenure_lease::Timing;
use tenure_lease::audit::EndReason;

use crate::expect::{self, A_LEASE_AND_MORE};

#[test]
fn dockerd_hangs_and_then_restarts_with_live_restore_under_a_running_copy() {
    let bed = Bed::new(&["a", "b", "c"]);
    let hosts @ [a, b, _] = bed.hosts();
    hosts.iter().for_each(|host| host.dockerd().start(LiveRestore::On));
    bed.form_cluster(&[]);
    let run = bed.deploy(&bed.container_policy());

    a.dockerd().signal(Signal::STOP);
    // Long enough for a repair of the standby to run into it.
    bed.assert_runs_on_for(&run, 2 * A_LEASE_AND_MORE);
    a.dockerd().signal(Signal::CONT);

    for signal in [Signal::TERM, Signal::KILL] {
        a.dockerd().end_with(signal);
        bed.assert_runs_on_for(&run, Duration::from_secs(2));
        a.dockerd().start(LiveRestore::On);
    }
    expect::undisturbed(&bed, &run);

    // The restored container is still behind its gate.
    bed.isolate(a);
    expect::successor(&bed, &run, b);
    bed.assert_never_two();
}

#[test]
fn dockerd_restarts_without_live_restore_and_a_copy_runs_again() {
    let bed = Bed::cluster(&[]);
    let mut run = bed.deploy(&bed.container_policy());

    // After SIGTERM dockerd stops the copy as it goes. After SIGKILL the next dockerd does.
    for signal in [Signal::TERM, Signal::KILL] {
        let (dockerd, runs) = (bed.host(&run.node).dockerd(), bed.verdict().runs().len());
        dockerd.end_with(signal);
        dockerd.start(LiveRestore::Off);

        run = bed.await_run(runs);
        bed.await_settled(&run);
        bed.assert_runs_on_for(&run, Timing::DEFAULT.ttl());
    }
    bed.assert_never_two();
}

#[test]
fn a_standby_that_is_started_by_hand_or_given_a_restart_policy_does_not_run() {
    let bed = Bed::cluster(&[]);
    let [a, b, _] = bed.hosts();
    let old = bed.deploy(&bed.container_policy().stubborn());
    let standby = b.dockerd().containers().remove(0).id;
    let start = || b.dockerd().docker(&["start", &standby]).fails_saying(&["failed to start"]);

    start();
    b.end_agent_with(Signal::KILL);
    b.dockerd().docker(&["update", "--restart=always", &standby]).succeeds();
    start();

    // After a boot there is no watchdog and no gate either.
    b.power_off();
    b.power_on();
    b.dockerd().start(LiveRestore::Off);
    start();
    b.start_agent_again();
    wait_until("the restart policy is taken back", || {
        b.dockerd().containers().iter().map(|container| &container.restart_policy).eq(["no"])
    });
    bed.await_settled(&old);
    assert_eq!(bed.verdict().nodes(), ["a"]);

    a.power_off();
    expect::successor(&bed, &old, b);
    bed.assert_never_two();
}

#[test]
fn an_image_is_pulled_beforehand_so_a_takeover_needs_no_registry() {
    let bed = Bed::cluster(&[]);
    let hosts @ [a, b, _] = bed.hosts();
    let (_registry, image) = a.start_registry();
    for host in hosts {
        host.dockerd().docker(&["image", "rm", IMAGE]).succeeds();
        assert_eq!(host.dockerd().docker(&["image", "ls", "--quiet"]).succeeds(), "");
    }
    let old = bed.deploy(&bed.container_policy().image(&image));

    // The registry dies with the holder and refuses nothing, so a pull would hang until dockerd gave up.
    bed.isolate(a);
    a.power_off();

    expect::successor(&bed, &old, b);
    let [outage] = bed.verdict().outages().try_into().unwrap();
    assert!(outage.length < 2 * Timing::DEFAULT.ttl(), "{outage:?}");
    bed.assert_never_two();
}

#[test]
fn a_handoff_to_a_node_whose_dockerd_has_only_just_gone_stops_nothing() {
    let bed = Bed::cluster(&[]);
    let [_, b, c] = bed.hosts();
    let run = bed.deploy(&bed.container_policy());

    b.dockerd().end_with(Signal::TERM);

    c.tenure(&["handoff", POLICY, "--to=b"]).fails_saying(&["AVAILABILITY_DAEMON_BUSY"]);
    bed.assert_runs_on_for(&run, Duration::from_millis(500));
}

#[test]
fn a_start_that_hangs_in_dockerd_moves_a_rollout_on_and_does_not_fail_it() {
    let bed = Bed::cluster(&[]);
    let [a, b, c] = bed.hosts();
    let policy = bed.container_policy().ttl(expect::SHORT_TTL);
    let old = bed.deploy(&policy);
    // The trap catches only new connections.
    a.end_agent_with(Signal::TERM);
    let _trap = a.dockerd().trap_next_start();
    a.start_agent_again();

    c.apply(&policy.env("VERSION", "2"));

    expect::successor(&bed, &old, b);
    assert_eq!(expect::operation(c, "rollout").state, OperationState::Succeeded);
    assert_eq!(expect::reasons(c), [EndReason::Rollout, EndReason::DaemonBusy]);
    bed.assert_never_two();
}
