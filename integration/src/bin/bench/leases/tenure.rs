//! Tenure's named leases, through the REST API over TLS with a token.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Request, Uri, header};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tenure_client::types::LeaseGrant;
use tenure_integration::bed::{AGENT_PORT, Host};
use tenure_lease::Timing;

use super::load::{Caller, Server};

#[derive(Clone)]
pub struct Tenure {
    server: Server,
    bearer: HeaderValue,
}

pub struct Connection {
    http: SendRequest<Full<Bytes>>,
    bearer: HeaderValue,
    /// Where to send each lease's renewal, and what.
    renewals: Vec<(Uri, Bytes)>,
}

impl Tenure {
    pub fn at(host: &Host) -> Self {
        let pem = host.tenure(&["ca", "show"]).succeeds();
        let authority = CertificateDer::from_pem_slice(pem.as_bytes()).expect("it prints a certificate");
        let bearer = format!("Bearer {}", host.lease_token().expose()).parse().expect("a token is plain text");
        Self { server: Server { address: SocketAddr::new(host.ip().into(), AGENT_PORT), authority }, bearer }
    }

    pub async fn connect(&self) -> Connection {
        let stream = TokioIo::new(self.server.connect("http/1.1").await);
        let (http, connection) = http1::handshake(stream).await.expect("it speaks HTTP");
        tokio::spawn(connection);
        Connection { http, bearer: self.bearer.clone(), renewals: Vec::new() }
    }

    /// Each has a connection and `each` leases of its own.
    pub async fn holders(&self, prefix: &str, count: usize, each: usize) -> Vec<Connection> {
        let mut holders = Vec::new();
        for place in 0..count {
            let mut holder = self.connect().await;
            for number in 0..each {
                let key = format!("{prefix}-{place}-{number}");
                let token = holder.acquire(&key, Timing::MAX_TTL).await.token;
                holder.renewals.push((path(&key, "renew"), format!(r#"{{"token":{token}}}"#).into()));
            }
            holders.push(holder);
        }
        holders
    }
}

fn path(key: &str, verb: &str) -> Uri {
    format!("/v1/policies/default/leases/{key}/{verb}").parse().expect("the key is plain")
}

impl Connection {
    async fn post(&mut self, path: Uri, body: Bytes) -> LeaseGrant {
        let request = Request::post(path).header(header::HOST, "tenure").header(header::AUTHORIZATION, &self.bearer);
        self.http.ready().await.expect("the connection stays open");
        let response = self.http.send_request(request.body(Full::new(body)).expect("it is well formed")).await;
        let body =
            response.expect("Tenure answers").into_body().collect().await.expect("the answer is whole").to_bytes();
        serde_json::from_slice(&body).unwrap_or_else(|_| panic!("Tenure said {}", String::from_utf8_lossy(&body)))
    }

    pub async fn acquire(&mut self, key: &str, ttl: Duration) -> LeaseGrant {
        self.post(path(key, "acquire"), format!(r#"{{"ttl":"{}ms"}}"#, ttl.as_millis()).into()).await
    }
}

impl Caller for Connection {
    async fn call(&mut self, number: usize) {
        let (path, body) = self.renewals[number].clone();
        self.post(path, body).await;
    }
}
