//! Somebody who types what the pages say.

use std::collections::VecDeque;

use tenure_integration::bed::{Bed, Host, Running, wait_until};

use crate::hosts::User;
use crate::pages::{Block, Line, blocks};

pub struct Reader<'bed> {
    bed: &'bed Bed,
    user: User,
    unread: Vec<Block>,
    /// What is left of the open section, and the host for lines without a prompt.
    lines: VecDeque<Line>,
    host: &'bed Host,
    exports: String,
    /// What stands for `TOKEN`.
    token: String,
    other_shells: Vec<Running>,
}

impl<'bed> Reader<'bed> {
    /// Every block of `sections` has to be used before [`Self::finish`].
    pub fn new(bed: &'bed Bed, user: User, sections: &[&str]) -> Self {
        let unread = blocks().filter(|it| it.is_for_running() && sections.contains(&it.section.as_str())).collect();
        let (lines, exports, token, other_shells) = Default::default();
        Self { bed, user, unread, lines, host: &bed.all_hosts()[0], exports, token, other_shells }
    }

    /// The text of the section's next file.
    #[track_caller]
    pub fn file(&mut self, section: &str) -> String {
        let place = self.unread.iter().position(|it| it.section == section && it.is_file());
        self.unread.remove(place.unwrap_or_else(|| panic!("there is no file under {section:?}"))).text
    }

    /// Turns to a section's commands, at `host`.
    #[track_caller]
    pub fn open(&mut self, section: &str, host: &'bed Host) -> &mut Self {
        assert!(self.lines.is_empty(), "these were not run: {:#?}", self.lines);
        let blocks = self.unread.extract_if(.., |it| it.section == section && !it.is_file());
        self.lines = blocks.flat_map(|block| block.lines()).collect();
        assert!(!self.lines.is_empty(), "there is no command under {section:?}");
        (self.host, self.exports) = (host, String::new());
        self
    }

    /// Follows "and the same on c": the next two lines are also typed there, with a token of their own.
    #[track_caller]
    pub fn through_joining(&mut self, first: &Host, other: &Host) {
        self.through("tenure token create");
        let for_other = |line: &Line| Line {
            host: Some(other.name().to_owned()),
            command: line.command.replace(" b", &format!(" {}", other.name())),
            comment: String::new(),
        };
        let again: Vec<Line> = self.lines.iter().take(2).map(for_other).collect();
        self.through("systemctl");
        self.token = self.user.types(first, "tenure token create").succeeds();
        again.iter().for_each(|line| _ = self.run(line));
    }

    /// Runs lines up to one that has `words`, and returns what that one printed.
    #[track_caller]
    pub fn through(&mut self, words: &str) -> String {
        loop {
            let Some(line) = self.lines.pop_front() else { panic!("the section has no further `{words}`") };
            let printed = self.run(&line);
            if line.command.contains(words) {
                return printed;
            }
        }
    }

    /// Runs the rest of the section, and returns all that it printed.
    pub fn rest(&mut self) -> String {
        std::mem::take(&mut self.lines).iter().map(|line| self.run(line)).collect()
    }

    /// Replaces a word in capitals, in the rest of the section.
    pub fn taking(&mut self, placeholder: &str, value: &str) -> &mut Self {
        self.lines.iter_mut().for_each(|line| line.command = line.command.replace(placeholder, value));
        self
    }

    #[track_caller]
    pub fn finish(self) {
        let unread: Vec<_> = self.unread.iter().map(|block| (&block.section, &block.text)).collect();
        assert!(unread.is_empty() && self.lines.is_empty(), "these were not run: {unread:#?} {:#?}", self.lines);
    }

    fn run(&mut self, line: &Line) -> String {
        let host = line.host.as_ref().map_or(self.host, |name| self.bed.host(name));
        println!("{}$ {}", host.name(), line.command);
        let token = self.token.trim();
        let command = line.command.replace(" TOKEN", &format!(" {token}")).replace("=TOKEN", &format!("={token}"));
        let is_for_cron = command.starts_with(|first: char| first == '*' || first.is_ascii_digit());
        let command = if is_for_cron { command.splitn(6, ' ').last().unwrap() } else { &command };

        if ["tenure agent", "tenure controller", "--follow"].iter().any(|words| command.contains(words)) {
            let log = command.split_once("tenure ").unwrap().1.split(' ').next().unwrap();
            self.other_shells.push(host.launch(log, &mut self.user.shell(host, &format!("exec env {command}"))));
            if log == "agent" {
                wait_until("the agent answers", || self.user.types(host, "tenure status").code == Some(0));
            }
            return String::new();
        }
        if command.starts_with("export ") {
            self.exports = self.user.types(host, &format!("{}{command}\nexport -p", self.exports)).succeeds();
            return String::new();
        }
        let outcome = self.user.types(host, &format!("{}{command}", self.exports));
        print!("{}{}", outcome.stdout, outcome.stderr);
        assert_eq!(outcome.code, Some(i32::from(line.comment.contains("exits with 1"))), "`{}`", line.command);
        if command.starts_with("tenure token create") {
            self.token.clone_from(&outcome.stdout);
        }
        outcome.stdout
    }
}
