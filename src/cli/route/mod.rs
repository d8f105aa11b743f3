//! `tenure route`.

mod config;

use tenure_client::Client;
use tenure_client::types::{RouteHolder, RouteStatus};

use super::output::{json, note, or_dash, say, table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the routes that this node is an ingress of
    Status {
        #[arg(long)]
        json: bool,
    },
    /// Print a configuration with which HAProxy or nginx follows a policy's holders
    Config(config::Options),
}

impl Command {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        match self {
            Self::Config(options) => config::run(client, &options).await,
            Self::Status { json: true } => json(&client.routes().await?),
            Self::Status { json: false } => {
                let routes = client.routes().await?.routes;
                if routes.is_empty() {
                    return say("This node is in no policy's route.ingress.");
                }
                let head =
                    ["POLICY", "LISTEN", "QUEUED", "FORWARDED", "REFUSED", "HOLDERS (WEIGHT, CONNECTIONS/LIMIT)"];
                say(table(head, routes.iter().map(row)))?;
                for RouteStatus { policy, trouble, .. } in &routes {
                    trouble.iter().for_each(|why| note(format_args!("warning: {policy}: this node {why}")));
                }
                Ok(())
            }
        }
    }
}

fn row(RouteStatus { policy, listen, queued, totals, holders, .. }: &RouteStatus) -> [String; 6] {
    let holder = |RouteHolder { node_id, weight, limit, connections }: &_| {
        format!("{node_id} ({weight}, {connections}/{limit})")
    };
    let holders = holders.iter().map(holder).reduce(|list, next| format!("{list}, {next}"));
    let refused = totals.full + totals.timed_out + totals.shed;
    [
        policy.clone(),
        listen.to_string(),
        queued.to_string(),
        totals.forwarded.to_string(),
        refused.to_string(),
        or_dash(holders),
    ]
}
