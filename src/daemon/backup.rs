//! A backup, and `tenure restore`: making the same cluster again when none of its nodes is left.
//!
//! It has the same CA, so API tokens go on working, and an old node that starts again can be told that it is out.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use serde::{Deserialize, Serialize};
use tenure_lease::{GroupId, Seed, Span, Token, WallTime, recovery};
use tenure_migrations::Format;

use super::authority::SigningKeys;
use super::data_dir::Identity;
use super::notary::Notary;
use super::setup::{Charter, NodeOptions};
use crate::agent::{AdminError, restore_cluster};
use crate::catalog::{Catalog, Recovery, Trust};
use crate::clock::SystemClock;

/// No `Debug`: it holds keys and secrets.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Backup {
    /// The cluster's, which it also has once it is restored.
    tenure_backup_format: Format,
    pub taken_at: WallTime,
    /// Some of it was read without a quorum.
    pub stale: bool,
    cluster_id: String,
    trust: Trust,
    signing_keys: SigningKeys,
    certificate_lifetime: Span,
    catalog: Catalog,
    pub policies: Vec<(GroupId, Seed)>,
}

impl Backup {
    pub fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Head {
            tenure_backup_format: Format,
        }
        // serde's own message may quote a secret.
        let damaged = |error: serde_json::Error| {
            anyhow!("it is not a whole backup from `tenure backup` (line {}, column {})", error.line(), error.column())
        };
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let Head { tenure_backup_format: format } = serde_json::from_slice(bytes).map_err(damaged)?;
        let (first, newest) = (Format::FIRST, Format::NEWEST);
        ensure!(
            (first..=newest).contains(&format),
            "it has format {format}, and this release knows only {first} to {newest}; run a newer Tenure"
        );
        serde_json::from_slice(bytes).map_err(damaged)
    }
}

impl Notary {
    pub async fn backup(&self) -> Result<Backup, AdminError> {
        let Identity { cluster_id, trust, signing_keys, certificate_lifetime, .. } = Identity::clone(&self.identity());
        if signing_keys.signer(&trust.current).is_none() {
            let holders = self.describe().key_holders.join(", ");
            return Err(AdminError::Conflict(format!(
                "a backup holds the CA's key, so ask a node that has it: {holders}"
            )));
        }
        let taken_at = WallTime::now();
        let (catalog, policies, stale) = self.agent.backup().await?;
        // Afterwards, when it is sure to cover all that was read.
        let tenure_backup_format = self.agent.format();
        Ok(Backup {
            tenure_backup_format,
            taken_at,
            stale,
            cluster_id,
            trust,
            signing_keys,
            certificate_lifetime,
            catalog,
            policies,
        })
    }
}

#[derive(clap::Args, Clone, Debug)]
pub struct RestoreOptions {
    /// From `tenure backup`
    file: PathBuf,
    #[command(flatten)]
    node: NodeOptions,
    /// Your word that every node of the old cluster is powered off, and stays off
    #[arg(long)]
    they_are_off: bool,
    /// Your word on how long they have been off; it shortens the wait of 5m by as much
    #[arg(long, value_name = "DURATION", value_parser = crate::cli::span)]
    off_for: Option<Span>,
    /// If this host's clock cannot be trusted: a number above every token that was ever given
    #[arg(long, value_name = "TOKEN")]
    token_above: Option<u64>,
}

/// Returns what to tell the user.
pub fn restore(path: &Path, options: &RestoreOptions) -> anyhow::Result<String> {
    let backup = std::fs::read(&options.file).map_err(Into::into).and_then(|bytes| Backup::parse(&bytes));
    let backup = backup.with_context(|| format!("cannot use {}", options.file.display()))?;
    let format = backup.tenure_backup_format;
    let Backup { taken_at, cluster_id, trust, signing_keys, certificate_lifetime, catalog, policies, .. } = backup;
    let names = catalog.nodes().values().map(|node| node.name.as_str()).collect::<Vec<_>>().join(", ");
    ensure!(
        options.they_are_off,
        "if any node of the old cluster still runs, two copies will; power off {names} and any that joined after \
         {taken_at:.0}, and add --they-are-off. If one of them is left, use `tenure recover` there instead"
    );
    let (now, off_for) = (WallTime::now(), options.off_for.map_or(Duration::ZERO, |span| span.0));
    ensure!(
        off_for.is_zero() || taken_at.checked_add(off_for).is_ok_and(|since| since <= now),
        "they cannot have been off for that long: one of them made this backup at {taken_at:.0}"
    );
    let known = policies.iter().map(|(_, seed)| seed.last_token).fold(catalog.token_floor(), Token::max);
    let token_floor = recovery::token_floor(now, known, Some(taken_at), options.token_above.map(Token));
    let recovery = Recovery {
        lost: catalog.nodes().keys().copied().collect(),
        token_floor: token_floor.map_err(anyhow::Error::msg)?,
        at: now,
        wait: recovery::wait(off_for),
    };

    let (count, generation) = (policies.len(), trust.current.generation);
    let charter = Charter { cluster_id, trust, signing_keys, certificate_lifetime, format };
    let node = charter.found(path, &options.node, async |store, founder| {
        restore_cluster(Arc::new(SystemClock), store, (founder, generation), (catalog, policies), &recovery).await
    })?;
    Ok(format!(
        "Restored {count} policies as of {taken_at:.0}, with node {node} alone. Tokens go on above {}.\n\
         Start it with `tenure agent`; no copy starts for {} after that. \
         Then join the other hosts, which take up their parts under their old names: {names}.",
        recovery.token_floor,
        Span(recovery.wait)
    ))
}
