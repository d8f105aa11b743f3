//! The watchdog's loop: which placement to look at next.
//!
//! Deadlines come first, then news, then a slow round of all placements for whatever made no news. Each turn does
//! one look, so a deadline never waits behind a queue of lesser work.

mod ward;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::time::Duration;

use tenure_lease::{Moment, PlacementId};

use crate::log::Log;
use crate::run_dir::Pulse;
use crate::wake::{News, Waker};
use crate::{Cgroup, RunDir, cgroup, now};
pub use ward::{Killer, Stop, enforce};
use ward::{Next, Tools, Ward};

pub const BEAT_EVERY: Duration = Duration::from_millis(500);
const ROUTINE_LOOKS_PER_BEAT: usize = 20;

pub(crate) struct Watch<'a> {
    run_dir: RunDir,
    pulse: Pulse,
    tools: Tools<'a>,
    drop_after: Duration,
    agent_seen: Moment,
    wards: BTreeMap<PlacementId, Ward>,
    deadlines: BTreeSet<(Moment, PlacementId)>,
    news: BTreeSet<PlacementId>,
    round: VecDeque<PlacementId>,
    routine_looks_left: usize,
    /// Any of this node's gates, by which to find the node's cgroup when it is time to remove it.
    some_gate: Option<Cgroup>,
}

impl<'a> Watch<'a> {
    pub fn new(run_dir: RunDir, pulse: Pulse, drop_after: Duration, killer: Killer, log: &'a Log) -> io::Result<Self> {
        let waker = Waker::new(&run_dir.records())?;
        Ok(Self {
            news: run_dir.placements()?.into_iter().collect(),
            run_dir,
            pulse,
            tools: Tools { killer, waker, log, has_agent_left: false, is_leaving: false },
            drop_after,
            agent_seen: now(),
            wards: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            round: VecDeque::new(),
            routine_looks_left: 0,
            some_gate: None,
        })
    }

    /// Returns once the run directory has been removed and all that it guarded is dead.
    pub fn run(mut self) -> io::Result<()> {
        let mut next_beat = now();
        while !(self.tools.is_leaving && self.wards.is_empty()) {
            if now() >= next_beat {
                self.beat();
                next_beat = now() + BEAT_EVERY;
            }
            let until = if let Some(id) = self.most_urgent() {
                self.look(id);
                now()
            } else {
                self.deadlines.first().map_or(next_beat, |(moment, _)| next_beat.min(*moment))
            };
            for news in self.tools.waker.wait(until)? {
                match news {
                    News::About(id) => self.news.extend([id]),
                    News::Lost => self.news.extend(self.all_placements()),
                }
            }
        }
        self.tools.log.say("the run directory was removed, and nothing is left to guard");
        let remove = || cgroup::remove_node(self.some_gate.as_ref());
        // A keeper exits a moment after its copy.
        let retry = |_| {
            std::thread::sleep(BEAT_EVERY);
            remove()
        };
        if let Err(error) = remove().or_else(retry) {
            self.tools.log.say(format_args!("cannot remove the node's cgroup: {error}"));
        }
        Ok(())
    }

    fn all_placements(&self) -> BTreeSet<PlacementId> {
        self.wards.keys().copied().chain(self.run_dir.placements().unwrap_or_default()).collect()
    }

    fn beat(&mut self) {
        if self.pulse.is_removed() {
            self.tools.is_leaving = true;
            self.news.extend(self.wards.keys());
            return;
        }
        if let Err(error) = self.pulse.beat() {
            self.tools.log.say(format_args!("cannot give a sign of life: {error}"));
        }
        if self.run_dir.has_agent().unwrap_or(true) {
            self.agent_seen = now();
        }
        self.tools.has_agent_left = now().since(self.agent_seen) >= self.drop_after;
        if self.round.is_empty() {
            self.round.extend(self.all_placements());
        }
        self.routine_looks_left = ROUTINE_LOOKS_PER_BEAT;
    }

    fn most_urgent(&mut self) -> Option<PlacementId> {
        if let Some((_, id)) = self.deadlines.first().filter(|(moment, _)| *moment <= now()) {
            return Some(*id);
        }
        if let Some(id) = self.news.pop_first() {
            return Some(id);
        }
        self.routine_looks_left = self.routine_looks_left.checked_sub(1)?;
        self.round.pop_front()
    }

    fn look(&mut self, id: PlacementId) {
        let ward = self.wards.entry(id).or_insert_with(|| Ward::new(self.run_dir.placement(id)));
        if let Some(moment) = ward.due.take() {
            self.deadlines.remove(&(moment, id));
        }
        let next = ward.look(&mut self.tools);
        if self.some_gate.is_none() {
            self.some_gate = ward.cgroup().cloned();
        }
        match next {
            Next::At(moment) => {
                ward.due = Some(moment);
                self.deadlines.insert((moment, id));
            }
            Next::OnNews => {}
            Next::Never => drop(self.wards.remove(&id)),
        }
    }
}
