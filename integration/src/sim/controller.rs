//! The controller's rules, fed by simulated agents in place of the REST API.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use rand::seq::SliceRandom;
use tenure::agent::Agent;
use tenure::controller::ledger::{Ledger, Line};
use tenure::controller::survey;
use tenure_client::types::{RaftLogRequest, RaftStatus};
use tenure_lease::WallTime;
use tenure_lease::audit::Action;
use tenure_lease::controller::Survey;
use tenure_lease::controller::upgrade::{Phase, RunBy, State, Upgrade};
use tenure_lease::settings::{Container, Settings};
use tenure_lease::voters::majority;

use super::checker::{Sighting, Violation, require};
use super::faults::Fault;
use super::host::Image;
use super::plots::await_successor;
use super::world::{POLICY, T, World, name_of};

const POLICIES: usize = 20;
const RUNNER: &str = "the controller";

/// A controller that has just started reads on from what its archive has, and writes at most `most` lines.
fn catch_up(world: &mut World, archive: &mut Vec<Line>, group: u64, most: usize) -> Result<(), Violation> {
    let mut ledger = Ledger::default();
    for line in &*archive {
        ledger.note(&serde_json::to_vec(line).expect("a line is JSON")).expect("a line can be read back");
    }
    let request = ledger.request(group);
    let page = world.insist("reading the events", world.patience(), |agent| async move {
        agent.events(POLICY, request).await.ok()
    })?;
    archive.extend(ledger.news(page).map_err(|error| Violation::Events(error.to_string()))?.into_iter().take(most));
    Ok(())
}

pub fn archive(world: &mut World, old: Sighting) -> Result<(), Violation> {
    let (mut archive, group_id) = (Vec::new(), world.status(world.patience())?.group_id);
    catch_up(world, &mut archive, group_id, usize::MAX)?;
    world.inject(Fault::PowerOff(old.host), 2 * T);
    let new = await_successor(world, old)?;
    let started_at = world.machines[new.host].host.lock().wall(world.machines[new.host].uptime);
    world.wait(3 * T)?;
    for _ in 0..6 {
        world.inject(Fault::RestartCopies, 1);
        let (pause, written) = (world.rng.random_range(0..T / 2), world.rng.random_range(0..3));
        world.wait(pause)?;
        catch_up(world, &mut archive, group_id, written)?;
    }
    let events = world.events(world.patience())?.events;
    catch_up(world, &mut archive, group_id, usize::MAX)?;

    let failovers: Vec<_> = events.iter().filter(|event| event.action == Action::LeaseFailover).collect();
    let off_by = failovers.first().and_then(|event| event.details.takeover_at).map(|at| started_at.duration_since(at));
    let is_true = off_by.is_some_and(|off_by| off_by.unsigned_abs() < world.settings.lease_ttl.0 / 5);
    require(failovers.len() == 1 && is_true, "the failover is not told once, with the time of the takeover")?;
    let ids = archive.iter().map(|line| if let Line::Event { event, .. } = line { event.id } else { 0 });
    require(ids.eq(1..=archive.len() as u64), "the archive has a gap, or an event twice")?;
    let lines: Vec<_> = events.into_iter().map(|event| Line::Event { group_id, event: Box::new(event) }).collect();
    require(archive.starts_with(&lines), "the archive differs from the events")
}

/// Not quite the controller's: that gives a member a moment to get the last entry, and this lets it lack that one.
async fn caught_up(agent: &Agent, policy: &str, status: RaftStatus) -> BTreeSet<String> {
    let mut members = BTreeSet::new();
    for member in survey::having(&status, status.applied_index.map(|index| index.saturating_sub(1))) {
        let request = RaftLogRequest { limit: Some(1), replica: Some(member.clone()), ..Default::default() };
        members.extend(agent.raft_log(policy, request).await.ok().map(|_| member));
    }
    members
}

async fn take_survey(agent: Arc<Agent>) -> Option<Survey> {
    let (nodes, list) = (agent.nodes(), agent.statuses(false).await.ok().filter(|it| it.unavailable.is_empty())?);
    let mut taken =
        Survey { nodes: nodes.iter().map(|it| (it.name.clone(), survey::sighting(it))).collect(), ..Survey::default() };
    let examine = async |policy: &tenure_client::types::Policy| {
        let (mut circle, name) = (survey::circle(policy, &taken), &policy.settings.name);
        circle.caught_up = caught_up(&agent, name, agent.raft_status(name).await.ok()?).await;
        Some(circle)
    };
    let circles = futures::future::join_all(list.policies.iter().map(examine).collect::<Vec<_>>()).await;
    taken.circles = circles.into_iter().chain(survey::of_cluster(&nodes).map(Some)).collect::<Option<_>>()?;
    Some(taken)
}

fn tally(world: &World) -> Vec<(usize, u64)> {
    world.machines.iter().map(|machine| machine.host.lock().tally()).collect()
}

pub fn upgrade(world: &mut World) -> Result<(), Violation> {
    let mut nodes: Vec<_> = (0..world.machines.len()).map(name_of).collect();
    for number in 1..POLICIES {
        nodes.shuffle(&mut world.rng);
        let settings = Settings {
            candidates: nodes[..3].to_vec(),
            lease_ttl: world.settings.lease_ttl,
            container: Some(Container { image: Image::Bystanding.name(), ..Container::default() }),
            ..Settings::named(format!("p{number}"))
        };
        world.insist("applying a policy", world.patience(), |agent| {
            let settings = settings.clone();
            async move { agent.apply(settings, false, "the simulator").await.ok() }
        })?;
    }
    let running = |world: &mut World| tally(world).iter().map(|(running, _)| running).sum::<usize>();
    world.until("every policy's copy", world.patience(), |world| (running(world) == POLICIES).then_some(()))?;
    let before = tally(world);
    let circles = world.insist("a survey", world.patience(), take_survey)?.circles;
    world.quorums = circles
        .iter()
        .filter(|it| !it.voters.is_empty())
        .map(|it| it.voters.iter().map(|name| world.host_named(name)).collect())
        .collect();

    let wall = |world: &World| WallTime::UNIX_EPOCH + world.tick * world.now as u32;
    let mut upgrade = Upgrade::begin(String::new(), &nodes.into_iter().collect(), RunBy::Controller, None, wall(world));
    let (mut commands_end, give_up) = (BTreeMap::new(), world.now + 60 * T + world.ticks(Duration::from_secs(60)));
    while upgrade.is_running() && world.now < give_up {
        let survey = world.insist("a survey", 3 * world.patience(), take_survey)?;
        upgrade.advance(&survey, RUNNER, wall(world));
        for update in upgrade.nodes.clone().into_iter().filter(|update| update.update_phase == Phase::Updating) {
            // The command returns at any time, even before the agent has gone down.
            let ends = *commands_end.entry(update.node_id.clone()).or_insert_with(|| {
                let away = world.rng.random_range(T / 4..2 * T);
                world.inject(Fault::RestartAgent(world.host_named(&update.node_id)), away);
                world.now + world.rng.random_range(0..away)
            });
            if ends <= world.now {
                upgrade.exited(&update.node_id, RUNNER, &Ok(()), wall(world));
            }
        }
        world.wait(T / 4)?;
    }
    require(
        upgrade.state == State::Succeeded && commands_end.len() == world.machines.len(),
        "the upgrade did not end",
    )?;
    world.wait(T)?;
    require(tally(world) == before, "a copy was restarted")
}

impl World {
    /// Goes by the processes, whatever the agents say.
    pub(super) fn require_quorums(&self) -> Result<(), Violation> {
        let is_up = |host: &&usize| self.machines[**host].agent().is_some();
        let holds = self.quorums.iter().all(|voters| voters.iter().filter(is_up).count() >= majority(voters.len()));
        require(holds, "a group has lost its majority")
    }
}
