//! Over TCP the API needs TLS and a token, and the token's role is all that it gets.

use std::io::{Read, Write};
use std::net::TcpStream;

use tenure_integration::bed::{Bed, Host, Outcome, POLICY, Signal, wait_until};

use crate::common::{Curl, PROCESSES, address, api_token, await_linked, cluster};
use crate::wire;

fn remotely(client: &Host, server: &Host, token: &str, arguments: &[&str]) -> Outcome {
    client.tenure(&[arguments, &["--server", &address(server), "--token", token]].concat())
}

#[test]
fn each_role_gets_what_it_may_and_no_more() {
    let bed = cluster(&["a", "b"]);
    let [a, b] = bed.hosts();
    let [read, lease, admin] = ["read", "lease", "admin"].map(|role| api_token(b, &["--role", role, "--name", role]));
    let file = a.dir().join("remote.toml");
    std::fs::write(&file, bed.process_policy().candidates(&["a"]).text()).unwrap();
    let apply = ["apply", file.to_str().unwrap()];

    remotely(a, b, &read, &apply).fails_saying(&["needs the role admin", "token read has read"]);
    remotely(a, b, &admin, &apply).succeeds();
    assert!(remotely(a, b, &read, &["events", POLICY, "--json"]).succeeds().contains("token admin on b"));

    let curl = Curl::new(a, b);
    let status = |token: &str, method, path| curl.call(token, method, path, "").0;
    for token in [&read, &lease] {
        for path in ["/v1/policies", "/v1/policies/writer", "/v1/policies/writer/raft/log", "/v1/nodes", "/v1/ca"] {
            assert_eq!(status(token, "GET", path), 200, "{path}");
        }
        for (method, path) in [
            ("PUT", "/v1/policies/writer"),
            ("DELETE", "/v1/policies/writer"),
            ("DELETE", "/v1/nodes/a"),
            ("POST", "/v1/nodes/a/drain"),
            ("POST", "/v1/policies/writer/stop"),
            ("GET", "/v1/policies/writer/logs"),
            ("POST", "/v1/join-tokens"),
            ("GET", "/v1/tokens"),
            ("POST", "/v1/tokens"),
            ("DELETE", "/v1/tokens/admin"),
            ("POST", "/v1/ca/rotate"),
        ] {
            assert_eq!(status(token, method, path), 403, "{method} {path}");
        }
    }
    for token in ["", "guess", &a.join_token(), &admin[..admin.len() - 1]] {
        assert_eq!([status(token, "GET", "/v1/nodes"), status(token, "GET", "/nothing")], [401, 401]);
    }

    let (mut plain, mut answer) = (wire::dial(a, b), Vec::new());
    plain.write_all(format!("GET /v1/nodes HTTP/1.1\r\nAuthorization: Bearer {admin}\r\n\r\n").as_bytes()).unwrap();
    _ = plain.read_to_end(&mut answer);
    assert!(!answer.starts_with(b"HTTP"));
}

#[test]
fn a_token_ends_on_every_node_when_it_is_revoked_or_expires() {
    let bed = cluster(&["a", "b"]);
    let [a, b] = bed.hosts();
    let (kept, revoked) = (api_token(b, &["--role=read"]), api_token(b, &["--role=admin", "--name=ci"]));
    let brief = api_token(b, &["--role=read", "--name=brief", "--ttl=2s"]);
    a.tenure(&["token", "create", "--role=read", "--name=ci"]).fails_saying(&["already a token named ci"]);
    a.tenure(&["token", "create", "--role=root"]).fails_saying(&["read", "lease", "admin"]);
    a.tenure(&["token", "create", "--role=read", "--ttl=0s"]).fails_saying(&["cannot last"]);
    a.tenure(&["token", "revoke", "cii"]).fails_saying(&["did you mean \"ci\""]);
    assert!(remotely(a, b, &revoked, &["token", "list"]).succeeds().contains("admin"));

    a.tenure(&["token", "revoke", "ci"]).succeeds();
    for token in [&revoked, &brief] {
        wait_until("the token is refused", || remotely(a, b, token, &["node", "list"]).code != Some(0));
        remotely(a, b, token, &["node", "list"]).fails_saying(&["expired or revoked"]);
    }
    assert!(!a.tenure(&["token", "list"]).succeeds().contains("admin"));
    // The catalog's only voter is gone.
    a.end_agent_with(Signal::KILL);
    remotely(a, b, &kept, &["node", "list"]).succeeds();
}

#[test]
fn a_client_gives_its_token_to_no_other_cluster() {
    let bed = Bed::new(&["a", "b"]);
    let [a, b] = bed.hosts();
    for host in [a, b] {
        host.init().succeeds();
        host.start_agent(&[PROCESSES]);
    }
    let token = api_token(a, &["--role=admin"]);
    remotely(a, b, &token, &["status"]).fails_saying(&["certificate"]);
    remotely(b, a, &a.join_token(), &["status"]).fails_saying(&["not an API token"]);
    remotely(b, a, &token[..100], &["status"]).fails_saying(&["cut short"]);
    b.tenure(&["status", "--server", &address(a)]).fails_saying(&["TENURE_API_TOKEN"]);

    for (ca_of, works) in [(a, true), (b, false)] {
        let file = b.dir().join("ca.pem");
        std::fs::write(&file, ca_of.tenure(&["ca", "show"]).succeeds()).unwrap();
        assert_eq!(remotely(b, a, &token, &["status", "--ca-file", file.to_str().unwrap()]).code == Some(0), works);
    }
}

#[test]
fn idle_strangers_keep_out_neither_a_peer_nor_a_caller_with_a_token() {
    let bed = cluster(&["a", "b"]);
    let [a, b] = bed.hosts();
    let token = api_token(a, &["--role=read"]);
    a.cap_agent_growth(64 << 20);

    // From the caller's own address, and more than the agent has room for.
    let target = address(a);
    let crowd: Vec<_> = b.in_network(|| (0..700).map(|_| TcpStream::connect(&target).unwrap()).collect());
    remotely(b, a, &token, &["node", "list"]).succeeds();
    b.end_agent_with(Signal::KILL);
    b.start_agent_again();
    await_linked(&[a, b]);
    for mut stranger in crowd {
        stranger.set_read_timeout(Some(wire::PATIENCE)).unwrap();
        assert_eq!(stranger.read(&mut [0]).unwrap(), 0, "the agent hangs up on a silent stranger");
    }
}
