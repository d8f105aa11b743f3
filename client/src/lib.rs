//! Tenure's REST types and client.

pub mod types;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use reqwest::{Method, RequestBuilder, Response, Url};
use serde::de::DeserializeOwned;
use tenure_lease::settings::Settings;
use types::{
    Applied, EventPage, JoinToken, JoinTokenRequest, NodeList, Policy, PolicyList, Problem, RaftLog, RaftStatus,
};

/// In a node's data directory.
pub const SOCKET: &str = "agent.sock";
/// Longer than the agent waits for any quorum, so that its explanation arrives instead of a timeout.
const PATIENCE: Duration = Duration::from_secs(40);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The agent answered, and said no.
    #[error(transparent)]
    Problem(#[from] Box<Problem>),
    #[error("cannot talk to the agent at {}", socket.display())]
    Transport { socket: PathBuf, source: reqwest::Error },
    #[error(transparent)]
    Tls(#[from] rustls::Error),
}

impl Error {
    /// Whether this is the problem `urn:tenure:CODE`.
    pub fn is(&self, code: &str) -> bool {
        matches!(self, Self::Problem(problem) if problem.kind.strip_prefix("urn:tenure:") == Some(code))
    }
}

/// How up to date a read has to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    /// Includes everything committed before the call, and fails with `no_quorum` if it cannot.
    Linearizable,
    /// From any one replica.
    Stale,
}

impl Read {
    fn query(self) -> [(&'static str, bool); 1] {
        [("stale", self == Self::Stale)]
    }
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    socket: PathBuf,
}

impl Client {
    /// For the agent whose data directory this is. Nothing is connected until the first call.
    pub fn local(data_dir: &Path) -> Result<Self, Error> {
        #[expect(deprecated, reason = "the same provider as the agent's")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let tls = tls.with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth();
        let socket = data_dir.join(SOCKET);
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .unix_socket(socket.clone())
            .timeout(PATIENCE)
            .build();
        let http = http.map_err(|source| Error::Transport { socket: socket.clone(), source })?;
        Ok(Self { http, base: "http://agent/v1".parse().expect("a valid URL"), socket })
    }

    /// Each segment is escaped, so a name cannot reach another path.
    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").extend(path);
        self.http.request(method, url)
    }

    fn transport(&self, source: reqwest::Error) -> Error {
        Error::Transport { socket: self.socket.clone(), source: source.without_url() }
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, Error> {
        let response = request.send().await.map_err(|error| self.transport(error))?;
        if response.status().is_success() {
            return Ok(response);
        }
        Err(Error::Problem(response.json().await.map_err(|error| self.transport(error))?))
    }

    async fn fetch<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        self.send(request).await?.json().await.map_err(|error| self.transport(error))
    }

    pub async fn policies(&self, read: Read) -> Result<PolicyList, Error> {
        self.fetch(self.request(Method::GET, &["policies"]).query(&read.query())).await
    }

    pub async fn policy(&self, name: &str, read: Read) -> Result<Policy, Error> {
        self.fetch(self.request(Method::GET, &["policies", name]).query(&read.query())).await
    }

    pub async fn apply(&self, settings: &Settings, dry_run: bool) -> Result<Applied, Error> {
        let request = self.request(Method::PUT, &["policies", &settings.name]);
        self.fetch(request.query(&[("dryRun", dry_run)]).json(settings)).await
    }

    /// Returns once the deletion is committed. The policy goes when its copies have stopped.
    pub async fn delete(&self, name: &str) -> Result<(), Error> {
        self.send(self.request(Method::DELETE, &["policies", name])).await.map(drop)
    }

    pub async fn events(&self, name: &str, after: Option<u64>, read: Read) -> Result<EventPage, Error> {
        let request = self.request(Method::GET, &["policies", name, "events"]);
        self.fetch(request.query(&[("after", after)]).query(&read.query())).await
    }

    pub async fn raft_status(&self, name: &str) -> Result<RaftStatus, Error> {
        self.fetch(self.request(Method::GET, &["policies", name, "raft"])).await
    }

    pub async fn raft_log(&self, name: &str, from: Option<u64>, limit: Option<u64>) -> Result<RaftLog, Error> {
        let request = self.request(Method::GET, &["policies", name, "raft", "log"]);
        self.fetch(request.query(&[("from", from), ("limit", limit)])).await
    }

    pub async fn nodes(&self) -> Result<NodeList, Error> {
        self.fetch(self.request(Method::GET, &["nodes"])).await
    }

    pub async fn remove_node(&self, name: &str) -> Result<(), Error> {
        self.send(self.request(Method::DELETE, &["nodes", name])).await.map(drop)
    }

    pub async fn create_join_token(&self, request: &JoinTokenRequest) -> Result<JoinToken, Error> {
        self.fetch(self.request(Method::POST, &["join-tokens"]).json(request)).await
    }
}
