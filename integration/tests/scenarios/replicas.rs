//! Several copies, each in a slot of its own.

use tenure_client::types::OperationState;
use tenure_integration::bed::{Bed, POLICY, now};
use tenure_lease::Slot;

use crate::expect::{self, SHORT_TTL};

#[test]
fn three_replicas_on_five_hosts_lose_one_slot_with_a_host_and_roll_one_at_a_time() {
    let names = ["a", "b", "c", "d", "e"];
    let bed = Bed::process_cluster(&names, &[]);
    let [a, b, _, _, e] = bed.hosts();
    let policy = bed.process_policy().candidates(&names).ttl(SHORT_TTL).with("replicas", 3);
    let policy = policy.option("--serve=8080").checked_by("health.http", "http://127.0.0.1:8080/");
    e.apply(&policy);
    let first = bed.await_service(e);
    assert_eq!(expect::nodes(&first), ["a", "b", "c"]);
    bed.await_holder_leading(a);

    a.power_off();
    bed.await_run(3);
    let second = bed.await_service(b);
    assert_eq!(expect::nodes(&second), ["d", "b", "c"]);
    assert_eq!([&second[1].id, &second[2].id], [&first[1].id, &first[2].id]);

    let began = now();
    e.apply(&policy.env("VERSION", "2"));
    assert_eq!(expect::operation(e, "rollout").state, OperationState::Succeeded);
    let ended = now();
    let third = bed.await_service(e);
    assert!(third.iter().zip(&second).all(|(new, old)| new.node == old.node && new.token > old.token));
    bed.assert_never_two();
    assert_eq!((bed.verdict().fewest_running(began, ended), bed.verdict().runs().len()), (2, 7));
}

#[test]
fn scaling_up_and_down_leaves_the_other_replicas_alone() {
    let bed = Bed::cluster(&[]);
    let [a, _, c] = bed.hosts();
    let first = bed.deploy(&bed.container_policy());

    assert!(a.apply(&bed.container_policy().with("replicas", 3)).contains("c starts a copy in slot 2"));
    assert_eq!(expect::nodes(&bed.await_service(a)), ["a", "b", "c"]);
    a.tenure(&["handoff", POLICY, "--slot", "1"]).fails_saying(&["each holds one already"]);
    a.apply(&bed.container_policy().with("replicas", 2));
    c.await_status("slot 2 has gone", |policy| policy.lease.holders.len() == 2);
    a.tenure(&["handoff", POLICY]).fails_saying(&["name one from 0 to 1"]);
    a.tenure(&["handoff", POLICY, "--slot", "1"]).succeeds();

    let last = bed.await_service(a);
    assert_eq!((expect::nodes(&last), &last[0].id), (vec!["a", "c"], &first.id));
    assert_eq!(bed.verdict().in_slot(Slot(1)).nodes(), ["b", "c"]);
    bed.assert_never_two();
}
