//! Reading audit events by cursor, through a policy's deletion, its being made again, and its recovery.

use tenure_client::types::{DeletedPolicies, DeletedPolicy, EventPage, EventRequest};
use tenure_lease::GroupId;
use tenure_lease::audit::{AuditLog, CursorTooOld};

use super::question::{Query, pick};
use super::{AdminError, Agent};
use crate::catalog::Catalog;

pub(super) fn page(group: GroupId, log: &AuditLog, request: EventRequest) -> Result<EventPage, CursorTooOld> {
    let after = match request.group_id.map(GroupId).filter(|former| *former != group) {
        None => request.after,
        Some(former) => {
            let cursor = request.after.unwrap_or(0);
            let oldest = log.kept().next().map_or(1, |event| event.id);
            Some(log.carried_cursor(former, cursor).ok_or(CursorTooOld { cursor, oldest })?)
        }
    };
    let events: Vec<_> = log.after(after)?.take(request.limit.unwrap_or(usize::MAX)).cloned().collect();
    let cursor = events.last().map(|last| last.id).or(after).unwrap_or(0);
    Ok(EventPage {
        events,
        cursor,
        group_id: group.0,
        deleted: false,
        more: cursor < log.last_id(),
        stale: request.stale,
    })
}

/// `Err` is what to ask of the policy that has the name now.
fn of_deleted(
    catalog: &Catalog,
    name: &str,
    request: EventRequest,
) -> Result<Result<EventPage, CursorTooOld>, EventRequest> {
    let lives: Vec<_> = catalog.deleted().iter().filter(|(_, other, _)| *other == name).collect();
    let exists = catalog.groups_by_name().contains_key(name);
    let knows = |(group, _, log): &(GroupId, &str, &AuditLog)| {
        request.group_id.is_some_and(|asked| asked == group.0 || log.carried_cursor(GroupId(asked), 0).is_some())
    };
    let latest = lives.len().checked_sub(1).filter(|_| !exists && request.group_id.is_none());
    let place = lives.iter().position(knows).or(latest).ok_or(request)?;
    let (group, _, log) = lives[place];
    let has_successor = exists || place + 1 < lives.len();
    match page(group, log, request) {
        Ok(page) if page.events.is_empty() && has_successor => {
            let group_id = lives.get(place + 1).map(|(next, ..)| next.0);
            of_deleted(catalog, name, EventRequest { after: None, group_id, ..request })
        }
        page => Ok(page.map(|page| EventPage { deleted: true, more: page.more || has_successor, ..page })),
    }
}

impl Agent {
    pub async fn events(&self, name: &str, request: EventRequest) -> Result<EventPage, AdminError> {
        let present = self.read_catalog(|catalog| catalog.groups_by_name().get(name).map(|group| group.0));
        let is_of_present = present.is_some() && request.group_id.is_none_or(|asked| Some(asked) == present);
        self.refresh_catalog_unless(request.stale || is_of_present).await?;
        let live = match self.read_catalog(|catalog| of_deleted(catalog, name, request)) {
            Ok(page) => return Ok(page?),
            Err(live) => live,
        };
        match self.query(name, Query::Events(live), request.stale, pick!(Events)).await {
            // It may have been deleted in the meantime.
            Err(error @ AdminError::NotFound(_)) => {
                Ok(self.read_catalog(|it| of_deleted(it, name, request)).or(Err(error))??)
            }
            page => Ok(page??),
        }
    }

    pub(super) async fn best_events(&self, name: &str, request: EventRequest) -> Result<EventPage, AdminError> {
        match self.events(name, request).await {
            Err(AdminError::NoQuorum(_)) => self.events(name, EventRequest { stale: true, ..request }).await,
            page => page,
        }
    }

    pub async fn deleted_policies(&self, stale: bool) -> Result<DeletedPolicies, AdminError> {
        self.refresh_catalog_unless(stale).await?;
        let describe = |(group, name, log): (GroupId, &str, &AuditLog)| DeletedPolicy {
            name: name.to_owned(),
            group_id: group.0,
            last_event_id: log.last_id(),
        };
        Ok(DeletedPolicies { policies: self.read_catalog(|it| it.deleted().iter().map(describe).collect()), stale })
    }
}
