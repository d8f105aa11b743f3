//! Named leases and the bus.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenure_lease::named::Grant;
pub use tenure_lease::named::Message;
use tenure_lease::{Moment, Span, Token};
use utoipa::ToSchema;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct AcquireRequest {
    /// Random, and new for each attempt. A request that is sent again with the same id does nothing twice.
    #[schema(min_length = 1, max_length = 63)]
    pub id: Option<String>,
    /// Who this is, for people.
    #[schema(max_length = 63)]
    pub holder: Option<String>,
    /// From 500ms to 5m. The default is the policy's `leaseTtl`.
    pub ttl: Option<Span>,
    /// How long to wait in line, at most 20s. The same request, sent again at once, keeps its place.
    pub wait: Option<Span>,
    /// How many may hold the key at once. The default is 1.
    #[schema(minimum = 1, maximum = 1000)]
    pub limit: Option<u32>,
    /// Grants the key at most once in each aligned UTC window of this length.
    pub once_per: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LeaseGrant {
    pub token: Token,
    pub ttl_ms: u64,
    /// Stop the work this long after the moment at which the request was **sent**, unless a renewal succeeds.
    pub valid_for_ms: u64,
    pub renew_every_ms: u64,
    /// With `oncePer`: when the window began that this grant has used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

impl From<Grant> for LeaseGrant {
    fn from(Grant { token, timing, window, is_fragile }: Grant) -> Self {
        let warning = "the ttl is shorter than the policy's, so the loss of a leader may end this lease";
        Self {
            token,
            ttl_ms: timing.ttl().as_millis() as u64,
            valid_for_ms: timing.deadline(Moment::default()).term_at.uptime().as_millis() as u64,
            renew_every_ms: timing.renew_every().as_millis() as u64,
            window: window.map(|window| window.start()),
            warning: is_fragile.then(|| warning.to_owned()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RenewRequest {
    pub token: Token,
}

/// One of the two. The id also withdraws a request that is waiting, or whose reply was lost.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReleaseRequest {
    pub token: Option<Token>,
    pub id: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BreakRequest {
    /// The default is all who hold the key now. With a token, the request is safe to repeat.
    pub token: Option<Token>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NamedLease {
    pub key: String,
    /// `null` while nobody holds the key or waits for it.
    pub limit: Option<u32>,
    pub holders: Vec<LeaseHolder>,
    /// The next comes first.
    pub waiters: Vec<LeaseWaiter>,
    pub stale: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LeaseHolder {
    pub holder: String,
    pub token: Token,
    pub ttl: Span,
    pub since: Timestamp,
    /// It can renew no more.
    pub broken: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LeaseWaiter {
    pub holder: String,
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LeaseList {
    pub leases: Vec<NamedLease>,
    /// What to give as `after` for the next page. `null` on the last.
    pub next: Option<String>,
    /// Keys in use, on all pages.
    pub total: usize,
    pub stale: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PublishRequest {
    /// Random, and new for each message. A message that is sent again with the same id is not queued twice.
    #[schema(min_length = 1, max_length = 63)]
    pub id: Option<String>,
    #[schema(max_length = 63)]
    pub sender: Option<String>,
    /// At most 16 KiB of UTF-8.
    pub body: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Published {
    pub id: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct MessagePage {
    pub messages: Vec<Message>,
    /// What to give as `after` next time.
    pub cursor: u64,
    /// Differs if the policy was deleted and made again, and its ids have started over.
    pub group_id: u64,
    pub stale: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Bus {
    pub members: Vec<BusMember>,
    /// How many messages are kept.
    pub queued: usize,
    pub queued_bytes: usize,
    pub last_id: u64,
    pub stale: bool,
}

/// A node that has a copy of the bus.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BusMember {
    pub node_id: String,
    pub voter: bool,
    pub leader: bool,
    pub online: bool,
}

/// Where `tenure run` keeps its command, on the agent's own host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunPlace {
    pub node_id: String,
    pub run_dir: String,
    pub placement_id: String,
}
