//! Witnesses, and changes of voters.

use std::time::Duration;

use tenure_integration::bed::{Bed, PROCESSES, now};
use tenure_lease::WitnessWarning;
use tenure_lease::audit::EndReason;

use crate::expect::{self, SHORT_TTL};

#[test]
fn two_candidates_and_a_witness_survive_the_loss_of_any_one() {
    let bed = Bed::new(&["a", "b", "w"]);
    let [a, b, w] = bed.hosts();
    bed.form_cluster_with(|host| host.start_agent(&[if host.name() == "w" { "--runtime=none" } else { PROCESSES }]));
    let old = bed.deploy(&bed.process_policy().candidates(&["a", "b"]).ttl(SHORT_TTL));
    let witness = a.status().lease.witness;
    assert_eq!((witness.node_id.as_deref(), witness.warning), (Some("w"), Some(WitnessWarning::WitnessNearCandidate)));

    for bystander in [w, b] {
        bystander.power_off();
        bed.assert_runs_on_for(&old, SHORT_TTL * 3 / 2);
        assert_eq!(a.status().lease.voter_margin.margin, 0);
        bystander.boot();
        bed.await_settled(&old);
    }
    a.power_off();

    expect::successor(&bed, &old, b);
    bed.assert_never_two();
}

#[test]
fn the_farthest_node_is_the_witness_unless_another_is_configured() {
    let bed = Bed::new(&["a", "b", "near", "far"]);
    let [a, _, _, far] = bed.hosts();
    let _link = bed.move_away(far, Duration::from_millis(30));
    bed.form_cluster(&[PROCESSES]);
    let policy = bed.process_policy().candidates(&["a", "b"]);
    let run = bed.deploy(&policy);
    let witness = a.status().lease.witness;
    assert_eq!((witness.node_id.as_deref(), witness.warning), (Some("far"), None));

    a.apply(&policy.with("witness", "near"));

    a.await_status("near votes", |policy| policy.lease.voters == ["a", "b", "near"]);
    bed.assert_runs_on_for(&run, SHORT_TTL);
}

#[test]
fn every_voter_is_replaced_while_the_copies_serve() {
    let bed = Bed::process_cluster(&["a", "b", "c", "d", "e", "f"], &[]);
    let [a, b, c, _, _, f] = bed.hosts();
    let policy = bed.process_policy().with("replicas", 2);
    f.apply(&policy);
    bed.await_service(f);
    let began = now();

    // The first is a dead host.
    c.power_off();
    for voters in [["a", "b", "d"], ["e", "b", "d"], ["e", "f", "d"]] {
        f.apply(&policy.clone().candidates(&voters));
        f.await_status("the voters have changed", |it| it.lease.voters == voters && it.placements.len() == 3);
        bed.await_service(f);
    }
    let last = bed.await_service(f);
    [a, b].iter().for_each(|host| host.power_off());

    bed.assert_runs_on_for(bed.verdict().runs().last().unwrap(), expect::A_LEASE_AND_MORE);
    assert!(bed.await_service(f).iter().zip(last).all(|(now, then)| now.id == then.id));
    assert_eq!(expect::reasons(f), [EndReason::CandidateRemoved; 2]);
    assert_eq!(bed.verdict().fewest_running(began, now().minus(Duration::from_secs(1))), 1);
    bed.assert_never_two();
}

#[test]
fn a_candidate_beyond_the_seventh_holds_a_slot_without_voting() {
    let names = ["a", "b", "c", "d", "e", "f", "g", "h"];
    let bed = Bed::process_cluster(&names, &[]);
    let [a, .., h] = bed.hosts::<8>();
    a.apply(&bed.process_policy().candidates(&names));
    let old = bed.await_service(a).remove(0);

    a.tenure(&["handoff", "writer", "--to", "h"]).succeeds();

    let new = expect::successor(&bed, &old, h);
    assert_eq!(h.status().lease.voters, names[..7]);
    h.power_off();
    expect::successor(&bed, &new, a);
    bed.assert_never_two();
}
