//! Adoption, and the ways out of lease mode and back. Only a backend failover may ever let two copies run.

use std::time::Duration;

use clap::ValueEnum;
use rand::RngExt;
use tenure::catalog;
use tenure_client::types::Policy;
use tenure_lease::mode::{Mode, Request};
use tenure_lease::settings::{Adopt, Fallback};
use tenure_lease::{Exclusion, Slot, Span};

use super::checker::{Sighting, Violation, require};
use super::faults::Fault;
use super::host::Image;
use super::plots::{any_fault, await_successor, chaos, recover};
use super::world::{POLICY, T, Tick, World, name_of, node_of};

const FOR_GOOD: Tick = Tick::MAX / 2;
const SHORTEST_WAIT: Span = Span(Duration::from_secs(1));

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Turn {
    /// A running container is adopted, disabled and enabled. Then its host dies.
    RoundTrip,
    /// The adopting node's agent crashes, or is cut off, at any point.
    TroubledAdoption,
    CutOffWhileClosing,
    CutOffWhileEnabling,
    /// A retained holder is cut off, and stays put until a controller fails it over.
    BackendFailover,
    /// A rollout fails in legacy mode, with no controller.
    BadRollout,
    /// A majority is lost for good in legacy mode.
    MajorityLost,
    OutdatedCandidate,
    OutdatedRelay,
    /// Any faults, while an operator disables and enables.
    Chaos,
}

impl World {
    pub(super) fn patience(&self) -> Duration {
        Duration::from_secs(6) + 3 * self.settings.lease_ttl.0
    }

    fn ask(&mut self, request: Request) -> Result<(), Violation> {
        self.insist("a change of mode", self.patience(), |agent| {
            let request = request.clone();
            async move { agent.change_mode(POLICY, request, "an operator", None).await.ok() }
        })
    }

    fn await_status(&mut self, what: &'static str, holds: impl Fn(&Policy) -> bool) -> Result<Policy, Violation> {
        let give_up = self.now + self.ticks(self.patience());
        while self.now < give_up {
            let policy = self.status(self.patience())?;
            if holds(&policy) {
                return Ok(policy);
            }
            self.wait(T / 20)?;
        }
        Err(Violation::Late(what, self.patience()))
    }

    fn await_mode(&mut self, mode: Mode) -> Result<Policy, Violation> {
        self.await_status("the change of mode", |policy| policy.lease.mode == mode)
    }

    fn disable(&mut self) -> Result<(), Violation> {
        self.ask(Request::Disable { removes_standbys: false })?;
        self.await_mode(Mode::Legacy).map(drop)
    }

    fn fail_over(&mut self, from: Sighting) -> Result<bool, Violation> {
        self.insist("an answer to the failover", self.patience(), |agent| async move {
            let request = Request::FailOver { slot: Slot(0), from: Some(name_of(from.host)) };
            match agent.change_mode(POLICY, request, "a controller", None).await {
                Err(tenure::agent::AdminError::Conflict(_)) => Some(false),
                outcome => outcome.ok().map(|()| true),
            }
        })
    }

    fn restart_as(&mut self, host: usize, is_outdated: bool) {
        self.machines[host].is_outdated = is_outdated;
        self.inject(Fault::KillAgent(host), 1);
    }

    fn require_only(&self, copy: Sighting) -> Result<(), Violation> {
        if self.checker.running == [copy] { Ok(()) } else { Err(Violation::NeedlessRestart(copy)) }
    }
}

impl Turn {
    pub(super) fn arrange(self, world: &mut World) {
        world.settings.settle = Some(SHORTEST_WAIT);
        if matches!(self, Self::OutdatedCandidate | Self::OutdatedRelay) && world.rng.random_bool(0.6) {
            (world.settings.fallback, world.settings.fallback_after) = (Fallback::Backend, Some(SHORTEST_WAIT));
        }
        if matches!(self, Self::RoundTrip | Self::TroubledAdoption) {
            let host = world.host_of_candidate(world.settings.candidates.len() - 1);
            world.machines[host].host.lock().run_by_hand();
            world.settings.adopt = Some(Adopt { node: name_of(host), container: "by-hand".into() });
            world.checker.at_least = 1;
        }
        if self == Self::TroubledAdoption {
            world.after_first_apply = Some(|world| {
                let host = world.checker.running[0].host;
                let pause = world.rng.random_range(0..T / 8);
                world.wait(pause)?;
                let fault = if world.rng.random() { Fault::KillAgent(host) } else { Fault::Isolate(host) };
                world.inject(fault, T / 10);
                Ok(())
            });
        }
    }

    pub(super) fn play(self, world: &mut World, first: Sighting) -> Result<(), Violation> {
        match self {
            Self::RoundTrip => round_trip(world, first),
            Self::TroubledAdoption => {
                world.await_mode(Mode::Lease)?;
                require(first.number == 0, "the container was not adopted")?;
                world.wait_sparing(&[first], T)
            }
            Self::CutOffWhileClosing => cut_off_while_closing(world, first),
            Self::CutOffWhileEnabling => cut_off_while_enabling(world, first),
            Self::BackendFailover => backend_failover(world, first),
            Self::BadRollout => bad_rollout(world, first),
            Self::MajorityLost => world.disable().and_then(|()| super::recovery::majority_lost(world)),
            Self::OutdatedCandidate => outdated_candidate(world, first),
            Self::OutdatedRelay => outdated_relay(world, first),
            Self::Chaos => {
                world.inject(Fault::Disable, 1);
                let head_start = world.rng.random_range(0..T / 4);
                world.wait(head_start)?;
                chaos(world, |world| match world.rng.random_range(0..6) {
                    0 => Fault::Disable,
                    1 => Fault::Enable,
                    _ => any_fault(world),
                })?;
                recover(world)
            }
        }
    }
}

fn round_trip(world: &mut World, copy: Sighting) -> Result<(), Violation> {
    require(copy.number == 0, "the container was not adopted")?;
    world.await_mode(Mode::Lease)?;
    world.disable()?;
    // With no deadline, neither its agent nor a majority is needed.
    world.inject(Fault::KillAgent(copy.host), 2 * T);
    world.inject(Fault::Blackout, 3 * T);
    world.wait(3 * T)?;
    world.ask(Request::Enable)?;
    world.await_mode(Mode::Lease)?;
    world.wait(T)?;
    world.require_only(copy)?;
    world.checker.at_least = 0;
    world.inject(Fault::PowerOff(copy.host), FOR_GOOD);
    await_successor(world, copy)?;
    world.check_events(world.patience())
}

/// Its slot is passed on only if the group never heard it ask to be retained.
fn cut_off_while_closing(world: &mut World, copy: Sighting) -> Result<(), Violation> {
    world.inject(Fault::Disable, 1);
    let head_start = world.rng.random_range(0..20);
    world.wait(head_start)?;
    world.inject(Fault::Isolate(copy.host), FOR_GOOD);
    world.wait(T)?;
    let has_fenced = !world.checker.running.contains(&copy);
    require(has_fenced || head_start > 2, "a holder that never heard of the close has not fenced")?;
    world.disable()?;
    world.wait(2 * T)?;
    let retained = world.status(world.patience())?.lease.retained_holders;
    let keeps_slot = retained.iter().any(|it| it.holder_node_id == name_of(copy.host));
    require(has_fenced || keeps_slot, "a copy runs with no deadline, and its slot is not reserved")?;
    require(keeps_slot || world.checker.running.len() == 1, "nobody took the place of a holder that fenced")?;
    world.heal();
    recover(world)
}

fn cut_off_while_enabling(world: &mut World, copy: Sighting) -> Result<(), Violation> {
    world.disable()?;
    world.wait(world.ticks(2 * SHORTEST_WAIT.0))?;
    world.inject(Fault::Enable, 1);
    let head_start = world.rng.random_range(0..30);
    world.wait(head_start)?;
    world.inject(Fault::Isolate(copy.host), FOR_GOOD);
    world.ask(Request::Enable)?;
    world.wait(3 * T)?;
    let policy = world.status(world.patience())?;
    if policy.lease.mode == Mode::Lease {
        // It was guarded in time, so this is a takeover like any other.
        return require(world.checker.running.iter().any(|it| it.host != copy.host), "nobody took over");
    }
    require(policy.is_held_by(&name_of(copy.host)), "the slot is not reserved")?;
    require(!world.fail_over(copy)?, "a controller may fail an enabled policy over")?;
    world.wait(T)?;
    require(world.checker.running.iter().all(|it| *it == copy), "another copy has started")?;
    if world.rng.random() {
        world.heal();
        return recover(world);
    }
    world.inject(Fault::PowerOff(copy.host), FOR_GOOD);
    world.insist("node down", world.patience(), |agent| async move {
        agent.declare_down(&name_of(copy.host), "an operator", None).await.ok()
    })?;
    world.await_status("lease mode and a new copy", |it| it.lease.mode == Mode::Lease && it.lease.holders[0].ready)?;
    world.check_events(world.patience())
}

fn backend_failover(world: &mut World, old: Sighting) -> Result<(), Violation> {
    world.disable()?;
    require(!world.fail_over(old)?, "a holder that answers was failed over")?;
    world.inject(Fault::Isolate(old.host), FOR_GOOD);
    world.wait(3 * T)?;
    world.require_only(old)?;
    world.checker.allows_two = true;
    require(world.fail_over(old)?, "the failover was refused")?;
    let new = await_successor(world, old)?;
    world.heal();
    world.until("the old copy's stop", world.patience(), |world| world.require_only(new).ok())?;
    world.checker.allows_two = false;
    recover(world)?;
    world.require_only(new)
}

fn bad_rollout(world: &mut World, first: Sighting) -> Result<(), Violation> {
    world.disable()?;
    world.set_image(Image::Crashing);
    world.apply(world.patience())?;
    world.until("the last good version's return", 2 * world.patience(), |world| {
        world.checker.running.iter().find(|copy| copy.token > first.token && copy.image == first.image).map(drop)
    })
}

fn outdated_candidate(world: &mut World, copy: Sighting) -> Result<(), Violation> {
    let (outdated, next) = (world.host_of_candidate(1), world.host_of_candidate(2));
    world.restart_as(outdated, true);
    world.wait_sparing(&[copy], world.ticks(3 * SHORTEST_WAIT.0))?;
    let lease = world.status(world.patience())?.lease;
    let excluded: Vec<_> = lease.excluded_nodes.into_iter().map(|it| (it.node_id, it.reason)).collect();
    require(excluded == [(name_of(outdated), Exclusion::DaemonOutdated)], "the outdated candidate is not excluded")?;
    require(lease.mode == Mode::Lease && lease.reason.is_none(), "an exclusion has changed the mode")?;
    world.inject(Fault::PowerOff(copy.host), FOR_GOOD);
    require(await_successor(world, copy)?.host == next, "the outdated candidate got the slot")
}

fn outdated_relay(world: &mut World, copy: Sighting) -> Result<(), Violation> {
    let is_candidate = |host: &usize| world.settings.candidates.contains(&name_of(*host));
    let relay = (0..world.machines.len()).find(|host| !is_candidate(host)).expect("one host is no candidate");
    let command = catalog::Command::Relay { node: node_of(relay), is_relay: true };
    world.on_agent(relay, |agent| async move { agent.record(command).await });
    world.wait(T)?;
    world.checker.at_least = 1;
    world.restart_as(relay, true);
    let falls_back = world.settings.fallback == Fallback::Backend;
    world.wait(world.ticks(SHORTEST_WAIT.0 * 8 / 10))?;
    require(world.status(world.patience())?.lease.mode == Mode::Lease, "the policy did not wait before it closed")?;
    world.wait(world.ticks(2 * SHORTEST_WAIT.0))?;
    let reason = world.await_mode(if falls_back { Mode::Legacy } else { Mode::Lease })?.lease.reason;
    let said = reason.map(|reason| (reason.code, reason.relay_ids));
    require(said == Some(("relays_not_capable".into(), vec![name_of(relay)])), "the status does not name the relay")?;
    if !falls_back {
        require(!world.fail_over(copy)?, "a controller may fail a policy in lease mode over")?;
    }
    world.restart_as(relay, false);
    world.await_status("the return", |it| it.lease.mode == Mode::Lease && it.lease.reason.is_none())?;
    world.require_only(copy)
}
