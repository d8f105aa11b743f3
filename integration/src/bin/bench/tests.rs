use std::time::Duration;

use crate::fault::Fault;
use crate::page::{Section, splice};
use crate::report::{cells, comparison};
use crate::schedule::Results;
use crate::systems::{System, consul, etcd, tenure};
use crate::tally::{Takeover, Tally, Trial};

const NEVER: Takeover = Takeover::NotWithin(Duration::from_secs(30));

fn after(millis: u64) -> Takeover {
    Takeover::After(Duration::from_millis(millis))
}

fn trial(takeover: Takeover) -> Option<Trial> {
    Some(Trial { takeover: Some(takeover), ..Trial::default() })
}

fn tally(takeovers: &[Takeover]) -> Tally {
    takeovers.iter().copied().map(trial).collect()
}

fn deaths<'a>(system: &'a System, takeovers: &[Takeover]) -> Results<'a> {
    Results { system, trials: takeovers.iter().map(|&takeover| (Fault::LeadingHolderDies, trial(takeover))).collect() }
}

fn report(all: &[Results]) -> Section {
    comparison(all, &all.iter().map(|results| (results.system.name, "1.0".to_owned())).collect())
}

#[test]
fn the_median_and_the_worst_count_a_takeover_that_never_came() {
    let figures = |takeovers: &[Takeover]| (tally(takeovers).median(), tally(takeovers).worst());
    assert_eq!(figures(&[]), (None, None));
    assert_eq!(figures(&[after(9), after(1), after(2)]), (Some(after(2)), Some(after(9))));
    assert_eq!(figures(&[NEVER, after(4), after(1), after(2)]), (Some(after(3)), Some(NEVER)));
    assert_eq!(figures(&[NEVER, after(1)]), (Some(NEVER), Some(NEVER)));
}

#[test]
fn a_row_shows_overlap_restarts_and_broken_trials() {
    let overlapping = |millis| {
        Some(Trial {
            takeover: Some(after(12_340)),
            overlap: Some(Duration::from_millis(millis)),
            needless_restarts: 1,
        })
    };
    let row = |trials: Vec<Option<Trial>>| cells(&trials.into_iter().collect()).join("|");
    assert_eq!(
        row(vec![overlapping(250), trial(NEVER), overlapping(20)]),
        "3|12.3 s|none in 30 s|in 2, up to 0.250 s|2"
    );
    assert_eq!(row(vec![overlapping(5400), None]), "1, and 1 that broke|12.3 s|12.3 s|in 1, over 5 s|1");
}

#[test]
fn tenure_is_compared_with_the_best_peer_of_its_own_class() {
    let (ours, best, slower, tuned) =
        (tenure::at_defaults(), etcd::at_defaults(), consul::at_defaults(), etcd::tuned());
    let against = |worst| {
        let peers = [deaths(&slower, &[NEVER]), deaths(&best, &[after(1), worst]), deaths(&tuned, &[after(1000)])];
        report(&[deaths(&ours, &[after(5000); 20])].into_iter().chain(peers).collect::<Vec<_>>())
    };
    let (met, missed) = (against(after(10_000)), against(after(9900)));
    assert!(met.text.contains("| 0.50 of 10.0 s (etcdctl lock) | met |") && !met.has_failed, "{}", met.text);
    assert!(missed.text.contains("| 0.51 of 9.90 s (etcdctl lock) | **missed** |") && missed.has_failed);
    assert_eq!(met.chart.unwrap().matches("<circle").count(), 24);
}

#[test]
fn a_target_is_met_only_by_enough_trials_that_all_meet_it() {
    let ours = tenure::tuned();
    let says = |takeovers: &[Takeover], words: &str| report(&[deaths(&ours, takeovers)]).text.contains(words);
    assert!(says(&[after(750); 50], "| 0.750 s, of 50 | met |"));
    assert!(says(&[after(750); 49], "| 0.750 s, of 49 | the run was too short to say |"));
    assert!(says(&[after(600), after(751)], "| 0.751 s, of 2 | **missed** |"));
    assert!(says(&[after(600), NEVER], "| none in 30 s, of 2 | **missed** |"));
}

#[test]
fn one_overlap_of_tenures_fails_the_run() {
    let ours = tenure::at_defaults();
    let mut results = [deaths(&ours, &[after(5000); 20])];
    assert!(!report(&results).has_failed);
    let overlapping = Trial { overlap: Some(Duration::ZERO), ..Trial::default() };
    results[0].trials.push((Fault::LeadingBystanderDies, Some(overlapping)));
    assert!(report(&results).has_failed);
}

#[test]
fn only_a_parts_own_figures_are_replaced() {
    let page = |figures: &str| {
        format!("one\n<!-- bench:a -->\n\n{figures}<!-- /bench:a -->\ntwo\n<!-- bench:b -->\nkept\n<!-- /bench:b -->\n")
    };
    assert_eq!(splice(&page("old\n"), "a", "new\n").unwrap(), page("new\n"));
    assert_eq!(splice(&page(""), "c", "").unwrap_err().to_string(), "the page has no <!-- bench:c -->");
    assert!(splice("<!-- /bench:a --><!-- bench:a -->", "a", "").is_err());
}
