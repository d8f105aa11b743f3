//! A range of the log, as sentences.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use openraft::EntryPayload;
use tenure_client::types::{IndexRange, RaftEntry, RaftLog, RaftLogRequest};
use tenure_lease::Span;

use super::chronicle::{Chapter, Run};
use super::{Entry, Tape};
use crate::group::Command;

impl Tape {
    pub async fn lines(&self, request: &RaftLogRequest) -> io::Result<RaftLog> {
        let end = request.to.map_or(u64::MAX, |to| to.saturating_add(1)).min(self.end());
        let wanted = request.from.unwrap_or(0).min(end)..end;
        let chapters = self.chapters(wanted.start).await?;
        let mut in_full = if request.fold { end..end } else { self.unpurged().start.clamp(wanted.start, end)..end };
        let mut covered: Vec<_> = chapters.iter().map(|it| it.from..it.entry.log_id.index + 1).collect();
        covered.extend([self.chronicle.from..self.end(), in_full.clone()]);

        let open = self.chronicle.runs.values().map(|run| RaftEntry { open: true, ..of_run(run) });
        let folded = chapters.iter().flat_map(|it| it.runs.iter().map(of_run).chain([of_chapter(it)])).chain(open);
        let mut lines: BTreeMap<_, _> = folded.map(|line| (line.index, line)).collect();
        if !request.fold {
            // What compaction has taken of a run is given as the whole run, ahead of the entries that are left of it.
            lines.retain(|_, line| {
                line.count == 1 || line.index < self.unpurged().start && wanted.start < in_full.start
            });
        }
        if !is_filtered(request) {
            // One more, which tells where the next page begins.
            let limit = limit(request) as u64 + 1;
            in_full = if request.from.is_some() {
                in_full.start..in_full.end.min(in_full.start.saturating_add(limit))
            } else {
                in_full.start.max(in_full.end.saturating_sub(limit))..in_full.end
            };
        }
        for line in self.read(in_full, |entry| Some(describe(&entry))).await? {
            lines.entry(line.index).or_insert(line);
        }

        let mut clock = None;
        let mut entries: Vec<_> = lines.into_values().collect();
        entries.retain(|line| {
            // Raft's own entries carry no time, and go with the one before them.
            clock = line.last_at.or(clock);
            line.index < wanted.end
                && line.last_index >= wanted.start
                && request.since.is_none_or(|since| clock >= Some(since))
                && request.until.is_none_or(|until| line.at.or(clock).is_some_and(|at| at <= until))
                && request
                    .kind
                    .as_ref()
                    .is_none_or(|kinds| kinds.split(',').any(|it| it.trim().eq_ignore_ascii_case(&line.kind)))
                && (request.node.is_none() || request.node == line.node_id)
                && (request.slot.is_none() || request.slot == line.slot)
                && (request.token.is_none() || request.token == line.token)
        });
        let mut log = RaftLog {
            group_id: self.group.0,
            answered_by: self.node.clone(),
            stale: self.stale,
            first_index: self.unpurged().start,
            entries,
            missing: uncovered(wanted, covered),
            next: if request.fold { self.chronicle.from.min(end) } else { end }.max(request.from.unwrap_or(0)),
        };
        cut_to_limit(&mut log, request);
        Ok(log)
    }
}

fn is_filtered(RaftLogRequest { since, until, kind, node, slot, token, .. }: &RaftLogRequest) -> bool {
    since.or(*until).is_some() || kind.is_some() || node.is_some() || slot.is_some() || token.is_some()
}

fn limit(request: &RaftLogRequest) -> usize {
    request.limit.unwrap_or(RaftLog::DEFAULT_LIMIT).clamp(1, RaftLog::MAX_LIMIT) as usize
}

fn cut_to_limit(log: &mut RaftLog, request: &RaftLogRequest) {
    if request.from.is_some() || request.since.is_some() {
        // Runs that began earlier do not count, or a page could be nothing else.
        let begun = log.entries.iter().take_while(|line| Some(line.index) < request.from).count();
        let Some(first_cut) = log.entries.get(begun + limit(request)).map(|line| line.index) else { return };
        log.entries.truncate(begun + limit(request));
        log.next = log.next.min(first_cut);
        log.missing.retain(|gap| gap.from < first_cut);
    } else if let Some(surplus) = log.entries.len().checked_sub(limit(request)) {
        log.entries.drain(..surplus);
        log.missing.retain(|gap| gap.from > log.entries[0].index);
    }
}

fn uncovered(wanted: Range<u64>, mut covered: Vec<Range<u64>>) -> Vec<IndexRange> {
    covered.retain(|range| !range.is_empty());
    covered.sort_by_key(|range| range.start);
    let (mut gaps, mut next) = (Vec::new(), wanted.start);
    for range in covered.into_iter().chain(std::iter::once(wanted.end..wanted.end)) {
        let start = range.start.min(wanted.end);
        gaps.extend((next < start).then(|| IndexRange { from: next, to: start - 1 }));
        next = next.max(range.end);
    }
    gaps
}

/// Takes from another replica's answer what this one lacks, as after a night offline.
pub fn fill_in(log: &mut RaftLog, other: RaftLog, request: &RaftLogRequest) {
    let is_lacking = |line: &RaftEntry| log.missing.iter().any(|gap| (gap.from..=gap.to).contains(&line.index));
    log.entries.extend(other.entries.iter().filter(|line| is_lacking(line)).cloned());
    log.entries.sort_by_key(|line| line.index);
    // What it cut off at the limit, or has yet to apply, it cannot vouch for.
    let is_cut_in_front = other.entries.len() == limit(request) && request.from.is_none() && request.since.is_none();
    let start = other.entries.first().filter(|_| is_cut_in_front).map_or(0, |first| first.index);
    let gaps = other.missing.iter().map(|gap| gap.from..gap.to + 1).collect();
    let has: Vec<_> = uncovered(start..other.next, gaps).iter().map(|range| range.from..range.to + 1).collect();
    log.missing = log.missing.iter().flat_map(|gap| uncovered(gap.from..gap.to + 1, has.clone())).collect();
    cut_to_limit(log, request);
}

fn of_run(Run { first, last, count, entry }: &Run) -> RaftEntry {
    RaftEntry {
        index: first.0,
        at: Some(first.1),
        last_index: last.0,
        last_at: Some(last.1),
        count: *count,
        ..describe(entry)
    }
}

fn of_chapter(Chapter { entry, rejected, last_token, .. }: &Chapter) -> RaftEntry {
    let line = RaftEntry { rejected: rejected.clone(), ..describe(entry) };
    let has_given = line.kind == "grant" && rejected.is_none();
    RaftEntry { token: line.token.or(has_given.then_some(*last_token)), ..line }
}

pub(super) fn describe(entry: &Entry) -> RaftEntry {
    let (index, leader) = (entry.log_id.index, &entry.log_id.leader_id);
    let plain = |kind: &str, text| RaftEntry {
        index,
        last_index: index,
        count: 1,
        term: leader.term,
        kind: kind.to_owned(),
        text,
        ..RaftEntry::default()
    };
    match &entry.payload {
        EntryPayload::Blank => plain("blank", format!("term {} begins, under a newly elected leader", leader.term)),
        EntryPayload::Membership(membership) => {
            let names = |ids: &mut dyn Iterator<Item = _>| {
                let names: Vec<_> = ids.filter_map(|id| Some(membership.get_node(&id)?.name.as_str())).collect();
                names.join(", ")
            };
            let sets: Vec<_> =
                membership.get_joint_config().iter().map(|set| names(&mut set.iter().copied())).collect();
            let mut text = format!("the voters are {}", sets.join(", changing to "));
            let learners = names(&mut membership.non_write_voter_ids());
            if !learners.is_empty() {
                text += &format!("; following without a vote: {learners}");
            }
            plain("membership", text)
        }
        EntryPayload::Normal(Command::Catalog(command)) => plain("catalog", command.to_string()),
        EntryPayload::Normal(Command::Policy(proposal)) => {
            let command = &proposal.command;
            RaftEntry {
                at: Some(proposal.at),
                last_at: Some(proposal.at),
                node_id: command.node().map(|node| node.name.clone()),
                slot: command.slot(),
                token: command.token(),
                ttl: if let tenure_lease::Command::Renew { renewal, .. } = command {
                    Some(Span(renewal.ttl))
                } else {
                    None
                },
                ..plain(command.kind(), command.to_string())
            }
        }
    }
}
