//! The decoder reads what peers send, so no input may crash it or make it greedy.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use serde::{Deserialize, Serialize};
use tenure_raft_store::{decode, encode};

use crate::fixture::{Entry, entries, seeded};

#[derive(Debug, Serialize, Deserialize)]
enum Chain {
    End,
    Link(Box<Chain>),
}

#[test]
fn fields_are_named() {
    #[derive(Serialize)]
    struct Point {
        x: u8,
    }
    assert_eq!(decode::<BTreeMap<String, u8>>(&encode(&Point { x: 1 }).unwrap()).unwrap(), [("x".into(), 1)].into());
}

#[test]
fn nesting_is_bounded_even_through_enums() {
    let chain = |links| [b"\x81\xa4Link".repeat(links), b"\xa3End".into()].concat();
    decode::<Chain>(&chain(60)).unwrap();
    assert!(decode::<Chain>(&chain(100_000)).unwrap_err().to_string().contains("depth"));
}

#[test]
fn claimed_lengths_and_trailing_bytes_are_refused() {
    assert!(decode::<Vec<u64>>(b"\xdd\xff\xff\xff\xff").is_err());
    assert!(decode::<String>(b"\xdb\xff\xff\xff\xff").is_err());
    assert!(decode::<serde_bytes::ByteBuf>(b"\xc6\xff\xff\xff\xff").is_err());
    assert!(decode::<u8>(b"\x01\x02").is_err());
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_mangled_entry_is_refused_or_is_an_entry(edits in vec(any::<(prop::sample::Index, u8)>(), 0..4)) {
        let mut bytes = encode(&entries(5..6, 3)[0]).unwrap();
        for (at, byte) in edits {
            *at.get_mut(&mut bytes) = byte;
        }
        if let Ok(entry) = decode::<Entry>(&bytes) {
            prop_assert_eq!(decode::<Entry>(&encode(&entry).unwrap()).unwrap(), entry);
        }
    }
}
