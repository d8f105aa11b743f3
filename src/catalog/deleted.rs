//! The audit events of deleted policies. Their groups are gone, and "who deleted it?" is still worth an answer.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use tenure_lease::GroupId;
use tenure_lease::audit::AuditLog;

/// For all deleted policies together. The oldest policy's events go first.
const EVENTS_KEPT: usize = 5 * AuditLog::KEPT;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Deleted(VecDeque<(GroupId, String, AuditLog)>);

impl Deleted {
    pub(super) fn keep(&mut self, group: GroupId, name: String, events: &AuditLog) {
        self.0.extend((!events.is_empty()).then(|| (group, name, events.clone())));
        while self.0.iter().map(|(.., events)| events.len()).sum::<usize>() > EVENTS_KEPT {
            self.0.pop_front();
        }
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (GroupId, &str, &AuditLog)> {
        self.0.iter().map(|(group, name, events)| (*group, name.as_str(), events))
    }
}
