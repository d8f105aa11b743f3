//! The demo's workload, and the file in which it leaves the evidence.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_lease::Moment;

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub node: String,
    pub token: u64,
    pub pid: i32,
    pub at: Moment,
}

pub fn workload(journal: &Path) -> anyhow::Result<()> {
    let (node, token) = (std::env::var("TENURE_NODE")?, std::env::var("TENURE_TOKEN")?.parse()?);
    let mut line = Line { node, token, pid: std::process::id().try_into()?, at: Moment::default() };
    let mut file = File::options().create(true).append(true).open(journal)?;
    loop {
        line.at = tenure_watchdog::now();
        file.write_all(format!("{}\n", serde_json::to_string(&line)?).as_bytes())?;
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn read(journal: &Path) -> anyhow::Result<Vec<Line>> {
    let text = std::fs::read_to_string(journal)?;
    let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    Ok(whole_lines.map(serde_json::from_str).collect::<Result<_, _>>()?)
}
