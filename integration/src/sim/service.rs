//! Plots about replicas, planned moves and the available mode.

use std::time::Duration;

use clap::ValueEnum;
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use tenure_client::types::{OperationState, Policy};
use tenure_lease::audit::{Action, EndReason};
use tenure_lease::settings::{Failback, PartitionMode};
use tenure_lease::{Slot, Span};

use super::checker::{Sighting, Violation};
use super::faults::Fault;
use super::host::Image;
use super::plots::{Cast, await_successor, is_as_wished};
use super::world::{POLICY, T, Tick, World, name_of};

const FOR_GOOD: Tick = Tick::MAX / 2;
/// It may take an election in the catalog, which runs on the default ttl, or be asked of a node that is cut off.
const APPLY_WITHIN: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Story {
    /// A handoff is quick, and is one event.
    Handoff,
    /// Two candidates and a witness lose any one of the three.
    Witness,
    /// Three replicas on five hosts lose a host, and then roll a new version out.
    Replicas,
    /// A rollout of an image that is missing, crashes or never gets ready.
    BadRollout,
    /// The preferred host keeps rebooting.
    Failback,
    /// The leader, the old holder or the successor dies at any moment of any operation.
    Interrupted,
    /// Every voter is replaced, one after another.
    NewVoters,
    /// A partition in the available mode, and the way back to strict.
    Available,
}

impl Story {
    pub(super) fn cast(self, rng: &mut SmallRng) -> Cast {
        let (hosts, candidates, replicas) = match self {
            Self::Interrupted | Self::BadRollout if rng.random_bool(0.3) => (5, 5, 2),
            Self::Handoff | Self::Failback | Self::Available | Self::Interrupted | Self::BadRollout => (3, 3, 1),
            Self::Witness => (3, 2, 1),
            Self::Replicas => (5, 5, 3),
            Self::NewVoters => (6, 3, 2),
        };
        Cast { hosts, candidates, replicas }
    }

    pub(super) fn play(self, world: &mut World, first: Sighting) -> Result<(), Violation> {
        match self {
            Self::Handoff => handoff(world, first),
            Self::Witness => witness(world, first),
            Self::Replicas => replicas(world),
            Self::BadRollout => bad_rollout(world),
            Self::Failback => failback(world, first),
            Self::Interrupted => interrupted(world, first),
            Self::NewVoters => new_voters(world),
            Self::Available => available(world, first),
        }?;
        world.check_events(ttl(world) * 2)
    }
}

fn ttl(world: &World) -> Duration {
    world.settings.lease_ttl.0
}

fn require(holds: bool, what: &str) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(Violation::Wrong(format!("it is not so that {what}"))) }
}

fn await_status(
    world: &mut World,
    what: &'static str,
    within: Duration,
    holds: impl Fn(&World, &Policy) -> bool,
) -> Result<Policy, Violation> {
    let deadline = world.now + world.ticks(within);
    while world.now < deadline {
        let policy = world.status(within)?;
        if holds(world, &policy) {
            return Ok(policy);
        }
        world.wait(T / 10)?;
    }
    Err(Violation::Late(what, within))
}

/// Allows each replica a stop, a start and its probation.
fn settle(world: &mut World) -> Result<Policy, Violation> {
    let within = ttl(world) * (2 + 3 * world.settings.replicas);
    await_status(world, "the end of every operation", within, is_as_wished)
}

/// Why each holding after the first ones began.
fn moves(world: &mut World) -> Result<Vec<(Action, Option<EndReason>)>, Violation> {
    let events = world.events(ttl(world) * 2)?.events.into_iter();
    let takeovers = events.filter(|event| event.details.takeover_id.is_some() && event.action != Action::LeaseGranted);
    Ok(takeovers.map(|event| (event.action, event.details.reason)).collect())
}

fn handoff(world: &mut World, old: Sighting) -> Result<(), Violation> {
    world.inject(Fault::Handoff(old.slot), 1);
    world.until("the old copy's end", ttl(world), |world| (!world.checker.running.contains(&old)).then_some(()))?;
    // Three commits and the slowest start.
    world.until("the new copy's start", ttl(world) / 6, |world| world.checker.running.first().copied())?;
    let operation = settle(world)?.operation;
    require(operation.is_some_and(|it| it.state == OperationState::Succeeded), "the handoff has succeeded")?;
    require(moves(world)? == [(Action::LeaseHandoff, Some(EndReason::Handoff))], "it is one event")
}

fn witness(world: &mut World, old: Sighting) -> Result<(), Violation> {
    let victim = world.rng.random_range(0..3);
    world.inject(Fault::PowerOff(victim), FOR_GOOD);
    let copy = if victim == old.host { await_successor(world, old)? } else { old };
    world.wait_sparing(&[copy], 2 * T)
}

fn replicas(world: &mut World) -> Result<(), Violation> {
    let (victim, mut others) = (world.rng.random_range(0..5), world.checker.running.clone());
    let lost = others.extract_if(.., |copy| copy.host == victim).next();
    world.inject(Fault::PowerOff(victim), FOR_GOOD);
    lost.map(|old| await_successor(world, old)).transpose()?;
    world.wait_sparing(&others, T / 2)?;
    world.checker.at_least = 2;
    world.set_image(Image::Sound(1));
    world.apply(APPLY_WITHIN)?;
    settle(world).map(drop)
}

fn bad_rollout(world: &mut World) -> Result<(), Violation> {
    let image = *[Image::Missing, Image::NeverReady, Image::Crashing].choose(&mut world.rng).unwrap_or(&Image::Missing);
    let before = world.checker.running.clone();
    world.tell(format!("the image is to be {image:?}"));
    world.checker.at_least = before.len() - usize::from(image != Image::Missing);
    world.set_image(image);
    world.apply(APPLY_WITHIN)?;
    world.set_image(Image::Sound(0));
    // The seconds are the back-off of a copy that crashes.
    let policy = await_status(world, "the rollback", 4 * ttl(world) + Duration::from_secs(3), |world, policy| {
        policy.settings == world.settings && is_as_wished(world, policy)
    })?;
    require(policy.operation.is_some_and(|it| it.state == OperationState::Failed), "the rollout shows as failed")?;
    let untouched = before.iter().filter(|copy| world.checker.running.contains(copy)).count();
    require(untouched == world.checker.at_least, "the other copies were left alone")
}

fn failback(world: &mut World, old: Sighting) -> Result<(), Violation> {
    let delay = 2 * ttl(world);
    world.settings.failback_after = Failback(Some(Span(delay)));
    world.apply(APPLY_WITHIN)?;
    world.inject(Fault::PowerOff(old.host), FOR_GOOD);
    let stand_in = await_successor(world, old)?;
    for _ in 0..world.rng.random_range(1..4) {
        world.heal();
        let (up, down) = (world.rng.random_range(T / 2..17 * T / 10), world.rng.random_range(1..T / 2));
        world.wait_sparing(&[stand_in], up)?;
        world.inject(Fault::PowerOff(old.host), FOR_GOOD);
        world.wait_sparing(&[stand_in], down)?;
    }
    world.heal();
    // On the fastest clock.
    world.wait_sparing(&[stand_in], world.ticks(delay) * 10 / 11)?;
    world.until("the failback", 2 * ttl(world), |world| {
        world.checker.running.iter().any(|copy| copy.host == old.host).then_some(())
    })?;
    settle(world)?;
    require(moves(world)?.last() == Some(&(Action::LeaseHandoff, Some(EndReason::Failback))), "it was a failback")
}

fn interrupted(world: &mut World, old: Sighting) -> Result<(), Violation> {
    let successor = world.host_of_candidate(world.settings.replica_count());
    match world.rng.random_range(0..8) {
        0 | 1 => world.inject(Fault::Handoff(Slot(0)), 1),
        2 => world.inject(Fault::RestartCopies, 1),
        3 => world.inject(Fault::Drain(old.host), 1),
        4 => world.inject(Fault::StopPolicy, 1),
        turn => {
            if turn == 5 {
                world.settings.candidates.swap(0, world.settings.replicas as usize)
            } else {
                world.set_image(Image::Sound(1))
            }
            world.apply(APPLY_WITHIN)?;
        }
    }
    let longest = *[T / 10, T, 2 * T].choose(&mut world.rng).unwrap_or(&T);
    let moment = world.rng.random_range(0..longest);
    world.wait(moment)?;
    let leader = world.insist("finding the leader", ttl(world), |agent| async move {
        agent.raft_status(POLICY).await.ok()?.leader
    })?;
    let victim = *[world.host_named(&leader), old.host, successor].choose(&mut world.rng).unwrap_or(&old.host);
    let (fault, lasting) = match world.rng.random_range(0..3) {
        0 => (Fault::PowerOff(victim), FOR_GOOD),
        1 => (Fault::PowerOff(victim), world.rng.random_range(1..T)),
        _ => (Fault::KillAgent(victim), world.rng.random_range(1..T)),
    };
    world.inject(fault, lasting);
    world.wait(5 * T / 4)?;
    let within = ttl(world) * (3 + 3 * world.settings.replicas);
    await_status(world, "the end of the operation", within, |world, policy| {
        let is_over = policy.operation.as_ref().is_none_or(|operation| operation.state != OperationState::Running);
        if policy.stopped { is_over && world.checker.running.is_empty() } else { is_as_wished(world, policy) }
    })?;
    Ok(())
}

fn new_voters(world: &mut World) -> Result<(), Violation> {
    let newcomers: Vec<_> = (0..6).map(name_of).filter(|name| !world.settings.candidates.contains(name)).collect();
    world.checker.at_least = 1;
    for (place, newcomer) in newcomers.into_iter().enumerate() {
        let leaver = std::mem::replace(&mut world.settings.candidates[place], newcomer);
        world.apply(APPLY_WITHIN)?;
        await_status(world, "the change of voters", 4 * ttl(world) + Duration::from_secs(1), |world, policy| {
            policy.lease.voters == world.settings.candidates && is_as_wished(world, policy)
        })?;
        // The catalog keeps its majority, as applying needs.
        if place < 2 {
            world.inject(Fault::PowerOff(world.host_named(&leaver)), FOR_GOOD);
        }
    }
    world.wait_sparing(&world.checker.running.clone(), T)?;
    require(moves(world)?.iter().all(|(action, _)| *action == Action::LeaseHandoff), "every move was planned")
}

fn available(world: &mut World, old: Sighting) -> Result<(), Violation> {
    (world.settings.partition_mode, world.checker.allows_two) = (PartitionMode::Available, true);
    world.apply(APPLY_WITHIN)?;
    world.wait(T / 4)?;
    world.inject(Fault::Isolate(old.host), FOR_GOOD);
    let new = await_successor(world, old)?;
    if world.rng.random() {
        world.inject(Fault::KillAgent(old.host), T / 4);
    }
    let lasting = world.rng.random_range(T / 2..2 * T);
    world.wait_sparing(&[old, new], lasting)?;

    world.settings.partition_mode = PartitionMode::Strict;
    let switches_early = world.rng.random();
    if switches_early {
        world.apply(APPLY_WITHIN)?;
        let awaited = [name_of(old.host)];
        await_status(world, "a pending switch", APPLY_WITHIN, |_, it| it.strict_pending_on == awaited)?;
    }
    // Its copy is then gone, and the node has no record of it.
    if world.rng.random_bool(0.25) {
        world.inject(Fault::PowerOff(old.host), FOR_GOOD);
    }
    world.heal();
    world.until("the end of the lower token", ttl(world), |world| (world.checker.running == [new]).then_some(()))?;
    world.apply(APPLY_WITHIN)?;
    await_status(world, "the switch to strict", 2 * ttl(world), |_, policy| policy.strict_pending_on.is_empty())?;

    world.checker.allows_two = false;
    world.wait_sparing(&[new], T / 2)?;
    world.inject(Fault::Isolate(new.host), FOR_GOOD);
    await_successor(world, new)?;
    world.heal();
    Ok(())
}
