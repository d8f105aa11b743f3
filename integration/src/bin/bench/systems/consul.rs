//! `consul lock` on each host, talking to that host's own Consul server.

use std::process::Command;

use tenure_integration::bed::{Bed, Host, Running};

use super::peer::{self, BARE_PROCESS, Peer};
use super::{Class, Pace, System};

const PORT: u16 = 8500;

#[derive(Clone, Copy)]
struct Consul {
    settings: &'static [&'static str],
}

pub fn at_defaults() -> System {
    Consul { settings: &[] }.system("consul lock", Class::Defaults)
}

/// The command has no option for its session's ttl or lock delay. That leaves elections, and noticing a dead host.
pub fn tuned() -> System {
    let settings = &[
        "performance { raft_multiplier = 1 }",
        r#"gossip_lan { probe_interval = "100ms", probe_timeout = "50ms", gossip_interval = "50ms", suspicion_mult = 2 }"#,
    ];
    Consul { settings }.system("consul lock, tuned", Class::Tuned)
}

impl Consul {
    fn system(self, name: &'static str, class: Class) -> System {
        let settings = self.settings.iter().map(ToString::to_string).collect();
        let (version_command, pace) = (["consul", "version"], Pace::in_seconds(7.5, 120., 50.));
        System { name, class, version_command, runtime: BARE_PROCESS, settings, pace, form: peer::form(self) }
    }
}

impl Peer for Consul {
    const SUPERVISOR: [&str; 2] = ["consul", "lock"];

    fn server(self, bed: &Bed, host: &Host) -> Command {
        let mut consul = peer::command(host, "consul");
        consul.args(["agent", "-server", "-bootstrap-expect=3", "-disable-host-node-id", "-retry-interval=1s"]);
        consul.args(["-node", host.name(), "-bind", &host.ip().to_string(), "-data-dir"]).arg(host.data_dir());
        consul.args(bed.all_hosts().iter().map(|other| format!("-retry-join={}", other.ip())));
        consul.args(["disable_update_check = true"].iter().chain(self.settings).flat_map(|setting| ["-hcl", setting]));
        consul
    }

    fn has_joined(self, host: &Host) -> bool {
        peer::list(host, PORT, "/v1/health/state/passing").len() == 3
            && peer::list(host, PORT, "/v1/status/peers").len() == 3
    }

    fn leads(self, host: &Host) -> bool {
        peer::is_named_as_leader(host, PORT)
    }

    fn deploy(self, bed: &Bed, holder: &Host) -> Vec<Running> {
        // A shell in between would keep Consul's signals from the copy.
        let lock = [&Self::SUPERVISOR[..], &["-shell=false", "writer"]].concat();
        peer::contend(bed, holder, &lock, || peer::list(holder, PORT, "/v1/session/list").len())
    }
}
