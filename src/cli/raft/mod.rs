//! `tenure raft`.

mod log;
mod source;

use std::path::{Path, PathBuf};

use anyhow::ensure;
use tenure_client::Client;
use tenure_client::types::{RaftState, RaftStatus, Verification};

use super::output::{json, note, note_if_stale, or_dash, say, table, time};
use source::Source;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the term, the leader, the members and their lag
    Status(Target),
    /// Print committed entries, with runs of renewals folded
    Log {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        options: log::Options,
    },
    /// Show the replicated state, now or at an earlier entry
    State {
        #[command(flatten)]
        target: Target,
        /// [default: the last entry]
        #[arg(long, value_name = "INDEX")]
        at: Option<u64>,
    },
    /// Replay each replica, check the invariants, and compare the replicas
    Verify {
        #[command(flatten)]
        target: Target,
        /// The data directory of another stopped node, or a copy of it; may be repeated
        #[arg(long, value_name = "DIR", requires = "offline")]
        compare: Vec<PathBuf>,
    },
}

#[derive(clap::Args)]
pub struct Target {
    #[arg(value_parser = super::name)]
    policy: String,
    /// Read the data directory of a stopped agent, and change nothing in it
    #[arg(long)]
    offline: bool,
    #[arg(long)]
    json: bool,
}

impl Command {
    fn target(&self) -> &Target {
        let (Self::Status(target)
        | Self::Log { target, .. }
        | Self::State { target, .. }
        | Self::Verify { target, .. }) = self;
        target
    }

    pub fn is_offline(&self) -> bool {
        self.target().offline
    }

    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        self.show(&Source::Agent(client, &self.target().policy)).await
    }

    #[tokio::main(flavor = "current_thread")]
    pub async fn run_offline(self, data_dir: &Path) -> anyhow::Result<()> {
        let others = if let Self::Verify { compare, .. } = &self { &compare[..] } else { &[] };
        let dirs = std::iter::once(data_dir).chain(others.iter().map(PathBuf::as_path));
        self.show(&Source::stopped(dirs, &self.target().policy).await?).await
    }

    async fn show(&self, source: &Source<'_>) -> anyhow::Result<()> {
        let is_json = self.target().json;
        match self {
            Self::Status(_) if is_json => json(&source.status().await?),
            Self::Status(_) => say(status(&source.status().await?, self.is_offline())),
            Self::Log { options, .. } => options.print(source, is_json).await,
            Self::State { at, .. } if is_json => json(&source.state(*at).await?),
            Self::State { at, .. } => {
                let found = source.state(*at).await?;
                note_if_stale(found.stale && at.is_none() && !self.is_offline());
                say(state(&found))
            }
            Self::Verify { .. } => {
                let found = source.verify().await?;
                note_if_stale(found.stale && !self.is_offline());
                if is_json { json(&found) } else { say(verification(&found)) }?;
                ensure!(found.replicas.iter().any(|it| it.unchecked.is_none()), "no replica could be checked");
                ensure!(
                    found.ok,
                    "not every replica is sound; stop a faulty one's agent, keep its data directory as evidence, \
                     and replace it with `tenure join --replace`"
                );
                if found.replicas.iter().all(|replica| replica.compared_with.is_empty()) {
                    note("No fault was found, though there was no second replica to compare with.");
                }
                Ok(())
            }
        }
    }
}

fn status(status: &RaftStatus, is_offline: bool) -> String {
    let members = status.members.iter().map(|member| {
        let role = match member.voter {
            _ if status.leader.as_ref() == Some(&member.node_id) => "leader",
            true => "voter",
            false => "learner",
        };
        [member.node_id.clone(), role.to_owned(), or_dash(member.lag)]
    });
    let caution = match status.stale {
        true if is_offline => " (OFFLINE: as of when its agent stopped)",
        true => " (STALE: no leader with a quorum answered)",
        false => "",
    };
    format!(
        "Group {}, term {}, leader {}, as {} sees it{caution}\nLast entry {}, applied {}, snapshot {}, purged {}\n\n{}",
        status.group_id,
        status.term,
        status.leader.as_deref().unwrap_or("unknown"),
        status.answered_by,
        or_dash(status.last_index),
        or_dash(status.applied_index),
        or_dash(status.snapshot_index),
        or_dash(status.purged_index),
        table(["MEMBER", "ROLE", "LAG"], members)
    )
}

fn state(state: &RaftState) -> String {
    let mut lines =
        vec![format!("Group {} after entry {}, as {} has it", state.group_id, state.index, state.answered_by)];
    let flags = [(state.stopped, ", stopped"), (state.deleting, ", being deleted"), (state.recovering, ", recovering")];
    let flags: String = flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, word)| word).collect();
    lines.push(state.settings.as_ref().map_or("It has no settings yet".to_owned(), |settings| {
        format!(
            "Revision {}: candidates {}, lease ttl {}{flags}",
            state.revision,
            settings.candidates.join(", "),
            settings.lease_ttl
        )
    }));
    lines.push(format!(
        "Voters {}; last token {}, last event {}",
        state.voters.join(", "),
        state.last_token,
        state.last_event_id
    ));
    lines.extend(state.operation.as_ref().map(|operation| format!("Under way: {operation}")));
    let slots = state.slots.iter().map(|slot| {
        let since = slot.token.map(|_| slot.since.map_or("unclaimed".to_owned(), time));
        [
            slot.slot.to_string(),
            or_dash(slot.node_id.as_ref()),
            or_dash(slot.token),
            or_dash(since),
            or_dash(slot.ttl),
            or_dash(slot.former.as_ref()),
        ]
    });
    lines.push(format!("\n{}\n", table(["SLOT", "NODE", "TOKEN", "SINCE", "TTL", "BEFORE"], slots)));
    lines.extend(state.reports.iter().cloned());
    lines.join("\n")
}

fn verification(found: &Verification) -> String {
    let rows = found.replicas.iter().map(|replica| {
        let result = match &replica.unchecked {
            Some(why) => format!("not checked: {why}"),
            None if replica.faults.is_empty() => "sound".to_owned(),
            None => "FAULTY".to_owned(),
        };
        let replayed = replica.replayed.map(|range| format!("{}-{}", range.from, range.to));
        let others = Some(replica.compared_with.join(", ")).filter(|names| !names.is_empty());
        [replica.node_id.clone(), or_dash(replayed), or_dash(others), result]
    });
    let faults =
        found.replicas.iter().flat_map(|it| it.faults.iter().map(|fault| format!("\n! {}: {fault}", it.node_id)));
    table(["REPLICA", "REPLAYED", "COMPARED WITH", "RESULT"], rows) + &faults.collect::<String>()
}
