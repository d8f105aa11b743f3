//! Looking at the real host for `tenure doctor`, from inside the agent or in its absence.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use tenure_client::types::{Finding, Level};
use tenure_lease::WallTime;
use tenure_lease::settings::RuntimeKind;

use super::credentials::Credentials;
use super::data_dir::{DataDir, Identity, open_stopped};
use crate::agent::Examiner;
use crate::catalog::Generation;
use crate::diagnosis::{HostFacts, bad, of_host};
use crate::runtime::HostOptions;

pub(super) struct HostExaminer {
    pub data_dir: PathBuf,
    pub credentials: Arc<Credentials>,
    pub kinds: Vec<RuntimeKind>,
    pub options: HostOptions,
}

#[async_trait]
impl Examiner for HostExaminer {
    async fn examine(&self) -> Option<HostFacts> {
        Some(facts(&self.data_dir, &self.credentials.identity(), &self.kinds, &self.options).await)
    }

    fn newest_signing_key(&self) -> Option<Generation> {
        self.credentials.identity().newest_signing_key()
    }
}

async fn facts(data_dir: &Path, identity: &Identity, kinds: &[RuntimeKind], options: &HostOptions) -> HostFacts {
    let [cgroup, docker] =
        options.examine(data_dir, &format!("{}/{}", identity.cluster_id, identity.node), kinds).await;
    let dir = data_dir.to_owned();
    // It may wait for the very disk that is in trouble.
    let space = tokio::task::spawn_blocking(move || rustix::fs::statvfs(&dir).ok());
    let space =
        tokio::time::timeout(std::time::Duration::from_millis(500), space).await.ok().and_then(Result::ok).flatten();
    HostFacts {
        cgroup,
        docker,
        free_bytes: space.map(|space| space.f_bavail * space.f_frsize),
        certificate_expires_at: identity.certificate.expires_at,
        certificate_lifetime: identity.certificate_lifetime.0,
    }
}

/// Why the agent in this directory might not start, if it is to run containers.
pub async fn examine_stopped(data_dir: &Path, options: &HostOptions) -> anyhow::Result<Vec<Finding>> {
    let (identity, disowned) = DataDir::open(data_dir).and_then(|dir| Ok((dir.identity()?, dir.disowned()?)))?;
    let name = &identity.node.name;
    let damage = open_stopped(data_dir).map_or_else(|error| Some(format!("{error:#}")), |stopped| stopped.damage);
    let agent = match disowned.or(damage) {
        Some(why) => {
            let cure = format!(
                "get a token from `tenure token create` on another node, and run `tenure join --replace --name {name}` here"
            );
            bad(Level::Problem, "agent", format!("it cannot start: {why}"), cure)
        }
        None => {
            bad(Level::Problem, "agent", "it is not running, so only this host was looked at", "start `tenure agent`")
        }
    };
    let mut findings = vec![Finding { node_id: Some(name.clone()), ..agent }];
    findings.extend(of_host(name, &facts(data_dir, &identity, &[RuntimeKind::Docker], options).await, WallTime::now()));
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.level));
    Ok(findings)
}
