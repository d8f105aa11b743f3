//! How records are written. Agent and watchdog are upgraded separately, so the format has its own version.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{at, boot_id};

pub const VERSION: u32 = 1;
const LARGEST_FILE: u64 = 128 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error(
        "it has format {0}, and this program knows format {VERSION}: run tenure and tenure-watchdog of one release"
    )]
    UnknownFormat(u32),
    #[error("it is from another boot")]
    OtherBoot,
    #[error("it is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    boot: String,
    content: T,
}

pub fn encode<T: Serialize>(content: &T, boot: &str) -> serde_json::Result<Vec<u8>> {
    serde_json::to_vec(&Envelope { format: VERSION, boot: boot.to_owned(), content })
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8], boot: &str) -> Result<T, Unreadable> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    match serde_json::from_slice::<Envelope<T>>(bytes) {
        Ok(Envelope { format, .. }) if format != VERSION => Err(Unreadable::UnknownFormat(format)),
        Ok(envelope) if envelope.boot != boot => Err(Unreadable::OtherBoot),
        Ok(envelope) => Ok(envelope.content),
        Err(damage) => match serde_json::from_slice(bytes) {
            Ok(Versioned { format }) if format != VERSION => Err(Unreadable::UnknownFormat(format)),
            _ => Err(damage.into()),
        },
    }
}

pub(crate) fn load<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    let mut bytes = Vec::with_capacity(512);
    File::open(path).and_then(|file| file.take(LARGEST_FILE).read_to_end(&mut bytes)).map_err(at(path))?;
    decode(&bytes, &boot_id()?).map_err(|why| io::Error::new(io::ErrorKind::InvalidData, why)).map_err(at(path))
}

/// Whether a file that failed to load is missing or undecodable. Any other failure says nothing about its content.
pub(crate) fn is_void(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::InvalidData)
}

pub(crate) fn default_if_void<T: Default>(loaded: io::Result<T>) -> io::Result<T> {
    loaded.or_else(|error| if is_void(&error) { Ok(T::default()) } else { Err(error) })
}

pub(crate) fn store<T: Serialize>(path: &Path, draft: &Path, content: &T) -> io::Result<()> {
    crate::files::replace(path, draft, &encode(content, &boot_id()?)?, 0o600)
}
