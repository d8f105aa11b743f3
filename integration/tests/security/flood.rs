//! More callers than the API has room for.

use std::cell::{Cell, OnceCell};
use std::time::{Duration, Instant};

use tenure_integration::bed::POLICY;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::Semaphore;

use crate::common::{api_token, cluster, identity};
use crate::wire::{self, Protocol};

const CALLERS: usize = 400;
const TTL: Duration = Duration::from_secs(2);

#[tokio::test]
async fn a_flooded_api_answers_503_and_no_lease_is_lost() {
    let bed = cluster(&["a", "b", "c"]);
    let [a, b, _] = bed.hosts();
    let run = bed.deploy(&bed.process_policy().ttl(TTL));
    bed.await_holder_leading(a);
    let (tls, token) = (wire::tls(&identity(b)), api_token(a, &["--role=read"]));
    a.cap_agent_growth(256 << 20);
    let request = format!("GET /v1/policies/{POLICY} HTTP/1.1\r\nAuthorization: Bearer {token}\r\n\r\n");
    let (request, turns, connected, began) = (request.as_bytes(), Semaphore::new(10), Cell::new(0), OnceCell::new());
    let floods = (0..CALLERS).map(|_| async {
        let turn = turns.acquire().await;
        let mut caller = BufReader::new(wire::connect(&tls, Protocol::Http, b, a).await.into_inner());
        drop(turn);
        connected.set(connected.get() + 1);
        let (mut answered, mut refused) = (0, 0);
        while connected.get() < CALLERS || began.get_or_init(Instant::now).elapsed() < 3 * TTL {
            // Until all are there, it only keeps its connection from idling.
            if connected.get() < CALLERS {
                tokio::time::sleep(TTL).await;
            }
            let mut head = String::new();
            caller.write_all(request).await.unwrap();
            while !head.ends_with("\r\n\r\n") {
                assert!(caller.read_line(&mut head).await.unwrap() > 0, "the agent hung up after {head:?}");
            }
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap();
            caller.read_exact(&mut vec![0; length]).await.unwrap();
            match &head[9..12] {
                "200" => answered += 1,
                "503" if head.contains("retry-after: 1\r\n") => refused += 1,
                _ => panic!("the answer was {head}"),
            }
        }
        (answered, refused)
    });
    let counts = futures::future::join_all(floods).await;

    let (answered, refused) = counts.iter().fold((0, 0), |sum, count| (sum.0 + count.0, sum.1 + count.1));
    assert!(answered > 0 && refused > 0, "{answered} were answered, and {refused} refused");
    bed.assert_runs_on_for(&run, TTL);
    assert_eq!((bed.verdict().runs().len(), a.status().lease.holders[0].token), (1, run.token));
}
