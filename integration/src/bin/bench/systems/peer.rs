//! What the peers have in common: a server on each of three hosts, and a fresh cluster for every trial.

use std::process::Command;

use serde_json::Value;
use tenure_integration::bed::{Bed, Host, Outcome, Running, Signal, WORKLOAD, wait_for};
use tenure_integration::judge::Run;

use super::{Cluster, Form};

/// Their job is easier than Tenure's, which has to start a container.
pub const BARE_PROCESS: &str = "bare process";

pub trait Peer: Copy + Sync + 'static {
    /// How the command line of the process that supervises the copy begins.
    const SUPERVISOR: [&str; 2];

    fn server(self, bed: &Bed, host: &Host) -> Command;
    /// Whether the server on `host` is ready for work, and knows the others.
    fn has_joined(self, host: &Host) -> bool;
    fn leads(self, host: &Host) -> bool;
    /// Returns once the copy runs on `holder`, and the others could take over.
    fn deploy(self, bed: &Bed, holder: &Host) -> Vec<Running>;
}

struct PeerCluster<P> {
    peer: P,
    bed: Bed,
    _daemons: Vec<Running>,
}

pub fn form(peer: impl Peer) -> Form {
    Box::new(move |holder_leads| {
        let bed = Bed::new(&["a", "b", "c"]);
        let hosts = bed.all_hosts();
        let mut daemons: Vec<_> =
            hosts.iter().map(|host| host.launch("server", &mut peer.server(&bed, host))).collect();
        for host in hosts {
            wait_for("the server has joined", || peer.has_joined(host).then_some(()));
        }
        let leader = wait_for("a server leads", || hosts.iter().position(|host| peer.leads(host)));
        daemons.extend(peer.deploy(&bed, &hosts[(leader + usize::from(!holder_leads)) % hosts.len()]));
        Box::new(PeerCluster { peer, bed, _daemons: daemons })
    })
}

impl<P: Peer> Cluster for PeerCluster<P> {
    fn bed(&self) -> &Bed {
        &self.bed
    }

    fn await_steady(&self) -> Run {
        self.bed.await_run(0)
    }

    fn leader(&self) -> Option<&Host> {
        self.bed.all_hosts().iter().find(|host| self.peer.leads(host))
    }

    fn hang_supervisor(&self, holder: &Host) {
        holder.signal_program(&P::SUPERVISOR, Signal::STOP);
    }
}

/// At the priority of Tenure's agents, with no check for updates, and leaving no files behind.
pub fn command(host: &Host, program: &str) -> Command {
    let mut command = host.daemon(program);
    command.env("CHECKPOINT_DISABLE", "1").env("HOME", host.dir()).env("TMPDIR", host.dir());
    command
}

pub fn run(host: &Host, program: &str, arguments: &[&str]) -> Outcome {
    Outcome::of(command(host, program).args(arguments))
}

/// Asks the host's own server. `None` while that fails.
pub fn http(host: &Host, port: u16, path: &str, body: Option<&Value>) -> Option<String> {
    let mut curl = host.command("curl");
    curl.args(["--silent", "--fail", "--max-time", "5", &format!("http://127.0.0.1:{port}{path}")]);
    curl.args(body.into_iter().flat_map(|body| ["--data-binary".to_owned(), body.to_string()]));
    Outcome::of(&mut curl).stdout_if_ok()
}

/// The items of a JSON array, or none while the server does not answer.
pub fn list(host: &Host, port: u16, path: &str) -> Vec<Value> {
    http(host, port, path, None).and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default()
}

/// As Consul and Nomad both tell it.
pub fn is_named_as_leader(host: &Host, port: u16) -> bool {
    http(host, port, "/v1/status/leader", None).is_some_and(|leader| leader.contains(&format!("{}:", host.ip())))
}

/// Runs the workload under `lock` on every host, on `holder` first. A lock command that exits is started again, as
/// a service manager would.
pub fn contend(bed: &Bed, holder: &Host, lock: &[&str], contenders: impl Fn() -> usize) -> Vec<Running> {
    let start = |host: &Host| {
        let mut again = command(host, "sh");
        again.args(["-c", r#"for _ in $(seq 1000); do "$@"; sleep 0.1; done"#, "again"]);
        host.launch("lock", again.args(lock).arg(WORKLOAD).arg(bed.trail()).env("TENURE_NODE", host.name()))
    };
    let mut locks = vec![start(holder)];
    bed.await_run(0);
    locks.extend(bed.all_hosts().iter().filter(|host| host.name() != holder.name()).map(start));
    wait_for("every host contends for the lock", || (contenders() == locks.len()).then_some(()));
    locks
}
