//! Backend failover. The controller says when, and the policy's group checks that and picks the successor.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, stream};
use tenure_client::types::{BackendFailover, Mode, Policy};
use tenure_lease::controller::{Vacancy, Vigil};
use tenure_lease::{Exclusion, Moment, WallTime};
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, timeout};

use super::Agents;
use super::policies::Policies;
use super::trouble::Trouble;
use super::upgrade::Board;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const REQUESTS_AT_ONCE: usize = 16;

fn vacancies(policy: &Policy) -> impl Iterator<Item = Vacancy> {
    let Policy { settings, lease, .. } = policy;
    let is_watched = lease.mode == Mode::Legacy && !(policy.stopped || policy.deleting || policy.stale);
    let is_offline =
        |node: &String| lease.excluded_nodes.iter().any(|it| it.node_id == *node && it.reason == Exclusion::Offline);
    lease.holders.iter().filter(move |_| is_watched).filter_map(move |slot| {
        let holder = lease.retained_holders.iter().find(|it| it.slot == slot.slot).map(|it| &it.holder_node_id);
        holder.is_none_or(is_offline).then(|| Vacancy {
            policy: settings.name.clone(),
            slot: slot.slot,
            holder: holder.cloned(),
            ttl: settings.lease_ttl.0,
        })
    })
}

pub async fn keep_watch(agents: &Agents, mut policies: Receiver<Policies>) -> ! {
    let (mut vigil, mut board, mut trouble) = (Vigil::default(), Board::new(agents), Trouble::with("failover"));
    let (began, mut refusals) = (Instant::now(), BTreeMap::new());
    loop {
        _ = timeout(LOOK_EVERY, policies.changed()).await;
        let vacancies: BTreeSet<_> = policies.borrow_and_update().values().flat_map(vacancies).collect();
        refusals.retain(|vacancy, _| vacancies.contains(vacancy));
        let mut due = vigil.due(vacancies, Moment::after_boot(began.elapsed()));
        if due.is_empty() {
            continue;
        }
        // The copy of a node whose agent is being upgraded runs on.
        let Some(upgrade) = trouble.outlast(board.read(None).await).await else { continue };
        let is_upgraded = |node: &str| upgrade.as_ref().is_some_and(|it| it.is_restarting(node, WallTime::now()));
        due.retain(|vacancy| !vacancy.holder.as_deref().is_some_and(is_upgraded));

        let ask = async |vacancy: Vacancy| {
            let request = BackendFailover { slot: vacancy.slot, from_node_id: vacancy.holder.clone() };
            (agents.ask(async |client| client.fail_over(&vacancy.policy, &request).await).await, vacancy)
        };
        let mut answers = stream::iter(due).map(ask).buffer_unordered(REQUESTS_AT_ONCE);
        while let Some((answer, vacancy)) = answers.next().await {
            let Vacancy { policy, slot, holder: from, .. } = &vacancy;
            match answer.map_err(|error| error.to_string()) {
                Ok(()) => tracing::warn!(policy, %slot, from, "failing over"),
                Err(why) if refusals.insert(vacancy.clone(), why.clone()).as_ref() == Some(&why) => {}
                Err(why) => tracing::info!(policy, %slot, from, why, "not failing over yet"),
            }
        }
    }
}
