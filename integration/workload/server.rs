//! A service for traffic to reach. It answers each request with `NODE TOKEN`, and notes it in `served` beside the
//! trail, as `ID NODE TOKEN NANOSECONDS`.
//!
//!     GET /work/ID    takes as many microseconds as the file `cost-NODE` says, on one of the workers
//!     GET /hold/MS    takes that long, on no worker
//!     GET /ready      is 503 while the copy is sick, with the header lines in the file `report-NODE`
//!     GET /echo       sends back all that follows, and then the word `end`

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

unsafe extern "C" {
    safe fn listen(socket: i32, backlog: i32) -> i32;
}

pub struct Server {
    pub dir: PathBuf,
    pub node: String,
    pub token: String,
}

type Job = (Duration, Sender<()>);

impl Server {
    /// Work waits for a worker in order of arrival, and is done even if its client has given up.
    pub fn serve(self, listener: TcpListener, workers: usize) {
        listen(listener.as_raw_fd(), 4096);
        let (jobs, waiting) = mpsc::channel::<Job>();
        let (server, waiting) = (Arc::new(self), Arc::new(Mutex::new(waiting)));
        for _ in 0..workers {
            let waiting = waiting.clone();
            thread::spawn(move || {
                while let Some((cost, done)) = waiting.lock().ok().and_then(|waiting| waiting.recv().ok()) {
                    thread::sleep(cost);
                    _ = done.send(());
                }
            });
        }
        for stream in listener.incoming().flatten() {
            let (server, jobs) = (server.clone(), jobs.clone());
            _ = thread::Builder::new().stack_size(64 << 10).spawn(move || server.converse(&stream, &jobs));
        }
    }

    fn setting(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.dir.join(format!("{name}-{}", self.node))).ok()
    }

    fn converse(&self, mut stream: &TcpStream, jobs: &Sender<Job>) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        let lines = (&mut reader).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { return Ok(()) };
        let (mut status, mut headers) = ("200 OK", String::new());
        match path[1..].split_once('/').unwrap_or((&path[1..], "0")) {
            ("echo", _) => return io::copy(&mut reader, &mut stream).and_then(|_| stream.write_all(b"end")),
            ("hold", millis) => thread::sleep(Duration::from_millis(millis.parse().unwrap_or(0))),
            ("ready", _) if self.setting("sick").is_some() => status = "503 Sick",
            ("ready", _) => headers = self.setting("report").unwrap_or_default(),
            (_, id) => {
                let line = format!("{id} {} {} {}\n", self.node, self.token, super::now());
                File::options().create(true).append(true).open(self.dir.join("served"))?.write_all(line.as_bytes())?;
                if let Some(micros) = self.setting("cost").and_then(|cost| cost.parse().ok()) {
                    let (done, finished) = mpsc::channel();
                    _ = jobs.send((Duration::from_micros(micros), done));
                    _ = finished.recv();
                }
            }
        }
        let body = format!("{} {}", self.node, self.token);
        let length = body.len();
        let reply =
            format!("HTTP/1.1 {status}\r\n{headers}Connection: close\r\nContent-Length: {length}\r\n\r\n{body}");
        stream.write_all(reply.as_bytes())
    }
}
