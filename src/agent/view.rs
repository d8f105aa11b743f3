//! A policy and the nodes, as the API shows them.

use tenure_client::types::{
    Applied, Change, ExcludedNode, Failure, Holder, Lease, Mode, Node, Placement, PlacementState, Policy, Reason,
    VoterMargin, Witness,
};
use tenure_lease::settings::Settings;
use tenure_lease::succession::Situation;
use tenure_lease::voters::majority;
use tenure_lease::{Condition, NodeRef, PlacementId, PolicyState, Preparation, Span, Timing, WitnessWarning};

use super::{Agent, PolicyGroup};

fn names<'a>(nodes: impl IntoIterator<Item = &'a NodeRef>) -> Vec<String> {
    nodes.into_iter().map(|node| node.name.clone()).collect()
}

fn witness(voters: &[NodeRef], candidates: &[NodeRef], warning: Option<WitnessWarning>) -> Witness {
    Witness {
        node_id: voters.iter().find(|voter| !candidates.contains(voter)).map(|voter| voter.name.clone()),
        warning,
    }
}

fn too_few_voters(voters: &[NodeRef]) -> Option<String> {
    let count = voters.len();
    (count < 3)
        .then(|| format!("this policy cannot fail over: it has {count} of the 3 voters on separate hosts that takes"))
}

impl Agent {
    pub(super) fn status_of(&self, policy: &PolicyGroup, voters: &[NodeRef], stale: bool) -> Option<Policy> {
        self.consider(policy, |situation| {
            let Situation { state, config, standing } = situation;
            let mut voters = voters.to_vec();
            voters.sort_by_key(|voter| config.candidates.iter().position(|node| node == voter).unwrap_or(usize::MAX));
            let reachable = voters.iter().filter(|voter| self.vitals(voter.id, Timing::DEFAULT).is_some()).count();
            let required = majority(voters.len());
            let voter_margin =
                VoterMargin { voters: voters.len(), reachable, required, margin: reachable as i64 - required as i64 };

            let holders = state.slots().map(|(slot, held)| {
                let claimed = held.lease.as_ref().and_then(|lease| Some((lease, lease.claim?)));
                Holder {
                    slot,
                    holder_node_id: claimed.map(|(lease, _)| lease.node.name.clone()),
                    placement_id: claimed
                        .map(|(lease, _)| PlacementId { group: policy.id, node: lease.node.id }.to_string()),
                    holder_since: claimed.map(|(_, claim)| claim.since),
                    token: claimed.map(|(lease, _)| lease.token),
                    ready: claimed
                        .is_some_and(|(lease, _)| placement(situation, &lease.node).state == PlacementState::Running),
                }
            });
            let involved = config.candidates.iter().chain(voters.iter().filter(|voter| !config.is_candidate(voter.id)));
            let excluded =
                |node: &NodeRef| Some(ExcludedNode { node_id: node.name.clone(), reason: standing(node.id).err()? });
            let reason = too_few_voters(&voters).map(|message| Reason {
                code: "insufficient_voters".into(),
                message,
                node_ids: names(&voters),
                since: config.since,
            });
            let (_, choice) = self.choose_voters(&config.settings, &config.candidates, &voters);
            let leavers = state.leases().map(|(_, lease)| &lease.node).filter(|node| !config.is_candidate(node.id));
            let placements: Vec<_> =
                config.candidates.iter().chain(leavers).map(|node| placement(situation, node)).collect();
            Policy {
                settings: config.settings.redacted(),
                revision: config.revision,
                deleting: state.is_deleting(),
                stale,
                warnings: warnings(&placements, voter_margin),
                placements,
                lease: Lease {
                    mode: Mode::Lease,
                    reason,
                    holders: holders.collect(),
                    retained_holders: Vec::new(),
                    excluded_nodes: involved.filter_map(excluded).collect(),
                    witness: witness(&voters, &config.candidates, choice.warning),
                    voters: names(&voters),
                    voter_margin,
                },
            }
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
        let new_workload = state.config().is_some_and(|old| old.settings.workload() != settings.workload());
        let moves = state.leases().filter_map(|(slot, lease)| match &lease.node {
            node if !candidates.contains(node) => {
                Some(format!("{node} hands slot {slot} off once another candidate is prepared"))
            }
            node if new_workload => Some(format!("{node} restarts its copy once the new version is prepared")),
            _ => None,
        });

        let timing = Timing::new(settings.lease_ttl.0);
        let mut warnings: Vec<_> = too_few_voters(&voters).into_iter().collect();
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
        (!state.is_deleting()).then(|| Applied {
            change,
            dry_run: true,
            revision: state.revision(),
            witness: witness(&voters, candidates, choice.warning),
            voters: names(&voters),
            moves: moves.collect(),
            warnings,
        })
    }

    pub fn nodes(&self) -> Vec<Node> {
        let voters = self.catalog.instance().map(|instance| instance.voters()).unwrap_or_default();
        let records = self.catalog.state.read(|catalog| catalog.nodes().clone());
        let nodes = records.into_iter().map(|(id, record)| Node {
            name: record.name,
            address: record.address,
            host_id: record.host_id,
            runtimes: self.vitals(id, Timing::DEFAULT).map(|vitals| vitals.runtimes).unwrap_or_default(),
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
        Preparation::Unable(version, why) if *version == config.version => Some(why.clone()),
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
        message: stuck.or(unable),
        last_failure: failure.map(|failure| Failure {
            at: failure.at,
            exit_code: failure.exit.code,
            last_output: failure.exit.output.clone(),
        }),
    }
}

fn warnings(placements: &[Placement], margin: VoterMargin) -> Vec<String> {
    let mut warnings = Vec::new();
    for stuck in placements.iter().filter(|placement| placement.state == PlacementState::Stuck) {
        warnings
            .push(format!("the copy on {} will not die, so its slot is not released; reboot that host", stuck.node_id));
    }
    if placements.iter().all(|placement| placement.state == PlacementState::Unable) {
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
        0 => warnings.push("the voter margin is 0: losing one more voter stops the workload".into()),
        _ => {}
    }
    warnings
}
