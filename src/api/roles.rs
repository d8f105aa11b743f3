//! Which role a request over TCP needs.

use axum::http::Method;
use tenure_client::types::Role;
use tenure_lease::controller;

/// `None` if it needs no token. By method, so that a new route that changes something is closed to all but admins.
/// It takes the OpenAPI document's paths too.
pub fn role_needed(method: &Method, path: &str) -> Option<Role> {
    match path.split('/').skip(1).collect::<Vec<_>>()[..] {
        ["v1", "policies", policy, "leases", _, _] | ["v1", "policies", policy, "bus", "messages"]
            // Writing in the controller's policy starts upgrades. An escaped name might be that one.
            if method == Method::POST && policy != controller::POLICY && !policy.contains('%') =>
        {
            Some(Role::Lease)
        }
        _ if !matches!(*method, Method::GET | Method::HEAD) => Some(Role::Admin),
        // The page's own files say nothing of the cluster.
        [""] | ["web", _] | ["livez"] | ["readyz"] => None,
        // A workload may print secrets in forms that cannot be recognised.
        ["v1", "policies", _, "logs"] | ["v1", "tokens" | "backup", ..] => Some(Role::Admin),
        _ => Some(Role::Read),
    }
}
