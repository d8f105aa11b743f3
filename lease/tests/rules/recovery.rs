use std::time::Duration;

use proptest::prelude::*;
use tenure_lease::recovery::{token_floor, wait};
use tenure_lease::*;

use crate::fixture::*;

const NOW: WallTime = WallTime::constant(1_800_000_000, 0);
const FLOOR: Token = Token(1_800_000_000_000_000);

#[test]
fn a_restored_policy_has_no_lease_and_grants_none_until_it_is_reopened() {
    let mut old = Log::of("ab");
    old.apply(old.granting('a')).unwrap();
    let (seed, former) = (Box::new(old.state.seed().unwrap()), GroupId(7));
    let restore = Command::Restore { seed, former, token_floor: FLOOR, lost: vec!["a".into()], actor: "me".into() };

    let mut log = Log::default();
    log.apply(restore.clone()).unwrap();
    assert_eq!((log.state.leases().count(), log.apply(log.granting('b'))), (0, Err(Rejection::Embargoed)));
    log.apply(Command::Reopen).unwrap();
    log.apply(log.granting('b')).unwrap();
    let granted = log.state.clone();
    assert_eq!(granted.last_token(), FLOOR.next());

    for late in [restore, Command::Embargo] {
        log.apply(late).unwrap();
        assert_eq!(log.state, granted);
    }
    // A reader had seen events 2 to 5 too, which were lost with the voters.
    let events = granted.events();
    assert_eq!([0, 1, 5].map(|cursor| events.carried_cursor(former, cursor)), [Some(0), Some(1), Some(1)]);
    assert_eq!((events.last_id(), events.carried_cursor(GroupId(6), 1)), (2, None));
}

#[test]
fn a_clock_that_is_behind_gives_no_floor_without_the_operators_word() {
    let later = NOW + Duration::from_secs(3);
    assert_eq!(token_floor(NOW, Token(41), Some(NOW), None), Ok(FLOOR));
    assert!(token_floor(NOW, FLOOR, None, None).unwrap_err().contains("--token-above"));
    assert!(token_floor(NOW, Token(41), Some(later), None).unwrap_err().contains("behind"));
    assert_eq!(token_floor(NOW, FLOOR, Some(later), Some(FLOOR.next())), Ok(FLOOR.next()));
    assert_eq!(token_floor(NOW, FLOOR, None, Some(FLOOR)), Ok(FLOOR.next()));
    assert!(token_floor(NOW, FLOOR, None, Some(Token(42))).unwrap_err().contains("has been given"));
    assert!(token_floor(NOW, Token(1), None, Some(Token::LIMIT)).is_err());
    assert_eq!([0, 100, 900].map(|seconds| wait(Duration::from_secs(seconds)).as_secs()), [300, 200, 0]);
}

proptest! {
    #![proptest_config(seeded())]

    /// Each life lasts some milliseconds, gives up to 999 tokens in each, and begins from any earlier backup.
    #[test]
    fn tokens_rise_whichever_backup_is_restored(lives in prop::collection::vec((1..9000_u64, 0..1000_u64, any::<prop::sample::Index>()), 1..20)) {
        let (mut now, mut highest, mut backups) = (NOW, Token(41), vec![(Token(41), NOW)]);
        for (millis, rate, backup) in lives {
            let &(known, taken_at) = backup.get(&backups);
            let floor = token_floor(now, known, Some(taken_at), None).unwrap();
            prop_assert!(floor > highest);
            (now, highest) = (now + Duration::from_millis(millis), Token(floor.0 + millis * rate));
            backups.push((highest, now));
        }
    }
}
