//! A Nomad service job with one allocation, on three agents that are each server and client.

use std::fs;
use std::process::Command;
use std::time::Duration;

use serde_json::json;
use tenure_integration::bed::{Bed, Host, Outcome, Running, WORKLOAD, wait_until};

use super::peer::{self, Peer};
use super::{Class, Pace, System};

const PORT: u16 = 4646;

const QUICK_TO_NOTICE: &[&str] = &[
    r#"server { min_heartbeat_ttl = "500ms", heartbeat_grace = "500ms", failover_heartbeat_ttl = "2s" }"#,
    r#"rpc { keep_alive_interval = "500ms", connection_write_timeout = "500ms" }"#,
];

#[derive(Clone, Copy)]
struct Nomad {
    settings: &'static [&'static str],
    stop_on_client_after: Option<Duration>,
}

pub fn at_defaults() -> System {
    let nomad = Nomad { settings: &[], stop_on_client_after: None };
    nomad.system("Nomad", Class::Defaults, Pace::in_seconds(20., 400., 50.))
}

pub fn tuned() -> System {
    let nomad = Nomad { settings: QUICK_TO_NOTICE, stop_on_client_after: None };
    nomad.system("Nomad, tuned", Class::Tuned, Pace::in_seconds(1., 90., 25.))
}

/// A client that is cut off stops its copy, and the servers wait for that. Safer, and slower.
pub fn tuned_to_fence() -> System {
    let nomad = Nomad { settings: QUICK_TO_NOTICE, stop_on_client_after: Some(Duration::from_secs(2)) };
    nomad.system("Nomad, tuned to fence", Class::Tuned, Pace::in_seconds(1., 90., 25.))
}

impl Nomad {
    fn system(self, name: &'static str, class: Class, pace: Pace) -> System {
        let fence =
            self.stop_on_client_after.map(|after| format!(r#"disconnect {{ stop_on_client_after = "{after:?}" }}"#));
        let settings = self.settings.iter().map(ToString::to_string).chain(fence).collect();
        let (version_command, runtime) = (["nomad", "version"], "bare process (`raw_exec`)");
        System { name, class, version_command, runtime, settings, pace, form: peer::form(self) }
    }
}

/// It looks for no cloud, Consul, Vault or update.
fn configuration(bed: &Bed, host: &Host) -> String {
    let servers: Vec<String> = bed.all_hosts().iter().map(|host| host.ip().to_string()).collect();
    let (name, ip, data_dir) = (host.name(), host.ip(), host.data_dir());
    format!(
        r#"
        name = "{name}"
        data_dir = {data_dir:?}
        bind_addr = "{ip}"
        addresses {{ http = "127.0.0.1" }}
        advertise {{ http = "{ip}" }}
        disable_update_check = true
        consul {{ auto_advertise = false, server_auto_join = false, client_auto_join = false }}
        plugin "raw_exec" {{ config {{ enabled = true }} }}
        server {{
            enabled = true
            bootstrap_expect = 3
            server_join {{ retry_join = {servers:?}, retry_interval = "1s" }}
        }}
        client {{
            enabled = true
            network_interface = "eth0"
            cpu_total_compute = 2000
            options {{
                "driver.allowlist" = "raw_exec"
                "fingerprint.allowlist" = "arch,cpu,host,memory,network,nomad,signal,storage"
                "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean"
            }}
        }}"#
    )
}

impl Peer for Nomad {
    const SUPERVISOR: [&str; 2] = ["nomad", "agent"];

    fn server(self, bed: &Bed, host: &Host) -> Command {
        // Nomad would make cgroups at the machine's root, and move its copies out of the test host's.
        Outcome::of(host.command("umount").args(["--recursive", "/sys/fs/cgroup"])).succeeds();
        let mut nomad = peer::command(host, "nomad");
        nomad.arg("agent");
        for (number, text) in [configuration(bed, host), self.settings.join("\n")].iter().enumerate() {
            let file = host.dir().join(format!("nomad-{number}.hcl"));
            fs::write(&file, text).expect("the configuration is written");
            nomad.arg("-config").arg(file);
        }
        nomad
    }

    fn has_joined(self, host: &Host) -> bool {
        peer::list(host, PORT, "/v1/nodes").iter().filter(|node| node["Status"] == "ready").count() == 3
            && peer::list(host, PORT, "/v1/status/peers").len() == 3
    }

    fn leads(self, host: &Host) -> bool {
        peer::is_named_as_leader(host, PORT)
    }

    fn deploy(self, bed: &Bed, holder: &Host) -> Vec<Running> {
        let node = "${node.unique.name}";
        let task = json!({
            "Name": "writer",
            "Driver": "raw_exec",
            "Config": { "command": WORKLOAD, "args": [bed.trail()] },
            "Env": { "TENURE_NODE": node },
        });
        let disconnect = self.stop_on_client_after.map(|after| json!({ "StopOnClientAfter": after.as_nanos() }));
        let job = json!({ "Job": {
            "ID": "writer",
            "Affinities": [{ "LTarget": node, "Operand": "=", "RTarget": holder.name(), "Weight": 100 }],
            "TaskGroups": [{ "Name": "writer", "Disconnect": disconnect, "Tasks": [task] }],
        }});
        peer::http(holder, PORT, "/v1/jobs", Some(&job)).expect("Nomad accepts the job");
        bed.await_run(0);
        wait_until("the deployment is over", || {
            peer::list(holder, PORT, "/v1/deployments").iter().any(|deployment| deployment["Status"] == "successful")
        });
        Vec::new()
    }
}
