//! `tenure disable` and `enable`.

use anyhow::ensure;
use tenure_client::types::{DisableRequest, Mode, Remark};
use tenure_client::{Client, Read};

use super::operations::Target;
use super::output::{json, say};
use super::waiting::Waiting;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take a policy out of lease mode. Its copies run on, with no deadline
    Disable {
        #[command(flatten)]
        target: Target,
        /// Also remove the containers that stand by on other candidates
        #[arg(long)]
        remove_standbys: bool,
    },
    /// Put a disabled policy back in lease mode, with no restart
    Enable(Target),
}

impl Command {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let (target, wanted) = match self {
            Self::Disable { target, remove_standbys } => {
                client.disable(&target.policy, &DisableRequest { remove_standbys, note: target.note.clone() }).await?;
                (target, Mode::Legacy)
            }
            Self::Enable(target) => {
                client.enable(&target.policy, &Remark { note: target.note.clone() }).await?;
                (target, Mode::Lease)
            }
        };
        let (name, mut waiting) = (&target.policy, Waiting::new());
        let policy = loop {
            let Some(policy) = waiting.outlast(client.policy(name, Read::Linearizable).await)? else {
                waiting.pause("waiting for a quorum").await;
                continue;
            };
            if target.no_wait || policy.lease.mode == wanted {
                break policy;
            }
            let is_still_wanted = !policy.deleting && policy.disabled == (wanted == Mode::Legacy);
            ensure!(is_still_wanted, "somebody has changed policy {name} in the meantime");
            let reason = policy.lease.reason.filter(|_| wanted == Mode::Lease).map(|reason| reason.message);
            waiting.pause(reason.as_deref().unwrap_or("waiting for the holders to confirm")).await;
        };
        if target.json {
            return json(&policy);
        }
        say(format_args!("Policy {name} is in {} mode.", policy.lease.mode))?;
        say(super::status::slots(&policy).join("\n"))
    }
}
