//! Each limit is refused quickly and clearly, by an agent that has little memory to spare.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tenure_integration::bed::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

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
    assert_eq!(
        curl.call(&token, "GET", "/v1/policies", ""),
        (200, r#"{"policies":[],"unavailable":[],"next":null}"#.into())
    );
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

#[tokio::test]
async fn callers_that_dawdle_are_limited_in_number_and_in_time() {
    let bed = cluster(&["a"]);
    let [a] = bed.hosts();
    let (tls, token) = (wire::tls(&identity(a)), api_token(a, &["--role=admin"]));
    a.cap_agent_growth(SPARE_MEMORY);
    let mut silent = wire::connect(&tls, Protocol::Http, a, a).await;

    let request =
        format!("PUT /v1/policies/p HTTP/1.1\r\nAuthorization: Bearer {token}\r\nContent-Length: 9\r\n\r\n{{");
    let mut callers = Vec::new();
    for _ in 0..257 {
        let mut caller = wire::connect(&tls, Protocol::Http, a, a).await.into_inner();
        caller.write_all(request.as_bytes()).await.unwrap();
        caller.flush().await.unwrap();
        callers.push(caller);
    }
    a.tenure(&["status"]).succeeds();
    let mut answers = Vec::new();
    for mut caller in callers {
        let mut line = [0; 12];
        tokio::time::timeout(3 * wire::PATIENCE, caller.read_exact(&mut line)).await.unwrap().unwrap();
        answers.push(line);
    }
    let count = |line| answers.iter().filter(|answer| *answer == line).count();
    assert_eq!((count(b"HTTP/1.1 408"), count(b"HTTP/1.1 503")), (256, 1));
    assert!(wire::is_closed_within(&mut silent, QUICKLY).await);
    assert_eq!(Curl::new(a, a).call(&token, "GET", "/v1/nodes", "").0, 200);
}
