//! What controllers and agents agree on, and the rules by which a controller acts.

mod order;
pub mod upgrade;
mod vigil;

pub use order::{Circle, Sighting, Survey};
pub use vigil::{Vacancy, Vigil};

use crate::settings::MAX_NAME_LENGTH;

/// Has no workload. Its named leases pick who acts, and its bus has the state of the upgrade.
pub const POLICY: &str = "tenure-controller";
/// The active controller holds this, under the [`label`] of its host.
pub const ACTIVE: &str = "active";

/// A host id, cut to what a named lease can say of its holder.
pub fn label(host_id: &str) -> &str {
    host_id.char_indices().nth(MAX_NAME_LENGTH).map_or(host_id, |(end, _)| &host_id[..end])
}
