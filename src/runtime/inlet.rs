//! Connecting to a port of a running copy, from inside its network namespace.

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tenure_lease::settings::Endpoint;
use tokio::net::{TcpSocket, TcpStream};

pub struct Inlet {
    pub endpoint: Endpoint,
    /// The copy's namespace and the agent's, unless they are one.
    networks: Option<(File, File)>,
}

impl Inlet {
    pub fn here(endpoint: Endpoint) -> Self {
        Self { endpoint, networks: None }
    }

    pub(super) fn in_network(network: File, endpoint: Endpoint) -> io::Result<Self> {
        let home = File::open("/proc/thread-self/ns/net")?;
        let is_other = network.metadata()?.ino() != home.metadata()?.ino();
        Ok(Self { endpoint, networks: is_other.then_some((network, home)) })
    }

    /// The outer error is the agent's own failure, and the inner one the copy's.
    pub fn connect(&self) -> io::Result<impl Future<Output = io::Result<TcpStream>>> {
        let mut addresses = self.endpoint.addresses().into_iter();
        let first = addresses.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = self.socket(first)?;
        Ok(async move {
            let connected = socket.connect(first).await;
            // The other is IPv6, which a host may lack.
            match (connected, addresses.next()) {
                (Err(error), Some(other)) if let Ok(socket) = self.socket(other) => {
                    socket.connect(other).await.or(Err(error))
                }
                (connected, _) => connected,
            }
        })
    }

    /// A socket stays in the namespace in which it was made. The thread is there for that one call only.
    fn socket(&self, to: SocketAddr) -> io::Result<TcpSocket> {
        let make = if to.is_ipv4() { TcpSocket::new_v4 } else { TcpSocket::new_v6 };
        let Some((network, home)) = &self.networks else { return make() };
        let enter = |network: &File| move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network));
        // Tried first, for an agent that may enter the copy's namespace might not be let back into its own.
        enter(home)
            .and_then(|()| enter(network))
            .map_err(|error| io::Error::other(format!("cannot enter the copy's network: {error}")))?;
        let made = make();
        if let Err(error) = enter(home) {
            // Every later socket of this thread would be the copy's. The watchdog covers for a dead agent.
            eprintln!("cannot leave a copy's network: {error}");
            std::process::abort();
        }
        made
    }
}
