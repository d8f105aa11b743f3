//! The watchdog's log. A thread writes it and lines are dropped when that falls behind: no kill waits for a reader.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::time::Duration;

use tenure_lease::WallTime;

const QUEUED_LINES: usize = 1024;
const LARGEST_FILE: u64 = 256 * 1024;

pub(crate) struct Log {
    lines: SyncSender<String>,
    finished: Receiver<()>,
}

impl Log {
    /// Writes to stderr. The agent points that at `file`, which is emptied whenever it has grown large.
    pub fn start(file: PathBuf) -> io::Result<Self> {
        let (lines, queue) = sync_channel::<String>(QUEUED_LINES);
        let (running, finished) = channel();
        std::thread::Builder::new().stack_size(128 * 1024).spawn(move || {
            let _running = running;
            for line in queue {
                // A failure to log cannot be logged.
                if file.metadata().is_ok_and(|file| file.len() > LARGEST_FILE) {
                    let _ = File::create(&file);
                }
                let _ = io::stderr().write_all(line.as_bytes());
            }
        })?;
        Ok(Self { lines, finished })
    }

    pub fn say(&self, line: impl std::fmt::Display) {
        let _ = self.lines.try_send(format!("{:.3} {line}\n", WallTime::now()));
    }

    /// Gives the last lines a moment to get out.
    pub fn finish(self) {
        drop(self.lines);
        let _ = self.finished.recv_timeout(Duration::from_millis(200));
    }
}
