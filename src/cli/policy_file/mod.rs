//! The policy file: TOML in, [`Settings`] out, and every complaint with its line.
//!
//! The file is rewritten as the API's JSON, so `Settings` is defined once. On the way each value's place in the
//! file is noted under its JSON pointer, which is how an error from the server finds its line too.

mod write;

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use serde_json::{Map, Value};
use tenure_lease::Span;
use tenure_lease::settings::{
    Adopt, Container, Fallback, Health, Login, MAX_POLICY_BYTES, Process, Route, Settings, closest,
};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::api::from_value;
pub use write::to_toml;

/// Their values are keywords or node names, which have no capitals.
const CASELESS: [&str; 8] = [
    "/route/ingress",
    "/route/queue",
    "/candidates",
    "/witness",
    "/partitionMode",
    "/failbackAfter",
    "/fallback",
    "/adopt/node",
];
/// Text that people also type as a bare number.
const NUMERIC_TEXT: [&str; 7] = [
    "/container/ports",
    "/container/user",
    "/process/user",
    "/container/limits/memory",
    "/container/limits/shm",
    "/health/tcp",
    "/route/listen",
];
const DURATIONS: [&str; 11] = [
    "settle",
    "fallbackAfter",
    "leaseTtl",
    "stopGrace",
    "failbackAfter",
    "interval",
    "timeout",
    "startPeriod",
    "queueTimeout",
    "queueDelay",
    "drain",
];
const LOGIN: &str = "/container/registry";
const LONGEST_QUOTE: usize = 160;

pub struct PolicyFile {
    name: String,
    text: String,
    /// Byte offsets in `text`, by JSON pointer.
    places: BTreeMap<String, usize>,
    /// The settings that an error may quote. Not whole lines, since one line can also hold part of `env`.
    quotable: Vec<Range<usize>>,
}

impl PolicyFile {
    pub fn read(path: &Path) -> anyhow::Result<(Self, Settings)> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { "standard input".to_owned() } else { path.display().to_string() };
        let source: Box<dyn Read> = match is_stdin {
            true => Box::new(std::io::stdin()),
            false => Box::new(std::fs::File::open(path).with_context(|| format!("cannot read {name}"))?),
        };
        let mut bytes = Vec::new();
        source
            .take(MAX_POLICY_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .with_context(|| format!("cannot read {name}"))?;
        ensure!(
            bytes.len() <= MAX_POLICY_BYTES,
            "{name} is larger than a policy may be: {} KiB",
            MAX_POLICY_BYTES / 1024
        );
        let text = String::from_utf8(bytes).with_context(|| format!("{name} must be saved as UTF-8"))?;
        Self::parse(name, &text)
    }

    fn parse(name: String, text: &str) -> anyhow::Result<(Self, Settings)> {
        // So that a string of several lines does not depend on the editor that saved it.
        let text = &text.replace("\r\n", "\n");
        let mut file = Self { name, text: text.clone(), places: BTreeMap::new(), quotable: Vec::new() };
        let table = DeTable::parse(text).map_err(|error| file.not_toml(&error))?;
        let value = file.table(table.get_ref(), "", &every_key())?;
        let settings: Settings = from_value(value)
            .and_then(|settings: Settings| settings.validate().map(|()| settings))
            .map_err(|invalid| file.blame(&invalid.pointer, &invalid.message))?;
        Ok((file, settings))
    }

    fn not_toml(&mut self, error: &toml::de::Error) -> anyhow::Error {
        let offset = self.text.floor_char_boundary(error.span().map_or(0, |span| span.start));
        let so_far = &self.text[..self.text[offset..].find('\n').map_or(self.text.len(), |rest| offset + rest)];
        // Until the file parses there is no telling where a secret ends, so nothing is quoted once one may have begun.
        if !["env", "registry", "password"].iter().any(|word| so_far.to_ascii_lowercase().contains(word)) {
            self.quotable.push(0..so_far.len());
        }
        let is_lookalike = |c: char| "“”‘’".contains(c) || c.is_whitespace() && !c.is_ascii();
        let cure = match so_far.rsplit('\n').next().is_some_and(|line| line.contains(is_lookalike)) {
            true => "; the line has a curly quote or a no-break space, so retype it",
            false => "",
        };
        self.at(Some(offset), &format!("this is not valid TOML: {}{cure}", error.message()))
    }

    /// An error about the value at `pointer`, or about the nearest thing around it that the file has.
    pub fn blame(&self, pointer: &str, message: &str) -> anyhow::Error {
        let mut around = std::iter::successors(Some(pointer), |pointer| Some(pointer.rsplit_once('/')?.0));
        let keys = pointer.split('/').take(4).filter(|key| key.parse::<usize>().is_err() && !key.is_empty());
        let key = keys.map(snake_case).collect::<Vec<_>>().join(".");
        let message = if key.is_empty() { message.to_owned() } else { format!("{key}: {message}") };
        self.at(around.find_map(|pointer| self.places.get(pointer).copied()), &message)
    }

    fn at(&self, offset: Option<usize>, message: &str) -> anyhow::Error {
        let Some(offset) = offset else { return anyhow!("{}: {message}", self.name) };
        let line = self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        let quote = self.quote(offset).map_or_default(|quote| format!("\n{line:>5} | {quote}"));
        anyhow!("{}:{line}: {message}{quote}", self.name)
    }

    /// As much of the setting at `offset` as is on that line.
    fn quote(&self, offset: usize) -> Option<String> {
        let setting = self.quotable.iter().find(|setting| (setting.start..=setting.end).contains(&offset))?;
        let before = self.text[setting.start..offset].rsplit('\n').next()?;
        let line = self.text[offset - before.len()..setting.end].lines().next()?;
        Some(line.trim().chars().take(LONGEST_QUOTE).collect())
    }

    /// A table of Tenure's own keys, which are those of `known`.
    fn table(&mut self, table: &DeTable, pointer: &str, known: &Value) -> anyhow::Result<Value> {
        let known_keys = || known.as_object().into_iter().flatten().map(|(key, _)| key);
        let mut converted = Map::new();
        for (typed, value) in table {
            let (offset, typed) = (typed.span().start, typed.get_ref());
            let Some(key) = known_keys().find(|key| fold(key) == fold(typed)) else {
                return Err(self.at(
                    Some(offset),
                    &unknown_key(typed, pointer, known_keys().map(|key| snake_case(key)).collect()),
                ));
            };
            let pointer = format!("{pointer}/{key}");
            if let Some(other) = self.places.insert(pointer.clone(), offset) {
                return Err(self.at(Some(offset.max(other)), &format!("{} is given twice", snake_case(key))));
            }
            if !known[key].is_object() && !has_table(value.get_ref()) && !pointer.starts_with(LOGIN) {
                self.quotable.push(offset..value.span().end);
            }
            let value = match (value.get_ref(), &known[key]) {
                (DeValue::Table(table), Value::Object(fields)) if !fields.is_empty() => {
                    self.table(table, &pointer, &known[key])?
                }
                (DeValue::Table(table), Value::Object(_)) => self.users_table(table, &pointer)?,
                // Serde would take a list for the table's values in order.
                (_, Value::Object(_)) => {
                    let header = header(&pointer);
                    return Err(
                        self.blame(&pointer, &format!("this must be a table: {header}, then KEY = VALUE lines"))
                    );
                }
                (DeValue::Integer(_) | DeValue::Float(_), Value::String(_)) if DURATIONS.contains(&key.as_str()) => {
                    return Err(self.blame(&pointer, "a duration needs quotes and a unit, like \"5s\" or \"500ms\""));
                }
                (DeValue::String(_), Value::Array(_)) => {
                    return Err(self.blame(&pointer, "this must be a list, like [\"one\", \"two\"]"));
                }
                _ => self.value(value, &pointer)?,
            };
            converted.insert(key.clone(), value);
        }
        Ok(converted.into())
    }

    /// `env` and `labels`. Keys stay as they are, and a number or a boolean is the text that was typed.
    fn users_table(&mut self, table: &DeTable, pointer: &str) -> anyhow::Result<Value> {
        let entries = table.iter().map(|(key, value)| {
            let text = match value.get_ref() {
                DeValue::String(text) => text.to_string(),
                DeValue::Array(_) | DeValue::Table(_) => {
                    let section = pointer.rsplit('/').next().unwrap_or_default();
                    let message =
                        format!("{section}: {:?} needs a string; a key with dots in it needs quotes", key.get_ref());
                    return Err(self.at(Some(key.span().start), &message));
                }
                _ => self.text[value.span()].to_owned(),
            };
            Ok((key.get_ref().to_string(), Value::from(text)))
        });
        entries.collect::<anyhow::Result<Map<_, _>>>().map(Value::from)
    }

    fn value(&mut self, value: &Spanned<DeValue>, pointer: &str) -> anyhow::Result<Value> {
        self.places.insert(pointer.to_owned(), value.span().start);
        Ok(match value.get_ref() {
            DeValue::String(text) if CASELESS.iter().any(|key| pointer.starts_with(key)) => {
                text.trim().to_lowercase().into()
            }
            // As Docker Compose has it.
            DeValue::String(text) if let (true, Ok(cpus)) = (pointer.ends_with("/cpus"), text.parse::<f64>()) => {
                cpus.into()
            }
            DeValue::String(text) if let ("/route/port", Ok(port)) = (pointer, text.trim().parse::<u16>()) => {
                port.into()
            }
            DeValue::String(text) => text.as_ref().into(),
            DeValue::Integer(_) | DeValue::Float(_)
                if NUMERIC_TEXT.iter().chain([&LOGIN]).any(|key| pointer.starts_with(key)) =>
            {
                self.text[value.span()].into()
            }
            DeValue::Float(number) if pointer.ends_with("/cpus") => number.as_str().parse::<f64>().ok().into(),
            DeValue::Boolean(truth) => (*truth).into(),
            DeValue::Integer(integer) => match i64::from_str_radix(integer.as_str(), integer.radix()) {
                Ok(number) => number.into(),
                Err(error) => return Err(self.blame(pointer, &error.to_string())),
            },
            DeValue::Array(items) => {
                let items =
                    items.iter().enumerate().map(|(position, item)| self.value(item, &format!("{pointer}/{position}")));
                items.collect::<anyhow::Result<Value>>()?
            }
            other => return Err(self.blame(pointer, &format!("a {} does not belong here", other.type_str()))),
        })
    }
}

/// Settings that have every table, as JSON.
fn every_key() -> Value {
    serde_json::json!(Settings {
        container: Some(Container { registry: Some(Login::default()), ..Container::default() }),
        process: Some(Process::default()),
        adopt: Some(Adopt::default()),
        fallback: Fallback::Backend,
        fallback_after: Some(Span(Duration::ZERO)),
        settle: Some(Span(Duration::ZERO)),
        health: Some(Health::default()),
        route: Some(Route::default()),
        ..Settings::named("")
    })
}

fn has_table(value: &DeValue) -> bool {
    value.is_table() || value.as_array().is_some_and(|items| items.iter().any(|item| has_table(item.get_ref())))
}

fn unknown_key(typed: &str, pointer: &str, known: Vec<String>) -> String {
    let all = every_key();
    let is_key_of = |table: &str| {
        all.pointer(table)
            .and_then(Value::as_object)
            .is_some_and(|keys| keys.keys().any(|key| fold(key) == fold(typed)))
    };
    let tables = ["/container", "/process", "/health", "/route", "/container/limits", LOGIN];
    let homes: Vec<_> = tables.into_iter().filter(|table| is_key_of(table)).map(header).collect();
    match closest(typed, known.iter().map(String::as_str)) {
        _ if is_key_of("") && all[fold(typed)].is_object() => {
            format!("write [{typed}], which is not a part of {}", header(pointer))
        }
        _ if is_key_of("") => format!("{typed} does not belong in {}; move it above that line", header(pointer)),
        _ if !homes.is_empty() => format!("{typed} belongs under {}", homes.join(" or ")),
        Some(meant) => format!("unknown key {typed:?}; did you mean {meant}?"),
        None => format!("unknown key {typed:?}; the keys here are {}", known.join(", ")),
    }
}

fn header(pointer: &str) -> String {
    format!("[{}]", pointer.trim_start_matches('/').replace('/', "."))
}

/// `lease_ttl`, `Lease-TTL` and `leaseTtl` are one key.
fn fold(key: &str) -> String {
    key.replace(['_', '-'], "").to_lowercase()
}

fn snake_case(camel: &str) -> String {
    camel.chars().flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain(c.to_lowercase())).collect()
}

#[cfg(test)]
mod tests;
