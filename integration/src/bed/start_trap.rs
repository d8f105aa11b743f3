//! Gets a start request stuck in a stopped dockerd.
//!
//! Stopping dockerd beforehand would not do: the client may ask something else first, and never send the start. So
//! the trap stands between the two and stops dockerd just as the start request passes. It keeps that connection
//! open even if the client gives up, which is the worst case, and so learns when dockerd has dealt with it.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::dockerd::Dockerd;
use super::process::await_stopped;
use super::wait::wait_until;

pub struct StartTrap {
    listener: UnixListener,
    shared: Arc<Shared>,
}

struct Shared {
    dockerd_socket: PathBuf,
    dockerd_pid: Pid,
    dockerd: OwnedFd,
    is_set: AtomicBool,
    is_stuck: AtomicBool,
    is_answered: AtomicBool,
}

impl Dockerd<'_> {
    /// Catches the first start request on any connection made from now on.
    pub fn trap_next_start(&self) -> StartTrap {
        let dockerd_socket = self.socket().with_extension("real");
        std::fs::rename(self.socket(), &dockerd_socket).expect("the socket can be moved");
        let listener = UnixListener::bind(self.socket()).expect("the trap can take its place");
        let dockerd_pid = self.host.dockerd.get().pid();
        let shared = Arc::new(Shared {
            dockerd_socket,
            dockerd_pid,
            dockerd: pidfd_open(dockerd_pid, PidfdFlags::empty()).expect("dockerd runs"),
            is_set: true.into(),
            is_stuck: false.into(),
            is_answered: false.into(),
        });
        let trap = StartTrap { listener: listener.try_clone().expect("a file descriptor"), shared: shared.clone() };
        thread::spawn(move || {
            for client in listener.incoming().map_while(Result::ok) {
                let shared = shared.clone();
                thread::spawn(move || shared.relay(&client));
            }
        });
        trap
    }
}

impl StartTrap {
    #[track_caller]
    pub fn await_stuck(&self) {
        wait_until("a start request is stuck in the stopped dockerd", || self.shared.is_stuck.load(SeqCst));
    }

    /// Lets dockerd go on, and returns once it has carried the request out or refused it.
    #[track_caller]
    pub fn release(&self) {
        assert!(!self.shared.is_answered.load(SeqCst), "the start request was not stuck");
        pidfd_send_signal(&self.shared.dockerd, Signal::CONT).expect("dockerd is still there");
        wait_until("dockerd answers the start request", || self.shared.is_answered.load(SeqCst));
    }
}

impl Drop for StartTrap {
    fn drop(&mut self) {
        // Ends the accepting thread. Each of the others ends with its connection.
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
}

impl Shared {
    fn relay(&self, client: &UnixStream) -> io::Result<()> {
        let dockerd = UnixStream::connect(&self.dockerd_socket)?;
        let carries_the_start = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                let _ = for_each_piece(&dockerd, |reply| {
                    self.is_answered.fetch_or(carries_the_start.load(SeqCst), SeqCst);
                    (&*client).write_all(reply)
                });
                client.shutdown(Shutdown::Both)
            });
            let _ = for_each_piece(client, |request| {
                if is_start(request) && self.is_set.swap(false, SeqCst) {
                    pidfd_send_signal(&self.dockerd, Signal::STOP)?;
                    await_stopped(self.dockerd_pid);
                    carries_the_start.store(true, SeqCst);
                }
                (&dockerd).write_all(request)?;
                self.is_stuck.fetch_or(carries_the_start.load(SeqCst), SeqCst);
                Ok(())
            });
            if carries_the_start.load(SeqCst) { Ok(()) } else { dockerd.shutdown(Shutdown::Both) }
        })
    }
}

fn for_each_piece(mut from: &UnixStream, mut take: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let mut buffer = [0; 16 * 1024];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            length => take(&buffer[..length])?,
        }
    }
}

fn is_start(request: &[u8]) -> bool {
    let request = String::from_utf8_lossy(request);
    let target = request.strip_prefix("POST ").and_then(|rest| rest.split([' ', '?']).next());
    target.is_some_and(|path| path.contains("/containers/") && path.ends_with("/start"))
}
