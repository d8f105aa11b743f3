//! `tenure handoff`, `stop`, `start` and `restart`.

use anyhow::bail;
use clap::Args;
use tenure_client::types::{HandoffRequest, Operation, OperationState, Remark};
use tenure_client::{Client, Error, Read, Verb};
use tenure_lease::Slot;

use super::output::{json, say, time};
use super::waiting::Waiting;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Move a slot to another node, and return when the new copy is ready
    Handoff {
        #[command(flatten)]
        target: Target,
        /// Needed if the policy has several replicas
        #[arg(long, value_name = "N")]
        slot: Option<u8>,
        /// [default: the next candidate]
        #[arg(long, value_name = "NODE", value_parser = super::name)]
        to: Option<String>,
    },
    /// Stop a policy's copies, and keep its standbys
    Stop(Target),
    /// Start a stopped policy
    Start(Target),
    /// Restart a policy's copies, one at a time
    Restart(Target),
}

#[derive(Args)]
pub struct Target {
    #[arg(value_parser = super::name)]
    pub policy: String,
    /// Return once the operation has begun
    #[arg(long)]
    pub no_wait: bool,
    /// Why, for the audit events
    #[arg(long, value_name = "TEXT")]
    pub note: Option<String>,
    #[arg(long)]
    pub json: bool,
}

impl Target {
    async fn begin(&self, client: &Client, verb: Verb) -> Result<Operation, Error> {
        client.operate(&self.policy, verb, &Remark { note: self.note.clone() }).await
    }
}

impl Command {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let (begun, target) = match self {
            Self::Handoff { target, slot, to } => (
                client
                    .handoff(&target.policy, &HandoffRequest { slot: slot.map(Slot), to, note: target.note.clone() })
                    .await,
                target,
            ),
            Self::Stop(target) => (target.begin(client, Verb::Stop).await, target),
            Self::Start(target) => (target.begin(client, Verb::Start).await, target),
            Self::Restart(target) => (target.begin(client, Verb::Restart).await, target),
        };
        let (name, mut operation, mut waiting) = (&target.policy, begun?, Waiting::new());
        while operation.state == OperationState::Running && !target.no_wait {
            waiting.pause(operation.message.as_deref().unwrap_or_default()).await;
            if let Some(newer) = waiting.outlast(client.operation(name, operation.id).await)? {
                operation = newer;
            }
        }
        if target.json {
            json(&operation)?;
        }
        match operation.state {
            OperationState::Failed => bail!("could not {}: {}", operation.task, operation.message.unwrap_or_default()),
            _ if target.json => Ok(()),
            OperationState::Running => say(describe(&operation)),
            OperationState::Succeeded => match client.policy(name, Read::Linearizable).await {
                Ok(policy) if !policy.stopped => say(super::status::slots(&policy).join("\n")),
                Ok(_) => say(format_args!("Policy {name} is stopped.")),
                Err(_) => say(describe(&operation)),
            },
        }
    }
}

pub fn describe(operation: &Operation) -> String {
    let Operation { id, kind, task, .. } = operation;
    let (message, ended) = (operation.message.as_deref().unwrap_or_default(), operation.ended_at.map(time));
    let state = match operation.state {
        OperationState::Running => format!("is {message}"),
        OperationState::Succeeded => format!("succeeded at {}", ended.unwrap_or_default()),
        OperationState::Failed => format!("failed at {}: {message}", ended.unwrap_or_default()),
    };
    format!("Operation {id} ({kind}), to {task}, {state}")
}
