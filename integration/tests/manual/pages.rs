//! README.md and `docs/*.md`, taken apart into code blocks and prose.

use std::fs;
use std::path::{Path, PathBuf};

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

pub struct Page {
    pub name: String,
    pub blocks: Vec<Block>,
    /// All that is outside the blocks.
    pub prose: String,
}

pub struct Block {
    /// The page and the heading above it, as in `cli.md: Making a cluster`.
    pub section: String,
    pub language: String,
    pub text: String,
}

/// One command of a block, which may have been continued over several lines.
#[derive(Debug)]
pub struct Line {
    /// From a prompt such as `a$`.
    pub host: Option<String>,
    pub command: String,
    pub comment: String,
}

pub fn pages() -> Vec<Page> {
    let docs = fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.filter(|path| path.extension().is_some_and(|it| it == "md")).chain([repository("README.md")]);
    paths
        .map(|path| Page::parse(path.file_name().unwrap().to_str().unwrap(), &fs::read_to_string(&path).unwrap()))
        .collect()
}

pub fn blocks() -> impl Iterator<Item = Block> {
    pages().into_iter().flat_map(|page| page.blocks)
}

impl Page {
    pub fn parse(name: &str, text: &str) -> Self {
        let mut page = Self { name: name.to_owned(), blocks: Vec::new(), prose: String::new() };
        let (mut lines, mut heading) = (text.lines(), "");
        while let Some(line) = lines.next() {
            if let Some(language) = line.trim_start().strip_prefix("```") {
                let text =
                    lines.by_ref().take_while(|line| line.trim() != "```").flat_map(|line| [line, "\n"]).collect();
                page.blocks.push(Block { section: format!("{name}: {heading}"), language: language.to_owned(), text });
                continue;
            }
            if line.starts_with('#') {
                heading = line.trim_start_matches('#').trim();
            }
            page.prose.extend([line, "\n"]);
        }
        page
    }
}

impl Block {
    /// Whether it is something that a reader saves, rather than types.
    pub fn is_file(&self) -> bool {
        self.language == "toml" || self.text.starts_with("#!")
    }

    pub fn is_for_running(&self) -> bool {
        ["sh", "bash", "shell", "toml"].contains(&self.language.as_str())
    }

    pub fn lines(&self) -> Vec<Line> {
        let joined = self.text.replace("\\\n", "");
        joined.lines().filter(|line| !line.trim().is_empty()).map(Line::parse).collect()
    }
}

impl Line {
    fn parse(line: &str) -> Self {
        let prompt = line.split_once("$ ").filter(|(host, _)| host.chars().all(char::is_alphanumeric));
        let (host, line) = prompt.unwrap_or(("", line));
        let (command, comment) = line.split_once(" # ").unwrap_or((line, ""));
        Self {
            host: (!host.is_empty()).then(|| host.to_owned()),
            command: command.trim().to_owned(),
            comment: comment.to_owned(),
        }
    }
}
