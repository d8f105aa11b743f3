//! Traffic: how soon it follows a fault, how it is shared and shed, and what carrying it costs.

pub mod following;
mod generator;
pub mod sharing;
pub mod throughput;

use std::time::Duration;

fn millis(span: Duration) -> String {
    let millis = span.as_secs_f64() * 1000.0;
    format!("{millis:.*} ms", if millis < 10.0 { 2 } else { 0 })
}
