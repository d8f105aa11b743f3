//! Each limit is refused quickly and clearly, by an agent that has little memory to spare.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tenure_integration::bed::Signal;
use tokio::io::AsyncWriteExt;

use crate::common::{Curl, api_token, await_linked, cluster, identity};
use crate::wire::{self, Protocol};

const SPARE_MEMORY: u64 = 48 << 20;
const QUICKLY: Duration = Duration::from_secs(10);
const LARGEST_REQUEST: usize = 256 * 1024;

#[test]
fn requests_over_a_limit_are_refused_and_those_at_it_are_not() {
    let bed = cluster(&["a"]);
    let [a] = bed.hosts();
    let (curl, token) = (Curl::new(a, a), api_token(a, &["--role=admin"]));
    a.cap_agent_growth(SPARE_MEMORY);
    let expect = |name: &str, body: &str, status: u16, words: &str| {
        let began = Instant::now();
        let answer = curl.call(&token, "PUT", &format!("/v1/policies/{name}?dryRun=true"), body);
        assert!(answer.0 == status && answer.1.contains(words), "expected {status} and {words:?}: {answer:?}");
        assert!(began.elapsed() < QUICKLY);
    };
    let policy = |name: &str, candidates: Value, padding: usize| {
        let process = json!({ "command": ["true"], "env": { "PAD": "x".repeat(padding) } });
        json!({ "name": name, "candidates": candidates, "process": process }).to_string()
    };

    let room = LARGEST_REQUEST - policy("p", json!(["a"]), 0).len();
    expect("p", &policy("p", json!(["a"]), room), 200, "created");
    expect("p", &policy("p", json!(["a"]), room + 1), 413, "256 KiB");
    expect("p", &" ".repeat(2 * SPARE_MEMORY as usize), 413, "256 KiB");
    expect("p", &"[".repeat(LARGEST_REQUEST), 400, "not JSON");

    let [longest, too_long] = [63, 64].map(|length| "n".repeat(length));
    expect(&longest, &policy(&longest, json!(["a"]), 0), 200, "created");
    expect(&too_long, &policy(&too_long, json!(["a"]), 0), 422, "63 characters");
    a.tenure(&["token", "create", "--role=read", "--name", &too_long]).fails_saying(&["63 characters"]);
    a.tenure(&["join", "--name", &too_long, "--advertise=a.test", &a.join_token()]).fails_saying(&["63 characters"]);

    let candidates = |count| (0..count).map(|number| format!("n{number}")).collect::<Value>();
    expect("p", &policy("p", candidates(64), 0), 422, "unknown node");
    expect("p", &policy("p", candidates(65), 0), 422, "64 candidates");
    expect("p", &policy("p", candidates(25_000), 0), 422, "64 candidates");
    assert_eq!(curl.call(&"t".repeat(20_000), "GET", "/v1/nodes", "").0, 431);
    assert_eq!(curl.call(&token, "GET", "/v1/policies", ""), (200, r#"{"policies":[],"unavailable":[]}"#.into()));
}

#[tokio::test]
async fn an_oversized_frame_ends_its_connection_and_nothing_else() {
    let bed = cluster(&["a", "b"]);
    let [a, b] = bed.hosts();
    b.end_agent_with(Signal::TERM);
    a.cap_agent_growth(SPARE_MEMORY);
    let tls = wire::tls(&identity(b));

    // Before a node is accepted, even the size that a link allows would be more than the agent has to spare.
    for (protocol, length) in [
        (Some(Protocol::AnonymousPetition), 60_u32 << 20),
        (Some(Protocol::Peer), 60 << 20),
        (None, (64 << 20) + 1),
        (None, u32::MAX),
    ] {
        let mut connection = match protocol {
            Some(protocol) => wire::connect(&tls, protocol, b, a).await,
            None => wire::link(&tls, b, a).await,
        };
        connection.get_mut().write_all(&length.to_be_bytes()).await.unwrap();
        connection.get_mut().flush().await.unwrap();
        assert!(wire::is_closed_within(&mut connection, QUICKLY).await, "{length}");
    }
    b.start_agent_again();
    await_linked(&[a, b]);
}
