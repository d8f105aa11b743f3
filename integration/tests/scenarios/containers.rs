//! The settings of a container, as Docker and the copy see them.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use tenure_client::types::PlacementState;
use tenure_integration::bed::{Bed, POLICY, REGISTRY_LOGIN, wait_for};

#[test]
fn ports_networks_limits_and_an_env_file_take_effect() {
    let bed = Bed::with_dockerds(&["a"]);
    bed.form_cluster(&[]);
    let [a] = bed.hosts();
    let (env_file, description) = (a.dir().join("secrets.env"), bed.shared_dir().join("description"));
    for writable in [bed.shared_dir(), &bed.trail()] {
        fs::set_permissions(writable, fs::Permissions::from_mode(0o777)).unwrap();
    }
    let policy = bed.container_policy().candidates(&["a"]).writing_in(bed.shared_dir()).option("--serve=8080");
    let policy = policy.option("--say=SECRET").checked_by("health.http", "http://127.0.0.1:8080/");
    let policy = policy.with("container.env_file", &env_file).with("container.network", "shop");
    let policy = policy.with("container.ports", ["9090:8080"]).with("container.user", "1234");
    let policy = policy.with("container.labels", json!({ "team": "shop" }));
    a.apply(&policy.with("container.limits", json!({ "memory": "64m", "cpus": 0.5, "pids": 20 })));

    let is_unable_for =
        |cause| a.await_status(cause, |it| it.placements[0].message.as_ref().is_some_and(|it| it.contains(cause)));
    is_unable_for("cannot read env_file");
    fs::write(&env_file, "\u{feff}# Saved on Windows\r\nSECRET=\"two $words\"\r\n").unwrap();
    is_unable_for("no Docker network \"shop\"");
    a.dockerd().docker(&["network", "create", "shop"]).succeeds();
    bed.await_settled(&bed.await_run(0));

    let mut stream = a.in_network(|| TcpStream::connect("127.0.0.1:9090")).unwrap();
    let mut answer = String::new();
    stream.write_all(b"GET / HTTP/1.1\r\n\r\n").and_then(|()| stream.read_to_string(&mut answer)).unwrap();
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
    assert!(fs::read_to_string(description).unwrap().contains("SECRET=two $words\n"));
    let id = a.dockerd().containers().remove(0).id;
    let seen: Value = serde_json::from_str(&a.dockerd().docker(&["inspect", &id]).succeeds()).unwrap();
    let (config, host) = (&seen[0]["Config"], &seen[0]["HostConfig"]);
    assert_eq!(
        json!([config["User"], config["Labels"]["team"], host["Memory"], host["NanoCpus"], host["PidsLimit"]]),
        json!(["1234", "shop", 64 << 20, 500_000_000, 20])
    );
    let output = wait_for("it prints", || Some(a.tenure(&["logs", POLICY]).succeeds()).filter(|it| !it.is_empty()));
    assert!(output.starts_with("line 0 on a: <redacted>"), "{output}");
}

#[test]
fn an_image_is_pulled_from_a_private_registry_with_its_login_and_not_without() {
    let bed = Bed::with_dockerds(&["a", "b", "c"]);
    let [a, b, c] = bed.hosts();
    b.filter_agent_log("trace,openraft=off");
    bed.form_cluster(&[]);
    let ((_registry, image), [user, password]) = (c.start_private_registry(), REGISTRY_LOGIN);
    let policy =
        bed.container_policy().image(&image).env("KEY", "planted-4d1e").with("container.registry.username", user);

    a.apply(&policy.clone().with("container.registry.password", "not the password"));
    let status =
        a.await_status("nobody can pull", |it| it.placements.iter().all(|it| it.state == PlacementState::Unable));
    assert!(status.placements[0].message.as_ref().unwrap().contains("unauthorized"), "{status:#?}");
    let file = bed.shared_dir().join("password");
    fs::write(&file, format!("{password}\r\n")).unwrap();
    a.apply(&policy.clone().with("container.registry.password_file", file));
    let run = bed.await_run(0);
    bed.await_settled(&run);
    a.apply(&policy.with("container.registry.password", password));

    bed.assert_runs_on_for(&run, crate::expect::SHORT_TTL);
    for question in [&["status", POLICY, "--json"][..], &["events", "--json"], &["raft", "log", POLICY]] {
        let shown = b.tenure(question).succeeds() + &b.logged();
        assert!(
            [user, password, "not the password", "planted-4d1e"].iter().all(|secret| !shown.contains(secret)),
            "{shown}"
        );
    }
}
