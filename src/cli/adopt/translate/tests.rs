use tenure_lease::settings::Settings;

use super::*;
use crate::cli::policy_file::to_toml;

fn translated(container: Value) -> Translation {
    let config =
        json!({ "Entrypoint": ["/init"], "Cmd": ["serve"], "Env": ["PATH=/bin"], "Labels": { "made": "2027" } });
    let image = json!({ "RepoTags": ["web:latest"], "Config": config });
    translate("web", serde_json::from_value(container).unwrap(), serde_json::from_value(image).unwrap()).unwrap()
}

#[test]
fn the_file_has_what_docker_run_was_given_and_nothing_of_the_image() {
    let Translation { container, lost, hints, .. } = translated(json!({
        "Id": "0123456789abcdef",
        "Config": {
            "Image": "web", "Hostname": "0123456789ab", "Entrypoint": ["/init"], "Cmd": ["serve", "it's \"x\""],
            "Env": ["PATH=/bin", "camelCase=a=b\nc"],
            "Labels": { "made": "2027", "com.docker.compose.project": "site", "a.b": "c" },
        },
        "HostConfig": {
            "NetworkMode": "default", "IpcMode": "private", "Runtime": "runc", "ShmSize": USUAL_SHM, "Privileged": false,
            "Memory": 64 << 20, "MemorySwap": 128 << 20, "NanoCpus": 1_500_000_000,
            "Ulimits": [{ "Name": "nofile", "Soft": 99, "Hard": 99 }],
            "PortBindings": {
                "80/tcp": [{ "HostIp": "", "HostPort": "8080" }], "53/udp": [{ "HostIp": "::1", "HostPort": "53" }],
            },
        },
        "Mounts": [
            { "Type": "bind", "Source": "/srv", "Destination": "/data", "RW": false, "Mode": "ro,z", "Propagation": "rprivate" },
            { "Type": "volume", "Name": "9f3c", "Driver": "local", "Destination": "/cache", "RW": true, "Mode": "" },
        ],
    }));
    assert_eq!((lost, hints), (vec![], vec![]));
    let file = to_toml(&Settings { container: Some(container), ..Settings::named("web") }).unwrap();
    let expected = r#"
        name = "web"
        [container]
        image = "web"
        command = ["serve", "it's \"x\""]
        env = { camelCase = "a=b\nc" }
        labels = { "a.b" = "c" }
        mounts = ["/srv:/data:ro,z", "9f3c:/cache"]
        ports = ["[::1]:53:53/udp", "8080:80/tcp"]
        limits = { memory = "64m", cpus = 1.5, open_files = 99 }
    "#;
    assert_eq!(file.parse::<toml::Table>().unwrap(), expected.parse().unwrap(), "{file}");
}

#[test]
fn an_entrypoint_that_was_replaced_or_cleared_stays_so() {
    let words = |entrypoint: Value| {
        let config = json!({ "Image": "web", "Entrypoint": entrypoint, "Cmd": ["serve"] });
        let container = translated(json!({ "Config": config })).container;
        (container.entrypoint.concat(), container.command.concat())
    };
    assert_eq!(words(json!(["/init"])), (String::new(), String::new()));
    assert_eq!(words(json!(["/other"])), ("/other".into(), "serve".into()));
    assert_eq!(words(json!([""])), ("serve".into(), String::new()));
}

#[test]
fn every_option_that_a_policy_cannot_have_is_named() {
    let Translation { lost, hints, .. } = translated(json!({
        "Id": "0123",
        "Config": { "Image": "web:2", "Hostname": "db" },
        "HostConfig": { "Privileged": true, "PortBindings": { "80/tcp": [{ "HostPort": "" }] } },
        "Mounts": [{ "Type": "tmpfs", "Destination": "/tmp" }],
    }));
    assert_eq!(lost, ["Privileged", "Hostname", "the mount at /tmp", "a host port that Docker picks, for 80/tcp"]);
    assert_eq!(hints, ["web:2 is not a tag of the image that it runs, so later copies may run another"]);
}
