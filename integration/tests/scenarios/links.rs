//! Links fail, addresses change and the catalog's voters die, while a policy keeps or regains its own majority.

use std::thread::sleep;

use tenure_integration::bed::{Bed, Host, LEADER_STAYS, PROCESSES, Signal};
use tenure_integration::judge::Run;
use tenure_lease::Timing;
use tenure_lease::audit::Action;

use crate::expect::{self, SHORT_TTL};

#[test]
fn the_traffic_of_a_leader_that_is_not_the_holder_is_dropped() {
    let bed = Bed::process_cluster(&["a", "b", "c"], &[LEADER_STAYS]);
    let run = bed.deploy(&bed.process_policy().ttl(SHORT_TTL));

    bed.isolate(bed.lead_from_elsewhere(&run));
    bed.assert_runs_on_for(&run, 3 * SHORT_TTL);
    bed.heal();

    expect::undisturbed(&bed, &run);
    bed.assert_never_two();
}

/// Cuts each link both ways, and then each way alone. `hosts` names them anew before every cut.
fn each_link_fails_in_turn<'a>(bed: &'a Bed, run: &Run, hosts: impl Fn() -> [&'a Host; 3]) {
    for (one, other) in [(0, 1), (0, 2), (1, 2)] {
        let both_ways: fn(&Bed, &Host, &Host) = Bed::cut;
        for (cut, from, to) in [(both_ways, one, other), (Bed::cut_one_way, one, other), (Bed::cut_one_way, other, one)]
        {
            let hosts = hosts();
            cut(bed, hosts[from], hosts[to]);
            bed.assert_runs_on_for(run, SHORT_TTL * 5 / 4);
            bed.heal();
            // A second cut before the first is mended would be two at once.
            bed.assert_runs_on_for(run, SHORT_TTL / 2);
            bed.await_settled(run);
        }
    }
    assert_eq!(expect::takeovers(bed.host(&run.node)), []);
    bed.assert_never_two();
}

#[test]
fn each_link_fails_in_turn_while_the_holder_leads() {
    let bed = Bed::process_cluster(&["a", "b", "c"], &[]);
    let [a, b, c] = bed.hosts();
    let run = bed.deploy(&bed.process_policy().ttl(SHORT_TTL));

    each_link_fails_in_turn(&bed, &run, || {
        bed.await_holder_leading(a);
        [a, b, c]
    });
}

#[test]
fn each_link_fails_in_turn_while_another_voter_leads() {
    let bed = Bed::process_cluster(&["a", "b", "c"], &[LEADER_STAYS]);
    let [a, b, c] = bed.hosts();
    let run = bed.deploy(&bed.process_policy().ttl(SHORT_TTL));

    each_link_fails_in_turn(&bed, &run, || {
        if bed.lead_from_elsewhere(&run).name() == "b" { [a, b, c] } else { [a, c, b] }
    });
}

#[test]
fn the_whole_network_blips_for_four_tenths_of_a_lease() {
    let ttl = Timing::DEFAULT.ttl();
    let bed = Bed::process_cluster(&["a", "b", "c"], &[]);
    let run = bed.deploy(&bed.process_policy());

    for _ in 0..3 {
        bed.blip(ttl * 4 / 10);
        bed.assert_runs_on_for(&run, ttl / 2);
    }

    expect::undisturbed(&bed, &run);
    bed.assert_never_two();
}

#[test]
fn a_policy_renews_and_fails_over_while_the_catalog_has_no_majority() {
    let bed = Bed::process_cluster(&["a", "b", "c", "d", "e", "f"], &[]);
    let [a, b, c, d, e, f] = bed.hosts();
    let old = bed.deploy(&bed.process_policy().ttl(SHORT_TTL).candidates(&["d", "e", "f"]));
    let catalog_voters: Vec<_> = d.nodes().into_iter().filter(|node| node.catalog_voter).map(|it| it.name).collect();
    assert_eq!(catalog_voters, ["a", "b", "c", "d", "e"]);

    [a, b, c].into_iter().for_each(Host::power_off);
    d.tenure(&["token", "create"]).fails_saying(&["majority"]);
    expect::undisturbed(&bed, &old);

    // The successor has only what it kept on disk to find its policy and its peers by.
    e.end_agent_with(Signal::KILL);
    e.launch_agent_again();
    e.await_status("it is back", |policy| policy.lease.voter_margin.margin == 1);
    bed.assert_runs_on_for(&old, SHORT_TTL);
    d.power_off();
    let new = expect::successor(&bed, &old, e);
    expect::one_takeover(&bed, Action::LeaseFailover, &old, &new);
    assert_eq!(f.status().lease.holders[0].token, new.token);
    bed.assert_never_two();
}

#[test]
fn every_node_returns_on_a_new_address_and_one_name_does_not_resolve() {
    let bed = Bed::new(&["a", "b", "c"]);
    let hosts @ [_, b, c] = bed.hosts();
    hosts.iter().for_each(Host::advertise_name);
    bed.form_cluster(&[PROCESSES]);
    let old = bed.deploy(&bed.process_policy().ttl(SHORT_TTL));

    hosts.iter().for_each(Host::power_off);
    hosts.iter().for_each(Host::power_on);
    let _name_servers = hosts.each_ref().map(Host::silent_name_server);
    let [_, new_b, new_c] = hosts.each_ref().map(Host::renumber);
    // The agents start while the names still lead to the old addresses, so they must look them up again.
    hosts.iter().for_each(Host::launch_agent_again);
    sleep(SHORT_TTL);
    assert_eq!(bed.verdict().nodes(), ["a"]);
    bed.publish_names([(b, new_b), (c, new_c)]);

    let new = bed.await_run(1);
    assert!(new.token > old.token, "after {old} came {new}");
    // Nobody can dial a, but a can dial the others.
    bed.await_settled(&new);
    bed.assert_runs_on_for(&new, 2 * SHORT_TTL);
    bed.assert_never_two();
}
