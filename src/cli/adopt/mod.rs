//! `tenure adopt`: a policy file for a container that runs here. It changes nothing.

mod translate;

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use tenure_client::Client;
use tenure_lease::settings::{Adopt, MAX_CANDIDATES, RuntimeKind, Settings, check_name};

use super::output::note;
use super::policy_file::to_toml;
use crate::runtime::inspect_local;
use translate::{Translation, translate};

#[derive(clap::Args)]
pub struct Options {
    /// Its name or id
    container: String,
    /// The policy's name [default: the container's]
    #[arg(long, value_parser = super::name)]
    name: Option<String>,
    /// The node on this host [default: the one that is asked]
    #[arg(long, value_parser = super::name)]
    node: Option<String>,
    /// In takeover order [default: this node, then all others that run containers]
    #[arg(long, value_delimiter = ',', value_name = "NODES", value_parser = super::name)]
    candidates: Vec<String>,
    /// A new file to write, private to you [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Go on even if later copies would lack some of the container's options
    #[arg(long)]
    allow_differences: bool,
}

pub async fn run(client: &Client, options: Options) -> anyhow::Result<()> {
    let (container, image) = inspect_local(&options.container).await?;
    let name = container.name.as_deref().unwrap_or_default().trim_start_matches('/').to_owned();
    let is_running = container.state.as_ref().and_then(|state| state.running) == Some(true);
    ensure!(is_running, "{name} is not running, so there is nothing to adopt");
    let Translation { container, stop_grace, lost, hints } = translate(&name, container, image)?;
    if !lost.is_empty() && !options.allow_differences {
        let lost = lost.join(", ");
        bail!(
            "a policy has no key for {lost}, so later copies would differ from {name}; to accept that, give --allow-differences"
        );
    }

    let nodes = client.nodes().await?;
    let node = options.node.unwrap_or(nodes.answered_by);
    let mut candidates = options.candidates;
    if candidates.is_empty() {
        let others = nodes.nodes.into_iter().filter(|it| it.name != node && it.runtimes.contains(&RuntimeKind::Docker));
        candidates = [node.clone()].into_iter().chain(others.map(|it| it.name)).take(MAX_CANDIDATES).collect();
    }
    let policy = options.name.unwrap_or_else(|| name.to_lowercase());
    check_name(&policy).map_err(|why| anyhow::anyhow!("{why}; give another with --name"))?;
    let usual = Settings::named(policy);
    let settings = Settings {
        candidates,
        stop_grace: stop_grace.unwrap_or(usual.stop_grace),
        adopt: Some(Adopt { node, container: name.clone() }),
        container: Some(container),
        ..usual
    };
    settings.validate().with_context(|| format!("{name} makes no valid policy"))?;

    let text = to_toml(&settings)?;
    match &options.output {
        Some(path) => {
            let file = File::options().write(true).create_new(true).mode(0o600).open(path);
            file.and_then(|mut it| it.write_all(text.as_bytes()))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        None => std::io::stdout().write_all(text.as_bytes())?,
    }
    lost.iter().for_each(|option| note(format_args!("warning: later copies will lack {option}")));
    hints.iter().for_each(|hint| note(format_args!("warning: {hint}")));
    note(format_args!(
        "Apply this file to adopt {name} as it runs. When it next stops it is removed, apart from its volumes, and \
         a container made from the file takes its place."
    ));
    Ok(())
}
