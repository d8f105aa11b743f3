//! Finding out who is in which group, and who really votes there.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use tenure_client::types::{Node, Policy, RaftLogRequest, RaftStatus};
use tenure_client::{Client, Error, Read};
use tenure_lease::Exclusion;
use tenure_lease::controller::upgrade::Upgrade;
use tenure_lease::controller::{Circle, Sighting, Survey};

const GROUPS_AT_ONCE: usize = 8;
/// A far voter of a busy group never has the very last entry, so it is given this long to get the one that was.
const CATCH_UP_WITHIN: Duration = Duration::from_millis(300);

pub async fn take(client: &Client, upgrade: &Upgrade) -> Result<Survey, Error> {
    // First, so that a node which is seen to have restarted is examined as it is since.
    let nodes = client.nodes().await?.nodes;
    let mut list = client.policies(Read::Linearizable).await?;
    let mut survey =
        Survey { nodes: nodes.iter().map(|it| (it.name.clone(), sighting(it))).collect(), ..Survey::default() };
    for missing in list.unavailable {
        match client.policy(&missing.name, Read::Stale).await {
            Ok(policy) => list.policies.push(policy),
            // It has gone, or has no settings yet.
            Err(error) if error.is("not_found") || error.is("conflict") => {}
            Err(_) => {
                survey.unreadable = Some(missing.name);
                break;
            }
        }
    }
    survey.circles = list.policies.iter().map(|policy| circle(policy, &survey)).collect();
    let wanted: Vec<_> = upgrade.to_examine(&survey).into_iter().map(str::to_owned).collect();
    let groups = survey.circles.iter_mut().zip(&list.policies);
    let groups = groups.filter(|(circle, _)| wanted.iter().any(|node| circle.members.contains(node)));
    stream::iter(groups)
        .for_each_concurrent(GROUPS_AT_ONCE, async |(circle, policy)| {
            // A group that does not answer has nobody who is known to vote.
            circle.caught_up = caught_up(client, &policy.settings.name).await.unwrap_or_default();
        })
        .await;

    survey.circles.extend(of_cluster(&nodes));
    Ok(survey)
}

/// The catalog's voters, and the relays, on which any group's links may depend. Of both the API tells only who is online.
pub fn of_cluster(nodes: &[Node]) -> [Circle; 2] {
    let circle = |is_member: fn(&Node) -> bool, makes_peers| {
        let voters: BTreeSet<_> = nodes.iter().filter(|node| is_member(node)).map(|node| node.name.clone()).collect();
        Circle { members: voters.clone(), caught_up: voters.clone(), voters, makes_peers, ..Circle::default() }
    };
    [circle(|node| node.catalog_voter, false), circle(|node| node.relay, true)]
}

pub fn sighting(node: &Node) -> Sighting {
    let is_up = !matches!(node.excluded, Some(Exclusion::Offline | Exclusion::IdentityPending));
    Sighting { is_up, starts: node.starts }
}

pub fn circle(Policy { settings, lease, .. }: &Policy, survey: &Survey) -> Circle {
    let holders = lease.holders.iter().filter_map(|holder| holder.holder_node_id.clone());
    let retained = lease.retained_holders.iter().map(|holder| holder.holder_node_id.clone());
    let holders: BTreeSet<_> = holders.chain(retained).collect();
    // A recovery leaves the names of lost nodes among the candidates.
    let others = settings.candidates.iter().chain(&holders).filter(|node| survey.nodes.contains_key(*node));
    Circle {
        members: lease.voters.iter().chain(others).cloned().collect(),
        voters: lease.voters.iter().cloned().collect(),
        holders,
        caught_up: BTreeSet::new(),
        makes_peers: !settings.candidates.is_empty(),
    }
}

/// The members that the leader knows to have the entry `index`.
pub fn having(status: &RaftStatus, index: Option<u64>) -> BTreeSet<String> {
    let matched = |lag| status.last_index?.checked_sub(lag);
    let members = status.members.iter().filter(|member| member.lag.is_some_and(|lag| matched(lag) >= index));
    members.map(|member| member.node_id.clone()).collect()
}

async fn caught_up(client: &Client, policy: &str) -> Result<BTreeSet<String>, Error> {
    let status = client.raft_status(policy).await?;
    let mut members = having(&status, status.applied_index);
    if !status.stale && members.len() < status.members.len() {
        tokio::time::sleep(CATCH_UP_WITHIN).await;
        members = having(&client.raft_status(policy).await?, status.applied_index);
    }
    // In a quiet group even a dead member lacks nothing. Only a replica that runs can answer for itself.
    let runs = async |member: String| {
        let from = status.last_index.map(|last| last + 1);
        let request = RaftLogRequest { from, limit: Some(1), replica: Some(member.clone()), ..Default::default() };
        client.raft_log_page(policy, &request).await.ok().map(|_| member)
    };
    Ok(join_all(members.into_iter().map(runs)).await.into_iter().flatten().collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tenure_lease::WallTime;
    use tenure_lease::controller::upgrade::{Phase, RunBy};

    use super::*;

    #[test]
    fn relays_that_vote_in_nothing_still_restart_one_at_a_time() {
        let relay =
            |name| json!({ "name": name, "relay": true, "hostId": name, "runtimes": [], "catalogVoter": false });
        let nodes: Vec<Node> = serde_json::from_value(json!([relay("r1"), relay("r2")])).unwrap();
        let seen = nodes.iter().map(|node| (node.name.clone(), sighting(node))).collect();
        let survey = Survey { nodes: seen, circles: of_cluster(&nodes).into(), unreadable: None };
        let (names, now) = (survey.nodes.keys().cloned().collect(), WallTime::UNIX_EPOCH);
        let mut upgrade = Upgrade::begin(String::new(), &names, RunBy::Controller, None, now);
        upgrade.advance(&survey, "a test", now);
        assert_eq!(Vec::from_iter(upgrade.nodes.iter().map(|it| it.update_phase)), [Phase::Updating, Phase::Pending]);
    }
}
