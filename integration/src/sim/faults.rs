//! All that can be done to the world, and undone.

use std::time::Duration;

use jiff::SignedDuration;
use rand::RngExt;
use rand::seq::SliceRandom;
use tenure::agent::Stop;
use tenure_lease::operation::Request;
use tenure_lease::{Moment, Slot, Span, Timing, mode};

use super::host::Image;
use super::network::Noise;
use super::world::{POLICY, T, Tick, World, name_of};

/// In lease ttls, as the defaults have it.
const RESTART_GRACE: u32 = 6;

/// Hosts are numbered from 0, which is a.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Isolate(usize),
    /// Nothing reaches the host.
    Deafen(usize),
    /// Nothing leaves the host.
    Mute(usize),
    Cut(usize, usize),
    CutOneWay(usize, usize),
    /// Every link is cut.
    Blackout,
    DelayAllTo(usize, Tick),
    Noise(Noise),
    PowerOff(usize),
    /// The host's clocks stand still.
    PauseVm(usize),
    /// SIGSTOP to the agent and the watchdog, with the clocks running.
    Freeze(usize),
    KillAgent(usize),
    /// SIGTERM. It comes back when the fault ends.
    RestartAgent(usize),
    ShutDown(usize),
    StopAgent(usize),
    StopWatchdog(usize),
    HangDocker(usize),
    StallDisk(usize),
    StepWallClock(usize, SignedDuration),
    CrashCopy(usize),
    /// To this many percent.
    ChangeTtl(u32),
    ChangeWorkload(Image),
    /// Also their order, and the number of replicas.
    ChangeCandidates,
    Handoff(Slot),
    RestartCopies,
    /// Until an operator starts it again.
    StopPolicy,
    /// Until an operator undrains it.
    Drain(usize),
    DeleteAndRecreate,
    /// Until an operator enables it again.
    Disable,
    Enable,
}

impl World {
    pub fn inject(&mut self, fault: Fault, lasting: Tick) {
        self.tell(format!("{fault:?} for {:.2} T", lasting as f64 / T as f64));
        self.faults.push((self.now + lasting, fault));
        self.toggle(fault, true);
        let unsynced_writes_kept = self.rng.random_range(0..3);
        match fault {
            Fault::PowerOff(host) => {
                let machine = &mut self.machines[host];
                machine.kill_agent(&self.network, unsynced_writes_kept);
                machine.host.lock().lose_power();
                let mut host = machine.host.lock();
                host.wall_offset += SignedDuration::try_from(machine.uptime.uptime()).unwrap_or_default();
                (machine.boots, machine.uptime) = (machine.boots + 1, Moment::default());
            }
            Fault::PauseVm(host) => {
                // Its deadline is still as far off when it resumes, on a clock that may be slow.
                let until = self.now + lasting + self.ticks(self.longest_lease);
                self.excused_until[host] = self.excused_until[host].max(self.now) + (until - self.now);
            }
            Fault::KillAgent(host) => self.machines[host].kill_agent(&self.network, unsynced_writes_kept),
            Fault::RestartAgent(host) => {
                let grace = self.tick * T as u32 * RESTART_GRACE;
                self.longest_lease = self.longest_lease.max(grace);
                self.machines[host].signal(Stop::Restart(grace));
            }
            Fault::ShutDown(host) => self.machines[host].signal(Stop::HostShutdown),
            Fault::CrashCopy(host) => self.machines[host].host.lock().crash_copies(),
            Fault::ChangeTtl(percent) => {
                let ttl = (self.tick * T as u32 * percent / 100).max(Timing::MIN_TTL);
                self.longest_lease = self.longest_lease.max(ttl);
                self.settings.lease_ttl = Span(ttl);
                self.operate(false);
            }
            Fault::ChangeWorkload(image) => {
                self.set_image(image);
                self.operate(false);
            }
            Fault::ChangeCandidates => {
                let mut candidates: Vec<_> = (0..self.machines.len()).map(name_of).collect();
                candidates.shuffle(&mut self.rng);
                candidates.truncate(self.rng.random_range(1..=candidates.len()));
                let most = candidates.len().min(self.settings.replica_count() + 1);
                self.settings.replicas = self.rng.random_range(1..=most) as u32;
                self.tell(format!("the candidates are to be {} of {candidates:?}", self.settings.replicas));
                self.settings.candidates = candidates;
                self.operate(false);
            }
            Fault::DeleteAndRecreate => self.operate(true),
            Fault::Handoff(slot) => self.request(Request::Handoff { slot: Some(slot), to: None }),
            Fault::RestartCopies => self.request(Request::Restart),
            Fault::StopPolicy => self.request(Request::Stop),
            Fault::Disable | Fault::Enable => {
                let disable = mode::Request::Disable { removes_standbys: self.rng.random_bool(0.3) };
                let request = if matches!(fault, Fault::Disable) { disable } else { mode::Request::Enable };
                self.on_any_agent(|agent| async move { agent.change_mode(POLICY, request, "an operator", None).await });
            }
            Fault::Drain(host) => {
                self.on_any_agent(
                    |agent| async move { agent.set_draining(&name_of(host), Some(Default::default())).await },
                );
            }
            _ => {}
        }
    }

    pub fn end_fault(&mut self, fault: Fault) {
        self.toggle(fault, false);
    }

    pub fn heal(&mut self) {
        self.tell("all is healed".into());
        std::mem::take(&mut self.faults).into_iter().for_each(|(_, fault)| self.end_fault(fault));
    }

    /// The part of a fault that lasts.
    fn toggle(&mut self, fault: Fault, on: bool) {
        let count = |faults: &mut u32| *faults = if on { *faults + 1 } else { *faults - 1 };
        let hosts = 0..self.machines.len();
        let mut cuts: Vec<(usize, usize)> = Vec::new();
        let mut network = self.network.lock();
        match fault {
            Fault::Isolate(host) => cuts.extend(hosts.flat_map(|other| [(host, other), (other, host)])),
            Fault::Deafen(host) => cuts.extend(hosts.map(|other| (other, host))),
            Fault::Mute(host) => cuts.extend(hosts.map(|other| (host, other))),
            Fault::Cut(a, b) => cuts.extend([(a, b), (b, a)]),
            Fault::CutOneWay(from, to) => cuts.push((from, to)),
            Fault::Blackout => cuts.extend(hosts.clone().flat_map(|from| hosts.clone().map(move |to| (from, to)))),
            Fault::DelayAllTo(host, delay) => toggle_in(&mut network.delays, (host, delay), on),
            Fault::Noise(noise) => network.noise = if on { noise } else { Noise::default() },
            Fault::PowerOff(host) => count(&mut self.machines[host].powered_off),
            Fault::PauseVm(host) => count(&mut self.machines[host].paused),
            Fault::Freeze(host) => {
                count(&mut self.machines[host].agent_stopped);
                count(&mut self.machines[host].host.lock().watchdog_stopped);
            }
            Fault::KillAgent(host) | Fault::RestartAgent(host) | Fault::ShutDown(host) => {
                count(&mut self.machines[host].agent_down)
            }
            Fault::StopAgent(host) => count(&mut self.machines[host].agent_stopped),
            Fault::StopWatchdog(host) => count(&mut self.machines[host].host.lock().watchdog_stopped),
            Fault::HangDocker(host) => {
                count(&mut self.machines[host].host.lock().docker_hung);
                self.machines[host].process.iter().for_each(|process| process.seams.changed.notify_waiters());
            }
            Fault::StallDisk(host) => count(&mut self.machines[host].disk_stalled),
            Fault::StepWallClock(host, step) => {
                self.machines[host].host.lock().wall_offset += if on { step } else { -step }
            }
            Fault::CrashCopy(_)
            | Fault::ChangeTtl(_)
            | Fault::ChangeWorkload(_)
            | Fault::Handoff(_)
            | Fault::RestartCopies
            | Fault::StopPolicy
            | Fault::Drain(_)
            | Fault::Disable
            | Fault::Enable
            | Fault::ChangeCandidates
            | Fault::DeleteAndRecreate => {}
        }
        cuts.into_iter().for_each(|cut| toggle_in(&mut network.cuts, cut, on));
    }

    fn request(&mut self, request: Request) {
        self.on_any_agent(|agent| async move { agent.operate(POLICY, request, "an operator", None).await });
    }

    /// One try by an operator, who may well get an error.
    fn operate(&mut self, delete_first: bool) {
        let (settings, pause) = (self.settings.clone(), self.tick * (T / 10) as u32);
        let patience = Duration::from_secs(1) + 3 * settings.lease_ttl.0;
        self.on_any_agent(|agent| async move {
            if !delete_first {
                return drop(agent.apply(settings, false, "an operator").await);
            }
            _ = agent.delete(POLICY, "an operator", Default::default()).await;
            let recreate = async {
                while agent.apply(settings.clone(), false, "an operator").await.is_err() {
                    tokio::time::sleep(pause).await;
                }
            };
            _ = tokio::time::timeout(patience, recreate).await;
        });
    }
}

fn toggle_in<Item: PartialEq>(list: &mut Vec<Item>, item: Item, on: bool) {
    if on {
        list.push(item);
    } else if let Some(position) = list.iter().position(|other| *other == item) {
        list.remove(position);
    }
}
