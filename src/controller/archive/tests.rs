use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;

use serde_json::Value;
use tenure_client::types::EventPage;
use tenure_lease::audit::{Action, Details, Event};
use tenure_lease::{GroupId, WallTime};

use super::files::Files;
use super::ledger::OtherCluster;

const FIRST_FILE: &str = "events-000001.jsonl";

fn events(ids: RangeInclusive<u64>, former_group: Option<u64>) -> Vec<Event> {
    let event = |id| Event {
        id,
        policy: "p".into(),
        at: WallTime::from_second(id as i64).unwrap(),
        action: Action::SettingsChanged,
        actor: Some("é\n".into()),
        details: Details::default(),
        former_group_id: former_group.map(GroupId),
    };
    ids.map(event).collect()
}

fn page(group_id: u64, events: Vec<Event>) -> EventPage {
    EventPage { events, cursor: 0, group_id, deleted: false, more: false, stale: false }
}

/// One life of a controller.
fn archive(dir: &Path, full_at: u64, page: EventPage) -> Files {
    let files = Files::open(dir, full_at).unwrap();
    let lines = files.ledger.news(page).unwrap();
    files.append(&lines).unwrap()
}

fn summary(file: &Path) -> String {
    let word = |line: Value| match line.get("gap") {
        Some(gap) => format!("{}:{}..{}", line["groupId"], gap["after"], gap["before"]),
        None => format!("{}:{}", line["groupId"], line["id"]),
    };
    let text = fs::read_to_string(file).unwrap();
    text.lines().map(|line| word(serde_json::from_str(line).unwrap())).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_write_that_is_torn_at_any_byte_loses_and_repeats_nothing() {
    // Hundreds of syncs would take seconds on a disk.
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let file = dir.path().join(FIRST_FILE);
    let write = || archive(dir.path(), u64::MAX, page(7, events(3..=4, None)));
    write();
    let whole = fs::read(&file).unwrap();
    for length in 0..=whole.len() {
        fs::write(&file, &whole[..length]).unwrap();
        write();
        // A gap whose next event was torn off is not told twice either.
        assert_eq!(summary(&file), "7:0..3 7:3 7:4", "after {length} bytes");
    }
}

#[test]
fn a_recovery_repeats_no_event_and_hides_none_that_has_a_lost_ones_id() {
    let dir = tempfile::tempdir().unwrap();
    let recovered = |id| Event { action: Action::PolicyRecovered, ..events(id..=id, None).remove(0) };
    archive(dir.path(), u64::MAX, page(1, events(1..=3, None)));
    let second = [events(1..=2, Some(1)), vec![recovered(3)]].concat();
    archive(dir.path(), u64::MAX, page(2, second));
    let third = [events(1..=2, Some(1)), events(3..=4, Some(2)), vec![recovered(5)]].concat();
    archive(dir.path(), u64::MAX, page(3, third.clone()));
    let files = archive(dir.path(), u64::MAX, page(3, third));
    assert_eq!(summary(&dir.path().join(FIRST_FILE)), "1:1 1:2 1:3 2:3 2:4 3:5");
    assert_eq!(Vec::from_iter(files.ledger.open()), [(3, "p")]);
}

#[test]
fn events_and_groups_that_are_gone_leave_a_gap_once() {
    let dir = tempfile::tempdir().unwrap();
    archive(dir.path(), u64::MAX, page(1, events(1..=1, None)));
    archive(dir.path(), u64::MAX, page(1, events(2..=2, None)));
    let mut files = archive(dir.path(), u64::MAX, page(1, events(9..=9, None)));
    for _ in 0..2 {
        let farewell = Vec::from_iter(files.ledger.farewell(1, "p"));
        files = files.append(&farewell).unwrap();
    }
    assert_eq!(summary(&dir.path().join(FIRST_FILE)), "1:1 1:2 1:2..9 1:9 1:9..null");
}

#[test]
fn full_files_can_be_moved_away_and_the_checkpoint_can_be_lost() {
    let dir = tempfile::tempdir().unwrap();
    archive(dir.path(), 1, page(1, events(1..=2, None)));
    fs::remove_file(dir.path().join("checkpoint.json")).unwrap();
    archive(dir.path(), 1, page(1, events(1..=3, None)));
    fs::remove_file(dir.path().join(FIRST_FILE)).unwrap();
    archive(dir.path(), 1, page(1, events(1..=4, None)));
    assert_eq!(["2", "3"].map(|n| summary(&dir.path().join(format!("events-00000{n}.jsonl")))), ["1:3", "1:4"]);
}

#[test]
fn another_clusters_events_and_a_damaged_line_are_refused() {
    let dir = tempfile::tempdir().unwrap();
    let files = archive(dir.path(), u64::MAX, page(1, events(1..=2, None)));
    let mut others = events(1..=3, None);
    others[1].at = WallTime::MAX;
    for events in [others, events(1..=1, None)] {
        assert_eq!(files.ledger.news(page(1, events)), Err(OtherCluster(1)));
    }

    assert_eq!(files.ledger.news(EventPage { deleted: true, ..page(1, Vec::new()) }), Ok(Vec::new()));

    let file = dir.path().join(FIRST_FILE);
    let damaged = fs::read_to_string(&file).unwrap().replacen("\n{", "\n\0", 1);
    fs::write(&file, &damaged).unwrap();
    let error = format!("{:#}", Files::open(dir.path(), u64::MAX).err().unwrap());
    assert!(error.contains("line 2 is damaged"), "{error}");
    assert_eq!(fs::read_to_string(&file).unwrap(), damaged);
}
