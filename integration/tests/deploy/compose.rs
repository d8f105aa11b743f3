//! The image and the Compose example, on a test host's own dockerd.

use std::fs;

use tenure_client::types::Policy;
use tenure_integration::bed::{Bed, Outcome, wait_for, wait_until};

use crate::common::{Root, VERSION, binaries, documented, repository, run, shell};

#[test]
fn the_compose_example_fails_a_process_over() {
    let bed = Bed::with_dockerds(&["laptop"]);
    let [host] = bed.hosts();
    Root::new(host, &["sh install sleep"]).import(host, "base");
    let context = host.dir().join("context");
    Outcome::of(host.command(repository("scripts/stage")).arg(binaries()).arg("/usr/local").arg(&context)).succeeds();
    fs::copy(repository("packaging/Dockerfile"), context.join("Dockerfile")).unwrap();
    run(host, &context, &format!("docker build --network=none --build-arg=BASE=base --tag=tenure:{VERSION} ."));

    let dir = host.dir().join("compose");
    fs::create_dir(&dir).unwrap();
    fs::copy(repository("examples/compose/compose.yaml"), dir.join("compose.yaml")).unwrap();
    fs::copy(repository("examples/process.toml"), host.dir().join("process.toml")).unwrap();
    // Debian installs Compose as a program of its own.
    let attempt = |line: &str| Outcome::of(&mut shell(host, &dir, &line.replace("docker compose", "docker-compose")));
    let follow_docs = |command| attempt(documented("install.md", command));
    let holder = |asked: &str| {
        let status = attempt(&format!("docker exec $(docker ps -qf name=compose.{asked}) tenure status ticker --json"));
        let policy: Policy = serde_json::from_str(&status.stdout_if_ok()?).unwrap();
        policy.lease.holders.into_iter().find(|holder| holder.ready)?.holder_node_id
    };

    follow_docs("openssl rand -hex 32 > secret && chmod 644 secret").succeeds();
    follow_docs("docker compose up -d").succeeds();
    follow_docs("docker compose run --rm form").succeeds();
    wait_until("the policy is applied", || {
        follow_docs("docker compose exec -T a tenure apply - < ../process.toml").code == Some(0)
    });
    let first = wait_for("a copy runs", || holder("b"));
    assert_eq!(first, "a");

    follow_docs("docker compose kill a").succeeds();

    wait_until("another node has taken over", || holder("b").is_some_and(|node| node != first));
    wait_until("its copy prints", || {
        follow_docs("docker compose exec -T b tenure logs ticker").stdout.contains("holds token")
    });
}
