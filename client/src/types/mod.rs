//! The bodies and parameters of the REST API. Nodes are named by their names throughout.

mod cluster;
mod diagnosis;
mod events;
mod leases;
mod operation;
mod policy;
mod raft;
mod recovery;
mod traffic;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use cluster::*;
pub use diagnosis::*;
pub use events::*;
pub use leases::*;
pub use operation::*;
pub use policy::*;
pub use raft::*;
pub use recovery::*;
pub use traffic::*;

/// Every error: an RFC 9457 problem document.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    /// `urn:tenure:` and a code, such as `urn:tenure:no_quorum`.
    #[serde(rename = "type")]
    pub kind: String,
    pub title: String,
    pub status: u16,
    pub detail: String,
    /// A JSON pointer to the part of the request that is at fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pointer: Option<String>,
}
