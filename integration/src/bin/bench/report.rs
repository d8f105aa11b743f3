//! The comparison as tables, and Tenure's figures against its targets.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::chart;
use crate::fault::Fault;
use crate::page::{Section, Standing, Target};
use crate::schedule::Results;
use crate::systems::Class;
use crate::tally::{Takeover, Tally, seconds};
use crate::trial::LONGEST_OVERLAP;

/// For each class: the host deaths that count as enough, and the longest that any may take.
const TARGETS: [(Class, usize, Duration); 2] =
    [(Class::Defaults, 20, Duration::from_millis(5500)), (Class::Tuned, 50, Duration::from_millis(750))];
const LARGEST_PART_OF_A_PEERS: f64 = 0.5;

pub fn comparison(all: &[Results], versions: &BTreeMap<&str, String>) -> Section {
    let mut section = Section { chart: Some(chart::draw(all)), ..Section::default() };
    section.paragraph(&format!("![Time from the death of the holder's host to the new copy]({})", chart::FILE));
    section.targets(targets(all));
    for fault in Fault::ALL {
        section.paragraph(&format!("### {fault}"));
        fault_table(&mut section, all, fault);
    }
    section.paragraph("### Versions and settings");
    let row = |Results { system, .. }: &Results| {
        let settings: Vec<String> = system.settings.iter().map(|setting| format!("`{setting}`")).collect();
        let settings = if settings.is_empty() { "defaults".to_owned() } else { settings.join(" ") };
        [system.name.to_owned(), versions[system.name].clone(), system.runtime.to_owned(), settings]
    };
    section.table(["System", "Version", "The copy is a", "Settings"], all.iter().map(row));
    section.has_failed |= all.iter().any(|results| results.tally(|_| true).broken > 0);
    section
}

fn fault_table(section: &mut Section, all: &[Results], fault: Fault) {
    let is_meant = |other| other == fault;
    let rows = all.iter().map(|results| {
        let part = part_of_best_peer(all, results, is_meant).filter(|_| results.system.is_tenure());
        let part = part.map_or_default(|(part, _)| format!("{part:.2}"));
        (results.system.name.to_owned(), cells(&results.tally(is_meant)), part)
    });
    if fault.spares_holder() {
        let row = |(name, [trials, _, _, overlap, restarts], _): (_, [String; 5], _)| [name, trials, overlap, restarts];
        section.table(["System", "Trials", "Overlap", "Needless restarts"], rows.map(row));
    } else {
        let head = ["System", "Trials", "Median", "Worst", "Overlap", "Needless restarts", "Worst ÷ best peer's"];
        let row = |(name, [trials, median, worst, overlap, restarts], part): (_, [String; 5], _)| {
            [name, trials, median, worst, overlap, restarts, part]
        };
        section.table(head, rows.map(row));
    }
}

/// Trials, median, worst, overlap and needless restarts.
pub fn cells(tally: &Tally) -> [String; 5] {
    let broken = if tally.broken > 0 { format!(", and {} that broke", tally.broken) } else { String::new() };
    let overlap = tally.overlaps.iter().max().map_or("none".to_owned(), |&longest| {
        let length = if longest < LONGEST_OVERLAP {
            format!("up to {}", seconds(longest))
        } else {
            format!("over {} s", LONGEST_OVERLAP.as_secs())
        };
        format!("in {}, {length}", tally.overlaps.len())
    });
    let time = |takeover: Option<Takeover>| takeover.as_ref().map_or_default(Takeover::to_string);
    let restarts = tally.needless_restarts.to_string();
    [format!("{}{broken}", tally.trials), time(tally.median()), time(tally.worst()), overlap, restarts]
}

/// The worst of `ours` as a part of the least worst among the peers of its class, and which that is.
fn part_of_best_peer(all: &[Results], ours: &Results, counts: impl Fn(Fault) -> bool) -> Option<(f64, String)> {
    let peers = all.iter().filter(|peer| !peer.system.is_tenure() && peer.system.class == ours.system.class);
    let worsts = peers.filter_map(|peer| Some((peer.tally(&counts).worst()?, peer.system.name)));
    let (best, name) = worsts.min_by_key(|(worst, _)| worst.at_least())?;
    Some((ours.tally(&counts).worst()?.part_of(best)?, format!("{best} ({name})")))
}

pub fn worst_takeover(what: &str, tally: &Tally, enough: usize, limit: Duration) -> Target {
    let holds = tally.worst().is_some_and(|worst| worst <= Takeover::After(limit));
    let worst = tally.worst().map_or("nothing".to_owned(), |worst| worst.to_string());
    Target {
        what: format!("{what}: the worst of {enough} host deaths takes at most {} s", limit.as_secs_f64()),
        found: format!("{worst}, of {}", tally.trials),
        standing: Standing::of(holds, tally.trials >= enough),
    }
}

pub fn no_overlap_or_restart(what: &str, tally: &Tally) -> Target {
    let (overlaps, restarts) = (tally.overlaps.len(), tally.needless_restarts);
    Target {
        what: format!("{what}: no overlap and no needless restart in any trial"),
        found: format!("{overlaps} and {restarts}, in {}", tally.trials),
        standing: Standing::of(overlaps + restarts + tally.broken == 0, true),
    }
}

fn targets(all: &[Results]) -> Vec<Target> {
    let mut targets = Vec::new();
    for (class, enough, limit) in TARGETS {
        let Some(ours) = all.iter().find(|ours| ours.system.is_tenure() && ours.system.class == class) else {
            continue;
        };
        let (name, deaths) = (ours.system.name, ours.tally(Fault::kills_holder));
        targets.push(worst_takeover(name, &deaths, enough, limit));
        if let Some((part, best)) = part_of_best_peer(all, ours, Fault::kills_holder) {
            let peers = if class == Class::Tuned { "tuned" } else { "at its defaults" };
            targets.push(Target {
                what: format!("{name}: that is at most half of the worst of the best peer, {peers}"),
                found: format!("{part:.2} of {best}"),
                standing: Standing::of(part <= LARGEST_PART_OF_A_PEERS, deaths.trials >= enough),
            });
        }
        targets.push(no_overlap_or_restart(name, &ours.tally(|_| true)));
    }
    targets
}
