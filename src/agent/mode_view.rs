//! What the status says of a policy's mode.

use tenure_client::types::{Reason, RetainedHolder};
use tenure_lease::mode::Obstacle;
use tenure_lease::settings::Settings;
use tenure_lease::succession::Situation;
use tenure_lease::{Fitness, PolicyState, planner};

use super::view::names;

pub(super) fn reason(Situation { state, config, .. }: Situation, reason: planner::Reason) -> Reason {
    let (modes, nodes) = (state.modes(), names(&reason.nodes));
    let since = match reason.obstacle {
        Some(obstacle) => modes.obstacle.filter(|(noted, _)| *noted == obstacle).map(|(_, since)| since),
        None => modes.since,
    };
    let is_of_relays = reason.obstacle == Some(Obstacle::RelaysNotCapable);
    let (node_ids, relay_ids) = if is_of_relays { (Vec::new(), nodes) } else { (nodes, Vec::new()) };
    Reason { code: reason.code, message: reason.message, node_ids, relay_ids, since: since.unwrap_or(config.since) }
}

/// With the holders that are about to be retained, and a node that is to adopt a container, as unconfirmed.
pub(super) fn retained_holders(state: &PolicyState) -> Vec<RetainedHolder> {
    let is_closing = state.modes().mode.retains();
    let shown = state.leases().filter(|(_, lease)| lease.is_reserved() || is_closing && lease.claim.is_some());
    let holders = shown.map(|(slot, lease)| RetainedHolder {
        slot,
        holder_node_id: lease.node.name.clone(),
        confirmed: lease.is_retained(),
        holder_since: lease.claim.map(|claim| claim.since),
        token: lease.token,
        ready: state.fitness(lease) >= Fitness::Ready,
    });
    holders.collect()
}

pub(super) fn warnings(situation: Situation) -> Vec<String> {
    let is_possible = situation.state.allows_backend_failover();
    let general = is_possible.then(|| "only a controller fails this over, and two copies may then run".to_owned());
    let waiting =
        situation.state.wanted_slots().filter(|(_, slot)| slot.lease.is_none()).filter_map(|(slot, state)| {
            let (node, _) = state.former.as_ref().filter(|(_, reason)| situation.awaits_controller(state, *reason))?;
            Some(format!("slot {slot} is empty since {node} lost it; `tenure start` gives it to any candidate"))
        });
    general.into_iter().chain(waiting).collect()
}

pub(super) fn warnings_on_apply(before: &PolicyState, settings: &Settings) -> impl Iterator<Item = String> {
    let fallback = settings.falls_back_after().map(|wait| {
        format!(
            "after {wait} in which lease mode is impossible the policy goes to legacy mode, where two copies may run"
        )
    });
    let withdrawn = before.adoption().filter(|_| settings.adopt.is_none()).map(|(lease, container)| {
        format!("{container} was never adopted, so a copy starts even if it still runs on {}", lease.node)
    });
    fallback.into_iter().chain(withdrawn)
}
