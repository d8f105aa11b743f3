//! Clients of one named lease. Each keeps to the documented steps, on its own host's clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rand::RngExt;
use tenure::agent::Agent;
use tenure::clock::Clock;
use tenure_client::types::{AcquireRequest, ReleaseRequest};
use tenure_lease::settings::Settings;
use tenure_lease::{Moment, Span, Timing, Token};
use tokio::sync::oneshot::{Receiver, error::TryRecvError};
use tokio::time::{sleep, timeout};

use super::checker::Violation;
use super::faults::Fault;
use super::plots::any_fault;
use super::world::{T, Tick, World, name_of};

const POLICY: &str = "keys";
const KEY: &str = "sweep";
const PATIENCE: Duration = Duration::from_secs(30);

/// Until when each client may still be at work, by host and boot. It outlives the agent, as a client would.
type Trust = Arc<Mutex<BTreeMap<(usize, u32), (Token, Moment)>>>;

struct Clients {
    trust: Trust,
    running: BTreeMap<usize, Receiver<()>>,
    highest: Token,
}

/// One holding, of so many renewals.
async fn client(
    agent: Arc<Agent>,
    clock: Arc<dyn Clock>,
    timing: Timing,
    renewals: u32,
    trust: impl Fn(Option<(Token, Moment)>),
) {
    let request = AcquireRequest { wait: Some(Span(4 * timing.ttl())), ..AcquireRequest::default() };
    let Ok(grant) = agent.acquire(POLICY, KEY, request, "a client").await else {
        return sleep(timing.retry_every()).await;
    };
    for _ in 0..renewals {
        let reading = clock.now();
        if let Ok(Ok(_)) = timeout(timing.ttl(), agent.renew(POLICY, KEY, grant.token)).await {
            trust(Some((grant.token, timing.deadline(reading).kill_at)));
        }
        sleep(timing.renew_every()).await;
    }
    trust(None);
    _ = agent.release(POLICY, KEY, ReleaseRequest { token: Some(grant.token), id: None }).await;
}

impl Clients {
    fn wait(&mut self, world: &mut World, timing: Timing, ticks: Tick) -> Result<(), Violation> {
        for _ in 0..ticks {
            self.running.retain(|_, client| client.try_recv() == Err(TryRecvError::Empty));
            for host in 0..world.machines.len() {
                let machine = &world.machines[host];
                let Some(process) = machine.process.as_ref().filter(|_| !self.running.contains_key(&host)) else {
                    continue;
                };
                let (clock, who, trust) = (process.seams.clone(), (host, machine.boots), self.trust.clone());
                let note = move |until: Option<_>| {
                    _ = until.map_or_else(|| trust.lock().remove(&who), |it| trust.lock().insert(who, it))
                };
                let renewals = world.rng.random_range(1..12);
                self.running.insert(host, world.on_agent(host, |agent| client(agent, clock, timing, renewals, note)));
            }
            world.step()?;
            self.check(world)?;
        }
        Ok(())
    }

    fn check(&mut self, world: &World) -> Result<(), Violation> {
        let mut trust = self.trust.lock();
        trust.retain(|&(host, boot), (_, until)| {
            world.machines[host].boots == boot && world.machines[host].uptime < *until
        });
        // Two at once have two tokens, so one of them is not the highest.
        self.highest = trust.values().map(|(token, _)| *token).fold(self.highest, Token::max);
        match trust.iter().find(|(_, (token, _))| *token < self.highest || trust.len() > 1) {
            Some(((host, _), (token, _))) => Err(Violation::Wrong(format!(
                "{} trusts token {token}, and token {} has been used",
                name_of(*host),
                self.highest
            ))),
            None => Ok(()),
        }
    }
}

pub fn contend(world: &mut World) -> Result<(), Violation> {
    let settings = Settings { lease_ttl: world.settings.lease_ttl, ..Settings::named(POLICY) };
    let timing = Timing::new(settings.lease_ttl.0);
    world.insist("applying the policy of leases", PATIENCE, |agent| {
        let settings = settings.clone();
        async move { agent.apply(settings, false, "the simulator").await.ok().map(drop) }
    })?;
    let mut clients = Clients { trust: Trust::default(), running: BTreeMap::new(), highest: Token::default() };
    for _ in 0..world.rng.random_range(3..8) {
        let pause = world.rng.random_range(0..T);
        clients.wait(world, timing, pause)?;
        // A paused client's clock stops, which is one of the exceptions.
        let (fault, lasting) = (any_fault(world), world.rng.random_range(1..5 * T / 2));
        if !matches!(fault, Fault::PauseVm(_)) {
            world.inject(fault, lasting);
        }
    }
    clients.wait(world, timing, 5 * T / 4)?;
    world.heal();
    let (before, give_up) = (clients.highest, world.now + world.ticks(PATIENCE + 5 * timing.ttl()));
    while clients.highest == before {
        if world.now > give_up {
            return Err(Violation::Late("a new holder of the named lease", PATIENCE));
        }
        clients.wait(world, timing, 1)?;
    }
    Ok(())
}
