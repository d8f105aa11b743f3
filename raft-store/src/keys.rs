//! Where everything lives in the one key space. Changing this changes the store's format.
//!
//! Numbers are big-endian, so a group's keys are adjacent and its entries are in order.
//!
//! ```text
//! 'g' GROUP RECORD       a group's vote, commit point, purge point or snapshot
//! 'g' GROUP 'e' INDEX    a log entry
//! 'g' GROUP 'n' SERIES INDEX   a note of the state machine's, which outlasts the entries
//! 'm' NAME               a value of the node's own
//! '~' ...                left to the disk itself
//! ```

use std::io;
use std::ops::Range;

use crate::codec::invalid;
use crate::disk::Key;

const GROUP: u8 = b'g';
const ENTRY: u8 = b'e';
const NOTE: u8 = b'n';
const META: u8 = b'm';

#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Record {
    Committed = b'c',
    Purged = b'p',
    Snapshot = b's',
    Vote = b'v',
}

fn in_group(group: u64, kind: u8, rest: &[u8]) -> Key {
    [&[GROUP][..], &group.to_be_bytes(), &[kind], rest].concat()
}

pub fn record(group: u64, record: Record) -> Key {
    in_group(group, record as u8, &[])
}

pub fn entry(group: u64, index: u64) -> Key {
    in_group(group, ENTRY, &index.to_be_bytes())
}

pub fn entries(group: u64, indexes: Range<u64>) -> Range<Key> {
    entry(group, indexes.start)..entry(group, indexes.end)
}

pub fn notes(group: u64, series: u8, indexes: Range<u64>) -> Range<Key> {
    let key = |index: u64| in_group(group, NOTE, &[&[series][..], &index.to_be_bytes()].concat());
    key(indexes.start)..key(indexes.end)
}

pub fn group(group: u64) -> Range<Key> {
    in_group(group, u8::MIN, &[])..in_group(group, u8::MAX, &[])
}

pub fn all_groups() -> Range<Key> {
    vec![GROUP]..vec![GROUP + 1]
}

pub fn meta(name: &str) -> Key {
    [&[META], name.as_bytes()].concat()
}

pub fn group_of(key: &[u8]) -> io::Result<u64> {
    number(key.get(1..).and_then(<[u8]>::first_chunk))
}

pub fn index_of(entry: &[u8]) -> io::Result<u64> {
    number(entry.last_chunk())
}

fn number(bytes: Option<&[u8; 8]>) -> io::Result<u64> {
    bytes.copied().map(u64::from_be_bytes).ok_or_else(|| invalid("a key in the store is too short"))
}
