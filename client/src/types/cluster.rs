//! Nodes, tokens and the CA.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenure_lease::settings::RuntimeKind;
use tenure_lease::{Exclusion, Span};
use utoipa::ToSchema;

/// `GET /v1/nodes`, as the answering node sees them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeList {
    pub nodes: Vec<Node>,
    /// The node whose view this is.
    #[serde(default)]
    pub answered_by: String,
    /// That node does not reach a majority of the catalog's voters, so the list may be out of date.
    pub stale: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub name: String,
    /// `None` for a node that is reached only through relays.
    pub address: Option<String>,
    #[serde(default)]
    pub relay: bool,
    pub host_id: String,
    /// How often its agent has started. Null while the node is offline.
    #[serde(default)]
    pub starts: Option<u64>,
    /// Empty while the node is offline.
    pub runtimes: Vec<RuntimeKind>,
    /// What it advertises, such as `availability_lease_v2`. Empty while the node is offline.
    #[serde(default)]
    pub capabilities: Vec<String>,
    pub excluded: Option<Exclusion>,
    pub catalog_voter: bool,
    /// Of its agent. `None` while it is offline, or if that is too old to say.
    pub version: Option<String>,
    /// The newest that its agent knows. `None` while it is offline.
    pub newest_format: Option<u32>,
    /// `None` while it is offline.
    pub store_format: Option<u32>,
}

/// `GET /v1/upgrade`, as the answering node sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterFormat {
    /// No release that lacks it can be used.
    pub format: u32,
    /// What finalizing on this node leads to. There is nothing to finalize if it is `format`.
    pub newest_format: u32,
    /// The catalog, or the store of a node that is online, has yet to reach `format`.
    pub finalizing: bool,
    /// Why finalizing would be refused: a sentence for each node that is in the way.
    pub obstacles: Vec<String>,
    pub nodes: Vec<Node>,
    pub stale: bool,
}

/// `POST /v1/join-tokens`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct JoinTokenRequest {
    /// One hour if left out.
    #[serde(default)]
    pub ttl: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct JoinToken {
    pub token: String,
    pub expires_at: Timestamp,
}

/// Each may do all that the ones before it may.
#[derive(
    Clone, Copy, Debug, derive_more::Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "snake_case")]
#[display(rename_all = "snake_case")]
pub enum Role {
    Read,
    Lease,
    Admin,
}

/// `POST /v1/tokens`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ApiTokenRequest {
    pub role: Role,
    /// Made up if left out.
    #[serde(default)]
    pub name: Option<String>,
    /// For ever if left out.
    #[serde(default)]
    pub ttl: Option<Span>,
}

/// The only time that the token itself is shown.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct NewApiToken {
    pub token: String,
    #[serde(flatten)]
    pub info: TokenInfo,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TokenInfo {
    pub name: String,
    pub role: Role,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
}

/// `GET /v1/tokens`, sorted by name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TokenList {
    pub tokens: Vec<TokenInfo>,
    pub stale: bool,
}

/// `GET /v1/ca`, as the answering node has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CertificateAuthority {
    /// Counts the rotations.
    pub generation: u64,
    /// PEM: the CA, and during a rotation also the one that it replaces.
    pub certificates: String,
    pub rotating: bool,
    pub key_holders: Vec<String>,
    pub node_certificate_expires_at: Timestamp,
}
