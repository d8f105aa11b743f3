//! How to tell whether a running copy works.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Invalid;
use super::units::{ip_address, port_number};
use super::validate::{require, validate_command};
use crate::Span;

const SHORTEST: Span = Span(Duration::from_millis(100));
const LONGEST: Span = Span(Duration::from_secs(3600));
const MOST_FAILURES: u32 = 100;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Health {
    pub http: Option<HttpUrl>,
    pub tcp: Option<Endpoint>,
    pub exec: Vec<String>,
    /// Run the image's own HEALTHCHECK command.
    pub docker: bool,
    pub interval: Span,
    pub timeout: Span,
    /// So many in a row make a copy unhealthy.
    pub failures: u32,
    /// Until a copy first passes, failures count only after this long.
    pub start_period: Span,
}

impl Default for Health {
    fn default() -> Self {
        let [interval, timeout, start_period] = [5, 5, 60].map(|seconds| Span(Duration::from_secs(seconds)));
        Self { http: None, tcp: None, exec: Vec::new(), docker: false, interval, timeout, failures: 3, start_period }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check<'a> {
    Http(&'a HttpUrl),
    Tcp(&'a Endpoint),
    Exec(&'a [String]),
    Docker,
}

impl Health {
    pub fn check(&self) -> Check<'_> {
        match (&self.http, &self.tcp) {
            (Some(url), _) => Check::Http(url),
            (_, Some(endpoint)) => Check::Tcp(endpoint),
            _ if self.docker => Check::Docker,
            _ => Check::Exec(&self.exec),
        }
    }

    pub(super) fn validate(&self, is_container: bool) -> Result<(), Invalid> {
        let given = [self.http.is_some(), self.tcp.is_some(), !self.exec.is_empty(), self.docker];
        require(given.into_iter().filter(|&is_given| is_given).count() == 1, "/health", || {
            "give exactly one of http, tcp, exec and docker = true (the image's own HEALTHCHECK)".into()
        })?;
        require(is_container || !self.docker, "/health/docker", || {
            "only a container has an image with a HEALTHCHECK; use http, tcp or exec".into()
        })?;
        validate_command(&self.exec, "/health/exec")?;
        for (key, span, least) in [
            ("interval", self.interval, SHORTEST),
            ("timeout", self.timeout, SHORTEST),
            ("startPeriod", self.start_period, Span(Duration::ZERO)),
        ] {
            require((least..=LONGEST).contains(&span), &format!("/health/{key}"), || {
                format!("this must be from {least} to {LONGEST}, not {span}")
            })?;
        }
        require((1..=MOST_FAILURES).contains(&self.failures), "/health/failures", || {
            format!("this must be from 1 to {MOST_FAILURES}, not {}", self.failures)
        })
    }
}

/// `HOST:PORT`, or a port of `localhost`. No other name is taken, so that no check depends on a name server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Endpoint {
    /// `None` for `localhost`.
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl Endpoint {
    /// To be tried in turn.
    pub fn addresses(self) -> Vec<SocketAddr> {
        let loopback = || vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        self.address.map_or_else(loopback, |one| vec![one]).into_iter().map(|ip| (ip, self.port).into()).collect()
    }
}

impl TryFrom<String> for Endpoint {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let (host, port) = text.rsplit_once(':').unwrap_or(("localhost", &text));
        let address = ip_address(host);
        if address.is_none() && host != "localhost" {
            return Err(format!("a check reaches the copy itself: use localhost or an IP address, not {host:?}"));
        }
        Ok(Self { address, port: port_number(port)? })
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.address {
            Some(address) => SocketAddr::new(address, self.port).fmt(f),
            None => write!(f, "localhost:{}", self.port),
        }
    }
}

impl From<Endpoint> for String {
    fn from(endpoint: Endpoint) -> Self {
        endpoint.to_string()
    }
}

#[derive(Clone, Debug, derive_more::Display, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
#[display("http://{endpoint}{path}")]
pub struct HttpUrl {
    pub endpoint: Endpoint,
    /// With the query.
    pub path: String,
}

impl TryFrom<String> for HttpUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let malformed = || "write the URL like \"http://127.0.0.1:8080/ready\"".to_owned();
        let url: http::Uri = text.trim().parse().map_err(|_| malformed())?;
        let authority = match (url.scheme_str(), url.authority()) {
            (Some("https"), _) => return Err("a check cannot use TLS; use http://, tcp or exec".into()),
            (Some("http"), Some(authority)) if !authority.as_str().contains('@') => authority,
            _ => return Err(malformed()),
        };
        let default_port = if authority.as_str() == authority.host() { ":80" } else { "" };
        let query = url.query().map_or_default(|query| format!("?{query}"));
        Ok(Self { endpoint: format!("{authority}{default_port}").try_into()?, path: format!("{}{query}", url.path()) })
    }
}

impl From<HttpUrl> for String {
    fn from(url: HttpUrl) -> Self {
        url.to_string()
    }
}
