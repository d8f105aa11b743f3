use std::collections::BTreeSet;

use proptest::prelude::*;
use tenure_client::types::{Role, TokenInfo};

use super::api_tokens::MAX_API_TOKENS;
use super::*;

fn at(second: i64) -> WallTime {
    WallTime::from_second(second).unwrap()
}

fn hash(text: impl ToString) -> Fingerprint {
    Fingerprint::of(text.to_string().as_bytes())
}

fn applicant(name: &str) -> Applicant {
    let (address, host_id) = (format!("{name}:7400"), name.to_owned());
    Applicant { name: name.into(), address, host_id, host_id_is_explicit: false, key: hash(name), replaces: false }
}

fn founded() -> Catalog {
    let mut catalog = Catalog::default();
    catalog.apply(&Command::Found(applicant("a"))).unwrap();
    catalog
}

fn offer(secret: impl ToString) -> Command {
    Command::OfferJoin { secret: hash(secret), at: at(0), expires_at: at(100) }
}

fn admit(secret: impl ToString, applicant: Applicant) -> Command {
    Command::Admit { secret: hash(secret), at: at(1), applicant }
}

fn create_policy(catalog: &Catalog, name: String) -> Command {
    let first_voters = (1..=3).map(|id| NodeRef { id: NodeId(id), name: "n".repeat(63) }).collect();
    let record = PolicyRecord { name, first_voters, first_ttl: Duration::from_secs(5) };
    Command::CreatePolicy { record, drops_seen: catalog.drops() }
}

fn create_token(catalog: &Catalog, secret: usize, name: String, now: i64) -> Command {
    let token = TokenInfo { name, role: Role::Read, created_at: at(now), expires_at: Some(at(now + 100)) };
    Command::CreateApiToken { secret: hash(secret), token, revocations_seen: catalog.api_tokens.revocations() }
}

#[test]
fn a_late_repeat_of_a_drain_does_not_undo_the_undrain() {
    let (mut catalog, node) = (founded(), NodeId(1));
    let is_draining_after = |turn| {
        catalog.apply(&Command::Drain { node, turn, by: Default::default() }).unwrap();
        catalog.nodes()[&node].is_draining()
    };
    assert_eq!([1, 1, 2, 1, 3].map(is_draining_after), [true, true, false, false, true]);
}

#[test]
fn a_join_token_admits_one_node_once_and_only_in_time() {
    let mut catalog = founded();
    assert_eq!(catalog.apply(&admit(1, applicant("b"))), Err(Refusal::UnknownJoinToken));
    catalog.apply(&offer(1)).unwrap();
    let late = Command::Admit { secret: hash(1), at: at(100), applicant: applicant("b") };
    assert_eq!(catalog.apply(&late), Err(Refusal::ExpiredJoinToken(at(100))));
    for (refused, why) in [
        (applicant("a"), Refusal::NameTaken("a".into())),
        (Applicant { host_id: "a".into(), ..applicant("b") }, Refusal::SameHostId("a".into())),
        (Applicant { replaces: true, ..applicant("b") }, Refusal::NothingToReplace("b".into())),
    ] {
        assert_eq!(catalog.apply(&admit(1, refused)), Err(why));
    }
    for _lost_reply in 0..2 {
        assert_eq!(catalog.apply(&admit(1, applicant("b"))), Ok(Done::Admitted(NodeId(2))));
    }
    assert_eq!(catalog.apply(&admit(1, applicant("c"))), Err(Refusal::UsedJoinToken("b".into())));
}

#[test]
fn of_two_removals_judged_at_once_only_one_happens() {
    let mut catalog = founded();
    for name in ["b", "c"] {
        catalog.apply(&offer(name)).and_then(|_| catalog.apply(&admit(name, applicant(name)))).unwrap();
    }
    let outcomes = [2, 3].map(|id| catalog.apply(&Command::Remove { node: NodeId(id), removals_seen: 0 }));
    assert_eq!(outcomes, [Ok(Done::Recorded), Err(Refusal::Outdated)]);
}

#[test]
fn the_limit_on_policies_is_exact_and_a_full_catalog_is_small() {
    let (mut catalog, began) = (founded(), std::time::Instant::now());
    let memory = allocation_counter::measure(|| {
        for number in 0..MAX_POLICIES {
            catalog.apply(&create_policy(&catalog, format!("{number:063}"))).unwrap();
        }
    });
    assert!(memory.bytes_max < 8 << 20 && began.elapsed() < Duration::from_secs(10), "{memory:?}");
    let one_more = |catalog: &mut Catalog| catalog.apply(&create_policy(catalog, "more".into()));
    assert_eq!(one_more(&mut catalog), Err(Refusal::TooManyPolicies(5000)));
    catalog
        .apply(&Command::DropPolicy { group: GroupId(1), last_token: Token(9), events: Default::default() })
        .unwrap();
    assert_eq!(one_more(&mut catalog), Ok(Done::Created(GroupId(5001))));
}

#[test]
fn tokens_are_limited_and_expired_ones_make_room() {
    let mut catalog = founded();
    let mut create = |number: usize, now| catalog.apply(&create_token(&catalog, number, number.to_string(), now));
    (0..MAX_API_TOKENS).for_each(|number| _ = create(number, 0).unwrap());
    assert_eq!(create(MAX_API_TOKENS, 99), Err(Refusal::TooManyApiTokens(1000)));
    assert_eq!(create(MAX_API_TOKENS, 100), Ok(Done::Recorded));
    assert_eq!(catalog.api_tokens.valid(at(0)).count(), 1);

    (0..MAX_JOIN_TOKENS).for_each(|number| _ = catalog.apply(&offer(number)).unwrap());
    assert_eq!(catalog.apply(&offer("more")), Err(Refusal::TooManyJoinTokens(1000)));
}

/// A command as a node with an up-to-date catalog would send it, or a late duplicate of any earlier one.
fn command(catalog: &Catalog, log: &[Command], (kind, x, y): (u8, usize, usize)) -> Command {
    let (name, node, step) = (["a", "b", "c", "d"][x % 4], NodeId(1 + x as u64 % (catalog.last_node.0 + 1)), log.len());
    let trust = catalog.trust().cloned().unwrap_or_else(|| Trust::first(String::new()));
    match kind {
        0 | 1 => offer(y % 8),
        2 | 3 => admit(y % 8, Applicant { key: hash(step), replaces: y % 3 == 0, ..applicant(name) }),
        4 => Command::Remove { node, removals_seen: catalog.removals() },
        5 => Command::Move { node, address: applicant(["a", "b", "x"][y % 3]).address },
        6 => Command::Keys { node, signer: (y as u64 % 3).checked_sub(1), certified: 0 },
        7 if y % 2 == 0 => Command::Trust(trust.settled()),
        7 => Command::Trust(trust.rotated(step.to_string(), String::new())),
        8 => create_token(catalog, step, name.into(), 0),
        9 => {
            let named = catalog.api_tokens.valid(at(0)).find(|(_, token)| token.name == name);
            Command::RevokeApiToken { secret: named.map_or(hash(""), |(secret, _)| secret.clone()) }
        }
        10 => create_policy(catalog, name.into()),
        11 => Command::DropPolicy {
            group: GroupId(x as u64 % (catalog.last_group.0 + 1)),
            last_token: Token(y as u64),
            events: Default::default(),
        },
        _ => log[y % step].clone(),
    }
}

fn are_distinct<T: Ord>(mut items: impl Iterator<Item = T>) -> bool {
    let mut seen = BTreeSet::new();
    items.all(|item| seen.insert(item))
}

/// All that may end, and must then never come back.
fn living(catalog: &Catalog) -> BTreeSet<String> {
    let nodes = catalog.nodes.keys().map(|id| format!("node {id}"));
    let groups = catalog.policies.keys().map(|id| format!("group {id}"));
    let tokens = catalog.api_tokens.valid(at(0)).map(|(secret, _)| secret.to_string());
    nodes.chain(groups).chain(tokens).chain(catalog.trust().map(|trust| format!("trust {}", trust.version))).collect()
}

proptest! {
    #![proptest_config(crate::testing::seeded(128))]

    #[test]
    fn any_log_with_late_duplicates_keeps_the_catalog_sound(
        steps in prop::collection::vec((0..16_u8, 0..1000_usize, 0..1000_usize), 0..120),
    ) {
        let (mut catalog, mut log) = (founded(), vec![Command::Found(applicant("a"))]);
        let mut ended = BTreeSet::new();
        for step in steps {
            let (before, command) = (catalog.clone(), command(&catalog, &log, step));
            let outcome = catalog.apply(&command);
            prop_assert!(outcome.is_ok() || catalog == before, "a refusal changed something: {command:?}");
            let mut twice = catalog.clone();
            prop_assert_eq!((twice.apply(&command), &twice), (outcome, &catalog));

            ended.extend(living(&before).difference(&living(&catalog)).cloned());
            prop_assert!(ended.is_disjoint(&living(&catalog)), "{command:?} brought something back");
            prop_assert!(are_distinct(catalog.nodes.values().map(|node| &node.name)));
            prop_assert!(are_distinct(catalog.nodes.values().map(|node| &node.address)));
            prop_assert!(are_distinct(catalog.api_tokens.valid(at(0)).map(|(_, token)| &token.name)));
            let by_name: BTreeMap<_, _> = catalog.policies.iter().map(|(&id, it)| (it.name.clone(), id)).collect();
            prop_assert_eq!(&by_name, &catalog.groups_by_name);
            prop_assert!(catalog.token_floor >= before.token_floor);
            // Only a node that has lost its data can take the key with it.
            let newest_key = |catalog: &Catalog| catalog.nodes.values().filter_map(|node| node.signer).max();
            prop_assert!(newest_key(&catalog) >= newest_key(&before) || matches!(command, Command::Admit { .. }), "key");
            log.push(command);
        }
        let snapshot = tenure_raft_store::encode(&catalog).unwrap();
        prop_assert_eq!(tenure_raft_store::decode::<Catalog>(&snapshot).unwrap(), catalog);
    }
}
