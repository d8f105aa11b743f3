//! Three steps, of which two rewrite. Neither of those gives the same result when it is done twice.

use std::assert_matches;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::{env, fs};

use tempfile::TempDir;

use super::*;

const LAST: Format = Format(4);
const TEST_STEPS: [Step; 3] = [Step::Rewrite(double_the_tables), Step::Stamp, Step::Rewrite(add_a_total)];
const WATCHED: Files = Files { before_each: watch };
const RUNNER: Runner = Runner { steps: &TEST_STEPS, files: WATCHED };
const VICTIM_DIR: &str = "TENURE_TEST_VICTIM_DIR";
const VICTIM_STOP: &str = "TENURE_TEST_VICTIM_STOP";
const WAITING: &str = "waiting to be killed";

thread_local! {
    static DONE: RefCell<Vec<(String, PathBuf)>> = const { RefCell::new(Vec::new()) };
    static STOP_AFTER: Cell<Option<usize>> = const { Cell::new(None) };
}

fn watch(verb: &str, path: &Path) -> io::Result<()> {
    if STOP_AFTER.get() == Some(DONE.with_borrow(Vec::len)) {
        if env::var_os(VICTIM_DIR).is_some() {
            eprintln!("{WAITING}");
            io::stdin().read_exact(&mut [0])?;
        }
        return Err(io::Error::other("stopped"));
    }
    DONE.with_borrow_mut(|done| done.push((verb.into(), path.into())));
    Ok(())
}

/// Whether it got to the end within so many file operations.
fn run_for(operations: Option<usize>, dir: &Path, to: Format) -> bool {
    DONE.take();
    STOP_AFTER.set(operations);
    let result = RUNNER.run(dir, to);
    STOP_AFTER.set(None);
    result.inspect_err(|error| assert!(error.to_string().ends_with("stopped"), "{error}")).is_ok()
}

fn number(path: &Path) -> io::Result<u32> {
    fs::read_to_string(path)?.parse().map_err(io::Error::other)
}

fn double_the_tables(store: &Path, staged: &Path) -> io::Result<()> {
    WATCHED.make_dir(&staged.join("tables"))?;
    names_in(&store.join("tables"))?.iter().map(|name| Path::new("tables").join(name)).try_for_each(|table| {
        WATCHED.write(&staged.join(&table), (2 * number(&store.join(&table))?).to_string().as_bytes())
    })
}

fn add_a_total(store: &Path, staged: &Path) -> io::Result<()> {
    let total = number(&store.join("tables/x"))? + number(&store.join("tables/y"))?;
    WATCHED.write(&staged.join("total"), total.to_string().as_bytes())?;
    WATCHED.write(&staged.join("count"), (number(&store.join("count"))? + 1).to_string().as_bytes())
}

type Contents = BTreeMap<String, String>;

fn whole(Format(format): Format) -> Contents {
    let stamp = format!("tenure store format {format}\n");
    let mut files = vec![("FORMAT", &*stamp), ("bystander", "same")];
    files.extend(if format < 2 {
        [("tables/x", "3"), ("tables/y", "5")]
    } else {
        [("tables/x", "6"), ("tables/y", "10")]
    });
    files.extend(if format < 4 { vec![("count", "2")] } else { vec![("count", "3"), ("total", "16")] });
    files.into_iter().map(|(path, text)| (path.into(), text.into())).collect()
}

fn contents(dir: &Path) -> Contents {
    let mut found = Contents::new();
    for name in names_in(dir).unwrap() {
        let (path, name) = (dir.join(&name), name.into_string().unwrap());
        match fs::read_to_string(&path) {
            Ok(text) => found.extend([(name, text)]),
            Err(_) => found.extend(contents(&path).into_iter().map(|(below, text)| (format!("{name}/{below}"), text))),
        }
    }
    found
}

/// In memory, since these tests sync tens of thousands of times.
fn first_store() -> TempDir {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    fs::create_dir(dir.path().join("tables")).unwrap();
    whole(Format::FIRST).iter().for_each(|(path, text)| fs::write(dir.path().join(path), text).unwrap());
    dir
}

/// A reader that changes nothing, such as an older release, finds the store whole or is told that it is not.
fn assert_never_half(dir: &Path) {
    match RUNNER.check(dir) {
        Ok(format) => {
            let mut seen = contents(dir);
            seen.retain(|path, _| !path.starts_with(WORKSHOP) && path != "FORMAT.new");
            assert_eq!(seen, whole(format));
        }
        Err(FormatError::Unfinished(_)) => {
            assert_matches!(Runner::new(&[]).check(dir), Err(FormatError::Newer { .. }));
        }
        Err(other) => panic!("{other}"),
    }
}

fn assert_finishes(dir: &Path) {
    assert!(run_for(None, dir, LAST));
    assert_eq!(contents(dir), whole(LAST));
    assert!(!dir.join(WORKSHOP).exists());
}

fn operations_in_all() -> usize {
    assert_finishes(first_store().path());
    DONE.with_borrow(Vec::len)
}

#[test]
fn a_store_goes_as_far_as_it_is_told_and_never_back() {
    let dir = first_store();
    for (to, reached) in [(1, 1), (3, 3), (2, 3), (4, 4), (4, 4)] {
        RUNNER.run(dir.path(), Format(to)).unwrap();
        assert_eq!(contents(dir.path()), whole(Format(reached)));
    }
    assert!(RUNNER.run(dir.path(), Format(5)).unwrap_err().to_string().contains("no format 5"));
    assert_eq!(
        [(1, 2), (2, 3), (2, 4)].map(|(from, to)| RUNNER.rewrites(Format(from), Format(to))),
        [true, false, true]
    );
}

#[test]
fn a_stop_between_any_two_operations_loses_nothing_nor_does_another_while_it_is_mended() {
    for first in 0..operations_in_all() {
        for second in 0.. {
            let dir = first_store();
            assert!(!run_for(Some(first), dir.path(), LAST));
            assert_never_half(dir.path());
            let is_done = run_for(Some(second), dir.path(), LAST);
            assert_never_half(dir.path());
            assert_finishes(dir.path());
            if is_done {
                break;
            }
        }
    }
}

#[test]
fn sigkill_between_any_two_operations_loses_nothing() {
    if let Some(dir) = env::var_os(VICTIM_DIR) {
        run_for(env::var(VICTIM_STOP).unwrap().parse().ok(), dir.as_ref(), LAST);
        return;
    }
    for stop in 0..operations_in_all() {
        let dir = first_store();
        let mut victim = Command::new(env::current_exe().unwrap());
        victim.args(["--nocapture", "sigkill_between"]).env(VICTIM_DIR, dir.path()).env(VICTIM_STOP, stop.to_string());
        let mut victim = victim.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        assert!(BufReader::new(victim.stderr.take().unwrap()).lines().any(|line| line.unwrap() == WAITING));
        victim.kill().unwrap();
        assert_eq!(victim.wait().unwrap().signal(), Some(9));

        assert_never_half(dir.path());
        let format = RUNNER.settle(dir.path()).unwrap();
        assert_eq!(RUNNER.check(dir.path()).unwrap(), format);
        assert_never_half(dir.path());
        assert_finishes(dir.path());
    }
}

#[test]
fn what_an_older_release_writes_after_a_stop_is_kept() {
    for stop in 0.. {
        let dir = first_store();
        run_for(Some(stop), dir.path(), LAST);
        if Runner::new(&[]).check(dir.path()).is_err() {
            assert!(stop > 10, "the stamp changed after only {stop} operations");
            break;
        }
        fs::write(dir.path().join("tables/x"), "50").unwrap();
        RUNNER.run(dir.path(), LAST).unwrap();
        assert_eq!(contents(dir.path())["total"], "110");
    }
}

/// What a loss of power would show, and a killed process cannot.
#[test]
fn each_thing_is_synced_before_the_next_relies_on_it() {
    let dir = first_store();
    RUNNER.run(dir.path(), Format(3)).unwrap();
    run_for(None, dir.path(), LAST);
    let line = |(verb, path): (String, PathBuf)| format!("{verb} /{}", path.strip_prefix(&dir).unwrap().display());
    let done: Vec<_> = DONE.take().into_iter().map(line).filter(|it| !it.starts_with("create")).collect();
    let expected = "sync /, make /migration, make /migration/4, write /migration/4/total, write /migration/4/count, \
        sync /migration/4/count, sync /migration/4/total, sync /migration/4, sync /migration, sync /, \
        write /FORMAT.new, sync /FORMAT.new, rename /FORMAT.new, sync /, \
        remove /count, rename /migration/4/count, rename /migration/4/total, sync /, \
        remove /migration/4, remove /migration, sync /";
    assert_eq!(done.join(", "), expected);
}

#[test]
fn a_newer_store_is_refused_untouched_even_halfway_through_a_step() {
    let older = Runner::new(&TEST_STEPS[..2]);
    let dir = first_store();
    assert!(!run_for(Some(operations_in_all() - 6), dir.path(), LAST));
    assert_matches!(RUNNER.check(dir.path()), Err(FormatError::Unfinished(_)));
    let before = contents(dir.path());
    assert_matches!(older.settle(dir.path()), Err(FormatError::Newer { found: LAST, newest: Format(3), .. }));
    assert!(older.run(dir.path(), Format(3)).is_err());
    assert_eq!(contents(dir.path()), before);
}
