//! Files of `NAME=value` lines, quoted as for Docker Compose.
//!
//! The dotenv crates expand `$NAME` from the reader's own environment and quote the faulty line in their errors.
//! Here a `$` is a `$`, as in many a password, and an error gives only the line's number.

use super::validate::SET_BY_TENURE;
use super::{Env, Secret};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct Malformed {
    pub line: usize,
    pub problem: &'static str,
}

/// Of two lines with one name the later counts, as in a shell.
pub fn parse(text: &str) -> Result<Env, Malformed> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (mut env, mut rest) = (Env::new(), text.as_str());
    loop {
        // Files that were joined have a byte-order mark in the middle.
        rest = rest.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if rest.is_empty() {
            return Ok(env);
        }
        if rest.starts_with('#') {
            rest = split_line(rest).1;
            continue;
        }
        let at = |problem| Malformed { line: text[..text.len() - rest.len()].matches('\n').count() + 1, problem };
        let (name, value, after) = assignment(rest).map_err(at)?;
        env.insert(name.to_owned(), Secret(value));
        rest = after;
    }
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// The name, the value, and the lines after them.
fn assignment(text: &str) -> Result<(&str, String, &str), &'static str> {
    let (name, _) = split_line(text).0.split_once('=').ok_or("this is not NAME=value")?;
    let written = &text[name.len() + 1..];
    let name = match name.split_whitespace().collect::<Vec<_>>()[..] {
        [name] | ["export", name] if name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c)) => name,
        _ => return Err("a name has only letters, digits, '_', '.' and '-'"),
    };
    if SET_BY_TENURE.contains(&name) {
        return Err("this variable is set by Tenure");
    }
    let trimmed = written.trim_start_matches(|c: char| c.is_whitespace() && c != '\n');
    let (value, after) = match trimmed.chars().next() {
        Some(quote @ ('"' | '\'')) => quoted(&trimmed[1..], quote)?,
        Some('“' | '”' | '‘' | '’') => return Err("the value begins with a curly quote, so retype it"),
        _ => {
            let (line, after) = split_line(written);
            let end = [" #", "\t#"].iter().filter_map(|comment| line.find(comment)).min().unwrap_or(line.len());
            (line[..end].trim().to_owned(), after)
        }
    };
    if value.contains('\0') { Err("the value contains a NUL byte") } else { Ok((name, value, after)) }
}

/// `text` begins after the opening quote.
fn quoted(text: &str, quote: char) -> Result<(String, &str), &'static str> {
    let (mut value, mut characters) = (String::new(), text.chars());
    let mut next = || characters.next().ok_or("the quote is never closed");
    loop {
        match next()? {
            c if c == quote => break,
            '\\' if quote == '"' => match next()? {
                'n' => value.push('\n'),
                'r' => value.push('\r'),
                't' => value.push('\t'),
                c @ ('"' | '\\' | '$') => value.push(c),
                c => value.extend(['\\', c]),
            },
            c => value.push(c),
        }
    }
    match split_line(characters.as_str()) {
        (rest, after) if rest.trim().is_empty() || rest.trim().starts_with('#') => Ok((value, after)),
        _ => Err("there is more after the closing quote"),
    }
}
