use std::time::Duration;

use tenure_lease::controller::{Vacancy, Vigil};
use tenure_lease::{Moment, Slot};

/// The seconds at which a failover is asked for. Each character is one: `.` while all is well, `-` for an empty slot,
/// and otherwise the holder that is offline.
fn asked(ttl: u64, story: &str) -> Vec<u64> {
    let mut vigil = Vigil::default();
    let is_due = |&(second, seen): &(u64, char)| {
        let holder = (seen != '-').then(|| seen.to_string());
        let vacancy = Vacancy { policy: "p".into(), slot: Slot(0), holder, ttl: Duration::from_secs(ttl) };
        let vacancies = (seen != '.').then_some(vacancy).into_iter().collect();
        !vigil.due(vacancies, Moment::after_boot(Duration::from_secs(second))).is_empty()
    };
    (0..).zip(story.chars()).filter(is_due).map(|(second, _)| second).collect()
}

#[test]
fn a_holder_has_to_be_offline_for_a_whole_ttl_and_three_seconds_without_a_break() {
    assert_eq!(asked(5, ".aaaaaaa."), [6, 7]);
    assert_eq!(asked(1, "aaaa"), [3]);
    assert_eq!(asked(5, "aaaaa.aaaaabbbbbb"), [16]);
}

#[test]
fn an_empty_slot_is_asked_about_at_once_and_then_ever_more_seldom() {
    let seconds = asked(5, &"-".repeat(600));
    assert_eq!((&seconds[..3], seconds[seconds.len() - 1] - seconds[seconds.len() - 2]), (&[0, 1, 2][..], 15));
}
