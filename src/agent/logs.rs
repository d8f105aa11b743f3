//! A copy's output, fetched from the node that runs it.

use serde::Deserialize;
use tenure_client::types::LogPage;
use tenure_lease::succession::Situation;
use tenure_lease::{GroupId, NodeRef, PlacementId, Slot};

use super::members::find;
use super::question::{Query, pick};
use super::route::LONGEST_QUESTION;
use super::{AdminError, Agent};
use crate::peer::{Reply, Request};
use crate::runtime::{Output, OutputRequest};

#[derive(Debug, Default, Deserialize, utoipa::IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LogRequest {
    pub slot: Option<Slot>,
    /// In place of the slot's holder.
    pub node: Option<String>,
    /// The `cursor` of the last page.
    pub after: Option<String>,
    /// How many from the end; 1,000 if left out.
    #[param(maximum = 10000)]
    pub lines: Option<usize>,
}

pub(super) fn whereabouts(situation: Situation, slot: Option<Slot>) -> Result<NodeRef, String> {
    let slot = situation.named_slot(slot)?;
    let state = situation.state.slots().find(|(other, _)| *other == slot).map(|(_, state)| state);
    let holder = state.and_then(|it| it.lease.as_ref()).filter(|lease| lease.claim.is_some()).map(|lease| &lease.node);
    let former = state.and_then(|it| it.former.as_ref()).map(|(node, _)| node);
    holder.or(former).cloned().ok_or_else(|| format!("no copy has run in slot {slot} yet"))
}

impl Agent {
    pub async fn logs(&self, name: &str, request: LogRequest) -> Result<LogPage, AdminError> {
        let node = match &request.node {
            Some(node) => self.read_catalog(|catalog| find(catalog, node))?,
            None => {
                let pick = pick!(Whereabouts);
                let found = self.inspect(name, Query::Whereabouts(request.slot), pick).await?;
                found.map_err(|why| AdminError::Conflict(format!("policy {name}: {why}")))?
            }
        };
        let group =
            self.read_catalog(|it| it.groups_by_name().get(name).copied()).ok_or_else(|| self.not_found(name))?;
        let request =
            OutputRequest { after: request.after, most_lines: request.lines.unwrap_or(LogPage::DEFAULT_LINES) };
        if self.vitals(node.id, tenure_lease::Timing::DEFAULT).is_some_and(|vitals| vitals.runtimes.is_empty()) {
            return Err(AdminError::Conflict(format!("node {node} has no runtime, so no copy has run there")));
        }
        let output = if node == *self.me() {
            self.own_output(group, request).await
        } else if self.is_online(node.id) {
            let call = self.node.peers.call(node.id, Request::Output(group, request));
            match tokio::time::timeout(LONGEST_QUESTION, call).await {
                Ok(Ok(Reply::Output(output))) => output,
                _ => Err("it did not answer".into()),
            }
        } else {
            Err("it is offline".into())
        };
        let unavailable = |why| AdminError::Unavailable(format!("cannot read the output on {node}: {why}"));
        let Output { lines, cursor, skipped } = output.map_err(unavailable)?;
        Ok(LogPage { node_id: node.name, lines, cursor, skipped })
    }

    pub(super) async fn own_output(&self, group: GroupId, mut request: OutputRequest) -> Result<Output, String> {
        let me = self.me().id;
        let config = self.policy(group).and_then(|policy| {
            policy.state.read(|state| {
                let held = state.lease_of(me).and_then(|(_, lease)| state.config_of(lease.version()?));
                held.or(state.config()).cloned()
            })
        });
        let runtime = config.and_then(|config| self.runtimes.get(&config.settings.workload()?.runtime()));
        request.most_lines = request.most_lines.min(LogPage::MAX_LINES);
        let output = runtime.ok_or("it runs no copy of this policy")?.output(PlacementId { group, node: me }, &request);
        output.await.map_err(|error| error.to_string())
    }
}
