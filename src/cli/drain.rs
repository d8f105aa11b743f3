//! `tenure node drain`: following the handoffs that the policies then make by themselves.

use anyhow::{bail, ensure};
use tenure_client::types::{NodeList, OperationState, Policy, Remark};
use tenure_client::{Client, Read};

use super::waiting::Waiting;

pub async fn run(client: &Client, node: &str, remark: &Remark) -> anyhow::Result<()> {
    // Before the drain, for a handoff is over sooner than a list is read.
    let mut held = super::status::all(client).await?.policies;
    held.retain(|policy| policy.is_held_by(node));
    client.drain(node, remark).await?;

    let mut waiting = Waiting::new();
    while let Some(before) = held.last() {
        let name = &before.settings.name;
        let now = match client.policy(name, Read::Linearizable).await {
            Err(error) if error.is("not_found") => None,
            answer => match waiting.outlast(answer)? {
                None => Some("a quorum".to_owned()),
                Some(policy) => awaited(before, &policy, node)?,
            },
        };
        match now {
            Some(awaited) => {
                let is_excluded =
                    |nodes: NodeList| nodes.nodes.iter().any(|it| it.name == node && it.excluded.is_some());
                ensure!(client.nodes().await.ok().is_none_or(is_excluded), "node {node} has been undrained");
                waiting.pause(&format!("policy {name} is waiting for {awaited}; {} to go", held.len())).await;
            }
            None => _ = held.pop(),
        }
    }
    Ok(())
}

/// `None` once the policy's copies are ready elsewhere.
fn awaited(before: &Policy, now: &Policy, node: &str) -> anyhow::Result<Option<String>> {
    let name = &now.settings.name;
    let is_new = |id| before.operation.as_ref().is_none_or(|old| old.id < id);
    let is_its = |slot| before.lease.copies().any(|it| it.slot == slot && it.holder_node_id.as_deref() == Some(node));
    let is_down = !now.stopped && !now.deleting && now.lease.copies().any(|it| is_its(it.slot) && !it.ready);
    match &now.operation {
        Some(running) if running.state == OperationState::Running && (is_down || now.is_held_by(node)) => {
            Ok(Some(format!("its {}", running.kind)))
        }
        _ if let Some(why) = now.keeps(node) => bail!("node {node} is draining, and its copy runs on: {why}"),
        _ if now.is_held_by(node) => Ok(Some("a standby, or its other replicas".into())),
        Some(failed) if is_down && is_new(failed.id) && failed.state == OperationState::Failed => {
            bail!(
                "node {node} is draining, and policy {name} has no ready copy: {}",
                failed.message.as_deref().unwrap_or_default()
            )
        }
        _ => Ok(is_down.then(|| "its new copy".to_owned())),
    }
}
