//! New versions that turn out to be bad.

use tenure_client::types::OperationState;
use tenure_integration::bed::{Bed, IMAGE, POLICY};
use tenure_lease::Slot;
use tenure_lease::audit::Action;

use crate::expect::{self, SHORT_TTL};

#[test]
fn a_rollout_to_a_missing_image_stops_nothing_and_leaves_the_standbys_fit() {
    let bed = Bed::cluster(&[]);
    let [a, b, c] = bed.hosts();
    let (_registry, image) = c.start_registry();
    let old = bed.deploy(&bed.container_policy().ttl(SHORT_TTL));

    b.apply(&bed.container_policy().ttl(SHORT_TTL).image(&format!("{image}-missing")));

    let rollout = expect::operation(b, "rollout");
    assert!(rollout.state == OperationState::Failed && rollout.message.unwrap().contains("-missing"));
    assert_eq!(bed.await_settled(&old).settings.container.unwrap().image, IMAGE);
    assert!(c.tenure(&["status"]).succeeds().contains("rollout failed"));
    bed.assert_runs_on_for(&old, SHORT_TTL);
    a.power_off();
    expect::successor(&bed, &old, b);
    bed.assert_never_two();
}

#[test]
fn a_rollout_that_never_gets_ready_or_crashes_ends_on_the_last_good_version() {
    let bed = Bed::cluster(&[]);
    let [a, _, c] = bed.hosts();
    let deaf = bed.container_policy().with("replicas", 2).checked_by("health.http", "http://localhost:8080/ready");
    a.apply(&deaf.clone().option("--serve=8080"));
    let (before, good) = (bed.await_service(a), a.status().settings);

    for (bad, why) in [(deaf.clone(), "cannot connect"), (deaf.option("--crash=7"), "exited with code 7")] {
        let earlier = a.status().operation.map(|operation| operation.id);
        a.apply(&bad);
        c.await_status("a rollout has begun", |it| it.operation.as_ref().map(|it| it.id) > earlier);
        let failure = expect::operation(c, "rollout").message.unwrap();
        assert!(failure.contains(why) && failure.contains("revision 1 is put back"), "{failure}");
        assert_eq!(bed.await_service(c)[1].id, before[1].id, "the second replica should not be touched");
        assert_eq!(c.status().settings, good);
    }

    assert!(c.tenure(&["status", POLICY]).succeeds().contains("the workload crashed"));
    assert_eq!(c.events().iter().filter(|event| event.action == Action::OperationFailed).count(), 2);
    assert_eq!(bed.verdict().in_slot(Slot(1)).runs().len(), 1);
    bed.assert_never_two();
}
