//! The agent's log.

use std::io::IsTerminal;

use anyhow::Context;
use tracing::subscriber::set_global_default;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;

/// openraft reports every failed call to a peer that is down, several times a second.
const DEFAULT_FILTER: &str = "info,openraft=off";

#[derive(clap::ValueEnum, Clone, Copy, Debug)]
pub enum LogFormat {
    Text,
    /// One object to a line
    Json,
}

/// Through a thread that drops lines, since a log on a stalled disk must not stall a renewal.
pub fn start(format: LogFormat) -> anyhow::Result<WorkerGuard> {
    let filter = std::env::var("TENURE_LOG").unwrap_or_else(|_| DEFAULT_FILTER.to_owned());
    let filter = EnvFilter::try_new(&filter).with_context(|| format!("TENURE_LOG={filter:?} is not a log filter"))?;
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(4096).finish(std::io::stderr());
    let log = tracing_subscriber::fmt().with_target(false).with_env_filter(filter).with_writer(writer);
    // Not `init`, which also takes in the `log` crate. The Docker client writes requests there, secrets and all.
    match format {
        LogFormat::Text => set_global_default(log.with_ansi(std::io::stderr().is_terminal()).finish())?,
        LogFormat::Json => set_global_default(log.json().flatten_event(true).finish())?,
    }
    Ok(guard)
}
