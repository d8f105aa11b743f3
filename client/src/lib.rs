//! Tenure's REST types and client.

mod leases;
mod modes;
mod token;
pub mod types;
mod watch;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use leases::{Attempt, Guard, Leases, Standing, Wanted};
use reqwest::{ClientBuilder, Method, RequestBuilder, Response, Url};
use rustls::pki_types::CertificateDer;
use serde::de::DeserializeOwned;
use tenure_lease::settings::Settings;
use tenure_lease::{Slot, Token};
pub use token::{ApiToken, BadToken};
use types::{
    ApiTokenRequest, Applied, CertificateAuthority, DeletedPolicies, Diagnosis, EventPage, EventRequest, Explanation,
    HandoffRequest, JoinToken, JoinTokenRequest, ListRequest, LogPage, NewApiToken, NodeList, Operation, Policy,
    PolicyList, Problem, RaftLog, RaftLogRequest, RaftState, RaftStatus, Recovered, RecoveryRequest, Remark,
    TokenCheck, TokenList, Verification,
};
pub use watch::Watch;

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
    #[error("cannot talk to the agent at {server}")]
    Remote { server: String, source: reqwest::Error },
    #[error("{0:?} is not a host and a port")]
    Address(String),
    #[error("the watch broke off: {0}")]
    Watch(String),
    #[error("no node answered in time")]
    Unanswered,
    #[error("the lease was granted, and lost before it could be used")]
    Unconfirmed,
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

#[derive(Clone, Copy, Debug, derive_more::Display, PartialEq, Eq)]
#[display(rename_all = "snake_case")]
pub enum Verb {
    Stop,
    Start,
    Restart,
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Socket(PathBuf),
    Server(String, ApiToken),
}

impl Place {
    fn error(&self, source: reqwest::Error) -> Error {
        let source = source.without_url();
        match self {
            Self::Socket(socket) => Error::Transport { socket: socket.clone(), source },
            Self::Server(server, _) => Error::Remote { server: server.clone(), source },
        }
    }
}

fn trusting(authorities: Vec<CertificateDer<'static>>) -> Result<ClientBuilder, Error> {
    let mut roots = rustls::RootCertStore::empty();
    authorities.into_iter().try_for_each(|authority| roots.add(authority))?;
    #[expect(deprecated, reason = "the same provider as the agent's")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let tls = tls.with_root_certificates(roots).with_no_client_auth();
    Ok(reqwest::Client::builder().tls_backend_preconfigured(tls).timeout(PATIENCE))
}

impl Client {
    /// For the agent whose data directory this is. Nothing is connected until the first call.
    pub fn local(data_dir: &Path) -> Result<Self, Error> {
        let socket = data_dir.join(SOCKET);
        let http = trusting(Vec::new())?.unix_socket(socket.clone());
        Self::new(http, "http://agent/v1".parse().expect("a valid URL"), Place::Socket(socket))
    }

    /// For the agent that advertises `server`, a `HOST:PORT`. Without `authorities`, the token's own CA is trusted.
    pub fn remote(
        server: &str,
        token: &ApiToken,
        authorities: Option<Vec<CertificateDer<'static>>>,
    ) -> Result<Self, Error> {
        let base = format!("https://{server}/v1").parse().ok().filter(|url: &Url| url.path() == "/v1");
        let base = base.ok_or_else(|| Error::Address(server.to_owned()))?;
        let http = trusting(authorities.unwrap_or_else(|| vec![token.authority.clone()]))?;
        // The agent closes a connection that has idled for twice as long.
        let http = http.connect_timeout(Duration::from_secs(5)).pool_idle_timeout(Duration::from_secs(5));
        Self::new(http, base, Place::Server(server.to_owned(), token.clone()))
    }

    fn new(http: ClientBuilder, base: Url, place: Place) -> Result<Self, Error> {
        Ok(Self { http: http.build().map_err(|error| place.error(error))?, base, place })
    }

    /// Each segment is escaped, so a name cannot reach another path.
    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").extend(path);
        match &self.place {
            Place::Socket(_) => self.http.request(method, url),
            Place::Server(_, token) => self.http.request(method, url).bearer_auth(token.expose()),
        }
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, Error> {
        let response = request.send().await.map_err(|error| self.place.error(error))?;
        if response.status().is_success() {
            return Ok(response);
        }
        Err(Error::Problem(response.json().await.map_err(|error| self.place.error(error))?))
    }

    async fn fetch<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        self.send(request).await?.json().await.map_err(|error| self.place.error(error))
    }

    pub async fn policies(&self, read: Read) -> Result<PolicyList, Error> {
        self.fetch(self.request(Method::GET, &["policies"]).query(&read.query())).await
    }

    pub async fn policy_page(&self, request: &ListRequest) -> Result<PolicyList, Error> {
        self.fetch(self.request(Method::GET, &["policies"]).query(request)).await
    }

    pub async fn deleted_policies(&self, read: Read) -> Result<DeletedPolicies, Error> {
        self.fetch(self.request(Method::GET, &["deleted-policies"]).query(&read.query())).await
    }

    pub async fn check_token(&self, name: &str, token: Token) -> Result<TokenCheck, Error> {
        self.fetch(self.request(Method::GET, &["policies", name, "tokens", &token.to_string()])).await
    }

    pub async fn policy(&self, name: &str, read: Read) -> Result<Policy, Error> {
        self.fetch(self.request(Method::GET, &["policies", name]).query(&read.query())).await
    }

    pub async fn apply(&self, settings: &Settings, dry_run: bool) -> Result<Applied, Error> {
        let request = self.request(Method::PUT, &["policies", &settings.name]);
        self.fetch(request.query(&[("dryRun", dry_run)]).json(settings)).await
    }

    /// Fails with `precondition_failed` unless the settings are still those of that [`Policy::entity_tag`].
    pub async fn apply_if(&self, settings: &Settings, entity_tag: &str) -> Result<Applied, Error> {
        let request = self.request(Method::PUT, &["policies", &settings.name]);
        self.fetch(request.header(reqwest::header::IF_MATCH, entity_tag).json(settings)).await
    }

    /// Fails with `precondition_failed` if the policy exists.
    pub async fn create(&self, settings: &Settings) -> Result<(), Error> {
        let request = self.request(Method::PUT, &["policies", &settings.name]);
        self.send(request.header(reqwest::header::IF_NONE_MATCH, "*").json(settings)).await.map(drop)
    }

    /// Returns once the deletion is committed. The policy goes when its copies have stopped.
    pub async fn delete(&self, name: &str) -> Result<(), Error> {
        self.send(self.request(Method::DELETE, &["policies", name])).await.map(drop)
    }

    /// Like `stop`, `start` and `restart`, this returns once the operation has begun.
    pub async fn handoff(&self, name: &str, request: &HandoffRequest) -> Result<Operation, Error> {
        self.fetch(self.request(Method::POST, &["policies", name, "handoff"]).json(request)).await
    }

    pub async fn stop(&self, name: &str) -> Result<Operation, Error> {
        self.operate(name, Verb::Stop, &Remark::default()).await
    }

    pub async fn start(&self, name: &str) -> Result<Operation, Error> {
        self.operate(name, Verb::Start, &Remark::default()).await
    }

    pub async fn restart(&self, name: &str) -> Result<Operation, Error> {
        self.operate(name, Verb::Restart, &Remark::default()).await
    }

    pub async fn operate(&self, name: &str, verb: Verb, remark: &Remark) -> Result<Operation, Error> {
        self.fetch(self.request(Method::POST, &["policies", name, &verb.to_string()]).json(remark)).await
    }

    pub async fn operation(&self, name: &str, id: u64) -> Result<Operation, Error> {
        self.fetch(self.request(Method::GET, &["policies", name, "operations", &id.to_string()])).await
    }

    /// The last `lines` of what was printed after the cursor, on `node` or else by the slot's copy.
    pub async fn logs(
        &self,
        name: &str,
        slot: Option<Slot>,
        node: Option<&str>,
        after: Option<&str>,
        lines: usize,
    ) -> Result<LogPage, Error> {
        let request = self.request(Method::GET, &["policies", name, "logs"]).query(&[("slot", slot)]);
        self.fetch(request.query(&[("node", node), ("after", after)]).query(&[("lines", lines)])).await
    }

    pub async fn events(&self, name: &str, after: Option<u64>, read: Read) -> Result<EventPage, Error> {
        self.event_page(name, &EventRequest { after, stale: read == Read::Stale, ..EventRequest::default() }).await
    }

    pub async fn event_page(&self, name: &str, request: &EventRequest) -> Result<EventPage, Error> {
        self.fetch(self.request(Method::GET, &["policies", name, "events"]).query(request)).await
    }

    pub async fn raft_status(&self, name: &str) -> Result<RaftStatus, Error> {
        self.fetch(self.request(Method::GET, &["policies", name, "raft"])).await
    }

    pub async fn raft_log(&self, name: &str, from: Option<u64>, limit: Option<u64>) -> Result<RaftLog, Error> {
        self.raft_log_page(name, &RaftLogRequest { from, limit, ..RaftLogRequest::default() }).await
    }

    pub async fn raft_log_page(&self, name: &str, request: &RaftLogRequest) -> Result<RaftLog, Error> {
        self.fetch(self.request(Method::GET, &["policies", name, "raft", "log"]).query(request)).await
    }

    /// After the entry `at`, or else after the last.
    pub async fn raft_state(&self, name: &str, at: Option<u64>) -> Result<RaftState, Error> {
        self.fetch(self.request(Method::GET, &["policies", name, "raft", "state"]).query(&[("at", at)])).await
    }

    pub async fn raft_verify(&self, name: &str) -> Result<Verification, Error> {
        self.fetch(self.request(Method::GET, &["policies", name, "raft", "verify"])).await
    }

    pub async fn explain(&self, name: &str) -> Result<Explanation, Error> {
        self.fetch(self.request(Method::GET, &["policies", name, "explanation"])).await
    }

    pub async fn doctor(&self) -> Result<Diagnosis, Error> {
        self.fetch(self.request(Method::GET, &["doctor"])).await
    }

    /// What `tenure restore` takes. It holds the CA's key and every policy's secrets.
    pub async fn backup(&self) -> Result<Vec<u8>, Error> {
        let bytes = self.send(self.request(Method::GET, &["backup"])).await?.bytes().await;
        bytes.map(Vec::from).map_err(|error| self.place.error(error))
    }

    pub async fn recover(&self, request: &RecoveryRequest) -> Result<Recovered, Error> {
        self.fetch(self.request(Method::POST, &["recover"]).json(request)).await
    }

    /// Those that the node which is asked is an ingress of.
    pub async fn routes(&self) -> Result<types::RouteList, Error> {
        self.fetch(self.request(Method::GET, &["routes"])).await
    }

    pub async fn nodes(&self) -> Result<NodeList, Error> {
        self.fetch(self.request(Method::GET, &["nodes"])).await
    }

    pub async fn cluster_format(&self) -> Result<types::ClusterFormat, Error> {
        self.fetch(self.request(Method::GET, &["upgrade"])).await
    }

    /// No node can go back to the previous release afterwards.
    pub async fn finalize_upgrade(&self) -> Result<types::ClusterFormat, Error> {
        self.fetch(self.request(Method::POST, &["upgrade", "finalize"])).await
    }

    /// Returns once the node is excluded. Its slots then move.
    pub async fn drain(&self, name: &str, remark: &Remark) -> Result<(), Error> {
        self.send(self.request(Method::POST, &["nodes", name, "drain"]).json(remark)).await.map(drop)
    }

    pub async fn undrain(&self, name: &str) -> Result<(), Error> {
        self.send(self.request(Method::POST, &["nodes", name, "undrain"])).await.map(drop)
    }

    pub async fn remove_node(&self, name: &str) -> Result<(), Error> {
        self.send(self.request(Method::DELETE, &["nodes", name])).await.map(drop)
    }

    pub async fn create_token(&self, request: &ApiTokenRequest) -> Result<NewApiToken, Error> {
        self.fetch(self.request(Method::POST, &["tokens"]).json(request)).await
    }

    pub async fn tokens(&self, read: Read) -> Result<TokenList, Error> {
        self.fetch(self.request(Method::GET, &["tokens"]).query(&read.query())).await
    }

    pub async fn revoke_token(&self, name: &str) -> Result<(), Error> {
        self.send(self.request(Method::DELETE, &["tokens", name])).await.map(drop)
    }

    pub async fn authority(&self) -> Result<CertificateAuthority, Error> {
        self.fetch(self.request(Method::GET, &["ca"])).await
    }

    /// Returns once the rotation has begun. The nodes finish it by themselves.
    pub async fn rotate_authority(&self) -> Result<CertificateAuthority, Error> {
        self.fetch(self.request(Method::POST, &["ca", "rotate"])).await
    }

    pub async fn create_join_token(&self, request: &JoinTokenRequest) -> Result<JoinToken, Error> {
        self.fetch(self.request(Method::POST, &["join-tokens"]).json(request)).await
    }
}
