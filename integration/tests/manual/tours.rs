//! Ways through the manual. Each names the sections whose blocks it runs, and fails if it leaves one out.

use std::fs;

use tenure_client::types::{PlacementState, Policy};
use tenure_integration::bed::{Host, Signal, balancer, wait_until};

use crate::hosts::User::{self, Nobody, Root};
use crate::hosts::{self, await_nodes};
use crate::nginx;
use crate::reader::Reader;

pub const ALL: [&[&str]; 6] = [STORY, APPLICATIONS, TRAFFIC, RELAYS, ADOPTION, WITHOUT_ROOT];

#[track_caller]
pub fn await_printed(host: &Host, user: User, command: &str, words: &str) {
    wait_until(&format!("`{command}` prints {words:?}"), || user.types(host, command).stdout.contains(words));
}

#[track_caller]
fn await_settled(host: &Host, user: User, policy: &str) {
    wait_until("a copy is ready, and the other candidates stand by", || {
        let status = user.types(host, &format!("tenure status {policy} --json")).stdout_if_ok();
        status.map(|json| serde_json::from_str::<Policy>(&json).unwrap()).is_some_and(|it| {
            let states = [PlacementState::Running, PlacementState::Standby];
            it.lease.holders[0].ready && it.placements.iter().all(|placement| states.contains(&placement.state))
        })
    });
}

fn logged(host: &Host, name: &str) -> String {
    fs::read_to_string(host.dir().join(format!("{name}.log"))).unwrap()
}

const STORY: &[&str] = &[
    "README.md: On three hosts",
    "policy-file.md: The policy file",
    "api.md: REST API",
    "monitoring.md: The web page",
    "recovery.md: Backup",
    "recovery.md: Recover",
    "recovery.md: Restore",
];

#[test]
fn nginx_outlasts_a_host_as_the_readme_says_and_the_cluster_outlasts_all_of_them() {
    let bed = hosts::bed(&["a", "b", "c"]);
    let [a, b, c] = bed.hosts();
    bed.all_hosts().iter().for_each(nginx::start_docker);
    let mut reader = Reader::new(&bed, Root, STORY);

    reader.open("README.md: On three hosts", a).through_joining(a, c);
    await_nodes(a, Root, 3);
    Root.saves(a, "web.toml", &reader.file("README.md: On three hosts"));
    reader.through("tenure apply");
    await_settled(c, Root, "web");
    await_printed(c, Root, "tenure route status", "a (");
    assert!(reader.through("tenure status").contains("held by a"));
    assert_eq!(reader.through("curl"), "nginx on a");
    wait_until("c could recover the cluster", || c.logged().contains("now has the CA's key"));
    a.power_off();
    assert_eq!(reader.through("curl"), "nginx on b");
    assert!(reader.through("tenure explain").contains("moves from a to b"));
    reader.through("tenure handoff");
    assert_eq!(Root.types(b, "curl http://b.example:8080/").succeeds(), "nginx on c");
    assert!(reader.rest().starts_with("https://"));

    Root.saves(c, "indexer.toml", &reader.file("policy-file.md: The policy file"));
    Root.types(c, "tenure apply indexer.toml").succeeds();
    assert!(reader.open("api.md: REST API", c).rest().contains(r#""holders""#));
    assert!(reader.open("monitoring.md: The web page", c).rest().contains("#token="));
    reader.open("recovery.md: Backup", c).rest();
    let backup = Root.types(c, "cat /var/backups/tenure.json").succeeds();

    b.power_off();
    await_printed(c, Root, "tenure recover --lost a,b", "would be out");
    assert!(reader.open("recovery.md: Recover", c).rest().contains("are out of the cluster"));

    c.power_off();
    a.power_on();
    hosts::furnish(a);
    Root.saves(a, "/var/backups/tenure.json", &backup);
    a.dockerd().start(tenure_integration::bed::LiveRestore::Off);
    assert!(reader.open("recovery.md: Restore", a).rest().contains("Restored 2 policies"));
    await_printed(a, Root, "tenure status", "web");
    reader.finish();
}

const APPLICATIONS: &[&str] = &[
    "install.md: Three hosts in five minutes",
    "README.md: For cron jobs and applications",
    "leases.md: `tenure run`",
    "leases.md: Policies",
    "leases.md: The bus",
    "security.md: The API over TCP",
    "controller.md: The controller",
    "controller.md: Ordered upgrades",
];

#[test]
fn leases_the_api_and_the_controller_work_as_their_pages_say() {
    let bed = hosts::bed(&["a", "b", "c", "ops"]);
    let [a, b, c, ops] = bed.hosts();
    let mut reader = Reader::new(&bed, Root, APPLICATIONS);
    reader.open("install.md: Three hosts in five minutes", a).through("/etc/default/tenure");
    let settings = Root.types(a, "cat /etc/default/tenure").succeeds();
    [b, c].iter().for_each(|host| Root.saves(host, "/etc/default/tenure", &settings));
    reader.through_joining(a, c);
    await_nodes(a, Root, 3);

    for (host, job) in [a, b].into_iter().flat_map(|host| [(host, "sweep"), (host, "report")]) {
        Root.saves(host, &format!("{job}.sh"), &format!("#!/bin/sh\necho {job} in \"$TENURE_WINDOW\"\n"));
    }
    let first = reader.open("README.md: For cron jobs and applications", a).rest();
    let second = reader.open("leases.md: `tenure run`", b).rest();
    let report = first.strip_prefix("sweep in \n").unwrap();
    // The hour may turn between the two.
    assert!(report.starts_with("report in 2") && !second.contains(report), "{first}{second}");
    assert_eq!(second.matches("sweep").count(), 2);

    Root.saves(a, "billing.toml", &reader.file("leases.md: Policies"));
    Root.types(a, "tenure apply billing.toml").succeeds();
    reader.open("leases.md: The bus", b).rest();
    wait_until("the message is read", || logged(b, "bus").contains("reindex 42"));
    await_printed(a, Root, "tenure status", "billing");
    let remote = reader.open("security.md: The API over TCP", b);
    assert!(remote.through("--server").contains("billing") && remote.rest().contains(r#""name":"billing""#));

    // The package's part in an upgrade is to restart the agent.
    let hosts_dir = a.dir().parent().unwrap().display();
    let ssh =
        format!("#!/bin/sh\nhost=${{1#root@}}\nkill \"$(cat \"{hosts_dir}/${{host%.example}}/root/agent.pid\")\"\n");
    Root.saves(a, "/run/bin/ssh", &ssh);
    Root.saves(a, "upgrade.sh", &reader.file("controller.md: Ordered upgrades"));
    reader.open("controller.md: The controller", a).through("tenure controller");
    await_printed(a, Root, "tenure lease list --policy tenure-controller", "active");
    reader.rest();
    await_printed(ops, Root, "cat archive/events-*.jsonl", "billing");
    assert!(reader.open("controller.md: Ordered upgrades", a).rest().contains("done"));
    assert_eq!([a, b, c].map(|host| host.logged().matches("the agent has started").count()), [2, 2, 3]);
    reader.finish();
}

const TRAFFIC: &[&str] =
    &["cli.md: Making a cluster", "traffic.md: The ingress", "traffic.md: Existing balancers", "runbook.md: Runbook"];

#[test]
fn traffic_reaches_nginx_through_the_ingress_and_through_both_balancers() {
    let bed = hosts::bed(&["a", "b", "edge"]);
    let [a, b, edge] = bed.hosts();
    [a, b].into_iter().for_each(nginx::start_docker);
    let mut reader = Reader::new(&bed, Root, TRAFFIC);
    reader.open("cli.md: Making a cluster", a).rest();
    Root.types(edge, &format!("tenure join --name edge --advertise edge.example {}", a.join_token())).succeeds();
    edge.start_agent(&["--runtime=none"]);
    await_nodes(a, Root, 3);

    let service = format!("image = '{}'\ncommand = ['/bin/serve', '8080']\nnetwork = 'host'", nginx::IMAGE);
    let route = reader.file("traffic.md: The ingress");
    a.apply_text(&format!("name = 'web'\ncandidates = ['a']\n[container]\n{service}\n{route}")).succeeds();
    await_printed(b, Root, "curl http://edge.example/", "nginx on a");
    // It would rightly call a loaded machine's disk or network a problem.
    await_printed(b, Root, "tenure doctor", "Problems: 0");
    assert!(reader.open("runbook.md: Runbook", b).taking("POLICY", "web").rest().contains("held by a"));

    a.signal_program(&["tenure", "agent"], Signal::TERM);
    wait_until("the agent has let go", || Root.types(a, "flock -n /var/lib/tenure true").code == Some(0));
    reader.open("traffic.md: Existing balancers", a).rest();
    let haproxy = Root.types(a, "cat /etc/haproxy/haproxy.cfg").succeeds();
    let _haproxy = b.start_haproxy(&haproxy, 80);
    let words = a.nginx_command("include /etc/nginx/conf.d/*.conf;");
    let _nginx = a.launch("nginx", a.daemon(balancer("nginx")).args(&words[1..]));
    await_printed(edge, Root, "curl http://a.example/", "nginx on a");
    await_printed(edge, Root, "curl http://b.example/", "nginx on a");
    reader.finish();
}

const RELAYS: &[&str] = &["traffic.md: Relays"];

#[test]
fn a_node_with_no_address_joins_through_a_relay() {
    let bed = hosts::bed(&["r1", "a"]);
    let [r1, a] = bed.hosts();
    a.dockerd().start(tenure_integration::bed::LiveRestore::Off);
    let mut reader = Reader::new(&bed, Root, RELAYS);
    reader.open("traffic.md: Relays", r1).rest();
    await_nodes(r1, Root, 2);
    await_printed(r1, Root, "tenure node list", "through relays");
    reader.finish();
}

const ADOPTION: &[&str] = &["modes.md: Adopting, leaving and modes"];

#[test]
fn a_running_nginx_is_adopted_let_go_and_taken_back() {
    let bed = hosts::bed(&["a"]);
    let [a] = bed.hosts();
    nginx::start_docker(a);
    Root.types(a, "tenure init --name a --advertise a.example; systemctl enable --now tenure").succeeds();
    Root.types(a, &format!("docker run --detach --name web --network host {}", nginx::IMAGE)).succeeds();
    let process = || Root.types(a, "docker inspect --format '{{.State.Pid}}' web").succeeds();
    let before = process();

    let mut reader = Reader::new(&bed, Root, ADOPTION);
    reader.open("modes.md: Adopting, leaving and modes", a).through("tenure adopt");
    // Or `enable` would wait until the agent is two minutes old.
    Root.types(a, r#"sed -i -e '/^settle/d' -e '1i settle = "1s"' web.toml"#).succeeds();
    reader.through("tenure apply");
    await_printed(a, Root, "tenure status web", "lease mode,");
    assert!(reader.through("tenure disable").contains("retained by a"));
    assert!(reader.rest().contains("held by a"));
    assert_eq!(process(), before);
    await_printed(a, Root, "curl http://localhost/", "nginx on");
    reader.finish();
}

const WITHOUT_ROOT: &[&str] = &["install.md: Without root"];

#[test]
fn without_root_a_command_runs_under_a_lease_and_a_process_fails_over() {
    let bed = hosts::bed(&["a", "b", "c"]);
    let [a, b, c] = bed.hosts();
    let mut reader = Reader::new(&bed, Nobody, WITHOUT_ROOT);
    assert!(reader.open("install.md: Without root", a).rest().ends_with("\nhello\n"));
    let _agents = [b, c].map(|host| {
        let (name, token) = (host.name(), Nobody.types(a, "tenure token create").succeeds());
        Nobody.types(host, &format!("tenure join --name {name} --advertise {name}.example {token}")).succeeds();
        host.launch("agent", &mut Nobody.shell(host, "exec tenure agent --runtime process"))
    });
    await_nodes(a, Nobody, 3);
    assert!(a.logged().contains("no writable cgroup"));
    let ran = Nobody.types(b, "tenure run job -- sh -c 'id -u; exit 3'");
    assert_eq!((ran.stdout.as_str(), ran.code), ("65534\n", Some(3)), "{ran:?}");

    [a, b].into_iter().for_each(nginx::install);
    let policy = "name = 'web'\ncandidates = ['a', 'b']\nlease_ttl = '3s'\n\
                  [process]\ncommand = ['/run/bin/serve', '8080']\ndir = '/dev/shm'";
    Nobody.saves(a, "web.toml", policy);
    Nobody.types(a, "tenure apply web.toml").succeeds();
    await_settled(c, Nobody, "web");
    await_printed(c, Nobody, "curl http://a.example:8080/", "nginx on a");

    // That leaves the watchdog alone to stop it.
    a.signal_program(&["tenure", "agent"], Signal::KILL);
    await_printed(c, Nobody, "curl http://b.example:8080/", "nginx on b");
    Nobody.types(c, "curl http://a.example:8080/").fails_saying(&["connect"]);
    reader.finish();
}
