//! When a leader has to look at each key again. A renewal costs nothing here: it is found when the key comes up.

use std::collections::{BTreeMap, BTreeSet};

use super::{Hold, Key, Named, Op};
use crate::Moment;

#[derive(Debug, Default)]
pub struct Agenda {
    due: BTreeMap<Key, Moment>,
    soonest_first: BTreeSet<(Moment, Key)>,
}

impl Agenda {
    /// For any change to the key but a renewal.
    pub fn review(&mut self, key: &Key) {
        self.set(key.clone(), Moment::default());
    }

    fn set(&mut self, key: Key, moment: Moment) {
        if let Some(earlier) = self.due.insert(key.clone(), moment) {
            self.soonest_first.remove(&(earlier, key.clone()));
        }
        self.soonest_first.insert((moment, key));
    }

    pub fn next(&self) -> Option<Moment> {
        self.soonest_first.first().map(|(moment, _)| *moment)
    }

    /// Looks at up to `most` keys that are due, and returns about as many expiries. Their keys need a `review`.
    pub fn lapsed(&mut self, named: &Named, now: Moment, most: usize, lapses_at: impl Fn(&Hold) -> Moment) -> Vec<Op> {
        let mut expiries = Vec::new();
        for _ in 0..most {
            if expiries.len() >= most || self.next().is_none_or(|due| now < due) {
                break;
            }
            let Some((_, key)) = self.soonest_first.pop_first() else { break };
            self.due.remove(&key);
            let mut next = None;
            for hold in named.line(&key).iter().flat_map(|line| &line.holds) {
                match lapses_at(hold) {
                    moment if moment <= now => expiries.push(Op::Expire(key.clone(), hold.ticket, hold.changed)),
                    moment => next = Some(moment.min(next.unwrap_or(moment))),
                }
            }
            if let Some(next) = next {
                self.set(key, next);
            }
        }
        expiries
    }
}
