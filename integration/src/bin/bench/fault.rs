//! The faults that every system is tried with.

use std::fmt;

use tenure_integration::bed::{Bed, Host, now};
use tenure_lease::Moment;

use crate::systems::Cluster;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    LeadingHolderDies,
    FollowingHolderDies,
    HolderIsCutOff,
    SupervisorHangs,
    LeadingBystanderDies,
    FollowingBystanderDies,
}

impl Fault {
    pub const ALL: [Self; 6] = [
        Self::LeadingHolderDies,
        Self::FollowingHolderDies,
        Self::HolderIsCutOff,
        Self::SupervisorHangs,
        Self::LeadingBystanderDies,
        Self::FollowingBystanderDies,
    ];

    pub fn kills_holder(self) -> bool {
        matches!(self, Self::LeadingHolderDies | Self::FollowingHolderDies)
    }

    pub fn spares_holder(self) -> bool {
        matches!(self, Self::LeadingBystanderDies | Self::FollowingBystanderDies)
    }

    /// `None` where each system has the roles that are usual for it.
    pub fn holder_leads(self) -> Option<bool> {
        match self {
            Self::LeadingHolderDies => Some(true),
            Self::FollowingHolderDies | Self::LeadingBystanderDies => Some(false),
            Self::HolderIsCutOff | Self::SupervisorHangs | Self::FollowingBystanderDies => None,
        }
    }

    pub fn strike(self, cluster: &dyn Cluster, victim: &Host) -> Moment {
        let struck_at = now();
        match self {
            Self::HolderIsCutOff => cluster.bed().isolate(victim),
            Self::SupervisorHangs => cluster.hang_supervisor(victim),
            _ => victim.power_off(),
        }
        struck_at
    }

    /// For a cluster of Tenure's.
    pub fn undo(self, bed: &Bed, victim: &Host) {
        if matches!(self, Self::HolderIsCutOff | Self::SupervisorHangs) {
            victim.power_off();
            bed.heal();
        }
        victim.boot();
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::LeadingHolderDies => "The holder's host dies, and it led",
            Self::FollowingHolderDies => "The holder's host dies, and it did not lead",
            Self::HolderIsCutOff => "The holder is cut off",
            Self::SupervisorHangs => "The holder's supervisor hangs",
            Self::LeadingBystanderDies => "Another host dies, and it led",
            Self::FollowingBystanderDies => "Another host dies, and it did not lead",
        })
    }
}
