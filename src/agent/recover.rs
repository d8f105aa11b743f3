//! `tenure recover`: going on without voters that are lost for good.
//!
//! 1. Every node that is not named must answer, and say what it has of each group.
//! 2. The catalog puts the lost nodes out, and begins the wait. If its own majority is among them, this node
//!    first becomes its only voter.
//! 3. Each policy that has lost its majority gets a new group, filled from its newest replica. The old group is
//!    never forced: it stays without a majority until it is dropped.
//! 4. When the wait is over, the catalog's leader says so, and each new group's leader lets grants resume.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use tenure_client::types::{Recovered, RecoveredPolicy, RecoveryRequest};
use tenure_lease::named::DEFAULT_POLICY;
use tenure_lease::settings::{Invalid, Settings};
use tenure_lease::voters::majority;
use tenure_lease::{Command, GroupId, NodeId, NodeRef, Seed, Span, Token, recovery};
use tokio::time::{sleep, timeout};

use super::admin::WRITE_PATIENCE;
use super::members::find;
use super::question::{Query, pick};
use super::route::LONGEST_QUESTION;
use super::salvage::{Salvage, Salvaged, TURN_LASTS};
use super::{AdminError, Agent, PolicyGroup, Question};
use crate::catalog::{self, Catalog, Done, Generation, PolicyRecord, Recovery};
use crate::group::{Instance, Remains};
use crate::peer::{Reply, Request};

const POLICIES_AT_ONCE: usize = 16;
/// A node that answered more lately than this is not off, whatever the operator says.
const SILENT_FOR_AT_LEAST: Duration = Duration::from_secs(3);

/// Every surviving replica of each group, the newest last.
type Replicas = BTreeMap<GroupId, Vec<(NodeRef, Remains)>>;

struct Casualty {
    group: GroupId,
    summary: RecoveredPolicy,
    seed: Option<Box<Seed>>,
    voters: BTreeSet<NodeId>,
}

fn refused(why: impl std::fmt::Display) -> AdminError {
    AdminError::Conflict(format!("nothing was changed: {why}"))
}

impl Agent {
    pub async fn recover(&self, request: RecoveryRequest, actor: &str) -> Result<Recovered, AdminError> {
        let _alone = self.recovering.running.try_lock().map_err(|_| refused("this node is in a recovery already"))?;
        let began = self.node.clock.now();
        // With the end of its log, as the newest one will be.
        let (own, _) = self.catalog.salvage().await.map_err(refused)?;
        let lost = self.resolve_lost(&own, &request.lost)?;
        let survivors = others(&own, &lost);
        let (replicas, signer) = self.survey_all(&survivors, &lost, &request).await?;

        let (source, newest) = replicas[&GroupId::CATALOG].last().expect("this node has one");
        let Salvaged::Catalog(catalog) = self.fetch(source, Salvage::Catalog).await? else {
            return Err(refused("a wrong answer"));
        };
        let survives = |id| survivors.iter().any(|node| node.id == id);
        let is_catalog_lost = !newest.has_majority(survives);
        require_able_survivors(&catalog, &survivors, &lost, signer)?;
        let casualties = self.casualties(&catalog, &replicas, &survivors).await?;
        if !is_catalog_lost && casualties.is_empty() && lost.keys().all(|id| catalog.nodes().contains_key(id)) {
            return Err(refused(
                "every group still has a majority; apply the policies without those nodes, then `tenure node remove` them",
            ));
        }

        let has_unnamed_voter = |it: &&Casualty| it.voters.iter().any(|id| !survives(*id) && !lost.contains_key(id));
        if let Some(Casualty { summary, .. }) =
            casualties.iter().find(has_unnamed_voter).filter(|_| request.off_for.is_some())
        {
            return Err(refused(format_args!(
                "policy {} also had a voter that has been removed or replaced, and may have granted a lease since; leave out --off-for",
                summary.name
            )));
        }

        let (at, tokens) =
            (self.node.presence.wall(), casualties.iter().filter_map(|it| Some(it.seed.as_ref()?.last_token)));
        let seen = casualties.iter().filter_map(|it| it.summary.as_of).max();
        let token_floor =
            recovery::token_floor(at, tokens.fold(catalog.token_floor(), Token::max), seen, request.token_above);
        let recovery = Recovery {
            lost: lost.keys().copied().collect(),
            token_floor: token_floor.map_err(refused)?,
            at,
            wait: recovery::wait(request.off_for.map_or(Duration::ZERO, |span| span.0)),
        };
        let mut catalog = *catalog;
        catalog.apply(&catalog::Command::Recover(recovery.clone()))?;
        let outcome = Recovered {
            dry_run: !request.they_are_off,
            catalog: is_catalog_lost,
            policies: casualties.iter().map(|it| it.summary.clone()).collect(),
            token_floor: recovery.token_floor,
            wait: Span(catalog.embargo().map_or(recovery.wait, |embargo| embargo.wait)),
        };
        if outcome.dry_run {
            return Ok(outcome);
        }

        tracing::warn!(actor, lost = ?request.lost, policies = casualties.len(), is_catalog_lost, "recovering");
        if !is_catalog_lost {
            self.record(catalog::Command::Recover(recovery.clone())).await?;
        } else if self.node.clock.now().since(began) < TURN_LASTS / 2 {
            catalog.skip_ahead(at);
            let remains: Vec<_> = replicas[&GroupId::CATALOG].iter().map(|(_, remains)| remains.clone()).collect();
            let forced = timeout(WRITE_PATIENCE, self.catalog.force(catalog, survivors, &remains)).await;
            forced
                .ok()
                .and_then(Result::ok)
                .ok_or_else(|| AdminError::Unavailable("this node's disk takes no writes".into()))?;
        } else {
            return Err(refused("the survivors took too long to answer; try again"));
        }
        let names: Vec<_> = lost.into_values().collect();
        let replacing =
            stream::iter(casualties).map(|casualty| self.replace(casualty, recovery.token_floor, &names, actor));
        let replaced = replacing.buffer_unordered(POLICIES_AT_ONCE).try_collect::<()>().await;
        replaced.map_err(|error| {
            AdminError::Unavailable(format!("the recovery is not finished, so run it again: {error}"))
        })?;
        self.refresh_catalog().await?;
        Ok(outcome)
    }

    /// A node that an earlier recovery put out may be named again. None need be, if the lost ones have been replaced.
    fn resolve_lost(&self, catalog: &Catalog, names: &[String]) -> Result<BTreeMap<NodeId, String>, AdminError> {
        if names.contains(&self.me().name) {
            return Err(Invalid::at("/lost", "this node is named as lost; ask one that is not").into());
        }
        let resolve = |name: &String| {
            let earlier = catalog.banished().iter().rfind(|(_, node)| node.name == *name).map(|(&id, _)| id);
            Ok((find(catalog, name).map(|node| node.id).or_else(|error| earlier.ok_or(error))?, name.clone()))
        };
        names.iter().map(resolve).collect()
    }

    async fn fetch(&self, node: &NodeRef, request: Salvage) -> Result<Salvaged, AdminError> {
        let fetching = async {
            if node == self.me() {
                return Some(self.salvage(node.id, request).await);
            }
            self.is_online(node.id).then_some(())?;
            let reply = self.node.peers.call(node.id, Request::Salvage(request)).await.ok()?;
            if let Reply::Salvaged(salvaged) = reply { Some(salvaged) } else { None }
        };
        let silent =
            || format!("node {node} does not answer, and may have a newer replica; start it, or name it as lost too");
        let answer = timeout(LONGEST_QUESTION, fetching).await.ok().flatten().ok_or_else(|| refused(silent()))?;
        answer.map_err(|why| refused(format_args!("on {node}, {why}")))
    }

    /// In the order of their ids, so that of two recoveries one gets every turn. Also finds their newest CA key.
    async fn survey_all(
        &self,
        survivors: &[NodeRef],
        lost: &BTreeMap<NodeId, String>,
        request: &RecoveryRequest,
    ) -> Result<(Replicas, Option<Generation>), AdminError> {
        let (mut replicas, mut signer) = (Replicas::new(), None);
        let off_for = request.off_for.map_or(Duration::ZERO, |span| span.0).max(SILENT_FOR_AT_LEAST);
        for node in survivors {
            let asked = Salvage::Survey { lost: lost.keys().copied().collect(), takes_turn: request.they_are_off };
            let Salvaged::Survey(survey) = self.fetch(node, asked).await? else {
                return Err(refused("a wrong answer"));
            };
            if let Some((id, ago)) = survey.heard.iter().find(|(_, ago)| *ago < off_for) {
                return Err(refused(format_args!("node {} answered {node} only {} s ago", lost[id], ago.as_secs())));
            }
            signer = signer.max(survey.signer);
            survey.replicas.into_iter().for_each(|it| replicas.entry(it.group).or_default().push((node.clone(), it)));
        }
        replicas.values_mut().for_each(|replicas| replicas.sort_by_key(|(_, remains)| remains.last));
        Ok((replicas, signer))
    }

    async fn casualties(
        &self,
        catalog: &Catalog,
        replicas: &Replicas,
        survivors: &[NodeRef],
    ) -> Result<Vec<Casualty>, AdminError> {
        let mut casualties = Vec::new();
        for (name, &group) in catalog.groups_by_name() {
            let newest = replicas.get(&group).and_then(|all| all.last()).filter(|(_, remains)| remains.last.is_some());
            let founders = &catalog.policies()[&group].first_voters;
            let is_sound = match newest {
                Some((_, remains)) => remains.has_majority(|id| survivors.iter().any(|node| node.id == id)),
                None => founders.iter().filter(|node| survivors.contains(node)).count() >= majority(founders.len()),
            };
            if is_sound {
                continue;
            }
            // What a former member has kept may be years old.
            let source = newest.filter(|(_, remains)| remains.is_member).map(|(node, _)| node);
            let (seed, as_of) = match source {
                Some(node) if let Salvaged::Policy(seed, as_of) = self.fetch(node, Salvage::Policy(group)).await? => {
                    (seed, as_of)
                }
                _ => (None, None),
            };
            let source = source.filter(|_| seed.is_some()).map(|node| node.name.clone());
            let voters = match newest {
                Some((_, remains)) => remains.voters.iter().flatten().copied().collect(),
                None => founders.iter().map(|node| node.id).collect(),
            };
            let summary = RecoveredPolicy { name: name.clone(), source, as_of };
            casualties.push(Casualty { group, summary, seed, voters });
        }
        Ok(casualties)
    }

    async fn replace(
        &self,
        casualty: Casualty,
        attempt: Token,
        lost: &[String],
        actor: &str,
    ) -> Result<(), AdminError> {
        let Casualty { group: former, summary: RecoveredPolicy { name, .. }, seed, .. } = casualty;
        // Made again only after the wait, it would not know that its `--once-per` windows may have been used.
        let blank = || Box::new(Seed::blank(Settings::named(DEFAULT_POLICY)));
        let seed = match seed.or_else(|| (name == DEFAULT_POLICY).then(blank)) {
            Some(seed) if !seed.deleting => seed,
            gone => {
                let events = gone.map_or_default(|seed| seed.events);
                let drop_it = catalog::Command::DropPolicy { group: former, last_token: attempt, events };
                return Ok(self.change_catalog(drop_it).await?.map(drop)?);
            }
        };
        let (mut first_voters, _) = self.choose_voters(&seed.settings, &seed.candidates, &[]);
        first_voters.extend(first_voters.is_empty().then(|| self.me().clone()));
        let record = PolicyRecord { name: name.clone(), first_voters, first_ttl: seed.settings.lease_ttl.0 };
        let Done::Created(group) =
            self.change_catalog(catalog::Command::Stage { of: former, record, attempt }).await??
        else {
            return Err(refused("a wrong answer"));
        };
        let restore =
            Command::Restore { seed, former, token_floor: attempt, lost: lost.to_vec(), actor: actor.to_owned() };
        let restored = self.ask_group(group, &name, Question::Propose(self.proposal(restore)), WRITE_PATIENCE).await?;
        restored
            .into_policy_outcome()
            .and_then(Result::ok)
            .ok_or_else(|| refused("the new group did not take the policy"))?;
        Ok(self.change_catalog(catalog::Command::Succeed { group }).await?.map(drop)?)
    }

    /// For the catalog's leader. A new leader waits from the start, which can only make the wait longer.
    pub(super) async fn wait_recoveries_out(&self, instance: &Instance) {
        loop {
            let Recovery { token_floor: attempt, wait, .. } =
                self.catalog.state.until(|it| it.embargo().cloned()).await;
            let ended =
                self.catalog.state.until(|it| it.embargo().is_none_or(|it| it.token_floor != attempt).then_some(()));
            let waited = async {
                sleep(wait).await;
                // Only a policy that exists now takes the `--once-per` windows that have begun for used.
                if let Err(error) = Box::pin(self.provide_default()).await {
                    tracing::warn!(%error, "cannot make the policy {DEFAULT_POLICY}, so a window may be used again");
                }
                loop {
                    instance.propose(catalog::Command::Reopen { attempt }.into()).await;
                    sleep(instance.timing.retry_every()).await;
                }
            };
            tokio::select! { biased; () = ended => {} () = waited => {} }
        }
    }

    /// For a policy's leader.
    pub(super) async fn lift_embargo(&self, policy: &PolicyGroup, instance: &Instance) {
        loop {
            policy.state.until(|state| state.is_embargoed().then_some(())).await;
            self.catalog.state.until(|catalog| catalog.may_reopen(policy.id).then_some(())).await;
            self.decree(policy, instance, Command::Reopen).await;
            sleep(instance.timing.retry_every()).await;
        }
    }

    /// The catalog, each policy's seed, and whether any was read without a quorum.
    pub async fn backup(&self) -> Result<(Catalog, Vec<(GroupId, Seed)>, bool), AdminError> {
        let mut is_stale = self.refresh_catalog().await.is_err();
        let catalog = self.read_catalog(Catalog::clone);
        let read = |(name, group): (String, GroupId)| async move {
            (group, self.inspect(&name, Query::Seed, pick!(Seed)).await)
        };
        let mut reads = stream::iter(catalog.groups_by_name().clone()).map(read).buffered(4 * POLICIES_AT_ONCE);
        let mut seeds = Vec::new();
        while let Some((group, read)) = reads.next().await {
            let (seed, stale) = match read {
                Err(AdminError::NotFound(_)) => continue,
                read => read?,
            };
            is_stale |= stale;
            seeds.extend(seed.filter(|seed| !seed.deleting).map(|seed| (group, *seed)));
        }
        drop(reads);
        Ok((catalog, seeds, is_stale))
    }
}

fn others(catalog: &Catalog, lost: &BTreeMap<NodeId, String>) -> Vec<NodeRef> {
    let others = catalog.nodes().iter().filter(|(id, _)| !lost.contains_key(id));
    others.map(|(&id, node)| NodeRef { id, name: node.name.clone() }).collect()
}

/// By the newest catalog, which this node's own may lag behind.
fn require_able_survivors(
    catalog: &Catalog,
    asked: &[NodeRef],
    lost: &BTreeMap<NodeId, String>,
    signer: Option<Generation>,
) -> Result<(), AdminError> {
    if others(catalog, lost) != asked {
        return Err(refused("this node's list of the nodes is out of date; run this on another survivor"));
    }
    let generation = catalog.trust().map_or(0, |trust| trust.oldest().generation);
    if signer < Some(generation) {
        return Err(refused(
            "no survivor has the CA's key, so no node could ever join; use `tenure restore` with a backup",
        ));
    }
    Ok(())
}
