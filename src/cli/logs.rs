//! `tenure logs`.

use std::collections::BTreeMap;

use tenure_client::Client;
use tenure_client::types::LogPage;
use tenure_lease::Slot;

use super::output::{note, say};
use super::reading::repeat;

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_parser = super::name)]
    policy: String,
    /// Needed if the policy has several replicas
    #[arg(long, value_name = "N")]
    slot: Option<u8>,
    /// The last copy on this node, whether or not it still runs
    #[arg(long, conflicts_with = "slot", value_parser = super::name)]
    node: Option<String>,
    /// How many lines from the end to begin with
    #[arg(long, default_value_t = LogPage::DEFAULT_LINES, value_name = "LINES")]
    tail: usize,
    /// Go on printing, also when the slot moves
    #[arg(long)]
    follow: bool,
}

pub async fn run(client: &Client, options: &Options) -> anyhow::Result<()> {
    let (mut last_node, mut cursors) = (None::<String>, BTreeMap::<String, String>::new());
    repeat(options.follow, async || {
        let holder = async || client.logs(&options.policy, options.slot.map(Slot), None, None, 0).await;
        let node = match &options.node {
            Some(node) => node.clone(),
            None => holder().await?.node_id,
        };
        let mut print = async |node: &str| {
            let after = cursors.get(node).map(String::as_str);
            let lines = if after.is_some() { LogPage::MAX_LINES } else { options.tail };
            let page = client.logs(&options.policy, None, Some(node), after, lines).await?;
            if page.skipped {
                note("some lines may be missing here");
            }
            cursors.insert(page.node_id, page.cursor);
            page.lines.iter().try_for_each(say)
        };
        if let Some(former) = last_node.replace(node.clone()).filter(|former| *former != node) {
            if let Err(error) = print(&former).await {
                note(format_args!("the last lines on {former} may be missing: {error}"));
            }
            note(format_args!("the slot has moved to {node}"));
        }
        print(&node).await
    })
    .await
}
