//! The partition mode in which both sides serve.

use std::time::Duration;

use rustix::process::Signal;
use tenure_integration::bed::{Bed, POLICY, now, wait_until};
use tenure_integration::judge::Violation;

use crate::expect::{self, SHORT_TTL};

#[test]
fn both_sides_serve_until_they_meet_and_strict_is_pending_until_then() {
    let bed = Bed::cluster(&[]);
    let [a, b, c] = bed.hosts();
    let strict = bed.container_policy().ttl(SHORT_TTL);
    let old = bed.deploy(&strict.clone().with("partition_mode", "available"));
    assert!(c.tenure(&["status", POLICY]).succeeds().contains("two copies may run"));

    bed.isolate(a);
    let new = expect::successor(&bed, &old, b);
    a.end_agent_with(Signal::KILL);
    a.launch_agent_again();
    bed.assert_runs_on_for(&new, 2 * SHORT_TTL);
    c.apply(&strict);
    let status = c.await_status("b has its deadline back", |policy| policy.strict_pending_on == ["a"]);
    assert_eq!(status.stray_holders, ["a"]);
    assert!(now().since(bed.await_run(0).last) < Duration::from_secs(1), "{old} should still serve");

    bed.heal();
    c.await_status("the policy is strict", |policy| policy.strict_pending_on.is_empty() && policy.warnings.is_empty());
    let strict_since = now();
    bed.await_settled(&new);
    bed.isolate(b);
    expect::successor(&bed, &new, a);
    wait_until("any overlap has had time to show", || now().since(bed.await_run(2).first) > Duration::from_secs(1));

    let [Violation::Overlap { earlier, later, .. }] = &bed.verdict().violations()[..] else {
        panic!("{}", bed.verdict())
    };
    assert_eq!([&earlier.id, &later.id], [&old.id, &new.id]);
    assert!(earlier.last < strict_since);
}

#[test]
fn a_stray_copy_is_reckoned_with_until_its_node_is_removed() {
    let bed = Bed::process_cluster(&["a", "b", "c", "d"], &[]);
    let [_, b, c, d] = bed.hosts();
    let policy = bed.process_policy().ttl(SHORT_TTL).with("partition_mode", "available");
    let old = bed.deploy(&policy.clone().candidates(&["d", "b", "c"]));
    bed.isolate(d);
    expect::successor(&bed, &old, b);
    c.apply(&policy.candidates(&["b", "c", "a"]));
    c.await_status("d no longer votes", |it| it.lease.voters == ["b", "c", "a"] && it.stray_holders == ["d"]);
    c.tenure(&["stop", POLICY]).fails_saying(&["a copy may run on d"]);

    c.tenure(&["node", "remove", "d"]).succeeds();

    c.tenure(&["delete", POLICY]).succeeds();
    // The operator was wrong to call it gone, and it stops as soon as it hears of that.
    bed.heal();
    d.await_agent_exit();
    bed.await_silence();
}
