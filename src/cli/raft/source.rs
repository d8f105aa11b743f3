//! Where `tenure raft` gets its answers: from an agent, or from the stores of stopped ones.

use std::path::Path;

use anyhow::{Context, ensure};
use tenure_client::Client;
use tenure_client::types::{RaftLog, RaftLogRequest, RaftState, RaftStatus, Verification};
use tenure_lease::settings::did_you_mean;
use tenure_lease::{GroupId, PolicyState};

use crate::catalog::Catalog;
use crate::cli::output::note;
use crate::daemon::open_stopped;
use crate::group::history::{Stored, compare};

pub enum Source<'a> {
    Agent(&'a Client, &'a str),
    /// The first is the one that is shown. Each has what is wrong with its store as a whole.
    Stopped(Vec<(Stored<PolicyState>, Option<String>)>),
}

impl Source<'_> {
    pub async fn stopped(dirs: impl Iterator<Item = &Path>, policy: &str) -> anyhow::Result<Self> {
        let mut replicas: Vec<(Stored<PolicyState>, _)> = Vec::new();
        for dir in dirs {
            let node = open_stopped(dir)?;
            let unreadable = || format!("cannot read the store in {}", dir.display());
            let catalog =
                Stored::<Catalog>::read(&node.store, GroupId::CATALOG, &node.name).await.with_context(unreadable)?;
            let groups = catalog.state.read(|catalog| catalog.groups_by_name().clone());
            let hint = || did_you_mean(policy, groups.keys().map(String::as_str));
            let group = groups
                .get(policy)
                .with_context(|| format!("node {} knows no policy named {policy:?}{}", node.name, hint()))?;
            let replica =
                Stored::<PolicyState>::read(&node.store, *group, &node.name).await.with_context(unreadable)?;
            ensure!(replica.status.last_index.is_some(), "node {} has no replica of policy {policy}", node.name);
            ensure!(
                replicas.iter().all(|(other, _)| other.status.group_id == group.0),
                "node {} has another policy of that name, made before or after this one",
                node.name
            );
            note(format_args!("OFFLINE: this is what {} had noted as committed when its agent stopped", node.name));
            node.damage.iter().for_each(|damage| note(format_args!("warning: its store is damaged: {damage}")));
            replicas.push((replica, node.damage));
        }
        Ok(Self::Stopped(replicas))
    }

    pub async fn status(&self) -> anyhow::Result<RaftStatus> {
        Ok(match self {
            Self::Agent(client, policy) => client.raft_status(policy).await?,
            Self::Stopped(replicas) => replicas[0].0.status.clone(),
        })
    }

    pub async fn log(&self, request: &RaftLogRequest) -> anyhow::Result<RaftLog> {
        Ok(match self {
            Self::Agent(client, policy) => client.raft_log_page(policy, request).await?,
            Self::Stopped(replicas) => RaftLog { stale: false, ..replicas[0].0.tape().lines(request).await? },
        })
    }

    pub async fn state(&self, at: Option<u64>) -> anyhow::Result<RaftState> {
        match self {
            Self::Agent(client, policy) => Ok(client.raft_state(policy, at).await?),
            Self::Stopped(replicas) => replicas[0].0.tape().state_at(at).await?.map_err(anyhow::Error::msg),
        }
    }

    pub async fn verify(&self) -> anyhow::Result<Verification> {
        let replicas = match self {
            Self::Agent(client, policy) => return Ok(client.raft_verify(policy).await?),
            Self::Stopped(replicas) => replicas,
        };
        let mut reports = Vec::new();
        for (replica, damage) in replicas {
            let mut report = replica.tape().verify().await;
            report.replica.faults.extend(damage.iter().map(|damage| format!("its store is damaged: {damage}")));
            reports.push(report);
        }
        Ok(compare(reports, true))
    }
}
