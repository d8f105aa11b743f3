//! Addresses as people type them, and the socket that a node listens on.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use anyhow::Context;
use rustls::pki_types::DnsName;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpSocket};

use crate::peer::tls::ANY_NODE;

const DEFAULT_PORT: u16 = 7400;

/// Where other nodes dial this one. A name is resolved again on every dial.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Address {
    Ip(SocketAddr),
    Name(String, u16),
    /// It is reached only through relays. Stored as the empty text.
    #[default]
    None,
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let bare_ip = text.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
        let address = match text.parse().or(bare_ip.map(|ip| SocketAddr::new(ip, DEFAULT_PORT))) {
            Ok(socket) => Some(Self::Ip(socket)),
            Err(_) => {
                let (name, port) =
                    text.rsplit_once(':').map_or((text, Ok(DEFAULT_PORT)), |(name, port)| (name, port.parse()));
                DnsName::try_from(name).ok().zip(port.ok()).map(|(_, port)| Self::Name(name.to_ascii_lowercase(), port))
            }
        };
        match address {
            None => Err(format!(
                "{text:?} is not an address; write it like a.example:7400, 192.0.2.1:7400 or [2001:db8::1]:7400"
            )),
            Some(Self::Ip(socket)) if socket.ip().is_unspecified() => {
                Err(format!("other nodes cannot dial {}; advertise this host's own name or address", socket.ip()))
            }
            // The host goes into the node's certificate, where such a name would let it pass for another node.
            Some(Self::Name(name, _)) if name.trim_end_matches('.').rsplit('.').take(2).eq(ANY_NODE.rsplit('.')) => {
                Err(format!("names in {ANY_NODE} are reserved for Tenure's certificates; choose another"))
            }
            Some(address) if address.port() == 0 => Err("other nodes cannot dial port 0; choose a port".into()),
            Some(address) => Ok(address),
        }
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.is_empty() { Ok(Self::None) } else { text.parse() }
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Ip(socket) => socket.fmt(f),
            Self::Name(name, port) => write!(f, "{name}:{port}"),
            Self::None => Ok(()),
        }
    }
}

impl Address {
    pub fn host(&self) -> Option<String> {
        match self {
            Self::Ip(socket) => Some(socket.ip().to_string()),
            Self::Name(name, _) => Some(name.trim_end_matches('.').to_owned()),
            Self::None => None,
        }
    }

    fn port(&self) -> u16 {
        match self {
            Self::Ip(socket) => socket.port(),
            Self::Name(_, port) => *port,
            Self::None => 0,
        }
    }

    /// Every interface, since the advertised address may be a NAT's. A loopback address stays private.
    pub fn default_listen(&self) -> Option<SocketAddr> {
        let ip = match self {
            Self::None => return None,
            Self::Ip(socket) if socket.ip().is_loopback() => socket.ip(),
            Self::Name(name, _) if name == "localhost" => Ipv4Addr::LOCALHOST.into(),
            Self::Ip(SocketAddr::V4(_)) => Ipv4Addr::UNSPECIFIED.into(),
            Self::Name(..) if TcpSocket::new_v6().is_err() => Ipv4Addr::UNSPECIFIED.into(),
            _ => Ipv6Addr::UNSPECIFIED.into(),
        };
        Some(SocketAddr::new(ip, self.port()))
    }
}

pub fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    if address.is_ipv6() {
        rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
    }
    socket.bind(address)?;
    socket.listen(4096)
}

pub fn listen(address: SocketAddr, option: &str) -> anyhow::Result<TcpListener> {
    bind(address)
        .with_context(|| format!("cannot listen on {address} (free the port, or choose another address with {option})"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_type_them() {
        for (typed, meant) in [
            ("A.Example:7401", "a.example:7401"),
            ("a.example", "a.example:7400"),
            (" 192.0.2.1 ", "192.0.2.1:7400"),
            ("2001:db8::1", "[2001:db8::1]:7400"),
            ("[2001:db8::1]", "[2001:db8::1]:7400"),
            ("[::1]:9", "[::1]:9"),
        ] {
            assert_eq!(typed.parse::<Address>().unwrap().to_string(), meant);
        }
    }

    #[test]
    fn addresses_that_nobody_can_dial_are_refused() {
        for typed in [
            "",
            ":7400",
            "0.0.0.0:7400",
            "[::]:7400",
            "a:0",
            "a:70000",
            "http://a:7400",
            "a b",
            "Node-1.tenure.internal.",
            "192.0.2.999",
        ] {
            assert!(typed.parse::<Address>().is_err(), "{typed}");
        }
    }
}
