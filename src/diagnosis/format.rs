//! The finding on the cluster's format.

use tenure_client::types::Level::Warning;
use tenure_client::types::{ClusterFormat, Finding};

use super::{bad, good};

pub(super) fn of_format(
    ClusterFormat { format, newest_format, finalizing, obstacles, nodes, .. }: &ClusterFormat,
) -> Finding {
    if *finalizing {
        let behind = nodes.iter().filter(|node| node.store_format.is_some_and(|stored| stored < *format));
        let cure = match &behind.map(|node| node.name.as_str()).collect::<Vec<_>>()[..] {
            [] => "give the catalog a quorum".to_owned(),
            names => format!("run this release on {}, with a disk that takes writes", names.join(", ")),
        };
        return bad(Warning, "upgrade", format!("the change to format {format} has begun, and is not over"), cure);
    }
    if format >= newest_format {
        return good("upgrade", format!("the cluster is in format {format}, the newest"));
    }
    let message =
        format!("the upgrade is not finalized: the cluster is in format {format}, and lacks what {newest_format} adds");
    let last = "run `tenure upgrade finalize` once no node will have to go back".to_owned();
    bad(Warning, "upgrade", message, [&obstacles[..], &[last]].concat().join("; "))
}
