//! Writing for people and for scripts.

use std::fmt::Display;
use std::io::Write;

use serde::Serialize;
use tenure_lease::WallTime;

/// A workload's output ends up in what is printed, and must not be able to drive the terminal.
fn harmless(text: impl Display) -> String {
    text.to_string().chars().map(|c| if c.is_control() && !"\n\t".contains(c) { '\u{fffd}' } else { c }).collect()
}

pub fn say(text: impl Display) -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", harmless(text))?)
}

/// Progress and warnings, kept off stdout.
pub fn note(text: impl Display) {
    _ = writeln!(std::io::stderr(), "{}", harmless(text));
}

pub fn note_if_stale(is_stale: bool) {
    if is_stale {
        note("STALE: read without a quorum, so this may be out of date");
    }
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}

pub fn json_line(value: &impl Serialize) -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(value)?)?)
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

pub fn time(at: WallTime) -> String {
    format!("{at:.3}")
}

/// The word that the API uses for a value.
pub fn word(value: &impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| value.as_str().map(str::to_owned)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn escape_sequences_do_not_reach_the_terminal() {
        assert_eq!(super::harmless("a\u{1b}[2J\r\u{9b}é\n"), "a\u{fffd}[2J\u{fffd}\u{fffd}é\n");
    }
}
