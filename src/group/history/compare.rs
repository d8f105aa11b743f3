//! Comparing replicas. Raft promises that they have the same entry, and so the same state, at every index.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tenure_client::types::Verification;

use super::Report;

/// Each by its index or id.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Digests {
    pub(super) entries: Vec<(u64, u64)>,
    pub(super) states: BTreeMap<u64, u64>,
    pub(super) events: Vec<(u64, u64)>,
}

pub(super) fn digest(value: &impl Serialize) -> u64 {
    let hash = ring::digest::digest(&ring::digest::SHA256, &tenure_raft_store::encode(value).unwrap_or_default());
    u64::from_be_bytes(*hash.as_ref().first_chunk().expect("a SHA-256 has 32 bytes"))
}

/// Where replicas differ, the fault is with those outside the largest group, or with all if none is largest.
pub fn compare(reports: Vec<Report>, stale: bool) -> Verification {
    let (mut replicas, digests): (Vec<_>, Vec<_>) = reports.into_iter().map(|it| (it.replica, it.digests)).unzip();
    let mut seen = BTreeMap::<(&str, u64), Vec<(usize, u64)>>::new();
    for (replica, Digests { entries, states, events }) in digests.iter().enumerate() {
        let states: Vec<_> = states.iter().map(|(&index, &digest)| (index, digest)).collect();
        for (what, digests) in [("entry", entries), ("state after entry", &states), ("audit event", events)] {
            digests.iter().for_each(|&(index, digest)| seen.entry((what, index)).or_default().push((replica, digest)));
        }
    }
    let names: Vec<_> = replicas.iter().map(|replica| replica.node_id.clone()).collect();
    let mut blamed = Vec::new();
    for ((what, index), versions) in seen {
        let share = |digest| versions.iter().filter(|(_, other)| *other == digest).count();
        for &(one, digest) in &versions {
            let others = || versions.iter().filter(|(other, _)| *other != one);
            for (other, _) in others() {
                if !replicas[one].compared_with.contains(&names[*other]) {
                    replicas[one].compared_with.push(names[*other].clone());
                }
            }
            let rivals = others().filter(|(_, theirs)| *theirs != digest && share(*theirs) >= share(digest));
            let rivals: Vec<_> = rivals.map(|(other, _)| names[*other].as_str()).collect();
            // The first of each kind says where it began.
            if !rivals.is_empty() && !blamed.contains(&(one, what)) {
                blamed.push((one, what));
                replicas[one].faults.push(format!("its {what} {index} differs from that on {}", rivals.join(", ")));
            }
        }
    }
    let ok = replicas.iter().all(|it| it.faults.is_empty()) && replicas.iter().any(|it| it.unchecked.is_none());
    Verification { ok, stale, replicas }
}
