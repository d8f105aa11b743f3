use std::collections::BTreeSet;
use std::time::Duration;

use proptest::prelude::*;
use tenure_lease::WitnessWarning::{ConfiguredWitnessUnavailable, NoEligibleWitness};
use tenure_lease::voters::{Prospect, for_catalog, for_policy};
use tenure_lease::{NodeId, WitnessWarning};

use crate::fixture::{node, seeded};

/// Each on a host of its own name.
fn online(names: &str) -> Vec<Prospect<'_>> {
    let prospect = |(position, name)| Prospect {
        id: node(name).id,
        host: &names[position..=position],
        offline_for: None,
        votes_now: false,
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
fn the_catalog_has_one_three_or_five_voters() {
    let voters: Vec<_> = ["a", "ab", "abc", "abcd", "abcdefg"].map(|all| names(&for_catalog(&online(all)))).into();
    assert_eq!(voters, ["a", "a", "abc", "abc", "abcde"]);
}

proptest! {
    #![proptest_config(seeded())]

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
