//! Waiting for an outcome, for longer than a busy machine needs and never for ever.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use tenure_lease::Moment;

pub(super) const PATIENCE: Duration = Duration::from_secs(90);
const FIRST_PAUSE: Duration = Duration::from_millis(5);
/// Most looks start a program, and must not starve the agents that they look at.
const LONGEST_PAUSE: Duration = Duration::from_millis(300);

/// The clock of the trail.
pub fn now() -> Moment {
    Moment::after_boot(clock_gettime(ClockId::Boottime).try_into().expect("the uptime is positive"))
}

pub(super) fn poll<T>(mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let (began, mut pause) = (Instant::now(), FIRST_PAUSE);
    loop {
        let found = look();
        if found.is_some() || began.elapsed() > PATIENCE {
            return found;
        }
        sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

#[track_caller]
pub fn wait_for<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    let Some(found) = poll(look) else { panic!("waited {PATIENCE:?} in vain for this: {what}") };
    found
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
