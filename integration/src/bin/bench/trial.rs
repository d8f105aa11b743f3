//! One fault, and what the workload's own output shows of it. The same code tries every system.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::sleep;
use std::time::Duration;

use tenure_integration::bed::{Bed, Host, now};
use tenure_integration::judge::{Run, Verdict, Violation};
use tenure_lease::Moment;

use crate::fault::Fault;
use crate::systems::{Cluster, Pace, System};
use crate::tally::{Takeover, Trial};

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// A copy that has not written for this long is taken to be gone.
const SILENCE: Duration = Duration::from_millis(500);
/// Two copies are watched for no longer than this.
pub const LONGEST_OVERLAP: Duration = Duration::from_secs(5);
/// Of getting the roles that a fault calls for, which an election can spoil.
const ATTEMPTS: usize = 5;

/// Trials one after another, on one cluster for as long as that can be put right again.
pub struct Series<'a> {
    system: &'a System,
    cluster: Option<Box<dyn Cluster>>,
    holder_leads: bool,
    /// The cluster's runs that were called for, or already counted as needless.
    runs_explained: usize,
    violations_counted: usize,
}

impl<'a> Series<'a> {
    pub fn new(system: &'a System) -> Self {
        Self { system, cluster: None, holder_leads: false, runs_explained: 0, violations_counted: 0 }
    }

    /// `None` if the bed failed, which has then said why and kept its evidence.
    pub fn next_trial(&mut self, fault: Fault) -> Option<Trial> {
        let trial = catch_unwind(AssertUnwindSafe(|| self.try_trial(fault))).ok();
        let outcome = trial.as_ref().map_or("THE TRIAL BROKE".to_owned(), Trial::to_string);
        eprintln!("{}: {fault}: {outcome}", self.system.name);
        trial
    }

    fn try_trial(&mut self, fault: Fault) -> Trial {
        let holder_leads = fault.holder_leads().unwrap_or(self.system.holder_usually_leads());
        if std::mem::replace(&mut self.holder_leads, holder_leads) != holder_leads {
            self.cluster = None;
        }
        let mut trial = Trial::default();
        for _ in 0..ATTEMPTS {
            let cluster = self.cluster.take().unwrap_or_else(|| {
                (self.runs_explained, self.violations_counted) = (1, 0);
                (self.system.form)(holder_leads)
            });
            let (bed, run) = (cluster.bed(), cluster.await_steady());
            sleep(self.system.pace.cycle.mul_f64(rand::random()));
            let victim = self.victim(&*cluster, &run, fault);
            if let Some(victim) = victim {
                let struck_at = fault.strike(&*cluster, victim);
                self.observe(bed, &run, fault, struck_at, &mut trial);
            }
            self.count_restarts_and_overlap(&bed.verdict(), &mut trial);
            let is_done = victim.is_some();
            if self.system.is_tenure() && !matches!(trial.takeover, Some(Takeover::NotWithin(_))) {
                if let Some(victim) = victim {
                    fault.undo(bed, victim);
                }
                self.cluster = Some(cluster);
            }
            if is_done {
                return trial;
            }
        }
        panic!("{} did not keep its leader and its copy for long enough to be tried", self.system.name)
    }

    /// `None` if the leader or the copy is no longer where it was.
    fn victim<'c>(&self, cluster: &'c dyn Cluster, run: &Run, fault: Fault) -> Option<&'c Host> {
        let bed = cluster.bed();
        let (holder, leader) = (bed.host(&run.node), cluster.leader()?);
        if (leader.name() == holder.name()) != self.holder_leads || !runs_alone(&bed.verdict(), run) {
            return None;
        }
        match fault {
            Fault::LeadingBystanderDies => Some(leader),
            Fault::FollowingBystanderDies => {
                bed.all_hosts().iter().find(|host| ![holder.name(), leader.name()].contains(&host.name()))
            }
            _ => Some(holder),
        }
    }

    fn observe(&mut self, bed: &Bed, old: &Run, fault: Fault, struck_at: Moment, trial: &mut Trial) {
        let Pace { takeover_within, watch_for, .. } = self.system.pace;
        if fault.spares_holder() {
            sleep(watch_for);
            // A copy that was stopped for nothing counts even if none has started since.
            trial.needless_restarts += usize::from(!bed.verdict().runs().iter().any(is_alive));
            return;
        }
        let successor = |verdict: Verdict| verdict.runs().iter().find(|run| run.first > old.first).cloned();
        let Some(new) = look_until(struck_at + takeover_within, || successor(bed.verdict())) else {
            trial.takeover = Some(Takeover::NotWithin(takeover_within));
            return;
        };
        trial.takeover = Some(Takeover::After(new.first.since(struck_at)));
        self.runs_explained += 1;
        // An old copy that has outlived the start of the new one must get the time to show it.
        sleep(SILENCE);
        let is_old_gone = || !bed.verdict().runs().iter().any(|run| run.id == old.id && is_alive(run));
        look_until(new.first + LONGEST_OVERLAP + SILENCE, || is_old_gone().then_some(()));
    }

    fn count_restarts_and_overlap(&mut self, verdict: &Verdict, trial: &mut Trial) {
        trial.needless_restarts += verdict.runs().len() - self.runs_explained;
        self.runs_explained = verdict.runs().len();
        let violations = verdict.violations();
        for violation in &violations[self.violations_counted..] {
            match violation {
                Violation::Overlap { length, .. } => trial.overlap = trial.overlap.max(Some(*length)),
                // The peers have no tokens.
                _ => assert!(!self.system.is_tenure(), "{violation}"),
            }
        }
        self.violations_counted = violations.len();
    }
}

fn is_alive(run: &Run) -> bool {
    now().since(run.last) < SILENCE
}

fn runs_alone(verdict: &Verdict, run: &Run) -> bool {
    verdict.runs().last().is_some_and(|newest| newest.id == run.id)
        && verdict.runs().iter().all(|other| is_alive(other) == (other.id == run.id))
}

pub fn look_until<T>(end: Moment, look: impl Fn() -> Option<T>) -> Option<T> {
    loop {
        let found = look();
        if found.is_some() || now() > end {
            return found;
        }
        sleep(LOOK_EVERY);
    }
}
