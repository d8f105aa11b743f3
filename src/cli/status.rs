//! `tenure status`.

use std::collections::BTreeMap;
use std::io::IsTerminal;

use tenure_client::types::{Holder, Notice, OperationState, Placement, Policy, PolicyList, Synced};
use tenure_client::{Client, Error, Read};
use tenure_lease::Exclusion;

use super::output::{json, note, or_dash, say, table, time, word};
use super::reading::{fresh_or_stale, watch};

#[derive(clap::Args)]
pub struct Options {
    /// [default: all of them, one to a line]
    #[arg(value_parser = super::name)]
    policy: Option<String>,
    #[arg(long)]
    json: bool,
    /// Show it again whenever it changes
    #[arg(long)]
    watch: bool,
}

pub async fn run(client: &Client, options: &Options) -> anyhow::Result<()> {
    match &options.policy {
        _ if options.watch => keep_showing(client, options).await,
        Some(name) => {
            let policy = fresh_or_stale(async |read| client.policy(name, read).await).await?;
            if options.json { json(&policy) } else { say(describe(&policy)) }
        }
        None if options.json => json(&all(client).await?),
        None => say(overview(&all(client).await?)),
    }
}

async fn keep_showing(client: &Client, options: &Options) -> anyhow::Result<()> {
    let (mut known, mut shown) = (BTreeMap::new(), String::new());
    watch(client, options.policy.as_deref(), async |round| {
        for notice in round {
            match notice {
                Notice::Policy(policy) => _ = known.insert(policy.settings.name.clone(), Ok(*policy)),
                Notice::Unavailable(policy) => _ = known.insert(policy.name.clone(), Err(policy)),
                Notice::Synced(Synced { names: Some(names) }) => {
                    known.retain(|name, _| names.binary_search(name).is_ok())
                }
                Notice::Synced(_) | Notice::Audit(_) => {}
            }
        }
        let list = PolicyList {
            policies: known.values().flatten().cloned().collect(),
            unavailable: known.values().filter_map(|it| it.as_ref().err()).cloned().collect(),
            next: None,
        };
        let text = match (&options.policy, list.policies.first()) {
            (None, _) if options.json => serde_json::to_string(&list)?,
            (None, _) => overview(&list),
            (Some(_), Some(policy)) if options.json => serde_json::to_string(policy)?,
            (Some(_), Some(policy)) => describe(policy),
            (Some(name), None) => {
                note(
                    list.unavailable
                        .first()
                        .map_or(format!("there is no policy named {name:?}"), |it| it.detail.clone()),
                );
                return Ok(());
            }
        };
        if std::mem::replace(&mut shown, text) == shown {
            return Ok(());
        }
        let is_redrawn = !options.json && std::io::stdout().is_terminal();
        if is_redrawn {
            print!("\x1b[H\x1b[2J");
        }
        say(format_args!("{shown}{}", if options.json || is_redrawn { "" } else { "\n" }))
    })
    .await
}

/// Each policy as fresh as it can be had.
pub async fn all(client: &Client) -> Result<PolicyList, Error> {
    let mut list = fresh_or_stale(async |read| client.policies(read).await).await?;
    if !list.unavailable.is_empty() {
        for policy in client.policies(Read::Stale).await?.policies {
            if let Some(position) = list.unavailable.iter().position(|missing| missing.name == policy.settings.name) {
                list.unavailable.remove(position);
                list.policies.push(policy);
            }
        }
        list.policies.sort_by(|a, b| a.settings.name.cmp(&b.settings.name));
    }
    Ok(list)
}

fn concerns(policy: &Policy) -> Vec<String> {
    let stale = policy.stale.then(|| "STALE: read without a quorum, so this may be out of date".to_owned());
    let deleting = policy.deleting.then(|| "the policy is being deleted".to_owned());
    let stopped = policy.stopped.then(|| "the policy is stopped".to_owned());
    let reason = policy.lease.reason.as_ref().map(|it| format!("{} since {}: {}", it.code, time(it.since), it.message));
    let witness = policy.lease.witness.warning.map(|warning| warning.to_string());
    [stale, deleting, stopped, reason]
        .into_iter()
        .flatten()
        .chain(policy.warnings.iter().cloned())
        .chain(witness)
        .collect()
}

fn overview(list: &PolicyList) -> String {
    if list.policies.is_empty() && list.unavailable.is_empty() {
        return "There are no policies. Make one with `tenure apply FILE`.".into();
    }
    let readable = list.policies.iter().flat_map(|policy| {
        let operation = policy.operation.as_ref().filter(|operation| operation.state != OperationState::Succeeded);
        let operation = operation.map(|operation| format!("{} {}", operation.kind, word(&operation.state)));
        let (lease, concerns) = (&policy.lease, [Vec::from_iter(operation), concerns(policy)].concat().join("; "));
        let voters = format!("{}/{}", lease.voter_margin.reachable, lease.voter_margin.voters);
        let of_leases = (!policy.settings.has_workload()).then(|| {
            let notes = if concerns.is_empty() { "holds named leases".to_owned() } else { concerns.clone() };
            let [slot, holder, token, ready, since] = ["-"; 5].map(String::from);
            [policy.settings.name.clone(), slot, holder, token, ready, since, voters.clone(), notes]
        });
        of_leases.into_iter().chain(lease.copies().map(move |holder| {
            [
                policy.settings.name.clone(),
                holder.slot.to_string(),
                or_dash(holder.holder_node_id.as_ref()),
                or_dash(holder.token),
                if holder.ready { "yes" } else { "no" }.to_owned(),
                or_dash(holder.holder_since.map(time)),
                voters.clone(),
                concerns.clone(),
            ]
        }))
    });
    let unknown = || "?".to_owned();
    let unreadable = list.unavailable.iter().map(|policy| {
        [policy.name.clone(), unknown(), unknown(), unknown(), unknown(), unknown(), unknown(), policy.detail.clone()]
    });
    table(["POLICY", "SLOT", "HOLDER", "TOKEN", "READY", "SINCE", "VOTERS", "NOTES"], readable.chain(unreadable))
}

pub fn slots(policy: &Policy) -> Vec<String> {
    let retained = |holder: &Holder| policy.lease.retained_holders.iter().find(|it| it.slot == holder.slot);
    let describe = |holder: Holder| match (&holder.holder_node_id, holder.token, holder.holder_since) {
        (Some(node), Some(token), Some(since)) => {
            let ready = if holder.ready { "ready" } else { "not ready" };
            let held = if retained(&holder).is_some_and(|it| it.confirmed) { "retained" } else { "held" };
            format!("Slot {}  {held} by {node} with token {token} since {}, {ready}", holder.slot, time(since))
        }
        _ if let Some(reserved) = retained(&holder) => {
            format!("Slot {}  reserved for {}", holder.slot, reserved.holder_node_id)
        }
        _ => format!("Slot {}  free", holder.slot),
    };
    policy.lease.copies().map(describe).collect()
}

pub fn describe(policy: &Policy) -> String {
    let (settings, lease) = (&policy.settings, &policy.lease);
    let mut lines = vec![format!(
        "Policy  {}: {} mode, {}, lease ttl {}, revision {}",
        settings.name,
        word(&lease.mode),
        word(&settings.partition_mode) + if policy.strict_pending_on.is_empty() { "" } else { " (pending)" },
        settings.lease_ttl,
        policy.revision
    )];
    lines.extend(slots(policy));
    let witness = lease.witness.node_id.as_ref().map_or_default(|node| format!(" (witness: {node})"));
    let margin = lease.voter_margin;
    lines.push(format!(
        "Voters  {}{witness}: {} reachable, {} required, margin {}",
        lease.voters.join(", "),
        margin.reachable,
        margin.required,
        margin.margin
    ));
    lines.extend(policy.operation.as_ref().map(super::operations::describe));
    let row = |placement: &Placement| {
        let excluded = lease.excluded_nodes.iter().find(|excluded| excluded.node_id == placement.node_id);
        // What an offline node last reported says nothing of what runs there now.
        let is_offline = excluded.is_some_and(|excluded| excluded.reason == Exclusion::Offline);
        let state = if is_offline { "unknown".to_owned() } else { word(&placement.state) };
        let excluded = excluded.map(|excluded| format!("excluded: {}", excluded.reason));
        let notes: Vec<_> = excluded.into_iter().chain(placement.message.clone()).collect();
        [placement.node_id.clone(), state, notes.join("; ")]
    };
    lines.push(if settings.has_workload() {
        format!("\n{}", table(["CANDIDATE", "STATE", "NOTES"], policy.placements.iter().map(row)))
    } else {
        format!("\nIt runs nothing. `tenure lease list --policy {}` shows its named leases.", settings.name)
    });

    for (node, failure) in
        policy.placements.iter().filter_map(|placement| Some((&placement.node_id, placement.last_failure.as_ref()?)))
    {
        let how = failure.exit_code.map_or_else(|| "failed".to_owned(), |code| format!("exited with code {code}"));
        lines.push(format!("\nThe copy on {node} {how} at {}", time(failure.at)));
        lines.extend(failure.last_output.lines().map(|line| format!("  | {line}")));
    }
    let concerns = concerns(policy);
    lines.extend((!concerns.is_empty()).then(String::new));
    lines.extend(concerns.iter().map(|concern| format!("! {concern}")));
    lines.join("\n")
}
