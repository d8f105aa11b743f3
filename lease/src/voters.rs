//! Which nodes vote in a group: one per physical host, and an odd number where the hosts allow it.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use crate::{NodeId, WitnessWarning};

const MOST_POLICY_VOTERS: usize = 7;
const MOST_CATALOG_VOTERS: usize = 5;
const REPLACE_AFTER: Duration = Duration::from_secs(600);
/// Longer than a restart takes.
const UNFIT_LEAVES_AFTER: Duration = Duration::from_secs(120);
/// A witness this close to a candidate probably shares its rack or room, and so its outages.
const NEAR: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug)]
pub struct Prospect<'a> {
    pub id: NodeId,
    pub host: &'a str,
    /// The active controller is on its host.
    pub is_beside_controller: bool,
    /// `None` while it is online.
    pub offline_for: Option<Duration>,
    /// For how long it has been outdated or unidentified.
    pub unfit_for: Duration,
    pub votes_now: bool,
    /// Its shortest round trip to any candidate. `None` if it reaches none, or is offline.
    pub distance: Option<Duration>,
}

impl Prospect<'_> {
    /// A voter keeps its place through a reboot, so that jitter never changes voters.
    fn can_be_chosen(&self) -> bool {
        self.is_fit() && self.offline_for.is_none_or(|offline| self.votes_now && offline < REPLACE_AFTER)
    }

    fn is_fit(&self) -> bool {
        self.unfit_for < UNFIT_LEAVES_AFTER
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

/// How many more voters may be lost, not counting on those on the controller's host. Negative only without a quorum.
pub fn margin(voters: usize, reachable: usize, beside_controller: usize) -> i64 {
    let spare = reachable as i64 - majority(voters) as i64;
    (spare - beside_controller as i64).max(spare.min(0))
}

/// `configured` is `Some(None)` when the policy names a witness that the cluster does not have.
pub fn for_policy(candidates: &[Prospect], others: &[Prospect], configured: Option<Option<NodeId>>) -> Choice {
    let mut hosts = BTreeSet::new();
    let mut voters = ids(one_per_host(candidates.iter().filter(|candidate| candidate.is_fit()), &mut hosts));
    hosts.extend(candidates.iter().map(|candidate| candidate.host));
    voters.truncate(MOST_POLICY_VOTERS);

    let missing = (voters.len() | 1).max(3) - voters.len();
    let mut others: Vec<_> = others.iter().filter(|other| other.can_be_chosen() || other.votes_now).collect();
    others.sort_by_key(|other| {
        // In whole milliseconds, so that on one LAN a dry run and the real one agree.
        let farthest_first = Reverse(other.distance.map(|distance| distance.as_millis()));
        let is_configured = configured == Some(Some(other.id));
        (!other.can_be_chosen(), !is_configured, !other.votes_now, other.is_beside_controller, farthest_first, other.id)
    });
    let witnesses = one_per_host(others.into_iter(), &mut hosts);

    let warning = match witnesses.get(..missing) {
        Some([]) => None,
        Some(witnesses) => {
            voters.extend(witnesses.iter().map(|witness| witness.id));
            warning_about(witnesses, configured)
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

/// The gravest that applies.
fn warning_about(witnesses: &[&Prospect], configured: Option<Option<NodeId>>) -> Option<WitnessWarning> {
    if witnesses.iter().any(|witness| !witness.can_be_chosen()) {
        return Some(WitnessWarning::NoEligibleWitness);
    }
    if configured.is_some_and(|wanted| witnesses.iter().all(|witness| Some(witness.id) != wanted)) {
        return Some(WitnessWarning::ConfiguredWitnessUnavailable);
    }
    let is_near = witnesses.iter().any(|witness| witness.distance.is_some_and(|distance| distance < NEAR));
    is_near.then_some(WitnessWarning::WitnessNearCandidate)
}

pub fn for_catalog(nodes: &[Prospect]) -> Vec<NodeId> {
    let mut nodes: Vec<_> = nodes.iter().filter(|node| node.can_be_chosen() || node.votes_now).collect();
    nodes.sort_by_key(|node| (!node.can_be_chosen(), !node.votes_now, node.id));
    let mut voters = ids(one_per_host(nodes.into_iter(), &mut BTreeSet::new()));
    voters.truncate(MOST_CATALOG_VOTERS);
    if voters.len().is_multiple_of(2) {
        voters.pop();
    }
    voters
}

fn one_per_host<'a, 'p: 'a>(
    nodes: impl Iterator<Item = &'a Prospect<'p>>,
    taken: &mut BTreeSet<&'p str>,
) -> Vec<&'a Prospect<'p>> {
    nodes.filter(|node| taken.insert(node.host)).collect()
}

fn ids(nodes: Vec<&Prospect>) -> Vec<NodeId> {
    nodes.into_iter().map(|node| node.id).collect()
}
