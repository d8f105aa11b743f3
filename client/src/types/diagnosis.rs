//! What is wrong and what to do about it, and why a slot is where it is.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenure_lease::audit::Event;
use utoipa::ToSchema;

use super::Policy;

#[derive(
    Clone, Copy, Debug, derive_more::Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "snake_case")]
#[display(rename_all = "snake_case")]
pub enum Level {
    Ok,
    /// The promises hold, with less to spare than they should.
    Warning,
    /// A promise does not hold, or a workload is down.
    Problem,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub level: Level,
    /// What was looked at, such as `watchdog`, `disk` or `margin`.
    pub check: String,
    pub node_id: Option<String>,
    /// Those of which the same is true.
    pub policies: Vec<String>,
    pub message: String,
    /// Null only if the level is `ok`.
    pub cure: Option<String>,
}

/// `GET /v1/doctor`, gravest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    pub findings: Vec<Finding>,
    /// Some of it was read without a quorum.
    pub stale: bool,
}

/// `GET /v1/policies/{name}/explanation`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub policy: Policy,
    /// The last one.
    pub takeover: Option<Event>,
    /// Why that happened, in a sentence or two.
    pub cause: Option<String>,
    pub timeline: Vec<TimelineStep>,
    pub candidates: Vec<Prospect>,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TimelineStep {
    /// Null for Raft's own entries, which carry no time.
    pub at: Option<Timestamp>,
    /// Null for what is worked out, and not in the log.
    pub index: Option<u64>,
    pub text: String,
}

/// Why a candidate is or is not a holder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Prospect {
    pub node_id: String,
    pub text: String,
}
