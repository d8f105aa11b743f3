//! `tenure node` and `tenure token`.

use tenure_client::Client;
use tenure_client::types::JoinTokenRequest;
use tenure_lease::Span;

use super::output::{json, note, or_dash, say, table};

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

#[derive(clap::Subcommand)]
pub enum TokenCommand {
    /// Print a token that lets one node join
    Create {
        /// How long it stays valid [default: 1h]
        #[arg(long, value_parser = super::span)]
        ttl: Option<Span>,
    },
}

impl TokenCommand {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let Self::Create { ttl } = self;
        let token = client.create_join_token(&JoinTokenRequest { ttl }).await?;
        note(format_args!("This token lets one node join, until {:.0}:", token.expires_at));
        say(token.token)
    }
}
