//! `tenure delete`.

use tenure_client::{Client, Read};

use super::output::say;
use super::waiting::Waiting;

pub async fn run(client: &Client, name: &str) -> anyhow::Result<()> {
    client.delete(name).await?;
    let mut waiting = Waiting::new();
    loop {
        let progress = match client.policy(name, Read::Linearizable).await {
            Err(error) if error.is("not_found") => break,
            Err(error) if error.is("conflict") => format!("waiting: {error}"),
            answer => match waiting.outlast(answer)? {
                // Gone, and already made again.
                Some(policy) if !policy.deleting => break,
                Some(ref policy) if let Some(retained) = policy.lease.retained_holders.first() => {
                    let node = &retained.holder_node_id;
                    format!(
                        "waiting for the copy on {node} to stop; if that host is off, run `tenure node down {node}`"
                    )
                }
                Some(policy) => match policy.lease.holders.iter().find_map(|holder| holder.holder_node_id.as_ref()) {
                    Some(holder) => format!("waiting for the copy on {holder} to stop, or its lease to run out"),
                    None if policy.stray_holders.is_empty() => "waiting for the catalog to free the name".to_owned(),
                    None => format!(
                        "waiting to hear from {}, where a copy may run; `tenure node down` says that a host is off",
                        policy.stray_holders.join(", ")
                    ),
                },
                None => "waiting for a quorum".to_owned(),
            },
        };
        waiting.pause(&progress).await;
    }
    say(format_args!("Policy {name} is deleted."))
}
