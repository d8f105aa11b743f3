//! MessagePack with named fields, so that a release can add a field. It also reads what peers send.

use std::io;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

const MAX_DEPTH: usize = 64;

pub fn encode<T: Serialize>(value: &T) -> io::Result<Vec<u8>> {
    rmp_serde::to_vec_named(value).map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))
}

/// Reads exactly one value, nested less than 64 deep, whose every length is backed by bytes.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    // A typed pass alone would reserve memory for claimed lengths, and rmp-serde does not count enums as depth.
    let mut rest = bytes;
    let mut shape = rmp_serde::Deserializer::new(&mut rest);
    shape.set_max_depth(MAX_DEPTH);
    IgnoredAny::deserialize(&mut shape).map_err(invalid)?;
    if !rest.is_empty() {
        return Err(invalid(format!("{} bytes follow the value", rest.len())));
    }
    rmp_serde::from_slice(bytes).map_err(invalid)
}

pub(crate) fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}
