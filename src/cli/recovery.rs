//! `tenure backup` and `tenure recover`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use tenure_client::Client;
use tenure_client::types::{Recovered, RecoveryRequest};
use tenure_lease::{Span, Token};

use super::output::{json, note, note_if_stale, or_dash, say, table, time};
use crate::daemon::{Backup, write_private};

pub async fn backup(client: &Client, file: &Path) -> anyhow::Result<()> {
    let bytes = client.backup().await?;
    let backup = Backup::parse(&bytes)?;
    note_if_stale(backup.stale);
    if file == Path::new("-") {
        std::io::stdout().write_all(&bytes).map_err(|error| anyhow::anyhow!("the backup is incomplete: {error}"))?;
    } else {
        let file = std::path::absolute(file)?;
        let name =
            file.file_name().and_then(|name| name.to_str()).filter(|_| file.metadata().map_or(true, |it| it.is_file()));
        let (dir, name) = file.parent().zip(name).context("give a file to write, or - for standard output")?;
        write_private(dir, name, &bytes)?;
    }
    note(format_args!(
        "Backed up {} policies. Keep it private: it has their secrets and the CA's key.",
        backup.policies.len()
    ));
    Ok(())
}

#[derive(clap::Args)]
pub struct BackupOptions {
    /// Replaced as a whole, or - for standard output
    pub file: PathBuf,
}

#[derive(clap::Args)]
pub struct RecoverOptions {
    /// The nodes that are lost for good and not yet replaced; every other one must be running
    #[arg(long, value_delimiter = ',', value_name = "NODES", value_parser = |text: &str| super::name(text.trim()))]
    lost: Vec<String>,
    /// Your word that their hosts are powered off, and stay off; without it, only the plan is shown
    #[arg(long)]
    they_are_off: bool,
    /// Your word on how long they have been off; it shortens the wait of 5m by as much
    #[arg(long, value_name = "DURATION", value_parser = super::span)]
    off_for: Option<Span>,
    /// If the clocks cannot be trusted: a number above every token that was ever given
    #[arg(long, value_name = "TOKEN")]
    token_above: Option<u64>,
    #[arg(long)]
    json: bool,
}

pub async fn recover(client: &Client, options: RecoverOptions) -> anyhow::Result<()> {
    let RecoverOptions { lost, they_are_off, off_for, token_above, json: is_json } = options;
    let names = if lost.is_empty() { "that were replaced".to_owned() } else { lost.join(", ") };
    let recovered =
        client.recover(&RecoveryRequest { lost, they_are_off, off_for, token_above: token_above.map(Token) }).await?;
    if is_json { json(&recovered) } else { say(describe(&recovered, &names)) }?;
    if recovered.dry_run {
        bail!(
            "nothing was changed. If the nodes {names} still run, two copies will: power them off, then add --they-are-off"
        );
    }
    Ok(())
}

fn describe(Recovered { dry_run, catalog, policies, token_floor, wait }: &Recovered, lost: &str) -> String {
    let rows = policies.iter().map(|policy| {
        let source = policy.source.clone().unwrap_or_else(|| "nowhere: apply its file again".to_owned());
        [policy.name.clone(), source, or_dash(policy.as_of.map(time))]
    });
    let mut lines =
        Vec::from_iter((!policies.is_empty()).then(|| table(["POLICY", "RECOVERED FROM", "AS OF"], rows) + "\n"));
    let (are, go) = if *dry_run { ("would be", "would go") } else { ("are", "go") };
    lines.push(format!(
        "The nodes {lost} {are} out of the cluster for good{}.",
        if *catalog { ", with the catalog's majority" } else { "" }
    ));
    lines.push(format!(
        "Tokens {go} on above {token_floor}, after a wait of {wait} for any lease that those nodes granted."
    ));
    lines.extend((!dry_run).then(|| "Join new hosts under those names to fail over again.".to_owned()));
    lines.join("\n")
}
