//! `tenure lease`.

use tenure_client::types::NamedLease;
use tenure_client::{Client, Read};
use tenure_lease::Token;
use tenure_lease::named::DEFAULT_POLICY;

use super::output::{json, note_if_stale, say, table, time};
use super::reading::fresh_or_stale;
use super::waiting::Waiting;

#[derive(clap::Args)]
pub struct InPolicy {
    #[arg(long, default_value = DEFAULT_POLICY, value_parser = super::name)]
    pub policy: String,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the keys that are held or waited for
    List {
        #[command(flatten)]
        policy: InPolicy,
        #[arg(long)]
        json: bool,
    },
    /// Show one key's holders, and its waiters in order
    Show {
        #[arg(value_parser = super::name)]
        key: String,
        #[command(flatten)]
        policy: InPolicy,
        #[arg(long)]
        json: bool,
    },
    /// Refuse a lease's renewals, and wait until its holder has let go or it has run out
    Break {
        #[arg(value_parser = super::name)]
        key: String,
        #[command(flatten)]
        policy: InPolicy,
        /// Only the holder with this token [default: all who hold the key]
        #[arg(long, value_name = "TOKEN")]
        only: Option<u64>,
    },
}

impl Command {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        match self {
            Self::List { policy: InPolicy { policy }, json: as_json } => {
                let page = async |after: Option<&str>| {
                    fresh_or_stale(async |it| client.leases(&policy, after, it).await).await
                };
                let mut list = page(None).await?;
                while let Some(after) = list.next.take() {
                    let more = page(Some(&after)).await?;
                    list.leases.extend(more.leases);
                    (list.next, list.stale) = (more.next, list.stale || more.stale);
                }
                note_if_stale(list.stale);
                if as_json { json(&list) } else { say(describe(&list.leases)) }
            }
            Self::Show { key, policy: InPolicy { policy }, json: as_json } => {
                let lease = fresh_or_stale(async |read| client.lease(&policy, &key, read).await).await?;
                note_if_stale(lease.stale);
                if as_json { json(&lease) } else { say(describe(&[lease])) }
            }
            Self::Break { key, policy: InPolicy { policy }, only } => {
                let (mut lease, mut waiting) =
                    (client.break_lease(&policy, &key, only.map(Token)).await?, Waiting::new());
                while let Some(holder) = lease.holders.iter().find(|holder| holder.broken) {
                    waiting.pause(&format!("waiting up to {} for {} to let go", holder.ttl, holder.holder)).await;
                    lease = waiting.outlast(client.lease(&policy, &key, Read::Linearizable).await)?.unwrap_or(lease);
                }
                say(format_args!("Lease {key} was broken, and has ended."))
            }
        }
    }
}

fn describe(leases: &[NamedLease]) -> String {
    if leases.iter().all(|lease| lease.limit.is_none()) {
        return "Nobody holds or waits.".into();
    }
    let rows = leases.iter().flat_map(|NamedLease { key, holders, waiters, .. }| {
        let holders = holders.iter().map(|it| {
            let state = if it.broken { "broken" } else { "holds" };
            [key.clone(), state.into(), it.holder.clone(), it.token.to_string(), it.ttl.to_string(), time(it.since)]
        });
        let waiters = waiters.iter().zip(1..).map(|(it, place)| {
            [key.clone(), format!("waits ({place})"), it.holder.clone(), "-".into(), "-".into(), time(it.since)]
        });
        holders.chain(waiters)
    });
    table(["KEY", "STATE", "WHO", "TOKEN", "TTL", "SINCE"], rows)
}
