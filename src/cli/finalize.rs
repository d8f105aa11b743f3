//! `tenure upgrade`.

use tenure_client::Client;
use tenure_client::types::ClusterFormat;

use super::output::{json, note_if_stale, or_dash, say, table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the cluster's format, each node's release, and whether nodes can still go back
    Status {
        #[arg(long)]
        json: bool,
    },
    /// Turn on what is new in this release, once every node runs it; no node can go back afterwards
    Finalize {
        #[arg(long)]
        json: bool,
    },
}

impl Command {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let (cluster, is_json) = match self {
            Self::Status { json } => (client.cluster_format().await?, json),
            Self::Finalize { json } => (client.finalize_upgrade().await?, json),
        };
        if is_json {
            return json(&cluster);
        }
        note_if_stale(cluster.stale);
        let rows = cluster.nodes.iter().map(|node| {
            [node.name.clone(), or_dash(node.version.as_ref()), or_dash(node.newest_format), or_dash(node.store_format)]
        });
        say(format_args!("{}\n\n{}", table(["NODE", "VERSION", "NEWEST FORMAT", "STORE"], rows), verdict(&cluster)))
    }
}

fn verdict(ClusterFormat { format, newest_format, finalizing, obstacles, .. }: &ClusterFormat) -> String {
    if *finalizing {
        return format!("The cluster is going to format {format}, and no node can go back. `tenure doctor` says more.");
    }
    if format >= newest_format {
        return format!("The cluster is in format {format}, the newest. There is nothing left to finalize.");
    }
    let next = match &obstacles[..] {
        [] => format!("`tenure upgrade finalize` takes it to format {newest_format}."),
        _ => format!("It cannot be finalized yet: {}.", obstacles.join("; ")),
    };
    format!("The cluster is in format {format}, so any node can still go back one release.\n{next}")
}
