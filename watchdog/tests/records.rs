//! The record decoder and the deadline rules, on generated input.

use std::assert_matches;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tenure_lease::{Deadline, Moment, Slot, Token};
use tenure_watchdog::format::{Unreadable, decode, encode};
use tenure_watchdog::rules::{Armed, Expiry, Record, Status, Verdict, judge};

const BOOT: &str = "this-boot";

fn at(nanos: u64) -> Moment {
    Moment::after_boot(Duration::from_nanos(nanos))
}

fn holding(token: u64, term_at: u64, kill_at: u64) -> Armed {
    Armed { slot: Slot(0), token: Token(token), deadline: Deadline { term_at: at(term_at), kill_at: at(kill_at) } }
}

fn records() -> impl Strategy<Value = Record> {
    any::<(Option<(u64, u64, u64)>, Option<u64>)>().prop_map(|(armed, ended)| Record {
        armed: armed.map(|(token, term_at, kill_at)| holding(token, term_at, kill_at)),
        ended: ended.map(Token),
    })
}

#[derive(Clone, Debug)]
enum Step {
    Arm { token: u64, term_in: u64, grace: u64 },
    End(u64),
    WatchdogLooks,
    Wait(u64),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        3 => (0..6u64, 0..8u64, 0..4u64).prop_map(|(token, term_in, grace)| Step::Arm { token, term_in, grace }),
        1 => (0..4u64).prop_map(Step::End),
        3 => Just(Step::WatchdogLooks),
        3 => (1..4u64).prop_map(Step::Wait),
    ];
    prop::collection::vec(step, 0..40)
}

#[test]
fn format_1_reads_as_documented() {
    let text = r#"{"format":1,"boot":"this-boot","content":
        {"armed":{"slot":0,"token":41,"deadline":{"term_at":3600,"kill_at":3850}},"ended":38}}"#;
    let expected = Record { armed: Some(holding(41, 3600, 3850)), ended: Some(Token(38)) };
    assert_eq!(decode::<Record>(text.as_bytes(), BOOT).unwrap(), expected);
    assert_matches!(decode::<Record>(text.as_bytes(), "next-boot"), Err(Unreadable::OtherBoot));
    for newer in [&text.replace(r#""format":1"#, r#""format":2"#), r#"{"format":2,"other":[]}"#] {
        assert_matches!(decode::<Record>(newer.as_bytes(), BOOT), Err(Unreadable::UnknownFormat(2)));
    }
}

#[test]
fn a_holding_runs_then_is_terminated_then_killed() {
    let armed = holding(5, 100, 110);
    let record = Record { armed: Some(armed), ended: None };
    let opened = Status::default().after(Verdict::Run(armed), at(0));
    let terminate = Verdict::Terminate(Expiry { token: Token(5), kill_at: at(110) });
    let verdicts = [99, 100, 109, 110].map(|now| judge(&record, &opened, at(now)));
    assert_eq!(verdicts, [Verdict::Run(armed), terminate, terminate, Verdict::Kill]);
    assert_eq!(judge(&record, &Status::default(), at(100)), Verdict::Kill, "never opened, so no grace");

    let renewed_too_late = Record { armed: Some(holding(5, 200, 210)), ended: None };
    let expired = opened.after(terminate, at(100));
    assert_eq!([105, 110].map(|now| judge(&renewed_too_late, &expired, at(now))), [terminate, Verdict::Kill]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_record_survives_encoding_and_no_part_of_it_is_a_record(record in records(), cut: prop::sample::Index) {
        let bytes = encode(&record, BOOT).unwrap();
        prop_assert_eq!(decode::<Record>(&bytes, BOOT).unwrap(), record);
        prop_assert!(decode::<Record>(&bytes[..cut.index(bytes.len())], BOOT).is_err());
    }

    #[test]
    fn noise_is_refused(bytes: Vec<u8>) {
        prop_assert!(decode::<Record>(&bytes, BOOT).is_err());
    }

    #[test]
    fn damage_to_anything_but_a_number_never_yields_another_record(
        record in records(), place: prop::sample::Index, byte: u8,
    ) {
        let mut bytes = encode(&record, BOOT).unwrap();
        let replaced = std::mem::replace(place.get_mut(&mut bytes), byte);
        if let Ok(decoded) = decode::<Record>(&bytes, BOOT) {
            prop_assert!(decoded == record || replaced.is_ascii_digit());
        }
    }

    #[test]
    fn a_token_that_stopped_running_never_runs_again(steps in steps()) {
        let (mut record, mut status, mut now) = (Record::default(), Status::default(), 0);
        let (mut running, mut over) = (None, None);
        for step in steps {
            match step {
                Step::Arm { token, term_in, grace } => {
                    let armed = record.arming(holding(token, now + term_in, now + term_in + grace), &status, at(now));
                    prop_assert_eq!(armed.is_some(), Some(Token(token)) > over && Some(Token(token)) >= running);
                    running = armed.map(|_| Token(token)).or(running);
                    record = armed.unwrap_or(record);
                }
                Step::End(token) => (record, over) = (record.ending(Token(token)), over.max(Some(Token(token)))),
                Step::WatchdogLooks => status = status.after(judge(&record, &status, at(now)), at(now)),
                Step::Wait(nanos) => now += nanos,
            }
            match judge(&record, &status, at(now)) {
                Verdict::Run(holding) => prop_assert!(Some(holding.token) > over && at(now) < holding.deadline.term_at),
                _ => over = over.max(running.take()),
            }
        }
    }
}
