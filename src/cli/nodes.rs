//! `tenure node`.

use tenure_client::Client;
use tenure_client::types::Remark;

use super::output::{json, note_if_stale, or_dash, say, table};

#[derive(clap::Subcommand)]
pub enum NodeCommand {
    /// List the nodes, as this one sees them
    List {
        #[arg(long)]
        json: bool,
    },
    /// Hand a node's slots off and give it no more, and return when the new copies are ready
    Drain {
        #[arg(value_parser = super::name)]
        node: String,
        /// Return once the node is excluded
        #[arg(long)]
        no_wait: bool,
        /// Why, for the audit events
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
    },
    /// Let a drained node have slots again
    Undrain {
        #[arg(value_parser = super::name)]
        node: String,
    },
    /// Run a command that restarts each node's agent, in an order that keeps every majority
    Upgrade(super::upgrade::Options),
    /// Say that a node's host is off, which frees the slots that are reserved for it. If it is on, two copies may run
    Down {
        #[arg(value_parser = super::name)]
        node: String,
        /// How you know, for the audit events
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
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
            Self::Drain { node, no_wait, note } => {
                let remark = Remark { note };
                if no_wait {
                    client.drain(&node, &remark).await?;
                    return say(format_args!("Node {node} is draining."));
                }
                super::drain::run(client, &node, &remark).await?;
                say(format_args!("Node {node} is drained. It gets no slot until `tenure node undrain {node}`."))
            }
            Self::Undrain { node } => {
                client.undrain(&node).await?;
                say(format_args!("Node {node} can have slots again."))
            }
            Self::Upgrade(_) => unreachable!("it may ask several agents, and is run before one is chosen"),
            Self::Down { node, note } => {
                match client.declare_down(&node, &Remark { note }).await?.policies.join(", ") {
                    none if none.is_empty() => say(format_args!("No policy was waiting for node {node}.")),
                    policies => say(format_args!("These policies no longer wait for node {node}: {policies}")),
                }
            }
            Self::Remove { node } => {
                client.remove_node(&node).await?;
                say(format_args!("Node {node} is removed. Its agent stops as soon as it hears of this."))
            }
            Self::List { json: false } => say(table(
                ["NODE", "STATE", "ADDRESS", "RUNTIMES", "CATALOG", "VERSION", "FORMAT", "HOST"],
                client.nodes().await.inspect(|list| note_if_stale(list.stale))?.nodes.into_iter().map(|node| {
                    let runtimes: Vec<_> = node.runtimes.iter().map(ToString::to_string).collect();
                    [
                        node.name,
                        node.excluded.map_or_else(|| "online".to_owned(), |reason| reason.to_string()),
                        match node.address {
                            Some(address) if node.relay => format!("{address} (relay)"),
                            Some(address) => address,
                            None => "through relays".into(),
                        },
                        or_dash(Some(runtimes.join(",")).filter(|joined| !joined.is_empty())),
                        if node.catalog_voter { "voter" } else { "follower" }.to_owned(),
                        or_dash(node.version),
                        or_dash(node.newest_format),
                        node.host_id,
                    ]
                }),
            )),
        }
    }
}
