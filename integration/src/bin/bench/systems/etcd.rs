//! `etcdctl lock` on each host, talking to that host's own etcd, so that it never waits on a dead endpoint.

use std::process::Command;

use tenure_integration::bed::{Bed, Host, Running};

use super::peer::{self, BARE_PROCESS, Peer};
use super::{Class, Pace, System};

const PORT: u16 = 2379;
const KEY: &str = "writer";

#[derive(Clone, Copy)]
struct Etcd {
    server_flags: &'static [&'static str],
    lock_flags: &'static [&'static str],
}

pub fn at_defaults() -> System {
    Etcd { server_flags: &[], lock_flags: &[] }.system("etcdctl lock", Class::Defaults, Pace::in_seconds(3.5, 60., 25.))
}

/// A ttl is whole seconds, and the server raises it to 1.5 election timeouts. A new leader extends every lease by one.
pub fn tuned() -> System {
    let server_flags = &["--heartbeat-interval=10", "--election-timeout=100", "--pre-vote"];
    let etcd = Etcd { server_flags, lock_flags: &["--ttl=1"] };
    etcd.system("etcdctl lock, tuned", Class::Tuned, Pace::in_seconds(1., 30., 8.))
}

/// One member of a cluster of all the bed's hosts.
pub fn server(bed: &Bed, host: &Host, scheme: &str, client_address: &str) -> Command {
    let url = |host: &Host| format!("{scheme}://{}:2380", host.ip());
    let members: Vec<_> = bed.all_hosts().iter().map(|host| format!("{}={}", host.name(), url(host))).collect();
    let clients = format!("{scheme}://{client_address}");
    let mut etcd = peer::command(host, "etcd");
    etcd.args(["--name", host.name(), "--initial-cluster", &members.join(",")]);
    etcd.args(["--listen-peer-urls", &url(host), "--initial-advertise-peer-urls", &url(host)]);
    etcd.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
    etcd.arg("--data-dir").arg(host.data_dir());
    etcd
}

impl Etcd {
    fn system(self, name: &'static str, class: Class, pace: Pace) -> System {
        let settings = self.lock_flags.iter().chain(self.server_flags).map(ToString::to_string).collect();
        let version_command = ["etcd", "--version"];
        System { name, class, version_command, runtime: BARE_PROCESS, settings, pace, form: peer::form(self) }
    }
}

impl Peer for Etcd {
    const SUPERVISOR: [&str; 2] = ["etcdctl", "lock"];

    fn server(self, bed: &Bed, host: &Host) -> Command {
        let mut etcd = server(bed, host, "http", &format!("127.0.0.1:{PORT}"));
        etcd.args(self.server_flags);
        etcd
    }

    fn has_joined(self, host: &Host) -> bool {
        peer::http(host, PORT, "/health", None).is_some()
    }

    fn leads(self, host: &Host) -> bool {
        peer::http(host, PORT, "/metrics", None).is_some_and(|metrics| metrics.contains("\netcd_server_is_leader 1"))
    }

    fn deploy(self, bed: &Bed, holder: &Host) -> Vec<Running> {
        let keys =
            || peer::run(holder, "etcdctl", &["get", "--prefix", "--keys-only", KEY]).stdout.matches(KEY).count();
        peer::contend(bed, holder, &[&Self::SUPERVISOR, self.lock_flags, &[KEY]].concat(), keys)
    }
}
