//! A majority is lost for good, after it has moved on without the survivors.

use std::time::Duration;

use rand::RngExt;
use rand::seq::IndexedRandom;
use tenure_client::types::RecoveryRequest;
use tenure_lease::audit::Action;
use tenure_lease::{Slot, Span, Timing};

use super::checker::Violation;
use super::faults::Fault;
use super::world::{POLICY, T, Tick, World, name_of};

const FOR_GOOD: Tick = Tick::MAX / 2;
const PATIENCE: Duration = Duration::from_secs(30);

pub fn majority_lost(world: &mut World) -> Result<(), Violation> {
    // The first host has the CA's key, so it survives.
    let voters = world.status(PATIENCE)?.lease.voters;
    let others: Vec<_> = voters.iter().map(|name| world.host_named(name)).filter(|&host| host != 0).collect();
    let lost: Vec<_> = others.sample(&mut world.rng, voters.len() / 2 + 1).copied().collect();
    let survivors: Vec<_> = (0..world.machines.len()).filter(|host| !lost.contains(host)).collect();
    for &host in &survivors {
        let apart = world.rng.random_range(1..3 * T);
        world.inject(Fault::Isolate(host), apart);
    }
    world.inject(Fault::Handoff(Slot(0)), 1);
    let unseen = world.rng.random_range(0..2 * T);
    world.wait(unseen)?;
    lost.iter().for_each(|&host| world.inject(Fault::PowerOff(host), FOR_GOOD));
    // A new agent has never heard them, so it takes the operator's word. No lease here is longer than two ttls.
    survivors.iter().for_each(|&host| world.inject(Fault::KillAgent(host), 1));
    let wait = 2 * world.longest_lease;
    let request = RecoveryRequest {
        lost: lost.iter().copied().map(name_of).collect(),
        they_are_off: true,
        off_for: Some(Span(Timing::MAX_TTL - wait)),
        token_above: None,
    };

    let (asked, mut crashes) = (*survivors.choose(&mut world.rng).unwrap_or(&0), world.rng.random_range(0..3));
    let give_up = world.now + world.ticks(PATIENCE);
    let began = loop {
        world.wait(T / 4)?;
        let (request, began) = (request.clone(), world.now);
        let mut answer = world.on_agent(asked, |agent| async move { agent.recover(request, "an operator").await });
        let crash_at = began + world.rng.random_range(1..40);
        let answer = world.until("an answer to the recovery", PATIENCE, |world| {
            if crashes > 0 && world.now == crash_at {
                let victim = *survivors.choose(&mut world.rng)?;
                world.inject(Fault::PowerOff(victim), 2);
                crashes -= 1;
            }
            match answer.try_recv() {
                Err(tokio::sync::oneshot::error::TryRecvError::Empty) => None,
                answer => {
                    Some(answer.map_err(|_| "its agent died".to_owned()).and_then(|it| it.map_err(|it| it.to_string())))
                }
            }
        })?;
        match answer {
            Ok(_) => break began,
            Err(why) if world.now > give_up => return Err(Violation::Wrong(format!("the recovery never ends: {why}"))),
            Err(why) => world.tell(format!("the recovery is run again: {why}")),
        }
    };

    world.settings.candidates = survivors.iter().copied().map(name_of).collect();
    world.apply(PATIENCE)?;
    let before = world.checker.running.clone();
    let copy = world.until("a copy after the recovery", PATIENCE + wait, |world| {
        world.checker.running.iter().copied().find(|copy| !before.contains(copy))
    })?;
    if world.now < began + world.ticks(wait * 9 / 10) {
        return Err(Violation::Wrong(format!("{copy} started before the wait was over")));
    }
    let page = world.insist("reading the events", PATIENCE, |agent| async move {
        agent.events(POLICY, Default::default()).await.ok()
    })?;
    match page.events.iter().filter(|event| event.action == Action::PolicyRecovered).count() {
        0 | 1 => Ok(()),
        count => Err(Violation::Events(format!("there are {count} recoveries"))),
    }
}
