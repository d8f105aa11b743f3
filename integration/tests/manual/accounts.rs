//! Every command in the manual is run by some test or, where it is only mentioned, known to the parser.

use std::fs;
use std::process::Command;

use tenure_integration::bed::{Outcome, built_program};

use crate::pages::{Line, Page, blocks, pages, repository};
use crate::tours;

/// `deploy/` runs their lines, and checks that the pages have them.
const RUN_BY_DEPLOY: [&str; 6] = [
    "install.md: Installing",
    "install.md: Upgrading",
    "install.md: Compose",
    "kubernetes.md: Installing",
    "kubernetes.md: Scaling and upgrading",
    "kubernetes.md: The relay, the controller and Prometheus",
];

/// There is no kubectl or registry in those tests. They make the secrets through the API server.
const NOT_RUN: [&str; 3] = ["kubectl create secret ", "docker push ", "tenure node list"];

fn is_run_by_deploy(command: &str) -> bool {
    let squeezed = |text: &str| text.replace('\\', "").split_whitespace().collect::<Vec<_>>().join(" ");
    let sources = fs::read_dir(repository("integration/tests/deploy")).unwrap();
    let sources: String = sources.map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap()).collect();
    let in_pod = command.strip_prefix("kubectl exec -n leases tenure-0 -- ");
    let command = in_pod.map_or(command, |command| command.split(" > ").next().unwrap());
    NOT_RUN.iter().any(|it| command.starts_with(it))
        || squeezed(&sources).contains(&format!("\"{}\"", squeezed(command)))
}

/// Returns what follows it on the line.
fn check_make(command: &str) -> Option<&str> {
    let (make, rest) = command.split_once(" && ").map_or((command, None), |(make, rest)| (make, Some(rest)));
    let makefile = fs::read_to_string(repository("Makefile")).unwrap();
    for (variable, _) in make.split(' ').filter_map(|word| word.split_once('=')) {
        assert!(makefile.contains(&format!("$({variable})")), "`{make}`: the Makefile has no {variable}");
    }
    let dry_run = make.replacen("make", "make -n", 1).replace("=PATH", "=Makefile");
    let printed = Outcome::of(Command::new("sh").args(["-c", &dry_run]).current_dir(repository(""))).succeeds();
    assert!(!printed.contains("Nothing to be done"), "`{make}` does nothing");
    rest
}

#[test]
fn every_block_is_run_by_some_test() {
    let toured = tours::ALL.concat();
    for block in blocks().filter(|it| it.is_for_running() && !toured.contains(&it.section.as_str())) {
        for Line { command, .. } in block.lines() {
            let rest = if command.starts_with("make ") { check_make(&command) } else { Some(command.as_str()) };
            assert!(
                rest.is_none_or(|rest| RUN_BY_DEPLOY.contains(&block.section.as_str()) && is_run_by_deploy(rest)),
                "no test runs `{command}`; add {:?} to a tour in tours.rs",
                block.section
            );
        }
    }
}

/// What is in backticks, which may span lines.
fn spans(text: &str) -> impl Iterator<Item = String> {
    text.split('`').skip(1).step_by(2).map(|span| span.replace('\n', " ").replace("\\|", "|"))
}

/// The sub-commands and options that the program's own help lists.
fn parser(path: &[&'static str]) -> clap::Command {
    let help = Outcome::of(Command::new(built_program("tenure")).args(&path[1..]).arg("-h")).succeeds().leak();
    let commands = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands = commands.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help");
    let options = help.lines().filter(|line| line.trim_start().starts_with('-')).filter_map(|line| {
        let (name, rest) = line.split_once("--").map(|(_, it)| it.split_once(' ').unwrap_or((it, "")))?;
        let action = if rest.starts_with('<') { clap::ArgAction::Set } else { clap::ArgAction::SetTrue };
        Some(clap::Arg::new(name).long(name).action(action))
    });
    let commands = commands.map(|name| parser(&[path, &[name]].concat()));
    clap::Command::new(path[path.len() - 1]).args(options).subcommands(commands)
}

/// A mention may leave arguments out, have placeholders, and list alternatives as in `raft status|log`.
fn check(command: &clap::Command, words: &[&str]) -> Result<(), String> {
    let Some((word, rest)) = words.split_first().filter(|(word, _)| **word != "--") else { return Ok(()) };
    if let Some(option) = word.strip_prefix("--") {
        let name = option.split('=').next();
        let known = command.get_arguments().find(|it| it.get_long() == name);
        let known = known.ok_or_else(|| format!("`{}` has no {word}", command.get_name()))?;
        let has_value = known.get_action().takes_values() && rest.first().is_some_and(|it| !it.starts_with("--"));
        return check(command, &rest[usize::from(has_value && !option.contains('='))..]);
    }
    if !command.has_subcommands() {
        return check(command, rest);
    }
    word.split('|').try_for_each(|name| {
        check(command.find_subcommand(name).ok_or_else(|| format!("`{}` has no {name}", command.get_name()))?, rest)
    })
}

fn check_mention(parser: &clap::Command, mention: &str) -> Result<(), String> {
    // An option of every sub-command may be mentioned without one.
    if mention == "raft --offline" {
        return check(parser, &["raft", "log", "--offline"]);
    }
    check(parser, &mention.split([' ', '[', ']']).filter(|word| !word.is_empty()).collect::<Vec<_>>())
}

/// Without `tenure`. Tables of commands leave that out, and tables of options name the command in their heading.
fn mentions(page: &Page) -> Vec<String> {
    let mut mentions: Vec<_> =
        spans(&page.prose).filter_map(|it| Some(it.strip_prefix("tenure ")?.to_owned())).collect();
    for table in page.prose.split("\n\n") {
        let mut cells = table.trim().lines().filter_map(|row| row.strip_prefix("| ")?.split(" | ").next());
        match cells.next() {
            Some("Command") if ["cli.md", "debugging.md"].contains(&page.name.as_str()) => {
                mentions.extend(cells.flat_map(spans));
            }
            Some(heading) if heading.starts_with("Option of") => {
                for cell in cells {
                    let commands =
                        spans(heading).filter(|it| !cell.contains(" only)") || cell.contains(&format!("`{it}`")));
                    for command in commands {
                        mentions
                            .extend(spans(cell).filter(|it| it.starts_with("--")).map(|it| format!("{command} {it}")));
                    }
                }
            }
            _ => {}
        }
    }
    mentions
}

#[test]
fn commands_in_prose_and_tables_exist() {
    let parser = parser(&["tenure"]);
    for wrong in ["stats", "node lsit", "status web --jsno", "raft log|nope POLICY", "--server a nope"] {
        assert!(check_mention(&parser, wrong).is_err(), "{wrong}");
    }
    let (mut errors, mut mentioned) = (Vec::new(), Vec::new());
    for page in pages() {
        spans(&page.prose).filter(|it| it.starts_with("make ")).for_each(|it| _ = check_make(&it));
        for mention in mentions(&page) {
            errors
                .extend(check_mention(&parser, &mention).err().map(|why| format!("{}: `{mention}`: {why}", page.name)));
            mentioned.extend(mention.split(' ').next().map(str::to_owned));
        }
    }
    let shown = parser.get_subcommands();
    let missing = shown.map(clap::Command::get_name).filter(|name| !mentioned.iter().any(|it| it == name));
    errors.extend(missing.map(|name| format!("no page mentions `tenure {name}`")));
    assert!(errors.is_empty(), "{errors:#?}");
}
