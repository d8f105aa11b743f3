//! Which nodes vote in a group: one per physical host, and an odd number where the hosts allow it.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::{NodeId, WitnessWarning};

const MOST_POLICY_VOTERS: usize = 7;
const MOST_CATALOG_VOTERS: usize = 5;
const REPLACE_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug)]
pub struct Prospect<'a> {
    pub id: NodeId,
    pub host: &'a str,
    /// `None` while it is online.
    pub offline_for: Option<Duration>,
    pub votes_now: bool,
}

impl Prospect<'_> {
    /// A voter keeps its place through a reboot, so that jitter never changes voters.
    fn can_be_chosen(&self) -> bool {
        self.offline_for.is_none_or(|offline| self.votes_now && offline < REPLACE_AFTER)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    /// Candidates in takeover order, then witnesses.
    pub voters: Vec<NodeId>,
    pub warning: Option<WitnessWarning>,
}

pub fn majority(voters: usize) -> usize {
    voters / 2 + 1
}

/// `configured` is `Some(None)` when the policy names a witness that the cluster does not have.
pub fn for_policy(candidates: &[Prospect], others: &[Prospect], configured: Option<Option<NodeId>>) -> Choice {
    let mut hosts = BTreeSet::new();
    let mut voters = one_per_host(candidates.iter(), &mut hosts);
    voters.truncate(MOST_POLICY_VOTERS);

    let missing = (voters.len() | 1).max(3) - voters.len();
    let mut others: Vec<_> = others.iter().filter(|other| other.can_be_chosen() || other.votes_now).collect();
    others
        .sort_by_key(|other| (!other.can_be_chosen(), configured != Some(Some(other.id)), !other.votes_now, other.id));
    let witnesses = one_per_host(others.into_iter(), &mut hosts);

    let warning = match witnesses.get(..missing) {
        Some([]) => None,
        Some(witnesses) => {
            voters.extend(witnesses);
            let stands_in = configured.is_some_and(|wanted| wanted.is_none_or(|id| !witnesses.contains(&id)));
            stands_in.then_some(WitnessWarning::ConfiguredWitnessUnavailable)
        }
        None => {
            // A fourth or sixth voter tolerates no more failures, and adds one more thing that can fail.
            if voters.len() > 3 {
                voters.pop();
            }
            Some(WitnessWarning::NoEligibleWitness)
        }
    };
    Choice { voters, warning }
}

pub fn for_catalog(nodes: &[Prospect]) -> Vec<NodeId> {
    let mut nodes: Vec<_> = nodes.iter().filter(|node| node.can_be_chosen() || node.votes_now).collect();
    nodes.sort_by_key(|node| (!node.can_be_chosen(), !node.votes_now, node.id));
    let mut voters = one_per_host(nodes.into_iter(), &mut BTreeSet::new());
    voters.truncate(MOST_CATALOG_VOTERS);
    if voters.len().is_multiple_of(2) {
        voters.pop();
    }
    voters
}

fn one_per_host<'a, 'p: 'a>(
    nodes: impl Iterator<Item = &'a Prospect<'p>>,
    taken: &mut BTreeSet<&'p str>,
) -> Vec<NodeId> {
    nodes.filter(|node| taken.insert(node.host)).map(|node| node.id).collect()
}
