//! Who restarts before whom, and who has to wait for whom.

use std::collections::{BTreeMap, BTreeSet};

use crate::voters::majority;

/// The cluster at one moment. Nodes are named by their names.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub nodes: BTreeMap<String, Sighting>,
    pub circles: Vec<Circle>,
    /// A policy of which no replica answered. It might depend on any node.
    pub unreadable: Option<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Sighting {
    pub is_up: bool,
    /// How often its agent has started. An agent of an earlier release does not tell.
    pub starts: Option<u64>,
}

/// The nodes of one Raft group.
#[derive(Clone, Debug, Default)]
pub struct Circle {
    /// Voters, candidates and holders.
    pub members: BTreeSet<String>,
    pub voters: BTreeSet<String>,
    pub holders: BTreeSet<String>,
    /// The members that are seen to run the group, and to have all that it had committed.
    pub caught_up: BTreeSet<String>,
    /// False for a group that picks its own voters, like the catalog. Nearly every node is in those, so they ask only
    /// for their majority.
    pub makes_peers: bool,
}

/// How far an upgrade relies on a node that it has touched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trust {
    /// It may go down at any moment, however well it looks.
    InFlight,
    /// It was restarted so long ago that it is no longer waited for.
    Excused,
    AsSeen,
}

impl Survey {
    fn circles_of<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Circle> {
        self.circles.iter().filter(move |circle| circle.members.contains(node))
    }

    pub(super) fn sighting(&self, node: &str) -> Sighting {
        self.nodes.get(node).copied().unwrap_or_default()
    }

    /// The nodes that share a policy with this one.
    pub(super) fn peers<'a>(&'a self, node: &'a str) -> BTreeSet<&'a str> {
        let members = self.circles_of(node).filter(|circle| circle.makes_peers).flat_map(|circle| &circle.members);
        members.map(String::as_str).filter(|member| *member != node).collect()
    }

    pub(super) fn votes(&self, node: &str) -> bool {
        self.sighting(node).is_up && self.circles_of(node).all(|circle| circle.caught_up.contains(node))
    }

    /// Those of `left` that have no peer ahead of them, the most urgent first.
    ///
    /// A holder comes after the other members of its policy. Where nodes stand by for each other that cannot be had,
    /// and the one that breaks it for the fewest policies goes first.
    pub(super) fn heads<'a>(&'a self, mut left: BTreeSet<&'a str>) -> Vec<&'a str> {
        let (mut heads, mut behind) = (Vec::new(), BTreeSet::<&str>::new());
        loop {
            let overtakes = |node: &str| {
                let has_standby_left =
                    |it: &&Circle| it.members.difference(&it.holders).any(|other| left.contains(other.as_str()));
                self.circles.iter().filter(|circle| circle.holders.contains(node)).filter(has_standby_left).count()
            };
            // All its peers wait for a node that is down, and the command may be its cure.
            let rank = |node: &&str| (self.sighting(node).is_up, overtakes(node), behind.contains(node));
            let next = left.iter().copied().min_by_key(rank);
            let Some(next) = next else { return heads };
            left.remove(next);
            heads.extend((!behind.contains(next)).then_some(next));
            behind.extend(self.peers(next));
        }
    }

    /// The nodes that keep this one from restarting now.
    pub(super) fn blockers(&self, node: &str, trust: impl Fn(&str) -> Trust) -> BTreeSet<String> {
        let mut blockers = BTreeSet::new();
        for circle in self.circles_of(node) {
            let is_absent = |other: &&String| {
                let is_there = self.sighting(other).is_up && circle.caught_up.contains(*other);
                *other != node && (!is_there || trust(other) == Trust::InFlight)
            };
            if circle.makes_peers {
                let absent = circle.members.iter().filter(is_absent);
                blockers.extend(absent.filter(|other| trust(other) != Trust::Excused).cloned());
            }
            // No excuse covers a majority. One or two voters have none to spare, and rely on the restart grace.
            let others = circle.voters.iter().filter(|voter| *voter != node).count();
            let absent: Vec<_> = circle.voters.iter().filter(is_absent).cloned().collect();
            if others - absent.len() < majority(circle.voters.len()).min(others) {
                blockers.extend(absent);
            }
        }
        blockers
    }
}
