//! Hosts die, and the workload goes on.

use tenure_integration::bed::{Bed, Host, LEADER_STAYS};
use tenure_integration::judge::Run;
use tenure_lease::Exclusion;
use tenure_lease::audit::{Action, EndReason};

use crate::expect::{self, A_LEASE_AND_MORE};

fn a_dies_and_b_takes_over(bed: &Bed, old: &Run) -> Run {
    let [a, b, c] = bed.hosts();
    a.power_off();

    let new = expect::successor(bed, old, b);
    let event = expect::one_takeover(bed, Action::LeaseFailover, old, &new);
    assert_eq!(event.details.reason, Some(EndReason::LeaseExpired));
    c.await_status("a is offline", |policy| {
        policy.lease.excluded_nodes.iter().any(|node| node.node_id == "a" && node.reason == Exclusion::Offline)
            && policy.lease.voter_margin.margin == 0
    });
    new
}

#[test]
fn a_holder_that_leads_the_group_dies_and_returns_as_a_standby() {
    let bed = Bed::cluster(&[]);
    let [a, _, _] = bed.hosts();
    let old = bed.deploy(&bed.container_policy());
    bed.await_holder_leading(a);

    let new = a_dies_and_b_takes_over(&bed, &old);

    a.boot();
    bed.await_settled(&new);
    bed.assert_runs_on_for(&new, A_LEASE_AND_MORE);
    expect::one_takeover(&bed, Action::LeaseFailover, &old, &new);
    bed.assert_never_two();
}

#[test]
fn a_holder_that_does_not_lead_the_group_dies() {
    let bed = Bed::cluster(&[LEADER_STAYS]);
    let old = bed.deploy(&bed.container_policy());
    bed.lead_from_elsewhere(&old);

    a_dies_and_b_takes_over(&bed, &old);

    bed.assert_never_two();
}

#[test]
fn a_process_fails_over_with_no_docker_at_all() {
    let bed = Bed::new(&["a", "b", "c"]);
    bed.form_cluster(&["--runtime=process"]);
    let old = bed.deploy(&bed.process_policy());

    a_dies_and_b_takes_over(&bed, &old);

    bed.assert_never_two();
}

#[test]
fn every_host_loses_power_and_returns() {
    let bed = Bed::cluster(&[]);
    let [a, b, c] = bed.hosts();
    // A history that is worth keeping.
    let old = a_dies_and_b_takes_over(&bed, &bed.deploy(&bed.container_policy()));
    a.boot();
    bed.await_settled(&old);
    let history = b.events();

    [a, b, c].into_iter().for_each(Host::power_off);
    [a, b, c].into_iter().for_each(Host::boot);

    let new = bed.await_run(2);
    assert!(new.token > old.token, "after {old} came {new}");
    bed.await_settled(&new);
    bed.assert_runs_on_for(&new, A_LEASE_AND_MORE);
    for host in [a, b, c] {
        assert_eq!(host.events()[..history.len()], history);
        assert_eq!(expect::takeovers(host).len(), 2);
    }
    bed.assert_never_two();
}
