//! Sizes, CPUs and published ports, written as for `docker run`.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// Such as `"512m"` or `"1.5 GiB"`. As in Docker, every unit is a power of 1,024.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Size {
    kibibytes: u64,
}

const SIZE_UNITS: [&str; 4] = ["k", "m", "g", "t"];

impl Size {
    pub fn bytes(self) -> u64 {
        self.kibibytes << 10
    }
}

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let bare = lower.strip_suffix('b').unwrap_or(&lower);
        let bare = bare.strip_suffix('i').unwrap_or(bare);
        let kibibytes = (0..).zip(SIZE_UNITS).find_map(|(power, unit)| {
            Some(bare.strip_suffix(unit)?.trim().parse::<f64>().ok()? * 1024_f64.powi(power))
        });
        let size = kibibytes.filter(|kibibytes| (1.0..1e15).contains(kibibytes));
        size.map(|kibibytes| Self { kibibytes: kibibytes as u64 })
            .ok_or_else(|| format!("{text:?} is not a size; write it like \"512m\" or \"1.5g\""))
    }
}

impl From<Size> for String {
    fn from(Size { kibibytes }: Size) -> Self {
        let power = (kibibytes.trailing_zeros() as usize / 10).min(SIZE_UNITS.len() - 1);
        format!("{}{}", kibibytes >> (10 * power), SIZE_UNITS[power])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Cpus {
    thousandths: u32,
}

impl Cpus {
    pub fn nanos(self) -> i64 {
        i64::from(self.thousandths) * 1_000_000
    }
}

impl TryFrom<f64> for Cpus {
    type Error = String;

    fn try_from(cpus: f64) -> Result<Self, String> {
        let fits = (0.01..=4096.0).contains(&cpus);
        fits.then(|| Self { thousandths: (cpus * 1000.0).round() as u32 })
            .ok_or_else(|| format!("cpus must be from 0.01 to 4096, not {cpus}"))
    }
}

impl From<Cpus> for f64 {
    fn from(cpus: Cpus) -> Self {
        Self::from(cpus.thousandths) / 1000.0
    }
}

/// `[ADDRESS:]HOST:CONTAINER[/PROTOCOL]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Port {
    /// `None` for all of the host's.
    pub address: Option<IpAddr>,
    pub host: u16,
    pub container: u16,
    pub protocol: Protocol,
}

#[derive(Clone, Copy, Debug, derive_more::Display, PartialEq, Eq)]
#[display(rename_all = "snake_case")]
pub enum Protocol {
    Tcp,
    Udp,
}

impl Port {
    pub(super) fn collides_with(&self, other: &Self) -> bool {
        let shares_address = self.address.zip(other.address).is_none_or(|(one, other)| one == other);
        shares_address && (self.host, self.protocol) == (other.host, other.protocol)
    }
}

pub(super) fn port_number(text: &str) -> Result<u16, String> {
    let number = text.trim().parse().ok().filter(|number| *number != 0);
    number.ok_or_else(|| format!("{text:?} is not a port: give one number from 1 to 65535"))
}

/// With or without the brackets of IPv6.
pub(super) fn ip_address(text: &str) -> Option<IpAddr> {
    text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text).parse().ok()
}

impl TryFrom<String> for Port {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let (ports, protocol) = match text.split_once('/').unwrap_or((&text, "tcp")) {
            (ports, "tcp") => (ports, Protocol::Tcp),
            (ports, "udp") => (ports, Protocol::Udp),
            (_, other) => return Err(format!("the protocol is tcp or udp, not {other:?}")),
        };
        let mut parts = ports.rsplitn(3, ':');
        let container = port_number(parts.next().unwrap_or_default())?;
        // Docker would pick a random one, and another after each failover.
        let host = parts.next().ok_or_else(|| format!("give the host's port too, like \"{container}:{text}\""))?;
        let address = parts.next().map(|text| ip_address(text).ok_or_else(|| format!("{text:?} is not an IP address")));
        Ok(Self { address: address.transpose()?, host: port_number(host)?, container, protocol })
    }
}

impl From<Port> for String {
    fn from(Port { address, host, container, protocol }: Port) -> Self {
        let host = address.map_or(host.to_string(), |address| std::net::SocketAddr::new(address, host).to_string());
        format!("{host}:{container}/{protocol}")
    }
}
