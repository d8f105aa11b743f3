//! The archive's lines, and which events they have yet to include.
//!
//! How far each group has been archived is worked out from the lines alone. A cursor that was saved beside them would
//! be ahead of them or behind after some crash, and lose events or repeat them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tenure_client::types::{EventPage, EventRequest};
use tenure_lease::WallTime;
use tenure_lease::audit::{Action, Event};

/// With its `id`, the group in which an event happened names it for ever.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Line {
    Event {
        group_id: u64,
        #[serde(flatten)]
        event: Box<Event>,
    },
    Gap {
        group_id: u64,
        policy: String,
        gap: Gap,
    },
}

/// The cluster no longer had the events between these ids.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub after: u64,
    /// `None` if the group is gone, and nobody knows whether there were any more.
    pub before: Option<u64>,
}

/// What is read back of a line. It is little, so that any release can read what another wrote.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Written {
    group_id: u64,
    policy: String,
    id: Option<u64>,
    at: Option<WallTime>,
    action: Option<serde_json::Value>,
    gap: Option<Gap>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger(BTreeMap<u64, Place>);

/// The last that was archived of one group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Place {
    policy: String,
    id: u64,
    at: WallTime,
    /// The event that follows the last gap.
    resumes_at: u64,
    /// It is known to be deleted, recovered or lost, so it may vanish.
    ended: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "the archive is of another cluster, whose group {0} had other events; give this cluster a directory of its own"
)]
pub struct OtherCluster(pub u64);

impl Ledger {
    pub fn note(&mut self, line: &[u8]) -> serde_json::Result<()> {
        let Written { group_id, policy, id, at, action, gap } = serde_json::from_slice(line)?;
        let action = action.and_then(|action| serde_json::from_value(action).ok());
        if action == Some(Action::PolicyRecovered) {
            self.0.range_mut(..group_id).filter(|(_, it)| it.policy == policy).for_each(|(_, it)| it.ended = true);
        }
        let place = self.0.entry(group_id).or_insert_with(|| Place { policy, ..Place::default() });
        (place.id, place.at) = id.zip(at).unwrap_or((place.id, place.at));
        place.resumes_at = gap.and_then(|gap| gap.before).unwrap_or(place.resumes_at);
        place.ended |= action == Some(Action::PolicyDeleted) || gap.is_some_and(|gap| gap.before.is_none());
        Ok(())
    }

    pub fn last_id(&self, group: u64) -> u64 {
        self.0.get(&group).map_or(0, |place| place.id)
    }

    /// The groups that should still exist, with their policies.
    pub fn open(&self) -> impl Iterator<Item = (u64, &str)> {
        self.0.iter().filter(|(_, place)| !place.ended).map(|(group, place)| (*group, place.policy.as_str()))
    }

    /// Asks for the last archived event again, which shows that this is still the same history.
    pub fn request(&self, group: u64) -> EventRequest {
        EventRequest { after: self.last_id(group).checked_sub(1), group_id: Some(group), ..EventRequest::default() }
    }

    /// What is new in a page that reaches to the end of its group's events.
    pub fn news(&self, page: EventPage) -> Result<Vec<Line>, OtherCluster> {
        let own = self.0.get(&page.group_id).filter(|place| place.id > 0);
        if let Some(place) = own {
            let next = page.events.iter().find(|event| event.id >= place.id);
            // A deleted policy's events are copied a moment before its group ends, and may lack the very last.
            if next.map_or(!page.deleted, |it| it.policy != place.policy || it.id == place.id && it.at != place.at) {
                return Err(OtherCluster(page.group_id));
            }
        }
        let mut lines = Vec::new();
        for (position, event) in page.events.into_iter().enumerate() {
            // A recovery gives the ids of lost events again, so each group is counted by itself.
            let group_id = event.former_group_id.map_or(page.group_id, |former| former.0);
            let after = self.last_id(group_id).max(self.last_id(page.group_id));
            let is_told = self.0.get(&group_id).is_some_and(|place| place.resumes_at == event.id);
            if position == 0 && event.id > after + 1 && !is_told {
                let gap = Gap { after, before: Some(event.id) };
                lines.push(Line::Gap { group_id, policy: event.policy.clone(), gap });
            }
            if event.id > after {
                lines.push(Line::Event { group_id, event: Box::new(Event { former_group_id: None, ..event }) });
            }
        }
        Ok(lines)
    }

    /// For a group of which the cluster knows nothing any more.
    pub fn farewell(&self, group_id: u64, policy: &str) -> Option<Line> {
        let gap = Gap { after: self.last_id(group_id), before: None };
        let has_ended = self.0.get(&group_id).is_some_and(|place| place.ended);
        (!has_ended).then(|| Line::Gap { group_id, policy: policy.to_owned(), gap })
    }
}
