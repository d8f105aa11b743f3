use serde_json::{Value, json};
use tenure_lease::settings::{Secret, Settings};
use tenure_lease::{Exit, Secrets};

use crate::fixture::settings;

fn with(change: Value) -> Settings {
    let mut all = serde_json::to_value(settings("abc", "true")).unwrap();
    all.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
    serde_json::from_value(all).unwrap()
}

#[test]
fn impossible_settings_are_refused_at_the_right_place() {
    let many: Vec<_> = (0..65).map(|number| format!("n{number}")).collect();
    for (change, pointer) in [
        (json!({ "name": "Job" }), "/name"),
        (json!({ "name": "../x" }), "/name"),
        (json!({ "name": "x".repeat(64) }), "/name"),
        (json!({ "leaseTtl": "499ms" }), "/leaseTtl"),
        (json!({ "leaseTtl": "301s" }), "/leaseTtl"),
        (json!({ "candidates": [] }), "/candidates"),
        (json!({ "candidates": many }), "/candidates"),
        (json!({ "candidates": ["a", "b", "a"] }), "/candidates/2"),
        (json!({ "witness": "a" }), "/witness"),
        (json!({ "replicas": 0 }), "/replicas"),
        (json!({ "replicas": 4 }), "/replicas"),
        (json!({ "replicas": 33, "candidates": many[..40] }), "/replicas"),
        (json!({ "failbackAfter": "0s" }), "/failbackAfter"),
        (json!({ "process": null, "partitionMode": "available" }), "/partitionMode"),
        (json!({ "name": "default" }), "/name"),
        (json!({ "process": { "command": [] } }), "/process/command"),
        (json!({ "process": { "command": ["x"], "env": { "TENURE_TOKEN": "1" } } }), "/process/env"),
        (json!({ "container": { "image": "x" } }), "/process"),
        (json!({ "process": null, "container": { "image": "x?y" } }), "/container/image"),
        (json!({ "process": null, "container": { "image": "x", "mounts": ["./data:/data"] } }), "/container/mounts/0"),
    ] {
        assert_eq!(with(change.clone()).validate().map_err(|invalid| invalid.pointer), Err(pointer.into()), "{change}");
    }
}

#[test]
fn the_limits_themselves_are_allowed() {
    let most: Vec<_> = (0..64).map(|number| format!("n{number}")).collect();
    for ttl in ["500ms", "5m"] {
        assert_eq!(with(json!({ "name": "x".repeat(63), "leaseTtl": ttl, "candidates": most })).validate(), Ok(()));
    }
}

#[test]
fn values_of_env_stay_out_of_what_is_shown() {
    let settings = with(json!({ "process": { "command": ["x"], "env": { "PASSWORD": "hunter22" } } }));
    let output = format!("{}cannot log in with hunter22\n", "é".repeat(2000));
    let exit = Exit { code: Some(1), output }.fit_to_show(settings.workload().unwrap().env());
    assert!(exit.output.ends_with(&format!("cannot log in with {}", Secret::REDACTED)));
    assert_eq!(exit.output.chars().count(), 1000);
    for shown in [format!("{settings:?}"), serde_json::to_string(&settings.redacted()).unwrap()] {
        assert!(shown.contains("PASSWORD") && !shown.contains("hunter22"), "{shown}");
    }
    assert!(settings.redacted().validate().is_err(), "sending the shown settings back must not lose the value");
}

#[test]
fn the_end_of_a_long_secret_does_not_survive_the_cut() {
    let shown = |output: String| {
        let mut tail = tenure_lease::Tail::default();
        tail.push(output.as_bytes());
        tail.text()
    };
    assert_eq!(shown("k".repeat(9000) + "\nit failed\n"), "it failed\n");
    assert_eq!(shown("k".repeat(9000) + "\n"), "[a line too long to show]");
    assert_eq!(shown("one\ntwo".into()), "one\ntwo");
}

#[test]
fn a_login_is_not_shown_and_is_no_part_of_the_version() {
    let with_login = |password| {
        let container = json!({ "image": "x", "registry": { "username": "deployer", "password": password } });
        with(json!({ "process": null, "container": container }))
    };
    let settings = with_login("hunter22");
    for shown in [format!("{settings:?}"), serde_json::to_string(&settings.redacted()).unwrap()] {
        assert!(!shown.contains("deployer") && !shown.contains("hunter22"), "{shown}");
    }
    assert!(settings.validate().is_ok() && settings.redacted().validate().is_err());
    assert_ne!(settings, with_login("other"));
    assert_eq!(settings.workload(), with_login("other").workload());
}

#[test]
fn secrets_are_hidden_where_they_overlap_span_lines_or_are_cut() {
    let secrets = Secrets::of(&["abcdef", "defghi", "dact", "on", "line one\r\nline two"].map(Secret::from));
    assert_eq!(secrets.hide("abcdefghi is on"), "<redacted> is on");
    assert_eq!(secrets.hide("> line two"), "> <redacted>");
    assert_eq!(secrets.hide_within("é abcdef and more", 6), "é <redacted>");
    assert_eq!(secrets.hide_within("éé abcdef", 3), "é");
}
