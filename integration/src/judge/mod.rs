//! Decides from the outside whether two copies ever ran at once.
//!
//! Tenure's own reports cannot answer that: a copy that it believes dead is just the case to catch. So every copy
//! appends `NODE TOKEN RUN NANOSECONDS SLOT` to one file, the trail, and the judge reads nothing else. All test hosts
//! share a kernel, so the times are of one clock. Only the times count, never the order of the lines.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use tenure_lease::{Moment, Slot, Token};

/// One start of the workload, with all its descendants, from its first sign of life to its last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    /// Tells apart two runs with the same node and token.
    pub id: String,
    pub node: String,
    pub slot: Slot,
    /// `None` if it started without a complete lease file.
    pub token: Option<Token>,
    pub first: Moment,
    pub last: Moment,
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let token = self.token.map_or("none".to_owned(), |token| token.to_string());
        let (first, last) = (self.first.uptime(), self.last.uptime());
        write!(f, "the run on {} with token {token} from {first:.3?} to {last:.3?}", self.node)
    }
}

/// A time in which nothing ran.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outage {
    pub ended_by: Run,
    pub length: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("two copies ran at once for {length:.3?}: {earlier}, and {later}")]
    Overlap { earlier: Run, later: Run, length: Duration },
    /// Only a restart on the same node may keep its token.
    #[error("the token did not rise: {earlier}, then {later}")]
    TokenOrder { earlier: Run, later: Run },
    #[error("a copy started without its lease file: {0}")]
    NoToken(Run),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the trail has a line that no copy can have written: {0:?}")]
pub struct BadLine(pub String);

#[derive(Debug, Default)]
pub struct Judge {
    runs: BTreeMap<String, Run>,
    unfinished_line: String,
}

impl Judge {
    /// Takes the next piece of the trail, which may end in the middle of a line.
    pub fn read(&mut self, piece: &str) -> Result<(), BadLine> {
        let text = std::mem::take(&mut self.unfinished_line) + piece;
        for line in text.split_inclusive('\n') {
            if line.ends_with('\n') {
                self.read_line(line).ok_or_else(|| BadLine(line.trim_end().to_owned()))?;
            } else {
                self.unfinished_line = line.to_owned();
            }
        }
        Ok(())
    }

    fn read_line(&mut self, line: &str) -> Option<()> {
        let (node, token, id, nanos, slot) = match line.split_ascii_whitespace().collect::<Vec<_>>()[..] {
            [node, token, id, nanos] => (node, token, id, nanos, Slot(0)),
            [node, token, id, nanos, slot] => (node, token, id, nanos, Slot(slot.parse().ok()?)),
            _ => return None,
        };
        let token = if token == "-" { None } else { Some(Token(token.parse().ok()?)) };
        let at = Moment::after_boot(Duration::from_nanos(nanos.parse().ok()?));
        let new = || Run { id: id.to_owned(), node: node.to_owned(), slot, token, first: at, last: at };
        let run = self.runs.entry(id.to_owned()).or_insert_with(new);
        (run.first, run.last) = (run.first.min(at), run.last.max(at));
        (run.node == node && run.token == token).then_some(())
    }

    pub fn verdict(&self) -> Verdict {
        let mut runs: Vec<Run> = self.runs.values().cloned().collect();
        runs.sort_by_key(|run| run.first);
        Verdict { runs }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    runs: Vec<Run>,
}

impl Verdict {
    /// In the order in which they started.
    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// The node of each run.
    pub fn nodes(&self) -> Vec<&str> {
        self.runs.iter().map(|run| run.node.as_str()).collect()
    }

    #[must_use]
    pub fn in_slot(&self, slot: Slot) -> Self {
        Self { runs: self.runs.iter().filter(|run| run.slot == slot).cloned().collect() }
    }

    /// The fewest copies that ran at once between the two moments.
    pub fn fewest_running(&self, from: Moment, to: Moment) -> usize {
        let running_after = |at| self.runs.iter().filter(|run| run.first <= at && at < run.last).count();
        let ends = self.runs.iter().map(|run| run.last).filter(|end| (from..to).contains(end));
        ends.map(running_after).fold(running_after(from), usize::min)
    }

    pub fn outages(&self) -> Vec<Outage> {
        let outage_before = |(index, run): (usize, &Run)| {
            let covered_until = self.runs[..index].iter().map(|earlier| earlier.last).max()?;
            (covered_until < run.first)
                .then(|| Outage { ended_by: run.clone(), length: run.first.since(covered_until) })
        };
        self.runs.iter().enumerate().filter_map(outage_before).collect()
    }

    pub fn violations(&self) -> Vec<Violation> {
        let mut found = Vec::new();
        for (index, later) in self.runs.iter().enumerate() {
            let rivals = self.runs[..index].iter().filter(|it| it.slot == later.slot || it.node == later.node);
            for earlier in rivals.filter(|earlier| earlier.last >= later.first) {
                let length = earlier.last.min(later.last).since(later.first);
                found.push(Violation::Overlap { earlier: earlier.clone(), later: later.clone(), length });
            }
            if later.token.is_none() {
                found.push(Violation::NoToken(later.clone()));
            } else if let Some(earlier) = self.runs[..index].iter().rfind(|earlier| earlier.slot == later.slot)
                && (later.token < earlier.token || later.token == earlier.token && later.node != earlier.node)
            {
                found.push(Violation::TokenOrder { earlier: earlier.clone(), later: later.clone() });
            }
        }
        found
    }

    /// The longest time for which two copies ran at once, if any ever did.
    pub fn overlap(&self) -> Option<Duration> {
        let length = |violation| match violation {
            Violation::Overlap { length, .. } => Some(length),
            _ => None,
        };
        self.violations().into_iter().filter_map(length).max()
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.runs.iter().try_for_each(|run| writeln!(f, "{run}"))?;
        self.violations().iter().try_for_each(|violation| writeln!(f, "VIOLATION: {violation}"))
    }
}
