//! Clients that each send a request as soon as they have the last one's answer.
//!
//! The clock starts once every connection has had an answer. wrk cannot wait for that, and would charge HAProxy
//! for 5,000 TLS handshakes.

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::{JoinSet, LocalSet};
use tokio::time::{Instant, sleep, timeout};

const WARM_UP: Duration = Duration::from_millis(500);
const CONNECTED_WITHIN: Duration = Duration::from_secs(60);
/// The path of an answer that is small.
pub const SMALL: &str = "/small";

#[derive(Clone, Copy)]
pub struct Load {
    pub connections: usize,
    pub path: &'static str,
    pub reconnects: bool,
}

#[derive(Clone, Copy)]
pub struct Figures {
    pub requests_per_second: f64,
    pub bytes_per_second: f64,
    pub p99: Duration,
}

#[derive(Default)]
struct Counts {
    bytes: usize,
    latencies: Vec<Duration>,
    /// One for all connections, so that the clients' own buffers stay in the cache.
    scratch: Vec<u8>,
}

impl Load {
    pub fn run(self, to: SocketAddr, span: Duration) -> io::Result<Figures> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        LocalSet::new().block_on(&runtime, self.drive(to, span))
    }

    async fn drive(self, to: SocketAddr, span: Duration) -> io::Result<Figures> {
        let counts = Rc::new(RefCell::new(Counts { scratch: vec![0; 256 << 10], ..Counts::default() }));
        let warmed = futures::stream::iter(0..self.connections).map(|_| async {
            let mut stream = connect(to).await?;
            exchange(&mut stream, &request(SMALL), &counts).await.map(|()| stream)
        });
        let streams: Vec<_> = timeout(CONNECTED_WITHIN, warmed.buffer_unordered(100).try_collect()).await??;
        let mut clients = JoinSet::<io::Result<()>>::new();
        for mut stream in streams {
            let (counts, request) = (counts.clone(), request(self.path));
            clients.spawn_local(async move {
                loop {
                    let began = Instant::now();
                    if self.reconnects {
                        stream = connect(to).await?;
                    }
                    exchange(&mut stream, &request, &counts).await?;
                    counts.borrow_mut().latencies.push(began.elapsed());
                }
            });
        }
        sleep(WARM_UP).await;
        counts.replace_with(|old| Counts { scratch: std::mem::take(&mut old.scratch), ..Counts::default() });
        let began = Instant::now();
        if let Ok(Some(ended)) = timeout(span, clients.join_next()).await {
            ended??;
        }
        let (seconds, Counts { bytes, mut latencies, .. }) = (began.elapsed().as_secs_f64(), counts.take());
        latencies.sort();
        Ok(Figures {
            requests_per_second: latencies.len() as f64 / seconds,
            bytes_per_second: bytes as f64 / seconds,
            p99: latencies.get(latencies.len() * 99 / 100).copied().unwrap_or(span),
        })
    }
}

async fn connect(to: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(to).await?;
    stream.set_nodelay(true)?;
    // Or the ports would run out, in TIME_WAIT.
    rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO))?;
    Ok(stream)
}

fn request(path: &str) -> Vec<u8> {
    format!("GET {path} HTTP/1.1\r\nHost: bench\r\n\r\n").into_bytes()
}

async fn exchange(stream: &mut TcpStream, request: &[u8], counts: &RefCell<Counts>) -> io::Result<()> {
    stream.write_all(request).await?;
    let mut left = None;
    while left != Some(0) {
        let reading = std::future::poll_fn(|context| {
            let Counts { bytes, scratch, .. } = &mut *counts.borrow_mut();
            let length = std::task::ready!(std::pin::pin!(stream.read(scratch)).poll(context))?;
            *bytes += length;
            let whole = left.or_else(|| length_of_reply(&scratch[..length])).filter(|_| length > 0);
            std::task::Poll::Ready(whole.and_then(|it| it.checked_sub(length)).ok_or(io::Error::other("a bad reply")))
        });
        left = Some(reading.await?);
    }
    Ok(())
}

fn length_of_reply(start: &[u8]) -> Option<usize> {
    let head = str::from_utf8(&start[..memchr::memmem::find(start, b"\r\n\r\n")?]).ok()?;
    let length = head.strip_prefix("HTTP/1.1 200")?.lines().find_map(|line| line.strip_prefix("Content-Length: "))?;
    Some(head.len() + 4 + length.parse::<usize>().ok()?)
}
