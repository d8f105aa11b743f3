//! The bytes between two nodes, over TCP or through a relay. TLS between the two goes on top.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::time::{Instant, sleep_until};
use tokio_util::io::InspectReader;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Wire = Box<dyn Duplex>;

/// Each has connections and threads of its own, on a relay too, so that no renewal waits behind a client's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Lane {
    Control,
    Traffic,
}

impl Lane {
    /// For a wire that is about to carry TLS. rustls asks for only 4 KiB at a time.
    pub fn equip(self, wire: Wire) -> Wire {
        if self == Self::Traffic { Box::new(BufReader::with_capacity(256 << 10, wire)) } else { wire }
    }
}

/// When a wire last brought anything. Any bytes count, since a ping's answer may be queued behind megabytes.
#[derive(Clone)]
pub struct Heard(Arc<Mutex<Instant>>);

impl Heard {
    pub fn on(wire: impl Duplex + 'static) -> (Wire, Self) {
        let heard = Self(Arc::new(Mutex::new(Instant::now())));
        let noting = heard.clone();
        let note = move |bytes: &[u8]| {
            if !bytes.is_empty() {
                *noting.0.lock() = Instant::now();
            }
        };
        (Box::new(InspectReader::new(wire, note)), heard)
    }

    pub fn silence(&self) -> Duration {
        self.0.lock().elapsed()
    }

    pub async fn until_silent_for(&self, span: Duration) {
        while self.silence() < span {
            let due = *self.0.lock() + span;
            sleep_until(due).await;
        }
    }
}
