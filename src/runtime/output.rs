//! A bounded page of a copy's output.

use std::collections::VecDeque;

use tenure_lease::Secrets;
use tenure_watchdog::{Placement, keeper};

use super::environment::secrets;
use super::{Output, OutputRequest, RuntimeError};

/// Docker hands longer lines over in parts.
pub(super) const READ_OF_A_LINE: usize = 16 * 1024;
const SHOWN_OF_A_LINE: usize = READ_OF_A_LINE - Secrets::LONGEST_PIECE;
const PAGE_BYTES: usize = 256 * 1024;

/// Keeps the last lines that it is given.
pub(super) struct Page {
    lines: VecDeque<Vec<u8>>,
    bytes: usize,
    most_lines: usize,
    is_continuation: bool,
    pub skipped: bool,
}

impl OutputRequest {
    /// How far `source` has been read, if the cursor is for that.
    pub(super) fn position_in(&self, source: &str) -> Option<u64> {
        self.after.as_deref()?.strip_prefix(source)?.strip_prefix('-')?.parse().ok()
    }
}

impl Page {
    pub fn new(request: &OutputRequest, source: &str) -> Self {
        let is_continuation = request.after.as_ref().is_some_and(|cursor| !cursor.is_empty());
        // What was being read has been replaced, perhaps with its last lines unread.
        let skipped = is_continuation && request.position_in(source).is_none();
        Self { lines: VecDeque::new(), bytes: 0, most_lines: request.most_lines, is_continuation, skipped }
    }

    pub fn push(&mut self, line: &[u8]) {
        let line = line.strip_suffix(b"\n").map_or(line, |line| line.strip_suffix(b"\r").unwrap_or(line));
        let line = &line[..line.len().min(READ_OF_A_LINE)];
        self.bytes += line.len();
        self.lines.push_back(line.to_vec());
        while self.lines.len() > self.most_lines || self.bytes > PAGE_BYTES {
            self.skipped |= self.is_continuation || self.bytes > PAGE_BYTES;
            self.bytes -= self.lines.pop_front().map_or(0, |line| line.len());
        }
    }

    /// Off the async threads, since there may be many secrets to look for in many lines.
    pub async fn finish(self, placement: Placement, source: &str, position: u64) -> Result<Output, RuntimeError> {
        let cursor = format!("{source}-{position}");
        let hide = move || {
            let secrets = secrets(&placement)?;
            let show = |line: &Vec<u8>| {
                let text = String::from_utf8_lossy(line);
                secrets.hide_within(&text, SHOWN_OF_A_LINE) + if text.len() > SHOWN_OF_A_LINE { " [cut]" } else { "" }
            };
            Ok(Output { lines: self.lines.iter().map(show).collect(), cursor, skipped: self.skipped })
        };
        tokio::task::spawn_blocking(hide).await.map_err(std::io::Error::from)?
    }
}

pub(super) async fn of_process(placement: Placement, request: &OutputRequest) -> Result<Output, RuntimeError> {
    let Some(keeper::Output { series, start, bytes }) = placement.output()? else { return Ok(request.nothing_new()) };
    let source = format!("{series:x}");
    let mut page = Page::new(request, &source);
    let mut position = request.position_in(&source).unwrap_or(0);
    let unread = bytes.get(position.saturating_sub(start) as usize..).unwrap_or_default();
    for line in unread.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n")) {
        // What is kept may begin in the middle of a line, and of a secret.
        if position < start {
            (position, page.skipped) = (start, request.after.is_some());
        } else {
            page.push(line);
        }
        position += line.len() as u64;
    }
    page.finish(placement, &source, position).await
}
