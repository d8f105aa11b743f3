use std::collections::BTreeSet;
use std::time::Duration;

use proptest::prelude::*;
use tenure_lease::WitnessWarning::{ConfiguredWitnessUnavailable, NoEligibleWitness, WitnessNearCandidate};
use tenure_lease::voters::{Prospect, for_catalog, for_policy, margin};
use tenure_lease::{NodeId, WitnessWarning};

use crate::fixture::{node, seeded};

/// Each on a host of its own name.
fn online(names: &str) -> Vec<Prospect<'_>> {
    let prospect = |(position, name)| Prospect {
        id: node(name).id,
        host: &names[position..=position],
        is_beside_controller: false,
        offline_for: None,
        unfit_for: Duration::ZERO,
        votes_now: false,
        distance: None,
    };
    names.char_indices().map(prospect).collect()
}

fn names(ids: &[NodeId]) -> String {
    ids.iter().map(|id| char::from(id.0 as u8)).collect()
}

fn choose(candidates: &[Prospect], others: &[Prospect], configured: Option<char>) -> (String, Option<WitnessWarning>) {
    let choice = for_policy(candidates, others, configured.map(|name| Some(node(name).id)));
    (names(&choice.voters), choice.warning)
}

#[test]
fn candidates_vote_and_witnesses_make_the_number_odd() {
    for (candidates, others, voters, warning) in [
        ("cab", "x", "cab", None),
        ("ab", "xy", "abx", None),
        ("a", "xy", "axy", None),
        ("abcd", "x", "abcdx", None),
        ("abcdefghi", "", "abcdefg", None),
        ("abcd", "", "abc", Some(NoEligibleWitness)),
        ("ab", "", "ab", Some(NoEligibleWitness)),
        ("a", "x", "a", Some(NoEligibleWitness)),
    ] {
        assert_eq!(choose(&online(candidates), &online(others), None), (voters.into(), warning));
    }
}

#[test]
fn a_witness_keeps_its_place_through_ten_minutes_offline() {
    let with_y_offline = |minutes: u64| {
        let mut others = online("xy");
        (others[1].votes_now, others[1].offline_for) = (true, Some(Duration::from_secs(60 * minutes)));
        choose(&online("ab"), &others, Some('y'))
    };
    assert_eq!(with_y_offline(9), ("aby".into(), None));
    assert_eq!(with_y_offline(10), ("abx".into(), Some(ConfiguredWitnessUnavailable)));
}

#[test]
fn a_witness_that_is_gone_and_has_no_stand_in_is_warned_of() {
    let mut others = online("x");
    (others[0].votes_now, others[0].offline_for) = (true, Some(Duration::from_secs(600)));
    assert_eq!(choose(&online("ab"), &others, None), ("abx".into(), Some(NoEligibleWitness)));
}

#[test]
fn the_farthest_witness_is_taken_and_a_near_one_is_warned_of() {
    for (micros, configured, voters, warning) in [
        ([Some(300), Some(9000), Some(2000)], None, "aby", None),
        ([Some(300), Some(9000), Some(2000)], Some('z'), "abz", None),
        ([Some(1999), Some(9000), Some(2000)], Some('x'), "abx", Some(WitnessNearCandidate)),
        ([Some(300), Some(400), Some(200)], None, "abx", Some(WitnessNearCandidate)),
        ([None, Some(400), None], None, "aby", Some(WitnessNearCandidate)),
    ] {
        let mut others = online("xyz");
        others.iter_mut().zip(micros).for_each(|(other, micros)| other.distance = micros.map(Duration::from_micros));
        assert_eq!(choose(&online("ab"), &others, configured), (voters.into(), warning));
    }
}

#[test]
fn the_controllers_host_is_a_new_witness_only_if_no_other_will_do() {
    for (others, votes_now, configured, voters) in [
        ("xy", false, None, "aby"),
        ("x", false, None, "abx"),
        ("xy", true, None, "abx"),
        ("xy", false, Some('x'), "abx"),
    ] {
        let mut others = online(others);
        others[0] =
            Prospect { is_beside_controller: true, votes_now, distance: Some(Duration::from_secs(1)), ..others[0] };
        assert_eq!(choose(&online("ab"), &others, configured).0, voters);
    }
}

#[test]
fn a_voter_on_the_controllers_host_adds_no_margin_and_still_makes_a_quorum() {
    assert_eq!([margin(5, 5, 0), margin(5, 5, 1), margin(3, 3, 1), margin(3, 2, 1), margin(3, 1, 1)], [2, 1, 0, 0, -1]);
}

#[test]
fn the_catalog_has_one_three_or_five_voters() {
    let voters: Vec<_> = ["a", "ab", "abc", "abcd", "abcdefg"].map(|all| names(&for_catalog(&online(all)))).into();
    assert_eq!(voters, ["a", "a", "abc", "abc", "abcde"]);
}

#[test]
fn an_outdated_or_unidentified_voter_leaves_only_after_two_minutes() {
    let voters_after = |seconds| {
        let mut candidates = online("abc");
        candidates[1].unfit_for = Duration::from_secs(seconds);
        choose(&candidates, &online("w"), None).0
    };
    assert_eq!([voters_after(119), voters_after(120)], ["abc", "acw"]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_node_is_farther_than_the_witness_and_jitter_never_replaces_it(
        rounds in prop::collection::vec(prop::array::uniform4(0..50_u64), 2..6),
    ) {
        let (candidates, mut others) = (online("ab"), online("wxyz"));
        let mut chosen = None;
        for millis in rounds {
            others.iter_mut().zip(millis).for_each(|(other, far)| other.distance = Some(Duration::from_millis(far)));
            let voters = for_policy(&candidates, &others, None).voters;
            others.iter_mut().for_each(|other| other.votes_now = voters.contains(&other.id));
            if chosen.is_none() {
                let witness = others.iter().find(|other| other.votes_now).unwrap();
                prop_assert!(others.iter().all(|other| other.distance <= witness.distance));
            }
            prop_assert_eq!(&*chosen.get_or_insert(voters.clone()), &voters);
        }
    }

    #[test]
    fn no_host_votes_twice_and_a_choice_once_made_stands(hosts in "[a-h]{1,14}", split in any::<prop::sample::Index>()) {
        let mut nodes = online(&hosts);
        (0..).zip(&mut nodes).for_each(|(id, node)| node.id = NodeId(id));
        let split = split.index(nodes.len()) + 1;
        let voters = for_policy(&nodes[..split], &nodes[split..], None).voters;
        let voting_hosts: BTreeSet<_> = voters.iter().map(|id| nodes[id.0 as usize].host).collect();
        prop_assert_eq!(voting_hosts.len(), voters.len());
        prop_assert!([1, 2, 3, 5, 7].contains(&voters.len()));

        nodes.iter_mut().for_each(|node| node.votes_now = voters.contains(&node.id));
        prop_assert_eq!(for_policy(&nodes[..split], &nodes[split..], None).voters, voters);
    }
}
