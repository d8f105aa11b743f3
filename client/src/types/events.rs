//! Audit events, and watching for changes.

use serde::{Deserialize, Serialize};
use tenure_lease::audit::Event;
use utoipa::{IntoParams, ToSchema};

use super::{Policy, UnavailablePolicy};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EventRequest {
    /// The `cursor` of the last page. Without it, all that are kept.
    pub after: Option<u64>,
    /// The `groupId` of that page. With it no event is missed or repeated, even if the policy has been deleted, made
    /// again or recovered since.
    pub group_id: Option<u64>,
    #[param(minimum = 1)]
    pub limit: Option<usize>,
    /// Answer from any one replica, without a quorum.
    pub stale: bool,
}

/// `GET /v1/policies/{name}/events`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct EventPage {
    pub events: Vec<Event>,
    /// The `after` that gives what comes next.
    pub cursor: u64,
    /// Tells this policy from an earlier or later one of the same name, whose cursors are unrelated.
    pub group_id: u64,
    /// These are the events of a policy that has been deleted.
    pub deleted: bool,
    /// Asking again at once would give more.
    pub more: bool,
    pub stale: bool,
}

impl EventPage {
    /// What to ask for next.
    pub fn next(&self) -> EventRequest {
        EventRequest { after: Some(self.cursor), group_id: Some(self.group_id), ..EventRequest::default() }
    }
}

/// `GET /v1/deleted-policies`: those whose events are still kept, oldest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeletedPolicies {
    pub policies: Vec<DeletedPolicy>,
    pub stale: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeletedPolicy {
    pub name: String,
    pub group_id: u64,
    pub last_event_id: u64,
}

/// One server-sent event of a watch: `event` is its type, and `data` its data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "event", content = "data", rename_all = "camelCase")]
pub enum Notice {
    /// A policy as it is now. Changes that follow each other quickly may come as one.
    Policy(Box<Policy>),
    Unavailable(UnavailablePolicy),
    /// Only in the watch of one policy.
    Audit(Box<Event>),
    /// All that was known to have changed has been sent.
    Synced(Synced),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Synced {
    /// The watched policies that exist. Sent first, and whenever it changes.
    pub names: Option<Vec<String>>,
}
