//! The copy that the test bed runs. It leaves proof of every few milliseconds in which it was alive.
//!
//!     workload TRAIL [OPTION]...
//!
//!     --ignore-sigterm     only SIGKILL stops it
//!     --detach-child       a grandchild in a session of its own writes too, and ignores SIGTERM
//!     --describe=FILE      writes its environment and what it finds of the lease file
//!     --crash=CODE         complains and exits soon after it starts
//!     --crash-only-on=NODE
//!     --serve=PORT         answers HTTP with 200, or with 503 while it is sick
//!     --service=PORT       runs the service of `server.rs`
//!     --workers=COUNT      how many requests that works on at once, 64 by default
//!     --write-every=MS     in place of every 5
//!     --check              only exits, with 1 while the copy is sick
//!     --say=VARIABLE       prints a numbered line with that variable's value, ten times a second
//!
//! A copy is sick while there is a file `sick-NODE` beside TRAIL.
//!
//! Each line of TRAIL is `NODE TOKEN RUN NANOSECONDS SLOT`, with `-` for a node or token that it was not told.

mod server;

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, process, thread};

const CRASH_AFTER: Duration = Duration::from_millis(100);
/// A copy whose test was killed must not fill the disk.
const LONGEST_LIFE: Duration = Duration::from_secs(3600);
/// SIGKILL can cut a write short at a page boundary. Lines of this length never cross one.
const LINE_BYTES: usize = 64;

const SIGTERM: i32 = 15;
const SIG_IGN: usize = 1;
const CLOCK_BOOTTIME: i32 = 7;

unsafe extern "C" {
    safe fn _exit(code: i32) -> !;
    safe fn clock_gettime(clock: i32, seconds_and_nanos: &mut [std::ffi::c_long; 2]) -> i32;
    safe fn setsid() -> i32;
    fn fork() -> i32;
    fn signal(signal: i32, handler: usize) -> usize;
}

fn main() {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let flag = |name: &str| arguments.iter().any(|argument| argument == name);
    let value = |name: &str| arguments.iter().find_map(|argument| argument.strip_prefix(name)?.strip_prefix('='));

    let node = env::var("TENURE_NODE").unwrap_or("-".into());
    let sickness = Path::new(&arguments[0]).with_file_name(format!("sick-{node}"));
    if flag("--check") {
        println!("checked on {node}");
        process::exit(sickness.exists().into());
    }
    let lease_file = env::var("TENURE_LEASE_FILE").unwrap_or_default();
    let lease = fs::read_to_string(&lease_file).unwrap_or_default();
    let run = RandomState::new().hash_one(()) >> 16;
    let mut trail = Trail {
        file: File::options().append(true).open(&arguments[0]).expect("the trail can be opened"),
        signature: format!("{node} {} {run:x}", number_in(&lease, "token").unwrap_or("-")),
        slot: number_in(&lease, "slot").unwrap_or("0").to_owned(),
        pause: Duration::from_millis(value("--write-every").map_or(5, |ms| ms.parse().expect("the pause is a number"))),
    };
    // A container's first process gets no default action, so obeying SIGTERM takes a handler.
    on_sigterm(if flag("--ignore-sigterm") { SIG_IGN } else { obey as *const () as usize });
    trail.write();

    if let Some(path) = value("--describe") {
        let writable = File::options().write(true).open(&lease_file).is_ok();
        let env: String = env::vars().map(|(name, value)| format!("{name}={value}\n")).collect();
        let lease = lease.replace('\n', "");
        fs::write(path, format!("{env}lease={lease}\nlease_writable={writable}\n"))
            .expect("the description is written");
    }
    if flag("--detach-child") {
        detach(&mut trail);
    }
    if let Some(code) = value("--crash").filter(|_| value("--crash-only-on").is_none_or(|only| only == node)) {
        trail.write_for(CRASH_AFTER);
        eprintln!("the workload crashed on {node}");
        process::exit(code.parse().expect("the exit code is a number"));
    }
    if let Some(port) = value("--serve") {
        let listener = TcpListener::bind(format!("0.0.0.0:{port}")).expect("the port is free");
        thread::spawn(move || serve(listener, sickness));
    }
    if let Some(port) = value("--service") {
        let listener = TcpListener::bind(format!("0.0.0.0:{port}")).expect("the port is free");
        let (dir, token) = (Path::new(&arguments[0]).with_file_name(""), number_in(&lease, "token").unwrap_or("0"));
        let server = server::Server { dir, node: node.clone(), token: token.into() };
        let workers = value("--workers").map_or(64, |count| count.parse().expect("the count is a number"));
        thread::spawn(move || server.serve(listener, workers));
    }
    if let Some(name) = value("--say") {
        let said = env::var(name).unwrap_or_default();
        thread::spawn(move || {
            for number in 0.. {
                println!("line {number} on {node}: {said}");
                thread::sleep(Duration::from_millis(100));
            }
        });
    }
    trail.write_for(LONGEST_LIFE);
}

fn serve(listener: TcpListener, sickness: PathBuf) {
    for mut stream in listener.incoming().flatten() {
        let status = if sickness.exists() { "503 Sick" } else { "200 OK" };
        _ = stream.read(&mut [0; 4096]);
        _ = stream.write_all(format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n").as_bytes());
    }
}

/// In nanoseconds since the boot.
fn now() -> String {
    let mut now = [0; 2];
    assert_eq!(clock_gettime(CLOCK_BOOTTIME, &mut now), 0);
    format!("{}{:09}", now[0], now[1])
}

fn number_in<'a>(lease: &'a str, key: &str) -> Option<&'a str> {
    let (_, rest) = lease.split_once(&format!("\"{key}\":"))?;
    rest.trim_start().split(|c: char| !c.is_ascii_digit()).next().filter(|digits| !digits.is_empty())
}

extern "C" fn obey(_signal: i32) {
    _exit(0)
}

fn on_sigterm(handler: usize) {
    // SAFETY: the only handler does nothing but `_exit`.
    unsafe { signal(SIGTERM, handler) };
}

fn detach(trail: &mut Trail) {
    let is_child = || {
        // SAFETY: this program has one thread.
        let pid = unsafe { fork() };
        assert!(pid >= 0, "cannot fork");
        pid == 0
    };
    if is_child() {
        setsid();
        on_sigterm(SIG_IGN);
        if is_child() {
            trail.write_for(LONGEST_LIFE);
        }
        _exit(0);
    }
}

struct Trail {
    file: File,
    signature: String,
    slot: String,
    pause: Duration,
}

impl Trail {
    fn write(&mut self) {
        let line = format!("{} {} {}", self.signature, now(), self.slot);
        self.file.write_all(format!("{line:0$}\n", LINE_BYTES - 1).as_bytes()).expect("the trail can be written");
    }

    fn write_for(&mut self, span: Duration) {
        let began = Instant::now();
        while began.elapsed() < span {
            thread::sleep(self.pause);
            self.write();
        }
    }
}
