//! A policy and the nodes, as the API shows them.

use tenure_client::types::{
    Applied, Change, ExcludedNode, Failure, Holder, Lease, Node, Operation, OperationState, Placement, PlacementState,
    Policy, TokenCheck, VoterMargin, Witness,
};
use tenure_lease::planner::Fleet;
use tenure_lease::settings::Settings;
use tenure_lease::succession::Situation;
use tenure_lease::voters::majority;
use tenure_lease::{
    Command, Condition, EntryId, Fitness, NodeRef, PlacementId, PolicyState, Preparation, Proposal, Span, Timing,
    Token, WitnessWarning,
};

use super::{Agent, PolicyGroup, mode_view};

pub(super) fn names<'a>(nodes: impl IntoIterator<Item = &'a NodeRef>) -> Vec<String> {
    nodes.into_iter().map(|node| node.name.clone()).collect()
}

fn witness(voters: &[NodeRef], candidates: &[NodeRef], warning: Option<WitnessWarning>) -> Witness {
    let is_witness = |voter: &&NodeRef| !candidates.is_empty() && !candidates.contains(voter);
    Witness { node_id: voters.iter().find(is_witness).map(|voter| voter.name.clone()), warning }
}

impl Agent {
    pub(super) fn status_of(&self, policy: &PolicyGroup, voters: &[NodeRef], stale: bool) -> Option<Policy> {
        self.consider(policy, |situation| {
            let Situation { state, config, standing, .. } = situation;
            let mut voters = voters.to_vec();
            voters.sort_by_key(|voter| config.candidates.iter().position(|node| node == voter).unwrap_or(usize::MAX));
            let reachable = voters.iter().filter(|voter| self.can_vote(voter.id)).count();
            let required = majority(voters.len());
            let voter_margin =
                VoterMargin { voters: voters.len(), reachable, required, margin: self.margin(&voters, reachable) };

            let shown = state
                .slots()
                .filter(|(slot, it)| usize::from(slot.0) < config.settings.replica_count() || it.lease.is_some());
            let holders = shown.map(|(slot, held)| {
                let claimed = held.lease.as_ref().and_then(|lease| Some((lease, lease.claim?)));
                let claimed = claimed.filter(|(_, claim)| !claim.retained);
                Holder {
                    slot,
                    holder_node_id: claimed.map(|(lease, _)| lease.node.name.clone()),
                    placement_id: claimed
                        .map(|(lease, _)| PlacementId { group: policy.id, node: lease.node.id }.to_string()),
                    holder_since: claimed.map(|(_, claim)| claim.since),
                    holder_since_source: claimed.map(|(_, claim)| claim.source),
                    token: claimed.map(|(lease, _)| lease.token),
                    ready: claimed.is_some_and(|(lease, _)| state.fitness(lease) >= Fitness::Ready),
                }
            });
            let involved = config.candidates.iter().chain(voters.iter().filter(|voter| !config.is_candidate(voter.id)));
            let excluded =
                |node: &NodeRef| Some(ExcludedNode { node_id: node.name.clone(), reason: standing(node.id).err()? });
            let reason = situation.reason(&self.fleet(config, &voters)).map(|it| mode_view::reason(situation, it));
            let (_, choice) = self.choose_voters(&config.settings, &config.candidates, &voters);
            let leavers = state.leases().map(|(_, lease)| &lease.node).filter(|node| !config.is_candidate(node.id));
            let candidates = config.candidates.iter().filter(|_| config.settings.has_workload());
            let placements: Vec<_> = candidates.chain(leavers).map(|node| placement(situation, node)).collect();
            Policy {
                settings: config.settings.redacted(),
                group_id: policy.id.0,
                last_event_id: state.events().last_id(),
                recovering: state.is_embargoed(),
                revision: config.revision,
                deleting: state.is_deleting(),
                stopped: state.is_stopped(),
                disabled: state.modes().is_disabled,
                stray_holders: names(state.strays().map(|(_, stray)| &stray.node)),
                strict_pending_on: names(state.unfenced().filter(|_| config.is_strict())),
                operation: state.operations().latest().map(|latest| operation(situation, latest)),
                stale,
                warnings: [
                    warnings(&placements, voter_margin),
                    lease_warnings(situation),
                    mode_view::warnings(situation),
                    self.recovery_warnings(situation),
                    self.route_warnings(policy.id, &config.settings),
                ]
                .concat(),
                placements,
                lease: Lease {
                    mode: state.modes().mode,
                    reason,
                    holders: holders.collect(),
                    retained_holders: mode_view::retained_holders(state),
                    excluded_nodes: involved.filter_map(excluded).collect(),
                    witness: witness(&voters, &config.candidates, choice.warning),
                    voters: names(&voters),
                    voter_margin,
                },
            }
        })
    }

    fn recovery_warnings(&self, Situation { state, config, .. }: Situation) -> Vec<String> {
        self.read_catalog(|catalog| {
            let until = catalog.embargo().and_then(|embargo| embargo.at.checked_add(embargo.wait).ok());
            let waiting = until.filter(|_| state.is_embargoed()).map(|until| {
                format!("the recovery waits out any lease that the lost voters may have granted, until {until:.0} at the earliest")
            });
            let lost = config.candidates.iter().filter(|it| catalog.is_removed(it.id) && catalog.node_named(&it.name).is_none());
            let lost = lost.map(|node| format!("candidate {node} was lost; join a node of that name, or apply the policy without it"));
            let replaced = state.leases().filter(|(_, it)| it.is_reserved() && catalog.is_removed(it.node.id));
            let replaced = replaced.map(|(slot, it)| {
                format!("slot {slot} is reserved for a former node {0}; once its copy is gone, run `tenure node down {0}`", it.node)
            });
            waiting.into_iter().chain(lost).chain(replaced).collect()
        })
    }

    /// What applying `settings` would do. Its `revision` is still the present one.
    pub(super) fn preview(
        &self,
        state: &PolicyState,
        voters: &[NodeRef],
        settings: &Settings,
        candidates: &[NodeRef],
    ) -> Option<Applied> {
        let (voters, choice) = self.choose_voters(settings, candidates, voters);
        let change = match state.config() {
            None => Change::Created,
            Some(old) if old.settings == *settings && old.candidates == candidates => Change::Unchanged,
            Some(_) => Change::Changed,
        };
        let mut future = state.clone();
        let command = Command::Configure {
            base: state.revision(),
            settings: Box::new(settings.clone()),
            candidates: candidates.to_vec(),
            token_floor: Token::default(),
            actor: String::new(),
        };
        future.apply(EntryId::default(), &Proposal::new(self.node.presence.wall(), command)).ok()?;
        let standing = |node| self.standing(node, Timing::DEFAULT);
        let situation = Situation {
            state: &future,
            config: future.config()?,
            standing: &standing,
            is_stalled: &|_| false,
            is_also_draining: &|_| false,
        };

        let timing = Timing::new(settings.lease_ttl.0);
        let mut warnings: Vec<_> =
            Fleet::too_few_voters(voters.len()).into_iter().chain(two_may_run(situation)).collect();
        warnings.extend(mode_view::warnings_on_apply(state, settings));
        if !settings.has_workload() && change == Change::Created {
            warnings.push("the policy has no container or process, so it runs nothing and holds named leases".into());
        }
        for node in candidates {
            let kind = settings.workload().map(|workload| workload.runtime());
            warnings.extend(match (self.vitals(node.id, Timing::DEFAULT), kind) {
                (None, _) => Some(format!("candidate {node} is offline")),
                (Some(vitals), Some(kind)) if !vitals.runtimes.contains(&kind) => {
                    Some(format!("candidate {node} cannot run this: its agent was not started with `--runtime {kind}`"))
                }
                _ => None,
            });
        }
        let slowest = voters.iter().map(|node| (self.node.presence.round_trip(node.id), node)).max();
        if let Some((round_trip, node)) = slowest.filter(|(round_trip, _)| *round_trip > timing.slowest_commit()) {
            warnings.push(format!(
                "a lease ttl of {} is too short for this network: it needs commits within {}, and a round trip to {node} takes {} ms",
                settings.lease_ttl,
                Span(timing.slowest_commit()),
                round_trip.as_millis()
            ));
        }
        Some(Applied {
            change,
            dry_run: true,
            group_id: None,
            revision: state.revision(),
            witness: witness(&voters, candidates, choice.warning),
            voters: names(&voters),
            moves: if change == Change::Unchanged { Vec::new() } else { situation.foresee() },
            warnings,
        })
    }

    pub fn nodes(&self) -> Vec<Node> {
        let voters = self.catalog.instance().map_or_default(|instance| instance.voters());
        let records = self.catalog.state.read(|catalog| catalog.nodes().clone());
        let nodes = records.into_iter().map(|(id, record)| (id, record, self.vitals(id, Timing::DEFAULT)));
        let nodes = nodes.map(|(id, record, vitals)| Node {
            name: record.name,
            address: Some(record.address).filter(|address| !address.is_empty()),
            relay: record.is_relay,
            host_id: record.host_id,
            starts: vitals.as_ref().map(|it| it.incarnation.0 >> u32::BITS),
            version: vitals.as_ref().and_then(|it| Some(it.release.version.as_ref()?.to_string())),
            newest_format: vitals.as_ref().map(|it| it.release.newest_format.0),
            store_format: vitals.as_ref().map(|it| it.release.store_format.0),
            capabilities: vitals.as_ref().map_or_default(|it| it.capabilities.to_vec()),
            runtimes: vitals.map_or_default(|vitals| vitals.runtimes),
            excluded: self.standing(id, Timing::DEFAULT).err(),
            catalog_voter: voters.iter().any(|voter| voter.id == id),
        });
        nodes.collect()
    }
}

fn placement(Situation { state, config, .. }: Situation, node: &NodeRef) -> Placement {
    let silent = Condition::default();
    let condition = state.condition(node.id).map_or(&silent, |(_, condition)| condition);
    let token = state.lease_of(node.id).map(|(_, lease)| lease.token);
    let unable = match &condition.preparation {
        Preparation::Unable(version, why) | Preparation::Delayed(version, why) if *version == config.version => {
            Some(why.clone())
        }
        _ => None,
    };
    let state = match token {
        _ if condition.stuck => PlacementState::Stuck,
        Some(_) if condition.running == token => PlacementState::Running,
        Some(_) => PlacementState::Starting,
        None if unable.is_some() => PlacementState::Unable,
        None if condition.preparation == Preparation::Prepared(config.version) => PlacementState::Standby,
        None => PlacementState::Idle,
    };
    let stuck =
        condition.stuck.then(|| "the copy was killed and is still there, probably blocked in the kernel".to_owned());
    let failure = condition.failure.as_ref().filter(|failure| failure.version == config.version);
    Placement {
        node_id: node.name.clone(),
        state,
        message: stuck.or(unable).or(condition.complaint.clone().filter(|_| state == PlacementState::Running)),
        last_failure: failure.map(|failure| Failure {
            at: failure.at,
            exit_code: failure.exit.code,
            last_output: failure.exit.output.clone(),
        }),
    }
}

pub(super) fn operation(situation: Situation, operation: &tenure_lease::operation::Operation) -> Operation {
    let (state, message) = match operation.ending.as_ref().map(|ending| &ending.failure) {
        None => (OperationState::Running, Some(situation.progress(operation))),
        Some(None) => (OperationState::Succeeded, None),
        Some(failure) => (OperationState::Failed, failure.clone()),
    };
    Operation {
        id: operation.id,
        kind: operation.task.kind(),
        task: operation.task.to_string(),
        state,
        message,
        actor: operation.actor.clone(),
        note: operation.note.clone(),
        started_at: operation.started_at,
        ended_at: operation.ending.as_ref().map(|ending| ending.at),
    }
}

pub(super) fn check_token(state: &PolicyState, token: Token) -> TokenCheck {
    let held = state.leases().find(|(_, lease)| lease.token == token);
    TokenCheck {
        token,
        current: held.is_some() || state.named().is_held_with(token),
        slot: held.map(|(slot, _)| slot),
        holder_node_id: held.map(|(_, lease)| lease.node.name.clone()),
        last_token: state.last_token(),
    }
}

fn two_may_run(Situation { state, config, .. }: Situation) -> Option<String> {
    let awaited = names(state.unfenced()).join(", ");
    if config.is_strict() {
        (!awaited.is_empty()).then(|| format!("the strict mode is pending on {awaited}; until then two copies may run"))
    } else {
        Some("the partition mode is available: during a partition two copies may run in one slot".into())
    }
}

fn lease_warnings(situation: Situation) -> Vec<String> {
    let state = situation.state;
    let strays = state.strays().map(|(slot, stray)| {
        let (node, token) = (&stray.node, stray.token);
        format!("{node} may still run a copy in slot {slot} with token {token}; if it is off, say so with `tenure node down`")
    });
    let stranded = state.leases().filter(|(slot, _)| state.wants(*slot)).filter_map(|(slot, lease)| {
        let (reason, why) = (situation.must_leave(&lease.node)?, situation.any_spare().err()?);
        let is_leaving = state.operations().moving().is_some_and(|planned| planned.slot == slot);
        (!is_leaving).then(|| format!("{} should hand slot {slot} off ({reason}), but {why}", lease.node))
    });
    two_may_run(situation).into_iter().chain(strays).chain(stranded).collect()
}

fn warnings(placements: &[Placement], margin: VoterMargin) -> Vec<String> {
    let mut warnings = Vec::new();
    for stuck in placements.iter().filter(|placement| placement.state == PlacementState::Stuck) {
        warnings
            .push(format!("the copy on {} will not die, so its slot is not released; reboot that host", stuck.node_id));
    }
    if placements.is_empty() {
        // There is no workload.
    } else if placements.iter().all(|placement| placement.state == PlacementState::Unable) {
        warnings.push("no candidate can prepare the workload".into());
    } else if placements
        .iter()
        .all(|placement| placement.last_failure.is_some() || placement.state == PlacementState::Unable)
    {
        warnings.push("the workload fails on every candidate".into());
    }
    match margin.margin {
        ..0 => warnings
            .push(format!("there is no quorum: {} of {} voters can be reached", margin.reachable, margin.voters)),
        0 if margin.reachable > margin.required => {
            warnings.push("the voter margin is 0 without the voter on the controller's host".into());
        }
        0 => warnings.push("the voter margin is 0: losing one more voter stops the workload".into()),
        _ => {}
    }
    warnings
}
