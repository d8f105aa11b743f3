//! What befalls the fleet, and which copies that may cost.

use std::thread::sleep;
use std::time::Duration;

use jiff::SignedDuration;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tenure_integration::bed::{LiveRestore, Signal, now};

use crate::fleet::{CLOCK_KEEPER, Fleet, HOSTS, RELAY, VETERAN, WORKERS};
use crate::service::{Kind, SHORTEST_TTL, Service};

/// A lease that a fault has cost runs out in this time, and is then put down to the right fault.
const AFTERMATH: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Harm {
    PowerOff,
    Isolate,
    IsolateTwo,
    HangAgent,
    HangAgentAndDockerd,
    KillCopy,
    FailHealthCheck,

    CutLink,
    CutOneWay,
    Blip,
    PauseHost,
    KillAgent,
    StopAgent,
    HangWatchdog,
    KillWatchdog,
    HangDockerd,
    KillDockerd,
    StallDisk,
    FillDisk,
    StepClock,

    Drain,
    Handoff,
    Rollout,
    Restart,
    DeleteAndApply,
    DisableAndEnable,
}

/// Each harm takes from this what it needs.
#[derive(Debug)]
pub struct Fault {
    pub harm: Harm,
    node: String,
    other_node: &'static str,
    policy: String,
    span: Duration,
}

impl Harm {
    fn suits(self, service: &Service) -> bool {
        match self {
            Self::KillCopy => service.kind != Kind::Stubborn,
            Self::FailHealthCheck => service.is_routed(),
            Self::DeleteAndApply => !matches!(service.kind, Kind::NamedLease | Kind::Adopted),
            _ => service.kind != Kind::NamedLease,
        }
    }

    fn victims(self) -> &'static [&'static str] {
        match self {
            // A reboot would undo the stand-ins for a disk and a clock.
            Self::PowerOff => &["b", "c", RELAY],
            Self::KillAgent | Self::StopAgent => &HOSTS[1..],
            Self::KillWatchdog => &WORKERS[1..],
            Self::HangAgentAndDockerd | Self::HangWatchdog | Self::HangDockerd | Self::KillDockerd => &WORKERS,
            Self::Drain => &WORKERS,
            Self::StallDisk | Self::FillDisk => &[VETERAN],
            Self::StepClock => &[CLOCK_KEEPER],
            _ => &HOSTS,
        }
    }

    fn longest(self) -> Duration {
        match self {
            Self::Blip | Self::PauseHost => SHORTEST_TTL * 2 / 5,
            Self::HangWatchdog => Duration::from_secs(8),
            _ => Duration::from_secs(12),
        }
    }
}

impl Fault {
    pub fn new(harm: Harm, fleet: &Fleet, rng: &mut StdRng) -> Self {
        let services: Vec<_> = fleet.services.iter().filter(|service| harm.suits(service)).collect();
        let service = services.choose(rng).expect("there is a policy of each kind");
        let mut node = harm.victims().choose(rng).expect("each harm has victims").to_string();
        let other_node = *HOSTS.sample(rng, 2).find(|other| **other != node).expect("the two differ");
        if matches!(harm, Harm::KillCopy | Harm::FailHealthCheck) {
            node = service.running_since(now().minus(AFTERMATH / 2)).pop().expect("a copy runs").node;
        }
        let span = Duration::from_millis(rng.random_range(200..=harm.longest().as_millis() as u64));
        Self { harm, node, other_node, policy: service.name.clone(), span }
    }

    /// Whether the promises allow it to end that service's copy on `holder`.
    pub fn may_cost(&self, service: &Service, voters: &[String], holder: &str) -> bool {
        let (is_there, is_its_own) = (holder == self.node, service.name == self.policy);
        match self.harm {
            Harm::PowerOff | Harm::Isolate | Harm::HangAgent | Harm::HangAgentAndDockerd => is_there,
            Harm::IsolateTwo => {
                let is_cut_off = |node: &str| node == self.node || node == self.other_node;
                let has_majority = voters.iter().filter(|voter| is_cut_off(voter)).count() < 2;
                is_cut_off(holder) || !has_majority && service.kind != Kind::Available
            }
            Harm::KillCopy | Harm::FailHealthCheck => is_its_own && is_there,
            // A named lease gets no restart grace.
            Harm::StopAgent => is_there && service.kind == Kind::NamedLease,
            Harm::Drain => is_there && service.kind != Kind::NamedLease,
            Harm::Handoff | Harm::Rollout | Harm::Restart | Harm::DeleteAndApply => is_its_own,
            _ => false,
        }
    }

    /// Returns once it has been undone.
    pub fn befall(&self, fleet: &mut Fleet) {
        let bed = fleet.bed;
        let (host, other) = (bed.host(&self.node), bed.host(self.other_node));
        let service = fleet.services.iter_mut().find(|it| it.name == self.policy).expect("the policy is the fleet's");
        let tenure = |arguments: &[&str]| drop(other.tenure(arguments).succeeds());
        let for_a_while = |begin: &dyn Fn(), end: &dyn Fn()| {
            begin();
            sleep(self.span);
            end();
        };
        let hang = |signal: &dyn Fn(Signal)| for_a_while(&|| signal(Signal::STOP), &|| signal(Signal::CONT));
        let heal = || bed.heal();
        match self.harm {
            Harm::PowerOff => for_a_while(&|| host.power_off(), &|| host.boot_with(LiveRestore::On)),
            Harm::Isolate => for_a_while(&|| bed.isolate(host), &heal),
            Harm::IsolateTwo => for_a_while(&|| [host, other].into_iter().for_each(|it| bed.isolate(it)), &heal),
            Harm::HangAgent => hang(&|signal| host.signal_agent(signal)),
            Harm::HangAgentAndDockerd => hang(&|signal| {
                host.dockerd().signal(signal);
                host.signal_agent(signal);
            }),
            Harm::KillCopy => {
                host.signal_program(&service.words().iter().map(String::as_str).collect::<Vec<_>>(), Signal::KILL);
            }
            Harm::FailHealthCheck => {
                for_a_while(&|| service.trail.set_sick(&self.node, true), &|| {
                    service.trail.set_sick(&self.node, false)
                });
            }

            Harm::CutLink => for_a_while(&|| bed.cut(host, other), &heal),
            Harm::CutOneWay => for_a_while(&|| bed.cut_one_way(host, other), &heal),
            Harm::Blip => bed.blip(self.span),
            Harm::PauseHost => for_a_while(&|| host.freeze(), &|| host.thaw()),
            Harm::KillAgent => {
                host.end_agent_with(Signal::KILL);
                host.start_agent_again();
            }
            Harm::StopAgent => for_a_while(&|| _ = host.end_agent_with(Signal::TERM), &|| host.start_agent_again()),
            Harm::HangWatchdog => hang(&|signal| host.signal_watchdog(signal)),
            Harm::KillWatchdog => host.signal_watchdog(Signal::KILL),
            Harm::HangDockerd => hang(&|signal| host.dockerd().signal(signal)),
            Harm::KillDockerd => {
                for_a_while(&|| host.dockerd().end_with(Signal::KILL), &|| host.dockerd().start(LiveRestore::On));
            }
            Harm::StallDisk => {
                let _stall = fleet.disk.stall();
                sleep(self.span);
            }
            Harm::FillDisk => for_a_while(&|| fleet.disk.fill(), &|| fleet.disk.make_room()),
            Harm::StepClock => {
                // Forward and back again, or the other way round.
                let step = SignedDuration::from_mins(if self.span.as_millis().is_multiple_of(2) { 10 } else { -10 });
                for_a_while(&|| host.set_wall_clock_off_by(step), &|| host.set_wall_clock_off_by(SignedDuration::ZERO));
            }

            Harm::Drain => ["drain", "undrain"].into_iter().for_each(|verb| tenure(&["node", verb, &self.node])),
            Harm::Handoff => tenure(&["handoff", &self.policy, "--slot=0"]),
            Harm::Rollout => service.roll_out(bed),
            Harm::Restart => tenure(&["restart", &self.policy]),
            Harm::DeleteAndApply => {
                tenure(&["delete", &self.policy]);
                service.apply(bed);
            }
            Harm::DisableAndEnable => {
                for_a_while(&|| tenure(&["disable", &self.policy]), &|| tenure(&["enable", &self.policy]));
            }
        }
        sleep(AFTERMATH);
    }
}
