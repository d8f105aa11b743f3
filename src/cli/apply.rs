//! `tenure apply`.

use std::path::PathBuf;

use tenure_client::types::Change;
use tenure_client::{Client, Error};

use super::output::{json, note, say};
use super::policy_file::PolicyFile;

#[derive(clap::Args)]
pub struct Options {
    /// A policy file, or - for standard input
    file: PathBuf,
    /// Only show the voters, witness and moves that would result
    #[arg(long)]
    dry_run: bool,
    #[arg(long)]
    json: bool,
}

pub async fn run(client: &Client, options: &Options) -> anyhow::Result<()> {
    let (file, settings) = PolicyFile::read(&options.file)?;
    let applied = client.apply(&settings, options.dry_run).await.map_err(|error| match &error {
        Error::Problem(problem) if let Some(pointer) = &problem.pointer => file.blame(pointer, &problem.detail),
        _ => error.into(),
    })?;
    if options.json {
        return json(&applied);
    }
    let name = &settings.name;
    say(match (applied.change, applied.dry_run) {
        (Change::Unchanged, _) => format!("Policy {name} is unchanged."),
        (Change::Created, true) => format!("Policy {name} would be created."),
        (Change::Changed, true) => format!("Policy {name} would be changed."),
        (Change::Created, false) => {
            format!("Policy {name} is created. `tenure status {name}` shows its copy starting.")
        }
        (Change::Changed, false) => format!("Policy {name} is now at revision {}.", applied.revision),
    })?;
    let witness = applied.witness.node_id.map_or_default(|node| format!(" (witness: {node})"));
    say(format_args!("Voters: {}{witness}", applied.voters.join(", ")))?;
    applied.moves.iter().try_for_each(|planned| say(format_args!("Move: {planned}")))?;
    applied.witness.warning.iter().for_each(|warning| note(format_args!("warning: {warning}")));
    applied.warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
    Ok(())
}
