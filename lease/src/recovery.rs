//! How long a recovery waits, and where its tokens go on from.
//!
//! Adding a margin to the last known token will not do: one backup, restored twice, would give the same tokens twice.
//! The only thing that both restores share and that has moved on in between is the time. So the floor is the time in
//! microseconds. No group gives a million tokens a second, so tokens never catch up with that clock, and they stay
//! below 2^53 until the year 2255.

use std::time::Duration;

use crate::{TOLERATED_WALL_ERROR, Timing, Token, WallTime};

/// Leaves room for a million tokens a second, for a year.
const HIGHEST_FLOOR: Token = Token(Token::LIMIT.0 - (1 << 45));

/// What survives cannot say how long a lease the lost voters last granted, so it is taken to be the longest.
pub fn wait(off_for: Duration) -> Duration {
    Timing::MAX_TTL.saturating_sub(off_for)
}

/// `known` is the highest token in what survives, and `seen` the latest time. `above` is the operator's word.
pub fn token_floor(now: WallTime, known: Token, seen: Option<WallTime>, above: Option<Token>) -> Result<Token, String> {
    let by_clock = Token(now.as_microsecond().try_into().unwrap_or(0));
    let is_behind = by_clock <= known || seen.is_some_and(|seen| seen.duration_since(now) > TOLERATED_WALL_ERROR);
    let floor = match above {
        Some(above) if above < known => return Err(format!("token {known} has been given, which is above {above}")),
        // Above the last floor too, for that is how one recovery is told from the next.
        Some(above) => above.max(by_clock).max(known.next()),
        None if is_behind => {
            return Err(format!(
                "tokens go on from the time of day, and this host's ({now:.0}) is behind what the cluster has seen; \
                 set the clock, or give --token-above a number above every token that was ever given ({known} at least)"
            ));
        }
        None => by_clock,
    };
    if floor > HIGHEST_FLOOR { Err(format!("tokens cannot go on from above {HIGHEST_FLOOR}")) } else { Ok(floor) }
}
