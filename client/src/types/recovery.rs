//! Going on after a majority has been lost for good.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenure_lease::{Span, Token};
use utoipa::ToSchema;

/// `POST /v1/recover`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RecoveryRequest {
    /// Empty if they have all been replaced already.
    pub lost: Vec<String>,
    /// The caller's word that their hosts are off, and stay off. Without it, this is a dry run.
    #[serde(default)]
    pub they_are_off: bool,
    /// The caller's word on how long they have been off. It shortens the wait by as much.
    pub off_for: Option<Span>,
    /// For when the time of day cannot be trusted: a number above every token that was ever given.
    pub token_above: Option<Token>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Recovered {
    pub dry_run: bool,
    /// The catalog had lost its majority too.
    pub catalog: bool,
    /// Those that had lost their majority.
    pub policies: Vec<RecoveredPolicy>,
    pub token_floor: Token,
    /// Until their copies may start.
    pub wait: Span,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecoveredPolicy {
    pub name: String,
    /// The node with the newest replica. Null if none is left, so that the policy has to be applied again.
    pub source: Option<String>,
    /// That replica's last entry. Any later change is lost.
    pub as_of: Option<Timestamp>,
}
