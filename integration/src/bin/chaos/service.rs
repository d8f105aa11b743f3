//! The kinds of policy, and what it takes for one to be in good order.

use std::time::Duration;

use tenure_client::types::{Mode, OperationState, PlacementState, Policy};
use tenure_integration::bed::{Bed, IMAGE, PolicyFile, Running, Trail, answer_on};
use tenure_integration::judge::{Run, Violation};
use tenure_lease::Moment;
use tenure_lease::settings::RuntimeKind;

use crate::fleet::{INGRESS, WORKERS};
use crate::reckoning::Snapshot;

pub const SHORTEST_TTL: Duration = Duration::from_secs(2);
/// At the usual pace, sixty copies would take half a core.
const WRITE_SELDOM: &str = "--write-every=25";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Container,
    /// A process that ignores SIGTERM, and has a detached child.
    Stubborn,
    ShortLease,
    /// Two containers with a health check, behind an ingress.
    Replicated,
    /// A process with a health check, behind an ingress.
    Routed,
    /// Two candidates and a witness.
    Witnessed,
    Available,
    Failback,
    Adopted,
    /// No workload, and `tenure run` on three hosts.
    NamedLease,
}

pub const KINDS: [Kind; 10] = {
    use Kind::*;
    [Container, Stubborn, ShortLease, Replicated, Routed, Witnessed, Available, Failback, Adopted, NamedLease]
};

pub struct Service {
    pub name: String,
    pub kind: Kind,
    pub trail: Trail,
    pub candidates: Vec<&'static str>,
    port: u16,
    version: u32,
    /// By candidate.
    wrappers: [Option<Running>; 3],
}

impl Service {
    pub fn deploy(bed: &Bed, number: u16) -> Self {
        let place = usize::from(number);
        let kind = KINDS[place % KINDS.len()];
        let name = format!("{kind:?}-{number}").to_lowercase();
        let first = place + place / KINDS.len();
        let count = if kind == Kind::Witnessed { 2 } else { 3 };
        let candidates = WORKERS.into_iter().cycle().skip(first).take(count).collect();
        let trail = Trail::in_new_dir(bed.shared_dir().join(&name));
        let service =
            Self { name, kind, trail, candidates, port: 8000 + 2 * number, version: 0, wrappers: Default::default() };
        if kind == Kind::Adopted {
            service.run_by_hand(bed);
        }
        service.apply(bed);
        service
    }

    fn run_by_hand(&self, bed: &Bed) {
        let (node, dir) = (self.candidates[0], self.trail.dir().display());
        let (mount, env) = (format!("--volume={dir}:{dir}"), format!("--env=TENURE_NODE={node}"));
        let start = ["run", "--detach", "--network=none", "--name", &self.name, &mount, &env, IMAGE];
        let words = self.words();
        let command = start.into_iter().chain(words.iter().map(String::as_str));
        bed.host(node).dockerd().docker(&command.collect::<Vec<_>>()).succeeds();
    }

    fn runtime(&self) -> RuntimeKind {
        let is_container = matches!(self.kind, Kind::Container | Kind::Replicated | Kind::Witnessed | Kind::Adopted);
        if is_container { RuntimeKind::Docker } else { RuntimeKind::Process }
    }

    /// How the command line of each copy begins.
    pub fn words(&self) -> Vec<String> {
        self.trail.policy(self.runtime()).command(&[WRITE_SELDOM])
    }

    fn text(&self) -> String {
        let file = self.trail.policy(self.runtime()).candidates(&self.candidates).with("name", &self.name);
        let file = file.option(WRITE_SELDOM).with("settle", "1s").env("VERSION", &self.version.to_string());
        let routed = |file: PolicyFile| {
            file.option(&format!("--service={}", self.port))
                .option("--workers=2")
                .with("health.http", format!("http://127.0.0.1:{}/ready", self.port))
                .with("health.interval", "1s")
                .with("route.port", self.port)
                .with("route.listen", format!("0.0.0.0:{}", self.port + 1))
                .with("route.ingress", INGRESS)
        };
        let file = match self.kind {
            Kind::Container | Kind::Witnessed => file,
            Kind::Stubborn => file.stubborn().stop_grace(Duration::from_secs(1)),
            Kind::ShortLease => file.ttl(SHORTEST_TTL),
            Kind::Replicated => routed(file).with("replicas", 2).with("container.network", "none"),
            Kind::Routed => routed(file),
            Kind::Available => file.with("partition_mode", "available"),
            Kind::Failback => file.with("failback_after", "3s"),
            Kind::Adopted => file.with("adopt.node", self.candidates[0]).with("adopt.container", &self.name),
            Kind::NamedLease => return format!("name = {:?}\ncandidates = {:?}", self.name, self.candidates),
        };
        file.text()
    }

    pub fn apply(&self, bed: &Bed) {
        bed.host(self.candidates[0]).apply_text(&self.text()).succeeds();
    }

    pub fn roll_out(&mut self, bed: &Bed) {
        self.version += 1;
        self.apply(bed);
    }

    pub fn is_routed(&self) -> bool {
        matches!(self.kind, Kind::Replicated | Kind::Routed)
    }

    pub fn starts_for_each_loss(&self) -> usize {
        if self.kind == Kind::Failback { 2 } else { 1 }
    }

    /// Starts `tenure run` again wherever it has ended, as a service manager would.
    pub fn keep_contending(&mut self, bed: &Bed) {
        let words = self.words();
        for (node, wrapper) in self.candidates.iter().zip(&mut self.wrappers) {
            if self.kind == Kind::NamedLease && wrapper.as_mut().is_none_or(Running::has_ended) {
                let host = bed.host(node);
                let mut command = host.run_under(&["job", "--policy", &self.name]);
                *wrapper = Some(host.launch(&self.name, command.args(&words)));
            }
        }
    }

    pub fn running_since(&self, since: Moment) -> Vec<Run> {
        self.trail.verdict().runs().iter().filter(|run| run.last > since).cloned().collect()
    }

    /// Says what is amiss, unless the status and the trail agree that all is well.
    pub fn settled(&self, bed: &Bed, status: &Policy, since: Moment) -> Result<Snapshot, String> {
        let require = |holds: bool, what: &str| holds.ok_or_else(|| format!("{}: {what}", self.name));
        let (lease, running) = (&status.lease, self.running_since(since));
        require(!status.stale && lease.mode == Mode::Lease, "it is not in lease mode, with a quorum")?;
        require(lease.excluded_nodes.is_empty(), "a node is excluded")?;
        require(lease.voter_margin.reachable == 3 && lease.voters.len() == 3, "it lacks a voter")?;
        require(status.operation.as_ref().is_none_or(|it| it.state != OperationState::Running), "an operation runs")?;
        require(running.len() == status.settings.replicas as usize, "too few copies run, or too many")?;
        let runs_on = |node: &str| running.iter().any(|run| run.node == node);
        if self.kind != Kind::NamedLease {
            let is_served =
                lease.holders.iter().all(|it| it.ready && it.holder_node_id.as_deref().is_some_and(runs_on));
            require(is_served, "a slot has no ready copy")?;
            let expected = |node| if runs_on(node) { PlacementState::Running } else { PlacementState::Standby };
            require(status.placements.iter().all(|it| it.state == expected(&it.node_id)), "it lacks a standby")?;
        }
        require(self.kind != Kind::Failback || runs_on(self.candidates[0]), "it has not failed back")?;
        for ingress in INGRESS.map(|name| bed.host(name)).into_iter().filter(|_| self.is_routed()) {
            let answer = ingress.send(ingress.at(self.port + 1), "/").ok().and_then(|stream| answer_on(stream).ok());
            require(answer.as_deref().is_some_and(runs_on), "an ingress does not reach it")?;
        }
        Ok(Snapshot { running, starts: self.trail.verdict().runs().len(), voters: lease.voters.clone() })
    }

    pub fn violations(&self) -> Vec<String> {
        let verdict = self.trail.verdict();
        let is_promised = |violation: &Violation| match violation {
            Violation::Overlap { .. } => self.kind != Kind::Available,
            Violation::NoToken(run) => self.kind != Kind::Adopted || *run != verdict.runs()[0],
            Violation::TokenOrder { .. } => true,
        };
        verdict.violations().into_iter().filter(is_promised).map(|it| format!("{}: {it}", self.name)).collect()
    }
}
