//! The hosts, the wires and the checker, stepped together.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use tenure::agent::{Agent, found_cluster};
use tenure::catalog::{Applicant, Fingerprint};
use tenure_client::types::{EventPage, EventRequest, Policy};
use tenure_lease::settings::{Container, Health, Settings};
use tenure_lease::{Moment, NodeId, Span};
use tenure_raft_store::Store;
use tokio::sync::oneshot;

use super::checker::{Checker, Sighting, Violation};
use super::faults::Fault;
use super::host::{Habits, Image};
use super::machine::{Machine, paused_runtime};
use super::network::Wires;
use super::plots::{Cast, Plot};
use super::service::Story;

/// The world's step, and the time that a message takes: a 200th of the policy's first lease ttl.
pub type Tick = u64;
/// One lease ttl.
pub const T: Tick = 200;
pub const POLICY: &str = "job";

type Interlude = fn(&mut World) -> Result<(), Violation>;

pub fn node_of(host: usize) -> NodeId {
    NodeId(host as u64 + 1)
}

pub fn host_of(node: NodeId) -> usize {
    node.0 as usize - 1
}

pub fn name_of(host: usize) -> String {
    char::from(b'a' + host as u8).to_string()
}

pub struct World {
    pub rng: SmallRng,
    pub now: Tick,
    pub tick: Duration,
    pub machines: Vec<Machine>,
    pub network: Arc<Mutex<Wires>>,
    pub checker: Checker,
    pub story: Vec<String>,
    /// As the operator last wanted them.
    pub settings: Settings,
    /// The longest lease that anybody may have been given.
    pub longest_lease: Duration,
    pub faults: Vec<(Tick, Fault)>,
    /// For each host, until when a pause or a hang of both its enforcers excuses its copy.
    pub excused_until: Vec<Tick>,
    /// Sets of hosts, of which most must have an agent at every step.
    pub quorums: Vec<Vec<usize>>,
    /// What to do between the policy's creation and its first copy.
    pub after_first_apply: Option<Interlude>,
    leader_follows_holder: bool,
    pages_read: Arc<Mutex<Vec<EventPage>>>,
}

impl World {
    pub fn new(mut rng: SmallRng, plot: Plot) -> Self {
        let ttl = Duration::from_millis(*[500, 500, 500, 1000, 5000].choose(&mut rng).unwrap_or(&500));
        let Cast { hosts, candidates: candidate_count, replicas } = plot.cast(&mut rng);
        let habits = Habits {
            start_takes: ttl / rng.random_range(20..200),
            stop_takes: rng.random_bool(0.5).then(|| ttl / rng.random_range(2..100)),
            // The margin that the timings leave for it.
            kill_takes: ttl * rng.random_range(0..=20) / 1000,
        };
        let machine = |index| {
            let speed = *[90, 100, 110].choose(&mut rng).unwrap_or(&100);
            Machine::new(index, speed, Moment::after_boot(Duration::from_millis(rng.random_range(1000..2000))), habits)
        };
        let machines: Vec<_> = (0..hosts).map(machine).collect();
        let mut candidates: Vec<_> = (0..hosts).map(name_of).collect();
        candidates.shuffle(&mut rng);
        candidates.truncate(candidate_count);
        let health = Health {
            exec: vec!["check".into()],
            interval: Span(ttl / 5),
            start_period: Span(ttl / 2),
            failures: 2,
            ..Health::default()
        };
        let settings = Settings {
            candidates,
            replicas,
            health: (plot == Plot::Service(Story::BadRollout) || rng.random_bool(0.3)).then_some(health),
            lease_ttl: Span(ttl),
            stop_grace: Span(ttl / 2),
            container: Some(Container { image: Image::Sound(0).name(), ..Container::default() }),
            ..Settings::named(POLICY)
        };
        let (cuts_kill_links, leader_follows_holder) = (rng.random_bool(0.5), rng.random_bool(0.5));
        let speeds: Vec<_> = machines.iter().map(|machine| machine.speed).collect();
        let setting = format!(
            "{plot:?}: ttl {ttl:?}, {replicas} of candidates {:?}, clock speeds {speeds:?}, {habits:?}, \
             cuts kill links: {cuts_kill_links}, leader follows holder: {leader_follows_holder}",
            settings.candidates
        );
        Self {
            network: Arc::new(Mutex::new(Wires::new(SmallRng::from_rng(&mut rng), cuts_kill_links))),
            rng,
            now: 0,
            tick: ttl / T as u32,
            machines,
            checker: Checker::default(),
            story: vec![setting],
            settings,
            longest_lease: ttl,
            faults: Vec::new(),
            excused_until: vec![0; hosts],
            quorums: Vec::new(),
            after_first_apply: None,
            leader_follows_holder,
            pages_read: Arc::default(),
        }
    }

    pub fn host_of_candidate(&self, position: usize) -> usize {
        self.host_named(&self.settings.candidates[position])
    }

    pub fn host_named(&self, name: &str) -> usize {
        (0..self.machines.len()).find(|&host| name_of(host) == name).expect("every node is a host")
    }

    pub fn set_image(&mut self, image: Image) {
        self.settings.container.iter_mut().for_each(|container| container.image = image.name());
    }

    pub fn tell(&mut self, line: String) {
        tracing::info!("{line}");
        self.story.push(format!("{:7.3} T  {line}", self.now as f64 / T as f64));
    }

    pub fn ticks(&self, span: Duration) -> Tick {
        span.as_nanos().div_ceil(self.tick.as_nanos()) as Tick
    }

    pub fn step(&mut self) -> Result<(), Violation> {
        self.now += 1;
        let _span = tracing::info_span!("at", t = self.now as f64 / T as f64).entered();
        let now = self.now;
        let over: Vec<_> = self.faults.extract_if(.., |(until, _)| *until <= now).collect();
        over.into_iter().for_each(|(_, fault)| self.end_fault(fault));
        {
            let mut network = self.network.lock();
            network.now = now;
            network.finish_dials();
        }
        for (index, machine) in self.machines.iter_mut().enumerate() {
            if machine.has_exited() {
                machine.kill_agent(&self.network, usize::MAX);
            }
            if machine.process.is_none() && machine.is_running() && machine.agent_down == 0 {
                machine.start_agent(self.rng.random(), &self.network, self.leader_follows_holder);
            }
            machine.step(self.tick, &self.network);
            // With the watchdog stopped, only an agent that is up and has read its store enforces anything.
            if machine.host.lock().watchdog_stopped > 0 && (machine.agent().is_none() || machine.disk_stalled > 0) {
                self.excused_until[index] = self.excused_until[index].max(now + T / 10);
            }
        }
        if now.is_multiple_of(T / 2) {
            let pages = self.pages_read.clone();
            self.on_any_agent(|agent| async move {
                let page = agent.events(POLICY, EventRequest { stale: true, ..Default::default() }).await;
                pages.lock().extend(page);
            });
        }
        self.require_quorums()?;
        self.check()
    }

    fn check(&mut self) -> Result<(), Violation> {
        let mut running = Vec::new();
        for (host, machine) in self.machines.iter().enumerate() {
            let sighting = |copy: super::host::Copy| Sighting {
                host,
                boot: machine.boots,
                number: copy.number,
                slot: copy.slot,
                token: copy.token,
                image: copy.image,
            };
            running.extend(machine.host.lock().copies().map(sighting));
        }
        if running != self.checker.running {
            let stopped = self
                .checker
                .running
                .iter()
                .filter(|copy| !running.contains(copy))
                .map(|copy| format!("{copy} is gone"));
            let started =
                running.iter().filter(|copy| !self.checker.running.contains(copy)).map(|copy| format!("{copy} runs"));
            stopped.chain(started).collect::<Vec<_>>().into_iter().for_each(|line| self.tell(line));
        }
        self.checker.observe(running, |host| self.now < self.excused_until[host])?;
        std::mem::take(&mut *self.pages_read.lock()).iter().try_for_each(|page| self.checker.read(page))
    }

    pub fn wait(&mut self, ticks: Tick) -> Result<(), Violation> {
        (0..ticks).try_for_each(|_| self.step())
    }

    /// None of `spared` may stop meanwhile.
    pub fn wait_sparing(&mut self, spared: &[Sighting], ticks: Tick) -> Result<(), Violation> {
        for _ in 0..ticks {
            self.step()?;
            if let Some(&gone) = spared.iter().find(|copy| !self.checker.running.contains(copy)) {
                return Err(Violation::NeedlessRestart(gone));
            }
        }
        Ok(())
    }

    pub fn until<R>(
        &mut self,
        what: &'static str,
        within: Duration,
        mut look: impl FnMut(&mut Self) -> Option<R>,
    ) -> Result<R, Violation> {
        for _ in 0..=self.ticks(within) {
            if let Some(found) = look(self) {
                return Ok(found);
            }
            self.step()?;
        }
        Err(Violation::Late(what, within))
    }

    /// Starts a job inside an agent, as the API would. It dies with that agent.
    pub fn on_agent<R, Job>(&self, host: usize, job: impl FnOnce(Arc<Agent>) -> Job) -> oneshot::Receiver<R>
    where
        R: Send + 'static,
        Job: Future<Output = R> + Send + 'static,
    {
        let (done, result) = oneshot::channel();
        let machine = &self.machines[host];
        if let Some((agent, process)) = machine.agent().zip(machine.process.as_ref()) {
            let job = job(agent);
            process.runtime.spawn(async move { _ = done.send(job.await) });
        }
        result
    }

    pub fn on_any_agent<R, Job>(&mut self, job: impl FnOnce(Arc<Agent>) -> Job) -> oneshot::Receiver<R>
    where
        R: Send + 'static,
        Job: Future<Output = R> + Send + 'static,
    {
        let up: Vec<_> = (0..self.machines.len()).filter(|&host| self.machines[host].agent().is_some()).collect();
        let host = up.choose(&mut self.rng).copied().unwrap_or_default();
        self.on_agent(host, job)
    }

    /// Runs a job again and again, on any agent, until it gives something.
    pub fn insist<R, Job>(
        &mut self,
        what: &'static str,
        within: Duration,
        job: impl Fn(Arc<Agent>) -> Job,
    ) -> Result<R, Violation>
    where
        R: Send + 'static,
        Job: Future<Output = Option<R>> + Send + 'static,
    {
        let mut attempt = self.on_any_agent(&job);
        self.until(what, within, |world| match attempt.try_recv() {
            Ok(Some(result)) => Some(result),
            Err(oneshot::error::TryRecvError::Empty) => None,
            _ => {
                attempt = world.on_any_agent(&job);
                None
            }
        })
    }

    /// Makes the cluster and the policy the way that users do, and returns the first copy.
    pub fn set_up(&mut self) -> Result<Sighting, Violation> {
        let applicant = |host| Applicant {
            name: name_of(host),
            address: name_of(host),
            host_id: name_of(host),
            host_id_is_explicit: true,
            key: Fingerprint::of(&[host as u8]),
            replaces: false,
        };
        let (runtime, founder) = (paused_runtime(self.rng.random()), &self.machines[0]);
        let founding = found_cluster(founder.seams(&runtime), Store::new(founder.disk.clone()), applicant(0));
        let syncing = async {
            loop {
                tokio::time::sleep(Duration::from_millis(1)).await;
                founder.disk.sync(true);
            }
        };
        let founded = runtime.block_on(async {
            tokio::select! { biased; founded = founding => founded, never = syncing => never }
        });
        founded.expect("a cluster is founded without a network");

        let patience = Duration::from_secs(5) + self.settings.lease_ttl.0;
        self.machines[0].agent_down = 0;
        let hosts = self.machines.len();
        self.insist("joining", patience, |agent| async move {
            for host in 1..hosts {
                let secret = Fingerprint::of(name_of(host).as_bytes());
                agent.offer_join(secret.clone(), Duration::from_secs(60)).await.ok()?;
                agent.admit(secret, applicant(host)).await.ok()?;
            }
            Some(())
        })?;
        self.machines.iter_mut().for_each(|machine| machine.agent_down = 0);
        self.insist("meeting", patience, |agent| async move {
            let nodes = agent.nodes();
            (nodes.len() == hosts && nodes.iter().all(|node| node.excluded.is_none())).then_some(())
        })?;
        self.apply(patience)?;
        self.after_first_apply.map_or(Ok(()), |interlude| interlude(self))?;
        let prepared_count = self.settings.candidates.len().min(self.settings.replica_count() + 2);
        self.insist("the first copy and its standbys", patience, |agent| async move {
            let policy = agent.status(POLICY, false).await.ok()?;
            let prepared = policy
                .placements
                .iter()
                .filter(|placement| placement.state != tenure_client::types::PlacementState::Idle);
            (policy.lease.holders.iter().all(|holder| holder.ready)
                && prepared.count() >= prepared_count
                && policy.lease.voter_margin.margin > 0)
                .then_some(())
        })?;
        self.checker
            .running
            .iter()
            .copied()
            .min_by_key(|copy| copy.slot)
            .ok_or(Violation::Late("a copy that the status calls ready", Duration::ZERO))
    }

    pub fn apply(&mut self, within: Duration) -> Result<(), Violation> {
        let settings = self.settings.clone();
        self.insist("applying the policy", within, |agent| {
            let settings = settings.clone();
            async move { agent.apply(settings, false, "the simulator").await.ok().map(drop) }
        })
    }

    pub fn status(&mut self, within: Duration) -> Result<Policy, Violation> {
        self.insist("a linearizable status", within, |agent| async move { agent.status(POLICY, false).await.ok() })
    }

    pub fn events(&mut self, within: Duration) -> Result<EventPage, Violation> {
        self.insist("reading the events", within, |agent| async move {
            agent.events(POLICY, EventRequest::default()).await.ok()
        })
    }

    pub fn check_events(&mut self, within: Duration) -> Result<(), Violation> {
        let page = self.events(within)?;
        self.checker.read(&page)?;
        self.checker.require_complete(&page)
    }
}
