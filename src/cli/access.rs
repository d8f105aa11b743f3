//! `tenure token` and `tenure ca`, and the options that reach a remote agent.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tenure_client::Client;
use tenure_client::types::{ApiTokenRequest, JoinTokenRequest, Role, TokenList};
use tenure_lease::Span;

use super::output::{json, note, note_if_stale, say, table};
use crate::controller::Agents;
use crate::daemon::Address;

const ROTATION_WITHIN: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(next_help_heading = "Remote agent")]
pub struct Remote {
    /// Ask the agent at this advertised address, and not the local one; `controller` and `node upgrade` take several
    #[arg(long, global = true, env = "TENURE_SERVER", value_name = "HOST:PORT", value_parser = server)]
    #[arg(value_delimiter = ',')]
    server: Vec<Address>,
    /// From `tenure token create --role`; other users can see an option, but not the variable
    #[arg(long = "token", global = true, env = "TENURE_API_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    api_token: Option<String>,
    /// Trust this CA, from `tenure ca show`, and not the one in the token
    #[arg(long, global = true, env = "TENURE_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

fn server(text: &str) -> Result<Address, String> {
    text.strip_prefix("https://").unwrap_or(text).trim_end_matches('/').parse()
}

impl Remote {
    pub fn is_chosen(&self) -> bool {
        !self.server.is_empty()
    }

    /// `None` if the local agent is meant.
    pub fn client(&self) -> anyhow::Result<Option<Client>> {
        ensure!(
            self.server.len() <= 1,
            "this command asks one --server; only `controller` and `node upgrade` take more"
        );
        self.server.first().map(|server| self.client_of(server)).transpose()
    }

    /// The local one, unless servers were named.
    pub fn agents(&self, data_dir: impl Fn() -> anyhow::Result<PathBuf>) -> anyhow::Result<Agents> {
        let mut clients = self.server.iter().map(|server| self.client_of(server));
        let first = clients.next().unwrap_or_else(|| Ok(Client::local(&data_dir()?)?))?;
        Ok(Agents::new(first, clients.collect::<Result<_, _>>()?))
    }

    fn client_of(&self, server: &Address) -> anyhow::Result<Client> {
        let token = self.api_token.as_ref().context(
            "--server needs a token in TENURE_API_TOKEN or --token; make one with `tenure token create --role ROLE`",
        )?;
        let authorities = self.ca_file.as_ref().map(|path| {
            let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            let authorities = read.with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(!authorities.is_empty(), "{} holds no certificate; write it with `tenure ca show`", path.display());
            Ok(authorities)
        });
        Ok(Client::remote(&server.to_string(), &token.parse()?, authorities.transpose()?)?)
    }
}

#[derive(clap::Subcommand)]
pub enum TokenCommand {
    /// Print a token that lets one node join or, with --role, one for the API
    Create {
        /// read, lease or admin; admin is as strong as root on every node with a runtime
        #[arg(long, value_parser = role)]
        role: Option<Role>,
        /// What audit events and `token revoke` call it
        #[arg(long, requires = "role", value_parser = super::name)]
        name: Option<String>,
        /// How long it stays valid [default: 1h to join, and for ever with --role]
        #[arg(long, value_parser = super::span)]
        ttl: Option<Span>,
    },
    /// List the API's tokens
    List {
        #[arg(long)]
        json: bool,
    },
    /// End an API token
    Revoke {
        #[arg(value_parser = super::name)]
        name: String,
    },
}

fn role(text: &str) -> Result<Role, serde_json::Error> {
    serde_json::from_value(text.to_lowercase().into())
}

async fn tokens(client: &Client) -> anyhow::Result<TokenList> {
    Ok(super::reading::fresh_or_stale(async |read| client.tokens(read).await)
        .await
        .inspect(|list| note_if_stale(list.stale))?)
}

impl TokenCommand {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        match self {
            Self::Create { role: None, ttl, .. } => {
                let token = client.create_join_token(&JoinTokenRequest { ttl }).await?;
                note(format_args!("This token lets one node join, until {:.0}:", token.expires_at));
                say(token.token)
            }
            Self::Create { role: Some(role), name, ttl } => {
                let new = client.create_token(&ApiTokenRequest { role, name, ttl }).await?;
                note(format_args!("Token {} has the role {role}, and is shown only this once:", new.info.name));
                say(new.token)
            }
            Self::List { json: true } => json(&tokens(client).await?),
            Self::List { json: false } => say(table(
                ["TOKEN", "ROLE", "CREATED", "EXPIRES"],
                tokens(client).await?.tokens.into_iter().map(|token| {
                    let expires = token.expires_at.map_or_else(|| "never".to_owned(), |at| format!("{at:.0}"));
                    [token.name, token.role.to_string(), format!("{:.0}", token.created_at), expires]
                }),
            )),
            Self::Revoke { name } => {
                client.revoke_token(&name).await?;
                say(format_args!("Token {name} is revoked."))
            }
        }
    }
}

#[derive(clap::Subcommand)]
pub enum CaCommand {
    /// Print the CA's certificate, as `curl --cacert` takes it
    Show {
        #[arg(long)]
        json: bool,
    },
    /// Replace the CA, and every node's certificate, without a restart
    Rotate,
}

impl CaCommand {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        match self {
            Self::Show { json: true } => json(&client.authority().await?),
            Self::Show { json: false } => {
                let ca = client.authority().await?;
                let state = if ca.rotating { ", and the one before it, which is being replaced" } else { "" };
                note(format_args!("CA {}, whose key is on {}{state}:", ca.generation, ca.key_holders.join(", ")));
                say(ca.certificates.trim_end())
            }
            Self::Rotate => {
                let (mut ca, began) = (client.rotate_authority().await?, Instant::now());
                while ca.rotating {
                    ensure!(
                        began.elapsed() < ROTATION_WITHIN,
                        "the rotation goes on, and the old CA is still trusted; the agents' logs say what holds it up"
                    );
                    tokio::time::sleep(super::POLL_EVERY).await;
                    ca = client.authority().await?;
                }
                say(format_args!(
                    "The cluster now trusts only CA {}. Nodes that are offline catch up when they return.",
                    ca.generation
                ))
            }
        }
    }
}
