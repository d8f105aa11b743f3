//! The network between test hosts: one bridge, in a namespace of its own, with no way out.
//!
//! Links are cut on the bridge. A rule on the sending host would fail the sender's `send`, which no real fault does.

use std::net::Ipv4Addr;

use super::cgroup::Cgroup;
use super::machine::Machine;
use super::process::require;

/// A socket on the switch. Whatever is plugged into it gets its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Port(pub u8);

impl Port {
    pub fn ip(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 74, 0, self.0)
    }
}

pub(super) struct Switch(pub Machine);

impl Switch {
    pub fn new(cgroup: Cgroup) -> Self {
        require("nft");
        let machine = Machine::boot(cgroup);
        machine.run("ip", "link add name lan up type bridge");
        machine
            .run("nft", "add table bridge lan ; add chain bridge lan cuts { type filter hook forward priority 0 ; }");
        Self(machine)
    }

    pub fn plug(&self, port: Port, host: &Machine) {
        let (number, pid) = (port.0, host.pid());
        // The same hardware address on every boot, as the neighbours' ARP caches expect.
        let card = format!("name eth0 address 02:00:00:00:00:{number:02x} netns {pid}");
        self.0.run("ip", &format!("link add name port{number} up master lan type veth peer {card}"));
        host.run("ip", &format!("address add {}/24 dev eth0", port.ip()));
        host.run("ip", "link set eth0 up");
    }

    pub fn unplug(&self, port: Port) {
        self.0.run("ip", &format!("link delete port{}", port.0));
    }

    /// Silently drops what is sent along each `(from, to)`, all from the same instant. ARP still passes.
    pub fn cut(&self, links: impl IntoIterator<Item = (Port, Port)>) {
        let rule = |(from, to): (Port, Port)| {
            format!("add rule bridge lan cuts ip saddr {} ip daddr {} drop ; ", from.ip(), to.ip())
        };
        self.0.run("nft", &links.into_iter().map(rule).collect::<String>());
    }

    pub fn heal(&self) {
        self.0.run("nft", "flush chain bridge lan cuts");
    }
}
