//! `tenure node`.

use tenure_client::Client;

use super::output::{json, or_dash, say, table};

#[derive(clap::Subcommand)]
pub enum NodeCommand {
    /// List the nodes, as this one sees them
    List {
        #[arg(long)]
        json: bool,
    },
    /// Put a node out of the cluster for good
    Remove {
        #[arg(value_parser = super::name)]
        node: String,
    },
}

impl NodeCommand {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        match self {
            Self::List { json: true } => json(&client.nodes().await?),
            Self::Remove { node } => {
                client.remove_node(&node).await?;
                say(format_args!("Node {node} is removed. Its agent stops as soon as it hears of this."))
            }
            Self::List { json: false } => say(table(
                ["NODE", "STATE", "ADDRESS", "RUNTIMES", "CATALOG", "HOST"],
                client.nodes().await?.nodes.into_iter().map(|node| {
                    let runtimes: Vec<_> = node.runtimes.iter().map(ToString::to_string).collect();
                    [
                        node.name,
                        node.excluded.map_or_else(|| "online".to_owned(), |reason| reason.to_string()),
                        node.address,
                        or_dash(Some(runtimes.join(",")).filter(|joined| !joined.is_empty())),
                        if node.catalog_voter { "voter" } else { "follower" }.to_owned(),
                        node.host_id,
                    ]
                }),
            )),
        }
    }
}
