//! When a slot of a legacy policy has been without a live holder for long enough to ask for a failover.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::{Moment, Slot};

/// No lease fences a retained copy, so a blip must not pass for a death however short the ttl is.
const SHORTEST_ABSENCE: Duration = Duration::from_secs(3);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);
const ASK_AT_LEAST_EVERY: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Vacancy {
    pub policy: String,
    pub slot: Slot,
    /// The retained holder, which is offline. `None` if the slot is empty.
    pub holder: Option<String>,
    pub ttl: Duration,
}

/// For each vacancy, when it was first seen and when to ask next.
#[derive(Debug, Default)]
pub struct Vigil(BTreeMap<Vacancy, (Moment, Moment)>);

impl Vigil {
    /// Takes all the vacancies that there are now, and returns those to ask about.
    pub fn due(&mut self, vacancies: BTreeSet<Vacancy>, now: Moment) -> Vec<Vacancy> {
        self.0.retain(|vacancy, _| vacancies.contains(vacancy));
        for vacancy in vacancies {
            let absence = if vacancy.holder.is_some() { vacancy.ttl.max(SHORTEST_ABSENCE) } else { Duration::ZERO };
            self.0.entry(vacancy).or_insert((now, now + absence));
        }
        let due = self.0.iter_mut().filter(|(_, (_, next))| now >= *next).map(|(vacancy, (since, next))| {
            // One that no candidate can fill may last for days.
            *next = now + (now.since(*since) / 8).clamp(ASK_AGAIN_AFTER, ASK_AT_LEAST_EVERY);
            vacancy.clone()
        });
        due.collect()
    }
}
