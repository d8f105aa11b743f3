//! What a node says of itself in each pong.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_lease::mode::LEASE_CAPABILITY;
use tenure_lease::settings::RuntimeKind;
use tenure_lease::{Exclusion, GroupId, Incarnation, Moment, NodeId, Standing, Timing, WallTime};

use super::Release;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Vitals {
    pub protocol: u32,
    #[serde(default)]
    pub release: Release,
    #[serde(default = "Vitals::all_capabilities")]
    pub capabilities: Arc<[String]>,
    pub identity_pending: bool,
    pub incarnation: Incarnation,
    pub uptime: Moment,
    pub wall: WallTime,
    pub runtimes: Vec<RuntimeKind>,
    pub watchdog_missing: bool,
    pub disk_stall: Duration,
    pub unreachable: Vec<NodeId>,
    /// To each peer that it reaches, in microseconds.
    pub distances: Arc<[(NodeId, u32)]>,
    /// The routes that it should listen for and does not, and why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ingress_troubles: Vec<(GroupId, String)>,
}

impl Vitals {
    /// The version of the lease protocol that this agent speaks, and the oldest that it works with.
    pub const PROTOCOL: u32 = 2;

    /// Those of this release. The one before had the same, and did not name them.
    pub fn all_capabilities() -> Arc<[String]> {
        [LEASE_CAPABILITY.to_owned()].into()
    }

    pub fn is_capable(&self) -> bool {
        self.protocol >= Self::PROTOCOL
            && !self.release.is_too_old
            && self.capabilities.iter().any(|name| name == LEASE_CAPABILITY)
    }

    pub fn is_stalled(&self) -> bool {
        self.disk_stall >= Timing::DEFAULT.offline_after()
    }

    pub fn standing(&self) -> Standing {
        match self {
            _ if !self.is_capable() => Err(Exclusion::DaemonOutdated),
            _ if self.identity_pending => Err(Exclusion::IdentityPending),
            _ if self.watchdog_missing => Err(Exclusion::WatchdogMissing),
            _ => Ok(self.incarnation),
        }
    }
}
