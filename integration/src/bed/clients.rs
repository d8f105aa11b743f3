//! Clients of the workload's service, and what that service says it was asked.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tenure_client::types::{RouteList, RouteStatus};
use tenure_lease::{Moment, Token};

use super::wait::{PATIENCE, now, wait_for};
use super::{Bed, Host, PolicyFile};

pub const SERVICE_PORT: u16 = 8080;
pub const INGRESS_PORT: u16 = 80;
const LONGEST_STREAM: Duration = Duration::from_secs(180);

/// One request, on a connection of its own.
#[derive(Clone, Debug)]
pub struct Exchange {
    pub id: u64,
    pub began: Moment,
    pub ended: Moment,
    /// The node that answered, or what went wrong.
    pub answer: Result<String, String>,
}

/// A request, as the copy that got it noted it.
#[derive(Clone, Debug)]
pub struct Served {
    pub id: u64,
    pub node: String,
    pub token: Token,
    pub at: Moment,
}

/// Requests that begin at a steady rate, whatever becomes of the earlier ones.
pub struct Clients {
    stop: Arc<AtomicBool>,
    done: Arc<Mutex<Vec<Exchange>>>,
    thread: Option<JoinHandle<()>>,
}

impl Exchange {
    pub fn took(&self) -> Duration {
        self.ended.since(self.began)
    }

    pub fn is_from(&self, node: &str) -> bool {
        self.answer.as_deref() == Ok(node)
    }
}

impl Clients {
    /// Waits for the first request that began after now, and that `node` answers.
    #[track_caller]
    pub fn await_answer_from(&self, node: &str) -> Exchange {
        let since = now();
        let is_meant = |it: &&Exchange| it.began >= since && it.is_from(node);
        wait_for(&format!("{node} answers a client"), || self.done.lock().iter().find(is_meant).cloned())
    }

    /// Waits for those that are under way.
    pub fn finish(mut self) -> Vec<Exchange> {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.take().expect("it is taken only here").join().expect("no client panics");
        std::mem::take(&mut self.done.lock())
    }
}

impl Drop for Clients {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}

/// Sends a request, and leaves the answer to be read.
fn send(to: SocketAddr, path: &str, patience: Duration) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect_timeout(&to, patience)?;
    stream.set_read_timeout(Some(patience))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: service\r\n\r\n").as_bytes())?;
    Ok(stream)
}

/// The node that answered.
pub fn answer_on(mut stream: TcpStream) -> Result<String, String> {
    let mut reply = String::new();
    stream.read_to_string(&mut reply).map_err(|error| error.to_string())?;
    let body = reply.split_once("\r\n\r\n").filter(|(head, _)| head.split(' ').nth(1) == Some("200"));
    let node = body.and_then(|(_, body)| body.split(' ').next());
    node.map(str::to_owned).ok_or_else(|| format!("the reply was {:?}", reply.lines().next()))
}

impl Host {
    pub fn at(&self, port: u16) -> SocketAddr {
        (self.ip(), port).into()
    }

    pub fn send(&self, to: SocketAddr, path: &str) -> io::Result<TcpStream> {
        self.in_network(|| send(to, path, PATIENCE))
    }

    /// Each gives up after `patience`. They take turns among `targets`.
    pub fn clients(&self, targets: &[SocketAddr], every: Duration, patience: Duration) -> Clients {
        static IDS: AtomicU64 = AtomicU64::new(1);
        let (stop, done) = (Arc::<AtomicBool>::default(), Arc::<Mutex<Vec<_>>>::default());
        let (is_stopped, results, targets) = (stop.clone(), done.clone(), targets.to_vec());
        let run = move || {
            let (start, results) = (Instant::now(), &results);
            thread::scope(|scope| {
                for (number, &to) in (0..).zip(targets.iter().cycle()) {
                    thread::sleep((every * number).saturating_sub(start.elapsed()));
                    if is_stopped.load(Ordering::Relaxed) || start.elapsed() > LONGEST_STREAM {
                        break;
                    }
                    scope.spawn(move || {
                        let (id, began) = (IDS.fetch_add(1, Ordering::Relaxed), now());
                        let sent = send(to, &format!("/work/{id}"), patience);
                        let answer = sent.map_err(|error| error.to_string()).and_then(answer_on);
                        let exchange = Exchange { id, began, ended: now(), answer };
                        results.lock().push(exchange);
                    });
                }
            });
        };
        Clients { stop, done, thread: Some(self.in_network(|| thread::spawn(run))) }
    }

    /// As this ingress node sees the one route that it has, once that is so.
    #[track_caller]
    pub fn await_route(&self, what: &str, holds: impl Fn(&RouteStatus) -> bool) -> RouteStatus {
        wait_for(what, || {
            let list = self.tenure(&["route", "status", "--json"]).stdout_if_ok()?;
            serde_json::from_str::<RouteList>(&list).expect("it is a list").routes.pop().filter(&holds)
        })
    }

    #[track_caller]
    pub fn await_holders(&self, nodes: &[&str]) -> RouteStatus {
        self.await_route(&format!("the ingress sends to {nodes:?}"), |route| {
            let open = route.holders.iter().filter(|holder| holder.weight > 0);
            route.trouble.is_none() && open.map(|holder| holder.node_id.as_str()).eq(nodes.iter().copied())
        })
    }
}

impl PolicyFile {
    /// Copies that run the service, with a health check.
    #[must_use]
    pub fn serving(self) -> Self {
        let check = format!("http://127.0.0.1:{SERVICE_PORT}/ready");
        self.option(&format!("--service={SERVICE_PORT}"))
            .checked_by("health.http", check)
            .with("route.port", SERVICE_PORT)
    }

    #[must_use]
    pub fn behind(self, ingress: &[&str]) -> Self {
        self.with("route.listen", format!("0.0.0.0:{INGRESS_PORT}")).with("route.ingress", ingress)
    }
}

impl Bed {
    /// How long each request takes the copy on `host`.
    pub fn set_cost(&self, host: &Host, cost: Duration) {
        self.set_for(host, "cost", &cost.as_micros().to_string());
    }

    /// The header lines of its health check's reply.
    pub fn set_report(&self, host: &Host, headers: &[&str]) {
        self.set_for(host, "report", &headers.iter().map(|line| format!("{line}\r\n")).collect::<String>());
    }

    fn set_for(&self, host: &Host, setting: &str, text: &str) {
        let (next, file) =
            (self.shared_dir().join("next"), self.shared_dir().join(format!("{setting}-{}", host.name())));
        fs::write(&next, text).and_then(|()| fs::rename(next, file)).expect("the shared directory is writable");
    }

    /// Every request that reached a copy. None may have reached one twice.
    #[track_caller]
    pub fn served(&self) -> Vec<Served> {
        let parse = |line: &str| {
            let [id, node, token, at] = line.split(' ').collect::<Vec<_>>().try_into().ok()?;
            let at = Moment::after_boot(Duration::from_nanos(at.parse().ok()?));
            Some(Served { id: id.parse().ok()?, node: node.to_owned(), token: Token(token.parse().ok()?), at })
        };
        let text = fs::read_to_string(self.shared_dir().join("served")).unwrap_or_default();
        let (served, mut ids) = (text.lines().filter_map(parse).collect::<Vec<_>>(), BTreeSet::new());
        served.iter().for_each(|it| assert!(ids.insert(it.id), "this request was sent twice: {it:?}"));
        served
    }
}
