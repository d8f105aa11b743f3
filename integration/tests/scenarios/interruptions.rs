//! A host dies in the middle of an operation.

use std::time::Duration;

use tenure_client::types::{OperationState, PlacementState, Policy};
use tenure_integration::bed::{Bed, Host, LEADER_STAYS, POLICY, PolicyFile, wait_for};

#[derive(Clone, Copy, Debug)]
enum Victim {
    Leader,
    OldHolder,
    Successor,
}

/// A copy that takes a second to stop, and is not ready for as long as the test says.
fn slow(bed: &Bed) -> PolicyFile {
    let policy = bed.process_policy().ttl(Duration::from_secs(2)).stubborn().stop_grace(Duration::from_secs(1));
    let check = policy.command(&["--check"]);
    policy.checked_by("health.exec", check).with("health.start_period", "1m")
}

/// `begin` is given the holder, and returns the node that is to run the next copy.
fn interrupt(victims: &[Victim], begin: impl for<'a> Fn(&'a Bed, &'a Host, &'a Host, usize) -> &'a Host) {
    let bed = Bed::process_cluster(&["a", "b", "c"], &[LEADER_STAYS]);
    bed.deploy(&slow(&bed));
    let steps = ["to stop", "to be ready"];
    for (round, (victim, step)) in victims.iter().flat_map(|victim| steps.map(|step| (victim, step))).enumerate() {
        let old = bed.await_service(bed.host("a")).remove(0);
        bed.await_settled(&old);
        let holder = bed.host(&old.node);
        let spare = bed.all_hosts().iter().find(|host| host.name() != old.node).unwrap();
        let leader = bed.host(&wait_for("a node leads", || holder.leader()));
        let successor = begin(&bed, holder, spare, round);
        let is_at = |step: &'static str| {
            move |it: &Policy| {
                it.operation.as_ref().and_then(|it| it.message.as_ref()).is_some_and(|it| it.contains(step))
            }
        };
        holder.await_status("the old copy is stopping", is_at(steps[0]));
        bed.set_sick(successor, true);
        holder.await_status(step, is_at(step));

        let victim = match victim {
            Victim::Leader => leader,
            Victim::OldHolder => holder,
            Victim::Successor => successor,
        };
        victim.power_off();
        bed.set_sick(successor, false);

        let survivor = bed.all_hosts().iter().find(|host| host.name() != victim.name()).unwrap();
        assert_ne!(bed.await_service(survivor)[0].node, victim.name());
        assert_ne!(survivor.status().operation.unwrap().state, OperationState::Running);
        victim.boot();
        survivor.await_status("all are back", |it| {
            it.lease.excluded_nodes.is_empty() && it.placements.iter().all(|it| it.state != PlacementState::Idle)
        });
    }
    bed.assert_never_two();
}

#[test]
fn a_handoff_ends_whoever_dies_at_whichever_step() {
    interrupt(&[Victim::Leader, Victim::OldHolder, Victim::Successor], |_, holder, spare, _| {
        holder.tenure(&["handoff", POLICY, "--to", spare.name(), "--no-wait"]).succeeds();
        spare
    });
}

#[test]
fn a_rollout_ends_whoever_dies_at_whichever_step() {
    interrupt(&[Victim::Leader, Victim::OldHolder], |bed, holder, _, round| {
        holder.apply(&slow(bed).env("ROUND", &round.to_string()));
        holder
    });
}
