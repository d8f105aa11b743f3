//! What outlives an agent on its host: the kernel, the watchdog and dockerd.
//!
//! The watchdog decides by its real rules. dockerd is as bad as the real one: it takes a while, and a start
//! request that it has accepted is carried out even if the agent that sent it is long gone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tenure::clock::Clock;
use tenure::runtime::{Adoptee, Armed, CopySpec, Guard, GuardError, Output, OutputRequest, Runtime, RuntimeError};
use tenure_lease::health::Probe;
use tenure_lease::settings::{Health, Workload};
use tenure_lease::{Deadline, Exit, Moment, PlacementId, Slot, Token, WallTime};
use tenure_watchdog::rules::{Record, Status, Verdict, judge};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

const DOCKER_PATIENCE: Duration = Duration::from_secs(30);

/// Its name says how a workload behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Image {
    Sound(u64),
    Missing,
    NeverReady,
    Crashing,
    /// Of another policy than the one that the checker watches.
    Bystanding,
}

impl Image {
    pub fn name(self) -> String {
        match self {
            Self::Sound(number) => number.to_string(),
            other => format!("{other:?}"),
        }
    }

    fn of(copy: &CopySpec) -> Self {
        let Workload::Container(container) = &copy.workload else { unreachable!("the simulator has only dockerd") };
        let flawed = [Self::Missing, Self::NeverReady, Self::Crashing, Self::Bystanding]
            .into_iter()
            .find(|it| it.name() == container.image);
        flawed.unwrap_or_else(|| Self::Sound(container.image.parse().expect("any other image is a number")))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Copy {
    pub slot: Slot,
    pub token: Token,
    pub image: Image,
    /// Counts the copies started on this host.
    pub number: u64,
    gone_at: Option<Moment>,
}

#[derive(Default)]
struct Gate {
    record: Record,
    status: Status,
    /// What is in the lease file, while the gate is open.
    open_for: Option<(Slot, Token)>,
    copy: Option<Copy>,
    has_annex: bool,
}

/// How the workload and its runtime behave.
#[derive(Clone, Copy, Debug)]
pub struct Habits {
    pub start_takes: Duration,
    /// `None` if it ignores SIGTERM.
    pub stop_takes: Option<Duration>,
    pub kill_takes: Duration,
}

pub struct Host {
    habits: Habits,
    gates: BTreeMap<PlacementId, Gate>,
    /// A container that somebody started by hand, until it is adopted.
    foreign: Option<Copy>,
    containers: BTreeSet<PlacementId>,
    images: BTreeSet<Image>,
    start_requests: Vec<(Moment, PlacementId, Image)>,
    copies_started: u64,
    watchdog_seen: Option<Moment>,
    /// Each counts the faults that are in force.
    pub watchdog_stopped: u32,
    pub docker_hung: u32,
    pub wall_offset: jiff::SignedDuration,
}

impl Gate {
    fn stop_by(&mut self, moment: Moment) {
        if let Some(copy) = &mut self.copy {
            copy.gone_at = Some(copy.gone_at.map_or(moment, |earlier| earlier.min(moment)));
        }
    }
}

impl Host {
    pub fn new(habits: Habits) -> Self {
        Self {
            habits,
            gates: BTreeMap::new(),
            foreign: None,
            containers: BTreeSet::new(),
            images: BTreeSet::from([Image::Sound(0)]),
            start_requests: Vec::new(),
            copies_started: 0,
            watchdog_seen: None,
            watchdog_stopped: 0,
            docker_hung: 0,
            wall_offset: jiff::SignedDuration::ZERO,
        }
    }

    pub fn copies(&self) -> impl Iterator<Item = Copy> {
        self.gates.values().filter_map(|gate| gate.copy).chain(self.foreign).filter(|it| it.image != Image::Bystanding)
    }

    /// Of all policies: how many copies run, and how many have ever started.
    pub fn tally(&self) -> (usize, u64) {
        (self.gates.values().filter(|gate| gate.copy.is_some()).count(), self.copies_started)
    }

    /// It goes by the token that a new policy gives first.
    pub fn run_by_hand(&mut self) {
        self.foreign = Some(Copy { slot: Slot(0), token: Token(1), image: Image::Sound(0), number: 0, gone_at: None });
    }

    pub fn wall(&self, now: Moment) -> WallTime {
        WallTime::constant(1_800_000_000, 0) + now.uptime() + self.wall_offset
    }

    pub fn lose_power(&mut self) {
        self.gates.clear();
        self.foreign = None;
        self.start_requests.clear();
        self.watchdog_seen = None;
    }

    pub fn crash_copies(&mut self) {
        self.gates.values_mut().for_each(|gate| gate.stop_by(Moment::default()));
    }

    /// Returns whether anything changed that an agent might be waiting for.
    pub fn step(&mut self, now: Moment) -> bool {
        let habits = self.habits;
        let mut changed = false;
        if self.watchdog_stopped == 0 {
            self.watchdog_seen = Some(now);
        }
        for gate in self.gates.values_mut() {
            if self.watchdog_stopped == 0 {
                let verdict = judge(&gate.record, &gate.status, now);
                match verdict {
                    Verdict::Run(_) => {}
                    Verdict::Terminate(_) => habits.stop_takes.into_iter().for_each(|takes| gate.stop_by(now + takes)),
                    Verdict::Kill => {
                        gate.open_for = None;
                        gate.stop_by(now + habits.kill_takes);
                    }
                }
                let status = gate.status.after(verdict, now);
                changed |= std::mem::replace(&mut gate.status, status) != status;
            }
            changed |= gate.copy.take_if(|copy| copy.gone_at.is_some_and(|gone_at| gone_at <= now)).is_some();
        }
        let is_awake = self.docker_hung == 0;
        for (_, placement, image) in self.start_requests.extract_if(.., |(due, ..)| is_awake && *due <= now) {
            let Some(gate) = self.gates.get_mut(&placement) else { continue };
            if let (Some((slot, token)), None, true) = (gate.open_for, gate.copy, self.containers.contains(&placement))
            {
                self.copies_started += 1;
                let gone_at = (image == Image::Crashing).then(|| now + habits.start_takes);
                gate.copy = Some(Copy { slot, token, image, number: self.copies_started, gone_at });
            }
            changed = true;
        }
        changed
    }
}

/// The host as one run of the agent sees it. Only usable inside that agent's runtime.
pub struct Seams {
    pub host: Arc<Mutex<Host>>,
    pub changed: Notify,
    /// One moment, on the runtime's clock and on the host's.
    pub began: (Instant, Moment),
}

impl Seams {
    async fn until<T>(&self, look: impl Fn(&mut Host) -> Option<T>) -> T {
        loop {
            if let Some(found) = look(&mut self.host.lock()) {
                return found;
            }
            self.changed.notified().await;
        }
    }

    fn gate<T>(&self, placement: PlacementId, act: impl FnOnce(&mut Gate) -> T) -> T {
        act(self.host.lock().gates.entry(placement).or_default())
    }

    fn record(&self, placement: PlacementId, holding: Armed) -> Result<(), GuardError> {
        self.gate(placement, |gate| {
            gate.record =
                gate.record.arming(holding, &gate.status, self.now()).ok_or(GuardError::Ended(holding.token))?;
            Ok(())
        })
    }

    async fn docker<T>(&self, call: impl Fn(&mut Host) -> Option<T>) -> Result<T, RuntimeError> {
        let answered = self.until(|host| if host.docker_hung == 0 { call(host) } else { None });
        timeout(DOCKER_PATIENCE, answered)
            .await
            .map_err(|_| RuntimeError::Unavailable("dockerd does not answer".into()))
    }
}

impl Clock for Seams {
    fn now(&self) -> Moment {
        self.began.1 + self.began.0.elapsed()
    }

    fn wall(&self) -> WallTime {
        self.host.lock().wall(self.now())
    }
}

#[async_trait]
impl Guard for Seams {
    fn watchdog_silence(&self) -> Duration {
        self.host.lock().watchdog_seen.map_or(Duration::MAX, |seen| self.now().since(seen))
    }

    fn placements(&self) -> Vec<PlacementId> {
        self.host.lock().gates.keys().copied().collect()
    }

    fn armed(&self, placement: PlacementId) -> Option<Armed> {
        match self.gate(placement, |gate| judge(&gate.record, &gate.status, self.now())) {
            Verdict::Run(holding) => Some(holding),
            _ => None,
        }
    }

    async fn arm(&self, placement: PlacementId, holding: Armed) -> Result<(), GuardError> {
        let Armed { slot, token, .. } = holding;
        self.record(placement, holding)?;
        let opened = self.until(|host| {
            let gate = host.gates.entry(placement).or_default();
            match judge(&gate.record, &gate.status, self.now()) {
                Verdict::Run(_) if gate.status.opened != Some(token) => None,
                Verdict::Run(_) => {
                    gate.open_for = Some((slot, token));
                    Some(Ok(()))
                }
                _ => Some(Err(GuardError::Ended(token))),
            }
        });
        opened.await
    }

    fn set_deadline(&self, placement: PlacementId, token: Token, deadline: Deadline) -> Result<(), GuardError> {
        let armed = self.gate(placement, |gate| gate.record.armed.filter(|armed| armed.token == token));
        self.record(placement, Armed { deadline, ..armed.ok_or(GuardError::Ended(token))? })
    }

    fn has_annex(&self, placement: PlacementId) -> std::io::Result<bool> {
        Ok(self.gate(placement, |gate| gate.has_annex))
    }

    fn vet_annex(&self, placement: PlacementId, token: Token, _: &Adoptee) -> std::io::Result<()> {
        let armed = self.armed(placement).filter(|armed| armed.token == token);
        armed.map(drop).ok_or_else(|| std::io::Error::other("the gate is not open"))
    }

    fn annex(&self, placement: PlacementId, token: Token, adoptee: &Adoptee) -> std::io::Result<()> {
        self.vet_annex(placement, token, adoptee)?;
        let foreign = self.host.lock().foreign.take();
        self.gate(placement, |gate| (gate.copy, gate.has_annex) = (foreign, true));
        Ok(())
    }

    fn terminate(&self, placement: PlacementId) {
        let stop_takes = self.host.lock().habits.stop_takes;
        stop_takes.into_iter().for_each(|takes| self.gate(placement, |gate| gate.stop_by(self.now() + takes)));
    }

    fn is_occupied(&self, placement: PlacementId) -> bool {
        self.gate(placement, |gate| gate.copy.is_some())
    }

    async fn vacated(&self, placement: PlacementId) {
        self.until(|host| host.gates.get(&placement).is_none_or(|gate| gate.copy.is_none()).then_some(())).await;
    }

    async fn end(&self, placement: PlacementId, token: Token) {
        let gone_at = self.now() + self.host.lock().habits.kill_takes;
        self.gate(placement, |gate| {
            (gate.record, gate.open_for) = (gate.record.ending(token), None);
            gate.stop_by(gone_at);
        });
        self.vacated(placement).await;
    }

    fn forget(&self, placement: PlacementId) -> std::io::Result<()> {
        self.host.lock().gates.remove(&placement);
        Ok(())
    }
}

#[async_trait]
impl Runtime for Seams {
    async fn prepare(&self, copy: &CopySpec) -> Result<(), RuntimeError> {
        let image = Image::of(copy);
        if !self.docker(|host| Some(host.images.contains(&image))).await? {
            let pull_takes = 10 * self.host.lock().habits.start_takes;
            tokio::time::sleep(pull_takes).await;
            if image == Image::Missing {
                return Err(RuntimeError::Refused("there is no such image".into()));
            }
            self.host.lock().images.insert(image);
        }
        self.docker(|host| Some(_ = host.containers.insert(copy.placement))).await
    }

    async fn start(&self, copy: &CopySpec, _: Slot, _: Token) -> Result<(), RuntimeError> {
        let request = (self.now() + self.host.lock().habits.start_takes, copy.placement, Image::of(copy));
        self.host.lock().start_requests.push(request);
        self.docker(|host| (!host.start_requests.contains(&request)).then_some(())).await?;
        if self.is_occupied(copy.placement) { Ok(()) } else { Err(RuntimeError::Refused("cannot fork".into())) }
    }

    async fn adoptee(&self, _: &CopySpec, _: &str) -> Result<Adoptee, RuntimeError> {
        let found = self.docker(|host| Some(host.foreign)).await?;
        found.map(|_| Adoptee { id: String::new(), pid: 0 }).ok_or(RuntimeError::Refused("no such container".into()))
    }

    async fn exited(&self, _: &CopySpec) -> Exit {
        Exit { code: Some(1), output: String::new() }
    }

    /// Goes through dockerd, as an exec does.
    async fn probe(&self, copy: &CopySpec, _: &Health) -> Probe {
        match self.docker(|host| Some(host.gates.get(&copy.placement).and_then(|gate| gate.copy))).await {
            Ok(Some(Copy { image: Image::Sound(_), .. })) => Probe::Passed(Default::default()),
            Ok(_) => Probe::Failed("it is not ready".into()),
            Err(error) => error.into(),
        }
    }

    async fn output(&self, _: PlacementId, request: &OutputRequest) -> Result<Output, RuntimeError> {
        self.docker(|_| Some(request.nothing_new())).await
    }

    async fn remove(&self, placement: PlacementId) -> Result<(), RuntimeError> {
        let removed = self.docker(|host| {
            host.containers.remove(&placement);
            host.gates.get_mut(&placement).into_iter().for_each(|gate| gate.stop_by(Moment::default()));
            Some(())
        });
        removed.await
    }

    async fn placements(&self) -> Result<Vec<PlacementId>, RuntimeError> {
        self.docker(|host| Some(host.containers.iter().copied().collect())).await
    }
}
