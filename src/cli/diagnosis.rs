//! `tenure explain` and `tenure doctor`.

use std::path::Path;

use anyhow::ensure;
use tenure_client::Client;
use tenure_client::types::{Diagnosis, Explanation, Finding, Level};

use super::output::{json, note_if_stale, say, table, time};
use crate::runtime::HostOptions;

const POLICIES_NAMED: usize = 3;

#[derive(clap::Args)]
pub struct ExplainOptions {
    #[arg(value_parser = super::name)]
    policy: String,
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args, Clone)]
pub struct DoctorOptions {
    /// Also list what is in order
    #[arg(long)]
    all: bool,
    #[arg(long)]
    json: bool,
    #[command(flatten, next_help_heading = "While no agent runs")]
    host: HostOptions,
}

pub async fn explain(client: &Client, options: &ExplainOptions) -> anyhow::Result<()> {
    let explanation = client.explain(&options.policy).await?;
    if options.json { json(&explanation) } else { say(story(&explanation)) }
}

pub fn story(Explanation { policy, takeover, cause, timeline, candidates, findings }: &Explanation) -> String {
    let mut lines =
        Vec::from_iter(policy.stale.then(|| "STALE: read without a quorum, so this may be out of date\n".to_owned()));
    lines.extend(super::status::slots(policy));
    lines.push(match takeover {
        Some(event) => {
            format!("\nLast takeover, at {}: {event}.\n{}\n", time(event.at), cause.as_deref().unwrap_or_default())
        }
        None => "\nNo takeover is on record.".to_owned(),
    });
    let start = timeline.iter().find_map(|step| step.at);
    let steps = timeline.iter().map(|step| {
        let after = step.at.zip(start).map(|(at, start)| format!("{:+.3} s", at.duration_since(start).as_secs_f64()));
        [step.at.map(time), after, step.index.map(|index| index.to_string()), Some(step.text.clone())]
            .map(Option::unwrap_or_default)
    });
    lines.extend((!timeline.is_empty()).then(|| table(["TIME", "AFTER", "ENTRY", "WHAT HAPPENED"], steps)));
    let prospects = candidates.iter().map(|it| [it.node_id.clone(), it.text.clone()]);
    lines.extend((!candidates.is_empty()).then(|| format!("\n{}", table(["CANDIDATE", "NOW"], prospects))));
    let concerns: Vec<_> = findings.iter().filter(|finding| finding.level > Level::Ok).map(describe).collect();
    lines.push(if concerns.is_empty() {
        "\nThere is nothing to do.".to_owned()
    } else {
        format!("\n{}", concerns.join("\n"))
    });
    lines.join("\n")
}

fn describe(Finding { level, check, node_id, policies, message, cure }: &Finding) -> String {
    let subject = match (node_id, &policies[..]) {
        (Some(node), _) => format!("node {node}"),
        (None, []) => "cluster".to_owned(),
        (None, [only]) => format!("policy {only}"),
        (None, few) if few.len() <= POLICIES_NAMED => format!("policies {}", few.join(", ")),
        (None, many) => {
            format!("policies {} and {} more", many[..POLICIES_NAMED].join(", "), many.len() - POLICIES_NAMED)
        }
    };
    let cure = cure.as_ref().map(|cure| match &policies[..] {
        [only] => format!("\n         cure: {}", cure.replace("POLICY", only)),
        _ => format!("\n         cure: {cure}"),
    });
    format!("{:<8} {subject}, {check}: {message}{}", level.to_string().to_uppercase(), cure.unwrap_or_default())
}

impl DoctorOptions {
    pub async fn run(&self, client: &Client) -> anyhow::Result<()> {
        self.report(&client.doctor().await?)
    }

    #[tokio::main(flavor = "current_thread")]
    pub async fn run_without_agent(&self, data_dir: &Path) -> anyhow::Result<()> {
        self.report(&Diagnosis { findings: crate::daemon::examine_stopped(data_dir, &self.host).await?, stale: false })
    }

    fn report(&self, diagnosis: &Diagnosis) -> anyhow::Result<()> {
        let count = |level| diagnosis.findings.iter().filter(|finding| finding.level == level).count();
        if self.json {
            json(diagnosis)?;
        } else {
            note_if_stale(diagnosis.stale);
            let shown = diagnosis.findings.iter().filter(|finding| self.all || finding.level > Level::Ok);
            shown.map(describe).try_for_each(say)?;
            let [passed, warnings, problems] = [Level::Ok, Level::Warning, Level::Problem].map(count);
            say(format_args!("Checks passed: {passed}. Warnings: {warnings}. Problems: {problems}."))?;
        }
        ensure!(count(Level::Problem) == 0, "the doctor has found a problem");
        Ok(())
    }
}
