//! The clock of every deadline: it never steps, and it counts suspend.

use std::sync::OnceLock;
use std::time::Duration;
use std::{fs, io};

use rustix::time::{ClockId, clock_gettime};
use tenure_lease::Moment;

use crate::at;

/// `CLOCK_BOOTTIME`.
pub fn now() -> Moment {
    let reading = clock_gettime(ClockId::Boottime);
    Moment::after_boot(Duration::new(reading.tv_sec as u64, reading.tv_nsec as u32))
}

/// Moments can be compared only within one boot, which this names.
pub fn boot_id() -> io::Result<String> {
    const PATH: &str = "/proc/sys/kernel/random/boot_id";
    static KNOWN: OnceLock<String> = OnceLock::new();
    if let Some(id) = KNOWN.get() {
        return Ok(id.clone());
    }
    let id = fs::read_to_string(PATH).map_err(at(PATH))?;
    Ok(KNOWN.get_or_init(|| id.trim().to_owned()).clone())
}
