//! How connections reach a policy's copies.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::units::{ip_address, port_number};
use super::validate::require;
use super::{Invalid, MAX_CANDIDATES, Protocol, Settings};
use crate::Span;

const MOST_CONNECTIONS: u32 = 1_000_000;
const HIGHEST_PRIORITY: u32 = 100;
const LONGEST: Span = Span(Duration::from_secs(3600));

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Route {
    /// Where the copy listens, on its own loopback interface.
    pub port: u16,
    pub listen: Option<Listen>,
    /// The names of the nodes that listen. None, for a route that only existing balancers follow.
    pub ingress: Vec<String>,
    /// To one copy, from all ingress nodes together.
    pub max_connections: u32,
    pub queue: QueueOrder,
    /// How many connections may wait on one ingress node.
    pub queue_limit: u32,
    /// How long a connection waits while no holder is ready.
    pub queue_timeout: Span,
    /// The lasting delay that is put up with while the holders are ready but full.
    pub queue_delay: Span,
    /// On an ingress node that is full, the routes with the highest go first.
    pub priority: u32,
    /// How long established connections get before a planned stop's SIGTERM.
    pub drain: Span,
}

impl Default for Route {
    fn default() -> Self {
        let [queue_timeout, queue_delay, drain] = [30_000, 100, 5_000].map(|ms| Span(Duration::from_millis(ms)));
        Self {
            port: 0,
            listen: None,
            ingress: Vec::new(),
            max_connections: 10_000,
            queue: QueueOrder::Fifo,
            queue_limit: 1024,
            queue_timeout,
            queue_delay,
            priority: 0,
            drain,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum QueueOrder {
    Fifo,
    Lifo,
}

/// `IP:PORT`, or a port of every IPv4 address.
#[derive(Clone, Copy, Debug, derive_more::Display, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Listen(pub SocketAddr);

impl Listen {
    pub fn collides_with(self, Self(other): Self) -> bool {
        let is_shared = self.0.ip() == other.ip() || self.0.ip().is_unspecified() || other.ip().is_unspecified();
        is_shared && self.0.port() == other.port()
    }
}

impl TryFrom<String> for Listen {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let ip = match text.trim().rsplit_once(':').unwrap_or(("", &text)) {
            ("" | "*", port) => Some((Ipv4Addr::UNSPECIFIED.into(), port)),
            (host, port) => ip_address(host).map(|ip| (ip, port)),
        };
        let (ip, port) = ip.ok_or_else(|| format!("{text:?} is not an IP address and a port, like \"0.0.0.0:80\""))?;
        Ok(Self(SocketAddr::new(ip, port_number(port)?)))
    }
}

impl From<Listen> for String {
    fn from(listen: Listen) -> Self {
        listen.to_string()
    }
}

impl Settings {
    /// The port of a candidate's own addresses that leads to the copy's `port`, if any does.
    pub fn host_port(&self, port: u16) -> Option<u16> {
        let Some(container) = self.container.as_ref().filter(|it| it.network.as_deref() != Some("host")) else {
            return Some(port);
        };
        let tcp = || container.ports.iter().filter(|it| it.protocol == Protocol::Tcp);
        tcp().find(|it| it.container == port).or_else(|| tcp().find(|it| it.host == port)).map(|it| it.host)
    }
}

impl Route {
    pub(super) fn validate(&self, settings: &Settings) -> Result<(), Invalid> {
        require(self.port != 0, "/route/port", || "give the port on which the copy listens, from 1 to 65535".into())?;
        require(self.listen.is_some() || self.ingress.is_empty(), "/route/listen", || {
            "say where the ingress nodes listen, like listen = \"0.0.0.0:80\"".into()
        })?;
        require(self.listen.is_none() || !self.ingress.is_empty(), "/route/ingress", || {
            "name the nodes that listen, like ingress = [\"edge\"]".into()
        })?;
        require(self.ingress.len() <= MAX_CANDIDATES, "/route/ingress", || {
            format!("a route may have {MAX_CANDIDATES} ingress nodes, and this one has {}", self.ingress.len())
        })?;
        let takes_the_copys_port = self.listen.is_some_and(|it| Some(it.0.port()) == settings.host_port(self.port));
        for (position, name) in self.ingress.iter().enumerate() {
            require(!self.ingress[..position].contains(name), &format!("/route/ingress/{position}"), || {
                format!("ingress {name:?} is listed twice")
            })?;
            require(!takes_the_copys_port || !settings.candidates.contains(name), "/route/listen", || {
                format!("{name} is also a candidate, and its copy needs this port; listen on another")
            })?;
        }
        for (key, number, least, most) in [
            ("maxConnections", self.max_connections, 1, MOST_CONNECTIONS),
            ("queueLimit", self.queue_limit, 0, MOST_CONNECTIONS),
            ("priority", self.priority, 0, HIGHEST_PRIORITY),
        ] {
            require((least..=most).contains(&number), &format!("/route/{key}"), || {
                format!("this must be from {least} to {most}, not {number}")
            })?;
        }
        for (key, span, least) in
            [("queueTimeout", self.queue_timeout, 10), ("queueDelay", self.queue_delay, 5), ("drain", self.drain, 0)]
        {
            let least = Span(Duration::from_millis(least));
            require((least..=LONGEST).contains(&span), &format!("/route/{key}"), || {
                format!("this must be from {least} to {LONGEST}, not {span}")
            })?;
        }
        Ok(())
    }
}
