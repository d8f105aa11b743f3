//! Histories of concurrent clients under faults, judged by the `porcupine-rs` checker.
//!
//! No lease is short enough to run out, so the model needs no clock. A client that hears nothing soon sends the same
//! request to another node, which leaves duplicates to arrive late.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tenure_client::types::{AcquireRequest, PublishRequest, ReleaseRequest};
use tenure_client::{Client, Error, Read};
use tenure_integration::bed::{Bed, Signal, now, wait_until};
use tenure_lease::{Span, Timing, Token};

const POLICY: &str = "default";
const CLIENTS: u32 = 6;
/// Key `k1` may have one holder, and `k2` two. 0 stands for the bus.
type Limit = usize;

#[derive(Clone, Debug)]
enum Step {
    Acquire(Option<Token>),
    Renew(Token, bool),
    Release(Token),
    Holders(Vec<Token>),
    Publish(u64),
    LastMessage(u64),
}

#[derive(Clone, Debug)]
struct Rules;

impl Model for Rules {
    /// The holders, and the last token or message id.
    type State = (Vec<Token>, u64);
    type Op = (Limit, Step);
    type Metadata = ();

    fn partition_operations(history: &[Operation<Self>]) -> Vec<Vec<Operation<Self>>> {
        (0..=2).map(|limit| history.iter().filter(|it| it.op.0 == limit).cloned().collect()).collect()
    }

    fn init() -> Self::State {
        Default::default()
    }

    fn step(state: &Self::State, (limit, step): &Self::Op) -> (bool, Self::State) {
        let (holders, last) = state;
        match step {
            Step::Acquire(Some(token)) => {
                (holders.len() < *limit && token.0 > *last, ([&holders[..], &[*token]].concat(), token.0))
            }
            Step::Acquire(None) => (holders.len() == *limit, state.clone()),
            Step::Renew(token, is_accepted) => (holders.contains(token) == *is_accepted, state.clone()),
            Step::Release(token) => (true, (holders.iter().copied().filter(|it| it != token).collect(), *last)),
            Step::Holders(seen) => (seen == holders, state.clone()),
            Step::Publish(id) => (*id == last + 1, (Vec::new(), *id)),
            Step::LastMessage(id) => (id == last, state.clone()),
        }
    }
}

#[derive(Default)]
struct Progress {
    steps: AtomicUsize,
    is_over: AtomicBool,
}

/// `None` if the cluster said no, with this problem.
async fn ask<T>(
    nodes: &[Client],
    first: usize,
    no: &str,
    call: impl AsyncFn(&Client) -> Result<T, Error>,
) -> Option<T> {
    for node in nodes.iter().cycle().skip(first).take(600) {
        match tokio::time::timeout(Duration::from_millis(300), call(node)).await {
            Ok(Ok(answer)) => return Some(answer),
            Ok(Err(error)) if error.is(no) => return None,
            Ok(Err(error)) => assert!(error.may_pass(), "{error}"),
            Err(_) => continue,
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("no node answers")
}

async fn client(number: u32, nodes: &[Client], progress: &Progress) -> Vec<Operation<Rules>> {
    let mut random = StdRng::seed_from_u64(number.into());
    let (mut history, mut tokens) = (Vec::new(), [(Token(0), false); 3]);
    let time = || now().uptime().as_nanos() as i64;
    while !progress.is_over.load(Ordering::Relaxed) && history.len() < 20_000 {
        let (limit, first) = (random.random_range(0..=2), random.random_range(0..nodes.len()));
        let (key, id, call_time) = (format!("k{limit}"), Some(format!("{number}-{}", history.len())), time());
        let (token, holds) = tokens[limit];
        let step = match (limit, random.random_range(0..4)) {
            (0, 0 | 1) => {
                let message = PublishRequest { id, ..PublishRequest::default() };
                Step::Publish(ask(nodes, first, "", async |it| it.publish(POLICY, &message).await).await.unwrap().id)
            }
            (0, _) => {
                let bus = ask(nodes, first, "", async |it| it.bus(POLICY, Read::Linearizable).await).await;
                Step::LastMessage(bus.unwrap().last_id)
            }
            (_, 0) => {
                let lease = ask(nodes, first, "", async |it| it.lease(POLICY, &key, Read::Linearizable).await).await;
                Step::Holders(lease.unwrap().holders.iter().map(|holder| holder.token).collect())
            }
            (_, 1) => {
                let grant = ask(nodes, first, "not_holder", async |it| it.renew(POLICY, &key, token).await).await;
                Step::Renew(token, grant.is_some())
            }
            _ if holds => {
                let request = ReleaseRequest { token: Some(token), id: None };
                ask(nodes, first, "", async |it| it.release(POLICY, &key, &request).await).await.unwrap();
                tokens[limit].1 = false;
                Step::Release(token)
            }
            _ => {
                let (ttl, most) = (Some(Span(Timing::MAX_TTL)), Some(limit as u32));
                let request = AcquireRequest { id, ttl, limit: most, ..AcquireRequest::default() };
                let grant = ask(nodes, first, "held", async |it| it.acquire(POLICY, &key, &request).await).await;
                tokens[limit] = grant.as_ref().map_or(tokens[limit], |grant| (grant.token, true));
                Step::Acquire(grant.map(|grant| grant.token))
            }
        };
        let (client_id, op) = (Some(number), (limit, step));
        history.push(Operation { client_id, call_time, return_time: time(), op, metadata: None });
        progress.steps.fetch_add(1, Ordering::Relaxed);
        tokio::time::sleep(Duration::from_millis(random.random_range(0..10))).await;
    }
    history
}

#[test]
fn leases_and_the_bus_are_linearizable_under_faults() {
    let bed = Bed::lease_cluster(&["a", "b", "c", "app"], "2s");
    let [a, b, c, app] = bed.hosts();
    let (token, progress) = (app.lease_token(), Arc::new(Progress::default()));
    let (nodes, shared) = ([a, b, c, app].map(|host| host.remote_client(&token)), progress.clone());
    let clients = app.spawn_client(async move || {
        futures::future::join_all((0..CLIENTS).map(|number| client(number, &nodes, &shared))).await.concat()
    });
    let goes_on = || {
        let before = progress.steps.load(Ordering::Relaxed);
        wait_until("the clients get on", || {
            clients.is_finished() || progress.steps.load(Ordering::Relaxed) > before + 150
        });
    };
    let leader = || bed.lease_leader(app);
    goes_on();

    // The clients still reach this leader, so it has every chance to answer from what it knew.
    let deposed = leader();
    [a, b, c].into_iter().filter(|it| it.name() != deposed.name()).for_each(|other| bed.cut(deposed, other));
    goes_on();
    bed.heal();
    let paused = leader();
    paused.freeze();
    goes_on();
    paused.thaw();
    goes_on();
    let dead = leader();
    dead.power_off();
    goes_on();
    dead.boot();
    goes_on();
    [a, b, c].into_iter().for_each(|host| _ = host.end_agent_with(Signal::KILL));
    [a, b, c].into_iter().for_each(|host| host.launch_agent_again());
    goes_on();
    progress.is_over.store(true, Ordering::Relaxed);

    let mut history = clients.join().unwrap();
    app.tenure(&["raft", "verify", POLICY]).succeeds();
    let check = |history: &[_]| check_operations_timeout::<Rules>(history, Duration::from_secs(90));
    assert_eq!(check(&history), CheckResult::Ok);
    let grants = history.iter().filter(|it| matches!(it.op.1, Step::Acquire(Some(_)))).count();
    assert!(grants >= 20, "{grants} grants in {} steps show little", history.len());

    // The checker can fail: here the first release of `k1` never happened.
    let releases = (0..history.len()).filter(|&it| matches!(history[it].op, (1, Step::Release(_))));
    history.remove(releases.min_by_key(|&it| history[it].call_time).unwrap());
    assert_eq!(check(&history), CheckResult::Illegal);
}
