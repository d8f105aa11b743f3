//! Paging, conditions, cursors, notes and the token check.

use serde_json::{Value, json};
use tenure_integration::bed::{Bed, POLICY, wait_until};
use tenure_lease::audit::Action;

use crate::common::*;

fn actions(page: &Value) -> Vec<&str> {
    page["events"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["action"].as_str().unwrap().rsplit('.').next().unwrap())
        .collect()
}

#[test]
fn a_change_with_a_condition_is_made_only_if_that_holds() {
    let bed = Bed::process_cluster(&["a"], &[]);
    let [a] = bed.hosts();
    let body = |ttl: &str| json!({ "name": "p", "candidates": ["a"], "leaseTtl": ttl, "process": { "command": ["sleep", "999"] } });
    let put = |ttl, header: &str| call(a, "/v1/policies/p", &["-X", "PUT", "-H", header, "-d", &body(ttl).to_string()]);
    let delete = |tag: &str| call(a, "/v1/policies/p", &["-X", "DELETE", "-H", &format!("If-Match: {tag}")]).status;

    assert_eq!(put("5s", "If-Match: *").status, 412);
    assert_eq!(get(a, "/v1/policies")["policies"], json!([]), "a refused change makes nothing");
    let first = put("5s", "If-None-Match: *").header("etag").unwrap().to_owned();
    assert_eq!(call(a, "/v1/policies/p", &[]).header("etag"), Some(first.as_str()));
    assert_eq!(put("5s", "If-None-Match: *").status, 412);
    let second = put("6s", &format!("If-Match: {first}")).header("etag").unwrap().to_owned();
    let late = put("7s", &format!("If-Match: {first}"));
    assert_eq!((late.status, late.header("content-type")), (412, Some("application/problem+json")));
    assert_eq!(late.json()["detail"], "policy p is at revision 2, not 1");
    assert_eq!(put("7s", "If-Match: W/\"1\", \"2\"").status, 400);
    assert_eq!([delete(&first), delete(&second)], [412, 202]);

    wait_until("it has gone", || call(a, "/v1/policies/p", &[]).status == 404);
    put("5s", "If-None-Match: *");
    assert_eq!(
        put("8s", &format!("If-Match: {first}")).json()["detail"],
        "policy p has been made again since it was read"
    );
    assert_eq!(get(a, "/v1/policies/p")["leaseTtl"], "5s");
}

#[test]
fn pages_and_cursors_miss_nothing_even_when_a_policy_is_deleted_and_made_again() {
    let bed = Bed::process_cluster(&["a"], &[]);
    let [a] = bed.hosts();
    let apply = |name: &str| {
        a.apply_text(&sleeper(name, "['a']")).succeeds();
        wait_until("it runs", || get(a, &format!("/v1/policies/{name}"))["lease"]["holders"][0]["ready"] == true);
    };
    ["p3", "p1", "p2"].into_iter().for_each(apply);
    let page = |query: &str| {
        let list = get(a, &format!("/v1/policies?limit=2{query}"));
        (
            list["policies"].as_array().unwrap().iter().map(|it| it["name"].clone()).collect::<Value>(),
            list["next"].clone(),
        )
    };
    assert_eq!(
        [page("&after=p"), page("&after=p2")],
        [(json!(["p1", "p2"]), json!("p2")), (json!(["p3"]), Value::Null)]
    );

    let next =
        |page: &Value| get(a, &format!("/v1/policies/p1/events?after={}&groupId={}", page["cursor"], page["groupId"]));
    let first = get(a, "/v1/policies/p1/events?limit=1");
    assert_eq!((actions(&first), &first["more"]), (vec!["settings_changed"], &json!(true)));
    a.tenure(&["delete", "p1"]).succeeds();
    assert_says(&a.tenure(&["events", "p1"]).succeeds(), &["policy_deleted", "by uid 0 on a"]);
    apply("p1");
    let former = next(&first);
    assert_eq!((actions(&former), &former["deleted"]), (vec!["lease_granted", "policy_deleted"], &json!(true)));
    let present = next(&former);
    assert_eq!((actions(&present), &present["more"]), (vec!["settings_changed", "lease_granted"], &json!(false)));
    assert_eq!(actions(&next(&present)), [""; 0]);
    assert_eq!(a.tenure(&["events"]).succeeds().matches(" p1 ").count(), 5);
    assert_eq!(call(a, "/v1/policies/p1/events?groupId=999&after=1", &[]).status, 410);
}

#[test]
fn events_say_who_moved_a_slot_and_why_and_the_old_token_is_then_not_current() {
    let bed = Bed::process_cluster(&["a", "b", "c", "d"], &[]);
    let [a, _, c, _] = bed.hosts();
    bed.deploy(&bed.process_policy().ttl(TTL));
    let check = |token: u64| get(c, &format!("/v1/policies/{POLICY}/tokens/{token}"));
    assert_eq!(check(1), json!({ "token": 1, "current": true, "slot": 0, "holderNodeId": "a", "lastToken": 1 }));

    c.tenure(&["handoff", POLICY, "--note", &"é".repeat(501)]).fails_saying(&["500 characters"]);
    c.tenure(&["handoff", POLICY, "--to=b", "--note", "kernel update, CHG-7"]).succeeds();
    a.tenure(&["node", "drain", "b", "--note", "bad \u{1b}[2J disk"]).succeeds();
    assert_eq!([1, 2, 3, 4].map(|token| check(token)["current"].clone()), [false, false, true, false]);
    let handoffs = c.events().into_iter().filter(|event| event.action == Action::LeaseHandoff);
    assert_eq!(
        handoffs.map(|event| format!("{}: {}", event.actor.unwrap(), event.details.note.unwrap())).collect::<Vec<_>>(),
        ["uid 0 on c: kernel update, CHG-7", "uid 0 on a: bad \u{1b}[2J disk"]
    );
    assert!(!c.tenure(&["events"]).succeeds().contains('\u{1b}'));
    assert_says(
        &c.tenure(&["explain", POLICY]).succeeds(),
        &["uid 0 on a drained b", "begins operation 2", "releases", "claims"],
    );

    c.apply(&bed.process_policy().ttl(TTL).candidates(&["a", "d", "c"]));
    wait_until("the change of voters is an event", || {
        c.tenure(&["events"]).succeeds().contains("the voters are a, c, d, and were a, b, c, by uid 0 on c")
    });
}
