//! `tenure delete`.

use std::time::{Duration, Instant};

use anyhow::bail;
use tenure_client::{Client, Read};
use tenure_lease::Timing;

use super::output::{note, say};

const SAY_PROGRESS_AFTER: Duration = Duration::from_secs(1);

pub async fn run(client: &Client, name: &str) -> anyhow::Result<()> {
    client.delete(name).await?;
    let began = Instant::now();
    let (mut last_progress, mut stop_grace) = (String::new(), Duration::ZERO);
    loop {
        let progress = match client.policy(name, Read::Linearizable).await {
            Ok(policy) if policy.deleting => {
                stop_grace = policy.settings.stop_grace.0;
                match policy.lease.holders.into_iter().find_map(|holder| holder.holder_node_id) {
                    Some(holder) => format!("Waiting for the copy on {holder} to stop, or its lease to run out"),
                    None => "Waiting for the catalog to free the name".to_owned(),
                }
            }
            Err(error) if error.is("no_quorum") || error.is("conflict") => format!("Waiting: {error}"),
            Err(error) if !error.is("not_found") => return Err(error.into()),
            // Gone, or gone and already made again.
            _ => return say(format_args!("Policy {name} is deleted.")),
        };
        if began.elapsed() > stop_grace + 2 * Timing::MAX_TTL {
            bail!("policy {name} has not gone yet, and will once it can. {progress}");
        }
        if began.elapsed() > SAY_PROGRESS_AFTER && progress != last_progress {
            note(&progress);
            last_progress = progress;
        }
        tokio::time::sleep((began.elapsed() / 4).min(super::POLL_EVERY)).await;
    }
}
