//! `tenure web`: the page's address, with a token in it.

use anyhow::Context;
use tenure_client::Client;
use tenure_client::types::{ApiTokenRequest, Role};
use tenure_lease::Span;

use super::output::{note, say};

pub const CERTIFICATE_HINT: &str = "The browser will not know the cluster's own CA; `tenure ca show` prints it.";

#[derive(clap::Args)]
pub struct Options {
    /// The node that is to serve it [default: the first that is online]
    #[arg(long, value_parser = super::name)]
    node: Option<String>,
    /// How long the address works
    #[arg(long, default_value = "12h", value_parser = super::span)]
    ttl: Span,
}

pub async fn run(client: &Client, options: &Options) -> anyhow::Result<()> {
    let address = address(client, options.node.as_deref(), options.ttl).await?;
    note(format_args!("Whoever has this address can read for {}. {CERTIFICATE_HINT}", options.ttl));
    say(address)
}

/// The token is in the fragment, which a browser sends to no server.
pub async fn address(client: &Client, node: Option<&str>, ttl: Span) -> anyhow::Result<String> {
    let mut nodes = client.nodes().await?.nodes.into_iter().filter(|it| it.address.is_some());
    let serving =
        nodes.find(|it| node.map_or(it.excluded != Some(tenure_lease::Exclusion::Offline), |name| it.name == name));
    let address = serving
        .and_then(|it| it.address)
        .context("there is no such node with an address; `tenure node list` shows them")?;
    let token = client.create_token(&ApiTokenRequest { role: Role::Read, name: None, ttl: Some(ttl) }).await;
    let token =
        token.with_context(|| format!("cannot make a token; one that you have already works at https://{address}/"))?;
    Ok(format!("https://{address}/#token={}", token.token))
}
