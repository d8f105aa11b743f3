//! Connections that have not yet shown a node's certificate or an API token.
//!
//! Refusing new ones at a limit would let anybody who holds that many open keep the node's peers out. So a new
//! connection always gets in, and the oldest from the address that has the most makes room.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

const STRANGERS_AT_ONCE: usize = 512;

#[derive(Default)]
pub struct Strangers(Arc<Mutex<Room>>);

#[derive(Default)]
struct Room {
    arrivals: u64,
    by_address: BTreeMap<IpAddr, BTreeMap<u64, CancellationToken>>,
}

/// Dropped when the connection has proved itself, or has ended.
pub struct Stranger {
    room: Arc<Mutex<Room>>,
    address: IpAddr,
    arrival: u64,
}

impl Strangers {
    /// The token is cancelled when the connection has to go.
    pub fn enter(&self, address: IpAddr) -> (Stranger, CancellationToken) {
        let mut room = self.0.lock();
        if room.by_address.values().map(BTreeMap::len).sum::<usize>() >= STRANGERS_AT_ONCE {
            let crowds = room.by_address.iter().filter_map(|(&address, crowd)| {
                Some((std::cmp::Reverse(crowd.len()), *crowd.first_key_value()?.0, address))
            });
            if let Some(evicted) = crowds.min().and_then(|(_, arrival, address)| room.leave(address, arrival)) {
                evicted.cancel();
            }
        }
        room.arrivals += 1;
        let (arrival, evicted) = (room.arrivals, CancellationToken::new());
        room.by_address.entry(address).or_default().insert(arrival, evicted.clone());
        (Stranger { room: self.0.clone(), address, arrival }, evicted)
    }
}

impl Room {
    fn leave(&mut self, address: IpAddr, arrival: u64) -> Option<CancellationToken> {
        let crowd = self.by_address.get_mut(&address)?;
        let left = crowd.remove(&arrival);
        if crowd.is_empty() {
            self.by_address.remove(&address);
        }
        left
    }
}

impl Drop for Stranger {
    fn drop(&mut self) {
        self.room.lock().leave(self.address, self.arrival);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_from_one_address_evicts_only_its_own() {
        let strangers = Strangers::default();
        let (peer, peer_evicted) = strangers.enter([192, 0, 2, 1].into());
        let crowd: Vec<_> = (0..3 * STRANGERS_AT_ONCE).map(|_| strangers.enter([192, 0, 2, 2].into())).collect();
        assert!(!peer_evicted.is_cancelled());
        let (old, new) = crowd.split_at(2 * STRANGERS_AT_ONCE + 1);
        assert!(old.iter().all(|(_, evicted)| evicted.is_cancelled()));
        assert!(!new.iter().any(|(_, evicted)| evicted.is_cancelled()));
        drop((peer, crowd));
        assert!(strangers.0.lock().by_address.is_empty());
    }
}
