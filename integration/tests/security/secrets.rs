//! Values of `env`, tokens and keys are planted, and then looked for wherever they must not be.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tenure_integration::bed::{Bed, Outcome, POLICY, Running, Signal, built_program, wait_until};

use crate::common::{Curl, PROCESSES, api_token, await_linked, identity, log};

const SECRET: &str = "planted-9f3c1a7e";
const NUMERIC_SECRET: &str = "7305519928461";

#[test]
fn no_secret_shows_in_any_output_even_at_the_finest_log_level() {
    let bed = Bed::new(&["a", "b"]);
    let [a, b] = bed.hosts();
    let start = |host: &tenure_integration::bed::Host| {
        let log = fs::File::create(host.dir().join("agent.log")).unwrap();
        let mut agent = host.command(built_program("tenure"));
        let agent = Running::spawn(agent.args(["agent", PROCESSES]).env("TENURE_LOG", "trace").stderr(log));
        wait_until("the agent answers", || host.tenure(&["status"]).code == Some(0));
        agent
    };
    a.init().succeeds();
    let _first = start(a);
    let join_token = a.join_token();
    b.join(&join_token).succeeds();
    let _second = start(b);
    await_linked(&[a, b]);
    let (token, curl) = (api_token(a, &["--role=admin"]), Curl::new(b, a));

    let policy = bed.process_policy().candidates(&["a", "b"]).env("PASSWORD", SECRET);
    let mut shown = vec![b.apply(&policy)];
    bed.await_run(0);
    shown.push(a.apply(&policy.clone().env("OTHER", SECRET)));
    bed.await_run(1);
    let text = policy.text();
    for mistake in [
        text.replace(&format!("\"{SECRET}\""), SECRET),
        text.replace(&format!("\"{SECRET}\""), &format!("[\"{SECRET}\"]")),
        text.replace(SECRET, &format!("{SECRET}\\u0000")),
        text.replace("[process.env]\nPASSWORD = \"", "env = \"PASSWORD="),
    ] {
        let refused = a.apply_text(&mistake);
        assert_eq!(refused.code, Some(1), "{mistake}");
        shown.push(refused.stderr);
    }
    for env in [format!("{{\"A\":{NUMERIC_SECRET}}}"), format!("[\"A={SECRET}\"]")] {
        let body = format!(r#"{{"name":"p","candidates":["a"],"process":{{"command":["true"],"env":{env}}}}}"#);
        let (status, problem) = curl.call(&token, "PUT", "/v1/policies/p", &body);
        assert_eq!(status, 422);
        shown.push(problem);
    }
    for command in [
        &["status"][..],
        &["status", POLICY],
        &["events", POLICY],
        &["raft", "log", POLICY],
        &["token", "list"],
        &["ca", "show"],
    ] {
        shown.extend([command, &[command, &["--json"]].concat()].map(|arguments| b.tenure(arguments).succeeds()));
    }
    shown.push(curl.call(&token, "GET", "/v1/policies", "").1);
    assert!(shown.last().unwrap().contains("PASSWORD"));
    let processes = fs::read_dir("/proc").unwrap().flatten();
    shown.extend(processes.filter_map(|process| fs::read_to_string(process.path().join("cmdline")).ok()));
    for host in [a, b] {
        assert!(log(host).contains("DEBUG"));
        shown.extend([log(host), Outcome::of(host.command("cat").arg("/run/tenure/watchdog.log")).succeeds()]);
    }

    let keys = [identity(a)["key"].clone(), identity(a)["signingKeys"]["0"].clone()];
    let keys = keys.each_ref().map(|pem| pem.as_str().unwrap().lines().nth(2).unwrap());
    let as_bytes = format!("{:?}", SECRET.as_bytes());
    for secret in
        [SECRET, as_bytes.trim_matches(['[', ']']), NUMERIC_SECRET, &token[..50], &join_token[..40], keys[0], keys[1]]
    {
        let leaks: Vec<_> = shown.iter().flat_map(|text| text.lines()).filter(|line| line.contains(secret)).collect();
        assert!(leaks.is_empty(), "{secret} shows in {leaks:#?}");
    }
    let stored = Command::new("grep").args(["-rqF", "--", &token[..50]]).arg(a.data_dir()).status().unwrap();
    assert_eq!(stored.code(), Some(1), "only the token's hash is stored");
}

#[test]
fn keys_and_sockets_are_private_even_in_an_open_directory() {
    let bed = Bed::new(&["a"]);
    let [a] = bed.hosts();
    fs::create_dir(a.data_dir()).unwrap();
    fs::set_permissions(a.data_dir(), fs::Permissions::from_mode(0o755)).unwrap();
    bed.form_cluster(&[PROCESSES]);
    // This writes the keys anew.
    a.tenure(&["ca", "rotate"]).succeeds();

    let mut find = a.command("find");
    find.arg(a.data_dir()).arg(a.data_dir().join("node/identity.json")).arg("/run/tenure");
    let modes = Outcome::of(find.args(["-maxdepth", "1", "-printf", "%m %f\n"])).succeeds();
    for private in ["700 node", "600 agent.sock", "600 identity.json", "700 records"] {
        assert!(modes.lines().any(|line| line == private), "{private} is not in {modes}");
    }
    assert!(a.end_agent_with(Signal::TERM).success());
}
