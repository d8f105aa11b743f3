//! What a seed does to the world, and what it then demands. "Never two" is checked throughout all of them.

use std::time::Duration;

use clap::ValueEnum;
use jiff::SignedDuration;
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use tenure_client::types::{OperationState, Policy};
use tenure_lease::operation::Request;
use tenure_lease::{Exclusion, Slot, mode};

use super::checker::{Sighting, Violation};
use super::faults::Fault;
use super::host::Image;
use super::modes::Turn;
use super::network::Noise;
use super::service::Story;
use super::world::{POLICY, T, Tick, World, name_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plot {
    /// Any faults, many at once. Once they are healed, service must return.
    Chaos,
    /// One fault that must not restart the copy.
    Calm(Upset),
    /// The holder is lost, and another copy must run in time.
    Takeover,
    /// The holder's VM is paused until the slot has moved, and its copy must die soon after it resumes.
    Thaw,
    /// The holder is lost, and the next candidate's dockerd hangs, so that a third has to step in.
    HungSuccessor,
    /// The holder commits a restart grace, and a blackout keeps the news from the next leader for longer than a ttl.
    LostNews,
    /// Most voters are lost for good, and the recovery is cut short by crashes.
    MajorityLost,
    /// A client on each host contends for one named lease, through any faults.
    NamedLease,
    /// Replicas, planned moves, or the available mode.
    Service(Story),
    /// Into lease mode, or out of it.
    Modes(Turn),
    /// A controller that is off for a takeover, and then killed again and again, archives each event once.
    Archive,
    /// Five nodes with 20 policies are restarted in the controller's order.
    Upgrade,
}

pub(super) struct Cast {
    pub hosts: usize,
    pub candidates: usize,
    pub replicas: u32,
}

/// A bystander is any node but the holder. What is brief lasts up to 0.4 T.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Upset {
    BystanderDies,
    BystanderIsolated,
    BystanderHangs,
    BystanderPaused,
    BystanderDeaf,
    BystanderMute,
    LinkCut,
    LinkOneWay,
    DiskStalls,
    AllLinksBlip,
    HolderBlips,
    HolderFrozenBriefly,
    HolderPausedBriefly,
    HolderDeafBriefly,
    WallClockSteps,
    DockerHangs,
    AgentCrashes,
    AgentRestarts,
    WatchdogHangs,
    BystanderCrashes,
    TtlChanges,
}

impl Plot {
    pub fn of(seed: u64) -> Self {
        let (round, turn) = (seed as usize / 20, seed as usize % 20);
        let (upsets, stories) = (Upset::value_variants(), Story::value_variants());
        match turn {
            0..6 => Self::Chaos,
            6 => Self::Modes(Turn::Chaos),
            7 => Self::Modes(Turn::value_variants()[round % Turn::value_variants().len()]),
            8 => Self::NamedLease,
            9..14 => Self::Calm(upsets[(round * 5 + turn) % upsets.len()]),
            14..16 => Self::Takeover,
            16..18 => Self::Service(Story::Interrupted),
            18 => Self::Service(stories[round % stories.len()]),
            _ if round % 10 == 0 => Self::HungSuccessor,
            _ if round % 10 < 4 => Self::LostNews,
            _ if round % 10 < 6 => Self::MajorityLost,
            _ => Self::Thaw,
        }
    }

    pub(super) fn cast(self, rng: &mut SmallRng) -> Cast {
        let hosts = *[3, 3, 3, 3, 3, 3, 4, 5].choose(rng).unwrap_or(&3);
        let fewest = if self == Self::HungSuccessor { 3 } else { 2 };
        let candidates = rng.random_range(fewest..=hosts + 1).min(hosts);
        match self {
            Self::Service(story) => story.cast(rng),
            Self::Upgrade => Cast { hosts: 5, candidates: 3, replicas: 1 },
            Self::Modes(Turn::OutdatedRelay) => Cast { hosts: 4, candidates: 3, replicas: 1 },
            Self::Modes(Turn::OutdatedCandidate) => Cast { hosts, candidates: 3, replicas: 1 },
            Self::Chaos | Self::Modes(Turn::Chaos) | Self::Calm(_) if rng.random_bool(0.25) => {
                Cast { hosts, candidates, replicas: rng.random_range(2..=candidates.min(3)) as u32 }
            }
            _ => Cast { hosts, candidates, replicas: 1 },
        }
    }

    pub(super) fn play(self, world: &mut World) -> Result<(), Violation> {
        if let Self::Modes(turn) = self {
            turn.arrange(world);
        }
        let first = world.set_up()?;
        let phase = world.rng.random_range(0..T / 2);
        world.wait(phase)?;
        match self {
            Self::Chaos => chaos(world, any_fault).and_then(|()| recover(world)),
            Self::Calm(upset) => calm(world, first, upset),
            Self::Takeover => takeover(world, first),
            Self::Thaw => thaw(world, first),
            Self::HungSuccessor => hung_successor(world, first),
            Self::LostNews => lost_news(world, first),
            Self::MajorityLost => super::recovery::majority_lost(world),
            Self::NamedLease => super::named::contend(world),
            Self::Service(story) => story.play(world, first),
            Self::Modes(turn) => turn.play(world, first),
            Self::Archive => super::controller::archive(world, first),
            Self::Upgrade => super::controller::upgrade(world),
        }
    }
}

fn any_host(world: &mut World) -> usize {
    world.rng.random_range(0..world.machines.len())
}

fn other_host(world: &mut World, not: usize) -> usize {
    (not + world.rng.random_range(1..world.machines.len())) % world.machines.len()
}

fn an_hour_either_way(world: &mut World) -> SignedDuration {
    SignedDuration::from_hours(if world.rng.random() { 1 } else { -1 })
}

pub(super) fn any_fault(world: &mut World) -> Fault {
    let holder = world.checker.running.choose(&mut world.rng).map(|copy| copy.host);
    let host = holder.filter(|_| world.rng.random_bool(0.5)).unwrap_or_else(|| any_host(world));
    match world.rng.random_range(0..38) {
        0..4 => Fault::Isolate(host),
        4 => Fault::Deafen(host),
        5 => Fault::Mute(host),
        6 => Fault::Cut(host, other_host(world, host)),
        7 => Fault::CutOneWay(host, other_host(world, host)),
        8 => Fault::Blackout,
        9..11 => Fault::DelayAllTo(host, world.rng.random_range(T / 50..3 * T / 2)),
        11..13 => Fault::Noise(Noise {
            loss: world.rng.random_range(0.0..0.3),
            duplication: world.rng.random_range(0.0..0.3),
            longest_delay: world.rng.random_range(0..T / 8),
        }),
        13..15 => Fault::PowerOff(host),
        15 => Fault::PauseVm(host),
        16 => Fault::Freeze(host),
        17..19 => Fault::KillAgent(host),
        19 => Fault::RestartAgent(host),
        20 => Fault::ShutDown(host),
        21 => Fault::StopAgent(host),
        22 => Fault::StopWatchdog(host),
        23 => Fault::HangDocker(host),
        24..26 => Fault::StallDisk(host),
        26 => Fault::StepWallClock(host, an_hour_either_way(world)),
        27 => Fault::CrashCopy(host),
        28 => Fault::ChangeTtl(if world.rng.random() { 50 } else { 300 }),
        29 => Fault::ChangeWorkload(Image::Sound(world.now)),
        30 => Fault::ChangeWorkload(if world.rng.random() { Image::Missing } else { Image::Crashing }),
        31 | 32 => Fault::ChangeCandidates,
        33 => Fault::Handoff(Slot(world.rng.random_range(0..world.settings.replicas) as u8)),
        34 => Fault::RestartCopies,
        35 => Fault::StopPolicy,
        36 => Fault::Drain(host),
        _ => Fault::DeleteAndRecreate,
    }
}

pub(super) fn chaos(world: &mut World, pick: fn(&mut World) -> Fault) -> Result<(), Violation> {
    for _ in 0..world.rng.random_range(2..8) {
        let fault = pick(world);
        // Past the 10 s after which a watchdog counts as lost, now and then.
        let is_long = matches!(fault, Fault::StopWatchdog(_)) && world.rng.random_bool(0.1);
        let longest = if world.rng.random_bool(0.3) { T / 5 } else { 5 * T / 2 };
        let lasting = if is_long { world.ticks(Duration::from_secs(12)) } else { world.rng.random_range(1..longest) };
        world.inject(fault, lasting);
        // Faults come in bursts, because the worst cases need two or three within one renewal.
        let longest_pause = if world.rng.random() { T / 5 } else { T };
        let pause = if is_long { lasting - T } else { world.rng.random_range(0..longest_pause) };
        world.wait(pause)?;
    }
    world.wait(5 * T / 4)?;
    world.heal();
    Ok(())
}

/// After healing, the operator's last wishes come true, and the status tells the truth about it.
pub(super) fn recover(world: &mut World) -> Result<(), Violation> {
    if world.settings.container.as_ref().is_some_and(|container| container.image.parse::<u64>().is_err()) {
        world.set_image(Image::Sound(0));
    }
    // A voter that restarted waits the longest lease out afresh, and each replica may have two moves to make, each
    // with its grace and probation. The seconds are the catalog's and dockerd's.
    let moves = (world.settings.lease_ttl.0 + 2 * world.settings.stop_grace.0) * 2 * world.settings.replicas;
    let within = world.longest_lease * 5 / 2 + moves + Duration::from_secs(4);
    let deadline = world.now + world.ticks(within);
    let left = |world: &World| world.tick * deadline.saturating_sub(world.now) as u32;
    let mut last_said = None;
    while world.now < deadline {
        // Again each time round, for an operator's request that was held up may undo it.
        world.apply(left(world))?;
        let before = world.checker.running.clone();
        world.wait(T / 4)?;
        let Ok(policy) = world.status(left(world).min(Duration::from_secs(3))) else { continue };
        last_said = Some(format!("the status last had {:?} and {:?}", policy.operation, policy.placements));
        if world.checker.running == before && is_as_wished(world, &policy) {
            return world.check_events(within);
        }
        world.on_any_agent(|agent| async move {
            for drained in policy.lease.excluded_nodes.iter().filter(|node| node.reason == Exclusion::Draining) {
                _ = agent.set_draining(&drained.node_id, None).await;
            }
            if policy.disabled {
                _ = agent.change_mode(POLICY, mode::Request::Enable, "an operator", None).await;
            }
            if policy.stopped {
                _ = agent.operate(POLICY, Request::Start, "an operator", None).await;
            }
        });
    }
    last_said.into_iter().for_each(|line| world.tell(line));
    Err(Violation::Late("steady service after healing", within))
}

/// Each slot has its copy, of the right image and on a candidate, the status says so, and nothing is under way.
pub(super) fn is_as_wished(world: &World, policy: &Policy) -> bool {
    let is_right = |copy: &Sighting| {
        let holder = policy.lease.holders.iter().find(|holder| holder.slot == copy.slot);
        let said = holder.map(|holder| (holder.holder_node_id.clone(), holder.token, holder.ready));
        said == Some((Some(name_of(copy.host)), Some(copy.token), true))
            && world.settings.candidates.contains(&name_of(copy.host))
            && world.settings.container.as_ref().is_some_and(|container| container.image == copy.image.name())
    };
    [world.checker.running.len(), policy.lease.holders.len()] == [world.settings.replica_count(); 2]
        && world.checker.running.iter().all(is_right)
        && policy.lease.mode == mode::Mode::Lease
        && policy.operation.as_ref().is_none_or(|operation| operation.state != OperationState::Running)
}

fn calm(world: &mut World, copy: Sighting, upset: Upset) -> Result<(), Violation> {
    let (anyone, bystander) = (any_host(world), other_host(world, copy.host));
    let long = world.rng.random_range(T / 10..2 * T);
    let blip = if world.rng.random() { 2 * T / 5 } else { world.rng.random_range(1..2 * T / 5) };
    let (fault, lasting): (Fault, Tick) = match upset {
        Upset::BystanderDies => (Fault::PowerOff(bystander), long),
        Upset::BystanderIsolated => (Fault::Isolate(bystander), long),
        Upset::BystanderHangs => (Fault::StopAgent(bystander), long),
        Upset::BystanderPaused => (Fault::PauseVm(bystander), long),
        Upset::BystanderDeaf => (Fault::Deafen(bystander), long),
        Upset::BystanderMute => (Fault::Mute(bystander), long),
        Upset::LinkCut => (Fault::Cut(anyone, other_host(world, anyone)), long),
        Upset::LinkOneWay => (Fault::CutOneWay(anyone, other_host(world, anyone)), long),
        Upset::DiskStalls => (Fault::StallDisk(anyone), long),
        Upset::AllLinksBlip => (Fault::Blackout, blip),
        Upset::HolderBlips => (Fault::Isolate(copy.host), blip),
        Upset::HolderFrozenBriefly => (Fault::Freeze(copy.host), blip),
        Upset::HolderPausedBriefly => (Fault::PauseVm(copy.host), blip),
        Upset::HolderDeafBriefly => (Fault::Deafen(copy.host), blip),
        Upset::WallClockSteps => (Fault::StepWallClock(anyone, an_hour_either_way(world)), long),
        Upset::DockerHangs => (Fault::HangDocker(copy.host), long),
        Upset::AgentCrashes => (Fault::KillAgent(copy.host), blip / 2),
        Upset::AgentRestarts => (Fault::RestartAgent(copy.host), long),
        Upset::WatchdogHangs => (Fault::StopWatchdog(copy.host), long.min(world.ticks(Duration::from_secs(8)))),
        Upset::BystanderCrashes => (Fault::KillAgent(bystander), long),
        Upset::TtlChanges => (Fault::ChangeTtl(if world.rng.random() { 50 } else { 300 }), long),
    };
    // A bystander may hold another slot, which it is right to lose.
    let strikes_bystander = format!("{upset:?}").starts_with("Bystander");
    let mut spared = world.checker.running.clone();
    spared.retain(|other| !strikes_bystander || other.host != bystander);
    world.inject(fault, lasting);
    world.wait_sparing(&spared, lasting + T)
}

/// Within one ttl on the slowest clock and half a second, or less for a short ttl.
pub(super) fn await_successor(world: &mut World, old: Sighting) -> Result<Sighting, Violation> {
    let slowest = world.machines.iter().map(|machine| machine.speed).min().unwrap_or(100).min(100);
    let ttl = world.settings.lease_ttl.0;
    let within = ttl * 100 / slowest + (ttl / 5).min(Duration::from_millis(500));
    world.until("the takeover", within, |world| {
        world.checker.running.iter().copied().find(|copy| copy.slot == old.slot && copy.host != old.host)
    })
}

fn takeover(world: &mut World, old: Sighting) -> Result<(), Violation> {
    let fault = match world.rng.random_range(0..5) {
        0 | 1 => Fault::PowerOff(old.host),
        2 => Fault::Isolate(old.host),
        3 => Fault::StopAgent(old.host),
        _ => Fault::KillAgent(old.host),
    };
    world.inject(fault, 10 * T);
    let new = await_successor(world, old)?;
    world.heal();
    world.wait(T)?;
    if world.checker.running != [new] {
        return Err(Violation::NeedlessRestart(new));
    }
    world.check_events(Duration::from_secs(2))
}

fn thaw(world: &mut World, old: Sighting) -> Result<(), Violation> {
    world.inject(Fault::PauseVm(old.host), 10 * T);
    let new = await_successor(world, old)?;
    world.heal();
    let within = world.settings.lease_ttl.0 / 4;
    world.until("the thawed copy's death", within, |world| (world.checker.running == [new]).then_some(()))
}

fn hung_successor(world: &mut World, old: Sighting) -> Result<(), Violation> {
    world.inject(Fault::HangDocker(world.host_of_candidate(1)), Tick::MAX / 2);
    world.inject(Fault::PowerOff(old.host), Tick::MAX / 2);
    let within = 2 * world.settings.lease_ttl.0 + Duration::from_secs(6);
    let third = world.host_of_candidate(2);
    world.until("the second takeover", within, |world| {
        world.checker.running.iter().find(|copy| copy.host == third).map(drop)
    })?;
    // The hung request is now carried out, and must start nothing.
    world.heal();
    world.wait(T / 2)
}

fn lost_news(world: &mut World, old: Sighting) -> Result<(), Violation> {
    world.inject(Fault::RestartAgent(old.host), 3 * T);
    let head_start = world.rng.random_range(1..5);
    world.wait(head_start)?;
    world.inject(Fault::Blackout, 5 * T / 4);
    world.wait(2 * T)?;
    world.heal();
    recover(world)
}
