//! What other nodes' clocks say of this one's.

use std::time::Duration;

use crate::{TOLERATED_WALL_ERROR, WallTime};

/// What a peer's clock counted beyond this host's, allowing for one 10% fast and the other 10% slow.
pub fn lost_time(here: Duration, there: Duration) -> Duration {
    if there > here * 5 / 4 + Duration::from_millis(5) { there - here } else { Duration::ZERO }
}

/// The time of day to go by, and whether it is doubtful. The last of `all` is this host's, which must be there.
pub fn checked_wall(mut all: Vec<WallTime>) -> (WallTime, bool) {
    let own = all[all.len() - 1];
    all.sort();
    let median = all[all.len() / 2];
    let is_off = all.len() >= 3 && own.duration_since(median).abs() > TOLERATED_WALL_ERROR;
    let chosen = if is_off { median } else { own };
    let agreeing = all.iter().filter(|at| at.duration_since(chosen).abs() <= TOLERATED_WALL_ERROR).count();
    (WallTime::from_millisecond(chosen.as_millisecond()).unwrap_or(chosen), agreeing < all.len().min(2))
}
