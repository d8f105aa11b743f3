//! Which of this node's groups have changed since a given point, so that a watch never has to poll each one.

use std::collections::BTreeMap;

use tenure_lease::GroupId;
use tokio::sync::watch;

#[derive(Default)]
pub struct Journal(watch::Sender<Marks>);

#[derive(Default)]
struct Marks {
    count: u64,
    /// The last change that may concern every group.
    general: u64,
    by_group: BTreeMap<GroupId, u64>,
}

impl Journal {
    /// `None` for a change that may concern every group.
    pub fn note(&self, group: Option<GroupId>) {
        self.0.send_modify(|marks| {
            marks.count += 1;
            match group {
                Some(group) => _ = marks.by_group.insert(group, marks.count),
                None => (marks.general, marks.by_group) = (marks.count, BTreeMap::new()),
            }
        });
    }

    pub fn count(&self) -> u64 {
        self.0.borrow().count
    }

    /// Waits for a change after the first `seen`. Returns how many there have been, and of which groups: `None` for any.
    pub async fn after(&self, seen: u64) -> (u64, Option<Vec<GroupId>>) {
        let mut marks = self.0.subscribe();
        let marks = marks.wait_for(|marks| marks.count != seen).await.expect("the journal is borrowed");
        let changed = marks.by_group.iter().filter(|(_, at)| **at > seen).map(|(&group, _)| group);
        (marks.count, (marks.general..marks.count).contains(&seen).then(|| changed.collect()))
    }
}
