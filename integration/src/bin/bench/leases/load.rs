//! Clients that do as little as they can, on one thread, and time what they ask.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use rustls::pki_types::CertificateDer;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

const WARM_UP: Duration = Duration::from_secs(1);

/// One client, with leases or keys of its own.
pub trait Caller: 'static {
    /// Renews or writes the one with this number, and panics unless that succeeds.
    async fn call(&mut self, number: usize);
}

#[derive(Clone)]
pub struct Server {
    pub address: SocketAddr,
    pub authority: CertificateDer<'static>,
}

impl Server {
    pub async fn connect(&self, protocol: &str) -> TlsStream<TcpStream> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(self.authority.clone()).expect("it is a certificate");
        #[expect(deprecated, reason = "there is only one provider")]
        let mut tls = rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
        tls.alpn_protocols = vec![protocol.into()];
        let stream = TcpStream::connect(self.address).await.expect("the server listens");
        stream.set_nodelay(true).expect("it is TCP");
        let connecting = TlsConnector::from(Arc::new(tls)).connect(self.address.ip().into(), stream);
        connecting.await.expect("the server's certificate is good")
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Figures {
    pub per_second: f64,
    pub median: Duration,
    pub p99: Duration,
}

/// Runs each caller as a task of its own, so that one's reply does not poll them all.
async fn side_by_side<C: Caller, T: 'static, Work: Future<Output = T> + 'static>(
    callers: Vec<C>,
    work: impl Fn(usize, C) -> Work,
) -> Vec<T> {
    let tasks = tokio::task::LocalSet::new();
    let running: Vec<_> =
        callers.into_iter().enumerate().map(|(place, it)| tasks.spawn_local(work(place, it))).collect();
    tasks.run_until(join_all(running)).await.into_iter().map(|done| done.expect("no client fails")).collect()
}

/// Each caller asks again as soon as it is answered.
pub async fn flat_out(callers: Vec<impl Caller>, span: Duration) -> Figures {
    let from = Instant::now() + WARM_UP;
    let times = side_by_side(callers, |_, mut caller| async move {
        let mut times = Vec::new();
        while let Some(began) = Some(Instant::now()).filter(|now| *now < from + span) {
            caller.call(0).await;
            times.extend((began >= from).then(|| began.elapsed()));
        }
        times
    });
    let mut times = times.await.concat();
    times.sort();
    let per_second = times.len() as f64 / span.as_secs_f64();
    Figures { per_second, median: times[times.len() / 2], p99: times[times.len() * 99 / 100] }
}

/// Each of a caller's `each` leases once a second, evenly spread. Returns how many calls were made in a second.
pub async fn steadily(callers: Vec<impl Caller>, each: usize, span: Duration) -> f64 {
    let (began, count) = (Instant::now(), callers.len());
    let gap = Duration::from_secs(1) / (count * each) as u32;
    let calls = side_by_side(callers, |place, mut caller| async move {
        let rounds = each * span.as_secs() as usize;
        for round in 0..rounds {
            tokio::time::sleep_until((began + gap * (round * count + place) as u32).into()).await;
            caller.call(round % each).await;
        }
        rounds
    });
    calls.await.iter().sum::<usize>() as f64 / began.elapsed().as_secs_f64()
}
