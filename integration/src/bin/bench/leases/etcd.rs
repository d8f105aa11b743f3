//! Three etcd servers with TLS on every link, and their gRPC API.

use std::fs;
use std::net::SocketAddr;

use bytes::{BufMut, Bytes, BytesMut};
use h2::client::SendRequest;
use h2::{RecvStream, SendStream};
use http::Request;
use prost::Message;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tenure_integration::bed::{Bed, Host, Outcome, Running, wait_for};

use super::load::{Caller, Server};
use crate::systems::peer;

const PORT: u16 = 2379;
const TTL_SECONDS: i64 = 300;

pub struct Cluster {
    pub bed: Bed,
    pub servers: Vec<Running>,
    authority: CertifiedIssuer<'static, KeyPair>,
}

impl Cluster {
    pub fn start() -> anyhow::Result<Self> {
        let bed = Bed::new(&["a", "b", "c"]);
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "the benchmark's CA");
        let (authority, key) = (CertifiedIssuer::self_signed(params, KeyPair::generate()?)?, KeyPair::generate()?);
        let addresses: Vec<_> = bed.all_hosts().iter().map(|host| host.ip().to_string()).collect();
        let certificate = CertificateParams::new(addresses)?.signed_by(&key, &authority)?;
        let files =
            [("trusted-ca-file", authority.pem()), ("cert-file", certificate.pem()), ("key-file", key.serialize_pem())];
        files.iter().try_for_each(|(name, pem)| fs::write(bed.shared_dir().join(name), pem))?;

        let start = |host: &Host| {
            let mut etcd = crate::systems::etcd::server(&bed, host, "https", &format!("{}:{PORT}", host.ip()));
            for flag in ["cert-file", "key-file", "peer-cert-file", "peer-key-file", "peer-trusted-ca-file"] {
                etcd.arg(format!("--{flag}")).arg(bed.shared_dir().join(flag.trim_start_matches("peer-")));
            }
            host.launch("server", &mut etcd)
        };
        let servers = bed.all_hosts().iter().map(start).collect();
        Ok(Self { bed, servers, authority })
    }

    pub fn leader(&self) -> (&Host, Etcd) {
        let leads = |host: &&Host| {
            let mut curl = host.command("curl");
            curl.args(["--silent", "--cacert"]).arg(self.bed.shared_dir().join("trusted-ca-file"));
            let metrics = Outcome::of(curl.arg(format!("https://{}:{PORT}/metrics", host.ip()))).stdout;
            metrics.contains("\netcd_server_is_leader 1")
        };
        let host = wait_for("a server leads", || self.bed.all_hosts().iter().find(leads));
        let address = SocketAddr::new(host.ip().into(), PORT);
        (host, Etcd(Server { address, authority: self.authority.der().clone() }))
    }

    pub fn version(&self) -> String {
        let said = peer::run(&self.bed.all_hosts()[0], "etcd", &["--version"]).succeeds();
        said.lines().next().and_then(|line| line.rsplit(' ').next()).unwrap_or_default().to_owned()
    }
}

#[derive(Message)]
struct Put {
    #[prost(bytes = "vec", tag = 1)]
    key: Vec<u8>,
    #[prost(bytes = "vec", tag = 2)]
    value: Vec<u8>,
}

#[derive(Message)]
struct LeaseGrant {
    #[prost(int64, tag = 1)]
    ttl: i64,
}

#[derive(Message)]
struct KeepAlive {
    #[prost(int64, tag = 1)]
    id: i64,
}

/// The answer to a grant, and to a keep-alive.
#[derive(Message)]
struct Lease {
    #[prost(int64, tag = 2)]
    id: i64,
    #[prost(int64, tag = 3)]
    ttl: i64,
}

fn frame(message: &impl Message) -> Bytes {
    let mut frame = BytesMut::new();
    frame.put_u8(0);
    frame.put_u32(message.encoded_len() as u32);
    message.encode(&mut frame).expect("the buffer grows");
    frame.freeze()
}

async fn next_message(replies: &mut RecvStream) -> Bytes {
    let mut frame = BytesMut::new();
    while frame.get(1..5).is_none_or(|length| frame.len() < 5 + u32::from_be_bytes(length.try_into().unwrap()) as usize)
    {
        let data = replies.data().await.expect("etcd answers with a message").expect("the stream stays open");
        replies.flow_control().release_capacity(data.len()).expect("it was received");
        frame.put(data);
    }
    frame.freeze().split_off(5)
}

#[derive(Clone)]
struct Channel(SendRequest<Bytes>);

impl Channel {
    async fn open(&self, method: &'static str, first: Bytes, is_last: bool) -> (SendStream<Bytes>, RecvStream) {
        let request = Request::post(http::Uri::from_static(method)).header("content-type", "application/grpc");
        let request = request.header("te", "trailers").body(()).expect("it is well formed");
        let mut ready = self.0.clone().ready().await.expect("the connection stays open");
        let (response, mut requests) = ready.send_request(request, false).expect("a stream opens");
        requests.send_data(first, is_last).expect("the stream is open");
        (requests, response.await.expect("etcd answers").into_body())
    }

    async fn unary(&self, method: &'static str, request: Bytes) -> Bytes {
        let (_, mut replies) = self.open(method, request, true).await;
        let message = next_message(&mut replies).await;
        let trailers = replies.trailers().await.ok().flatten().expect("a gRPC call ends with its status");
        assert_eq!(trailers["grpc-status"], "0");
        message
    }
}

#[derive(Clone)]
pub struct Etcd(Server);

pub struct Writer(Channel, Vec<Bytes>);

/// Keep-alives share one stream, as in etcd's own client.
pub struct Keeper(SendStream<Bytes>, RecvStream, Vec<Bytes>);

impl Etcd {
    /// One for each of `count` clients, over that many connections.
    async fn channels(&self, count: usize, connections: usize) -> Vec<Channel> {
        let mut channels = Vec::new();
        for _ in 0..connections {
            let (channel, connection) =
                h2::client::handshake(self.0.connect("h2").await).await.expect("it speaks HTTP/2");
            tokio::spawn(connection);
            channels.push(Channel(channel));
        }
        channels.iter().cycle().take(count).cloned().collect()
    }

    pub async fn writers(&self, count: usize, connections: usize, each: usize) -> Vec<Writer> {
        let put =
            |place, number| frame(&Put { key: format!("key-{place}-{number}").into(), value: b"12345678".into() });
        let channels = self.channels(count, connections).await.into_iter().enumerate();
        channels.map(|(place, channel)| Writer(channel, (0..each).map(|number| put(place, number)).collect())).collect()
    }

    pub async fn keepers(&self, count: usize, connections: usize, each: usize) -> Vec<Keeper> {
        let mut keepers = Vec::new();
        for channel in self.channels(count, connections).await {
            let mut leases = Vec::new();
            for _ in 0..each {
                let grant = frame(&LeaseGrant { ttl: TTL_SECONDS });
                let lease = Lease::decode(channel.unary("https://etcd/etcdserverpb.Lease/LeaseGrant", grant).await);
                leases.push(frame(&KeepAlive { id: lease.expect("it is a lease").id }));
            }
            let opening = channel.open("https://etcd/etcdserverpb.Lease/LeaseKeepAlive", leases[0].clone(), false);
            let (requests, mut replies) = opening.await;
            next_message(&mut replies).await;
            keepers.push(Keeper(requests, replies, leases));
        }
        keepers
    }
}

impl Caller for Writer {
    async fn call(&mut self, number: usize) {
        self.0.unary("https://etcd/etcdserverpb.KV/Put", self.1[number].clone()).await;
    }
}

impl Caller for Keeper {
    async fn call(&mut self, number: usize) {
        self.0.send_data(self.2[number].clone(), false).expect("the stream is open");
        assert_eq!(Lease::decode(next_message(&mut self.1).await).expect("it is a lease").ttl, TTL_SECONDS);
    }
}
