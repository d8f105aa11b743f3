use tenure_lease::audit::{Action, TakeoverSource};
use tenure_lease::*;

use crate::fixture::*;

fn claim(log: &Log) -> Claim {
    log.slot().lease.as_ref().unwrap().claim.unwrap()
}

#[test]
fn a_takeover_is_timed_by_the_best_clock_and_corrected_when_a_better_is_known() {
    for (is_leader_doubtful, is_holder_doubtful, source) in [
        (false, false, TakeoverSource::Holder),
        (true, false, TakeoverSource::Holder),
        (false, true, TakeoverSource::Voters),
        (true, true, TakeoverSource::Noticed),
    ] {
        let mut log = Log::of("ab");
        log.apply_doubting(log.granting('a'), is_leader_doubtful).unwrap();
        let token = log.state.last_token();
        let renewal = Renewal {
            slot: SLOT,
            token,
            stamp: stamp(1, 1),
            ttl: T,
            claims: Some(Revision(1)),
            unfenced: false,
            retains: false,
        };
        log.apply_doubting(Command::Renew { node: node('a'), renewal }, is_holder_doubtful).unwrap();
        let event = log.state.events().kept().last().unwrap().clone();
        let (granted, claimed) = (WallTime::constant(4, 0), WallTime::constant(5, 0));
        let at = if is_holder_doubtful { granted } else { claimed };
        let details = &event.details;
        assert_eq!(
            (details.takeover_source, details.takeover_at, details.noticed_at),
            (Some(source), Some(at), Some(granted))
        );
        assert_eq!((claim(&log).since, claim(&log).source), (at, source));

        let better = WallTime::constant(4, 500_000_000);
        for (name, token, sequence) in [('b', token, 10), ('a', token.next(), 11), ('a', token, 12)] {
            assert_eq!(claim(&log).since, at, "only the holder may correct it, and only for that token");
            let condition = Condition { claimed_at: Some((token, better)), ..Condition::default() };
            log.apply(Command::Report { node: node(name), stamp: stamp(1, sequence), condition }).unwrap();
        }
        assert_eq!(
            (claim(&log).since, claim(&log).source),
            (if is_holder_doubtful { better } else { at }, TakeoverSource::Holder)
        );
        assert_eq!(log.state.events().kept().last(), Some(&event));
    }
}

#[test]
fn a_change_of_voters_is_one_event_and_names_who_brought_it_about() {
    let mut log = Log::of("abc");
    let voters = |names: &str| Command::Voters { names: names.chars().map(String::from).collect() };
    log.apply(voters("abc")).unwrap();
    log.configure("abd", "v1").unwrap();
    for names in ["abd", "abd", "abe"] {
        log.apply(voters(names)).unwrap();
    }
    let changes = log.state.events().kept().filter(|event| event.action == Action::VotersChanged);
    assert_eq!(
        changes.map(ToString::to_string).collect::<Vec<_>>(),
        ["the voters are a, b, d, and were a, b, c, by a test", "the voters are a, b, e, and were a, b, d"]
    );
}
