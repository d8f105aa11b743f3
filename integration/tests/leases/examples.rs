//! The examples, run as they are written.

use std::fs;
use std::path::Path;

use tenure_integration::bed::{Bed, Host, Outcome, built_program, wait_until};

fn example(name: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/leases").join(name)
}

#[test]
fn curl_holds_a_lease_and_pythons_store_refuses_a_stale_token() {
    let bed = Bed::process_cluster(&["a"], &[]);
    let [a] = bed.hosts();
    let said = Outcome::of(&mut a.command(example("curl.sh"))).succeeds();
    assert_eq!(said.lines().last(), Some("part 3, with token 1, has 7200 ms"));

    let authority = a.dir().join("ca.pem");
    fs::write(&authority, a.tenure(&["ca", "show"]).succeeds()).unwrap();
    let mut python = a.command(example("fenced_store.py"));
    python.env("TENURE_SERVER", a.api_address()).env("TENURE_API_TOKEN", a.lease_token().expose());
    assert_eq!(
        Outcome::of(python.env("TENURE_CA_FILE", authority)).succeeds(),
        "stored: the slow worker's first line\nstored: the quick worker's line\nrefused: the slow worker's late line\n"
    );
    assert_eq!(a.tenure(&["lease", "list"]).succeeds(), "Nobody holds or waits.\n");
}

#[test]
fn the_rust_client_keeps_its_lease_through_another_node_when_its_own_dies() {
    let bed = Bed::lease_cluster(&["a", "b", "c"], "5s");
    let leader = bed.lease_leader(bed.host("a"));
    let mut nodes = bed.hosts::<3>().each_ref();
    nodes.sort_by_key(|host| host.name() != leader.name());
    let app = nodes[2];
    let mut command = app.daemon(built_program("examples/sweep"));
    command.args(nodes.map(Host::api_address)).env("TENURE_API_TOKEN", leader.lease_token().expose());
    let mut sweep = app.launch("sweep", &mut command);
    let said = || fs::read_to_string(app.dir().join("sweep.log")).unwrap();
    wait_until("the sweep has begun", || said().contains("part 1 "));

    leader.power_off();

    assert!(sweep.wait_patiently().unwrap().success() && said().contains("part 20 with token 1\n"), "{}", said());
    assert!(app.tenure(&["bus", "read"]).succeeds().ends_with("sweeper: the sweep is done\n"));
}
