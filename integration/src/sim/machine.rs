//! One simulated machine: its clock, its disk, and the process of its agent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tenure::agent::{Agent, Examiner, Parts, Stop};
use tenure::catalog::Generation;
use tenure::diagnosis::HostFacts;
use tenure::peer::{Inbox, Vitals};
use tenure::runtime::Runtime;
use tenure_lease::settings::RuntimeKind;
use tenure_lease::{Moment, NodeId, NodeRef};
use tenure_raft_store::Store;
use tokio::runtime::{Builder, RngSeed};
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::disk::SimDisk;
use super::host::{Habits, Host, Seams};
use super::network::{Arrival, Socket, Wires};
use super::world::{name_of, node_of};

pub struct Process {
    pub runtime: tokio::runtime::Runtime,
    pub seams: Arc<Seams>,
    /// `None` until the agent has opened its store.
    agent: watch::Receiver<Option<Arc<Agent>>>,
    /// Ends when the agent exits of its own accord.
    main: JoinHandle<()>,
    sigterm: watch::Sender<Option<Stop>>,
}

pub struct Machine {
    index: usize,
    /// Of its clock, in percent of true time.
    pub speed: u32,
    pub uptime: Moment,
    pub boots: u32,
    /// Its next agent advertises nothing.
    pub is_outdated: bool,
    pub host: Arc<Mutex<Host>>,
    pub disk: Arc<SimDisk>,
    pub process: Option<Process>,
    /// Each counts the faults that are in force.
    pub powered_off: u32,
    pub paused: u32,
    pub agent_down: u32,
    pub agent_stopped: u32,
    pub disk_stalled: u32,
    last_lazy_sync: Moment,
}

/// Nothing passes the CA's key on here, so the founder alone has it.
struct Keys {
    is_founder: bool,
}

#[async_trait::async_trait]
impl Examiner for Keys {
    async fn examine(&self) -> Option<HostFacts> {
        None
    }

    fn newest_signing_key(&self) -> Option<Generation> {
        self.is_founder.then_some(0)
    }
}

pub fn paused_runtime(seed: u64) -> tokio::runtime::Runtime {
    let mut builder = Builder::new_current_thread();
    builder.enable_time().start_paused(true).rng_seed(RngSeed::from_bytes(&seed.to_le_bytes()));
    builder.build().expect("a runtime without I/O needs nothing of the system")
}

impl Machine {
    pub fn new(index: usize, speed: u32, uptime: Moment, habits: Habits) -> Self {
        Self {
            index,
            speed,
            uptime,
            boots: 0,
            is_outdated: false,
            host: Arc::new(Mutex::new(Host::new(habits))),
            disk: Arc::default(),
            process: None,
            powered_off: 0,
            paused: 0,
            agent_down: 1,
            agent_stopped: 0,
            disk_stalled: 0,
            last_lazy_sync: uptime,
        }
    }

    pub fn is_running(&self) -> bool {
        self.powered_off == 0 && self.paused == 0
    }

    /// The agent, if it can do anything just now.
    pub fn agent(&self) -> Option<Arc<Agent>> {
        self.process.as_ref().filter(|_| self.is_running() && self.agent_stopped == 0)?.agent.borrow().clone()
    }

    pub fn seams(&self, runtime: &tokio::runtime::Runtime) -> Arc<Seams> {
        let _inside = runtime.enter();
        Arc::new(Seams { host: self.host.clone(), changed: Notify::new(), began: (Instant::now(), self.uptime) })
    }

    pub fn start_agent(&mut self, seed: u64, wires: &Arc<Mutex<Wires>>, leader_follows_holder: bool) {
        let runtime = paused_runtime(seed);
        let seams = self.seams(&runtime);
        let parts = Parts {
            me: NodeRef { id: node_of(self.index), name: name_of(self.index) },
            clock: seams.clone(),
            network: Arc::new(Socket { host: self.index, wires: wires.clone() }),
            store: Store::new(self.disk.clone()),
            guard: seams.clone(),
            runtimes: BTreeMap::from([(RuntimeKind::Docker, seams.clone() as Arc<dyn Runtime>)]),
            capabilities: if self.is_outdated { Arc::default() } else { Vitals::all_capabilities() },
            seeds: (0..self.index).map(|other| (node_of(other), name_of(other))).collect::<BTreeMap<NodeId, _>>(),
            leader_follows_holder,
            salt: seed as u32,
        };
        let is_founder = self.index == 0;
        let (opened, agent) = watch::channel(None);
        let (sigterm, mut signals) = watch::channel(None);
        let main = runtime.spawn(async move {
            let agent = Agent::open(parts).await.expect("a simulated disk does not fail");
            _ = agent.examiner.set(Box::new(Keys { is_founder }));
            opened.send_replace(Some(agent.clone()));
            let stopped = async {
                let stop = signals.wait_for(Option::is_some).await.ok().and_then(|stop| *stop);
                agent.stop(stop.unwrap_or(Stop::HostShutdown)).await;
            };
            tokio::select! { biased; error = agent.run() => panic!("{error}"), () = stopped => {} }
        });
        self.process = Some(Process { runtime, seams, agent, main, sigterm });
    }

    pub fn signal(&self, stop: Stop) {
        self.process.iter().for_each(|process| _ = process.sigterm.send_replace(Some(stop)));
    }

    pub fn has_exited(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.main.is_finished())
    }

    pub fn kill_agent(&mut self, wires: &Mutex<Wires>, unsynced_writes_kept: usize) {
        self.process = None;
        self.disk.crash(unsynced_writes_kept);
        wires.lock().hang_up(self.index, self.powered_off == 0);
    }

    pub fn step(&mut self, tick: Duration, wires: &Mutex<Wires>) {
        let agent = self.agent();
        let arrivals = {
            let mut wires = wires.lock();
            if agent.is_some() {
                wires.listening.insert(self.index)
            } else {
                wires.listening.remove(&self.index)
            };
            // A stopped agent's kernel keeps them for it.
            if agent.is_some() || self.process.is_none() { wires.arrivals(self.index) } else { Vec::new() }
        };
        if !self.is_running() {
            return;
        }
        let (before, after) = (self.uptime, self.uptime + tick * self.speed / 100);
        self.uptime = after;
        if let Some(Process { runtime, seams, .. }) = self.process.as_ref().filter(|_| self.agent_stopped == 0) {
            let on_runtime_clock = |moment: Moment| seams.began.0 + moment.since(seams.began.1);
            let _span = tracing::info_span!("host", name = name_of(self.index)).entered();
            runtime.block_on(async {
                // After SIGSTOP the clock has jumped. Tokio would otherwise live through the gap.
                let missed = on_runtime_clock(before).saturating_duration_since(Instant::now());
                if missed > tick {
                    tokio::time::advance(missed).await;
                    seams.changed.notify_waiters();
                }
                for (agent, arrival) in agent.iter().cycle().zip(arrivals) {
                    match arrival {
                        Arrival::Message(from, message) => agent.clone().deliver(node_of(from), &message),
                        Arrival::Connected(from) => agent.connected(node_of(from)),
                    }
                }
                // A millisecond before the end, so that a sync costs less than a hop.
                tokio::time::sleep_until(on_runtime_clock(after) - Duration::from_millis(1)).await;
                if self.disk_stalled == 0 {
                    let lazy_too = after.since(self.last_lazy_sync) >= Duration::from_secs(1);
                    self.last_lazy_sync = if lazy_too { after } else { self.last_lazy_sync };
                    self.disk.sync(lazy_too);
                }
                tokio::time::sleep_until(on_runtime_clock(after)).await;
            });
        }
        if self.host.lock().step(after) {
            self.process.iter().for_each(|process| process.seams.changed.notify_waiters());
        }
    }
}
