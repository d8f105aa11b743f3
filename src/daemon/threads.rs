//! Threads for what outsiders can make busy. Renewals and Raft have others, and so never queue behind it.

use std::os::fd::AsFd;
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle};
use tokio_util::sync::CancellationToken;

use crate::peer::wire::Lane;

#[derive(Clone)]
pub struct Threads {
    control: Handle,
    pub traffic: Handle,
    pub api: Handle,
    /// Apart from the other, so that a flood over TCP does not lock the operator out.
    pub local_api: Handle,
}

/// Ends the threads when dropped. One that still had the store open when the process exits would crash it.
#[derive(Default)]
pub struct Running {
    stop: CancellationToken,
    threads: Vec<JoinHandle<()>>,
}

impl Running {
    /// One thread each: a link is written once all that are ready have had their turn, which batches the writes.
    fn start(&mut self, name: &str) -> std::io::Result<Handle> {
        let (runtime, stop) = (Builder::new_current_thread().enable_all().build()?, self.stop.clone());
        let handle = runtime.handle().clone();
        self.threads.push(std::thread::Builder::new().name(name.into()).spawn(move || {
            runtime.block_on(stop.cancelled());
            runtime.shutdown_timeout(Duration::from_secs(1));
        })?);
        Ok(handle)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop.cancel();
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

impl Threads {
    /// `control` is the runtime of renewals and Raft.
    pub fn start(control: Handle) -> std::io::Result<(Self, Running)> {
        let mut running = Running::default();
        let (traffic, api, local_api) = (running.start("traffic")?, running.start("api")?, running.start("local-api")?);
        Ok((Self { control, traffic, api, local_api }, running))
    }

    pub fn of(&self, lane: Lane) -> &Handle {
        match lane {
            Lane::Control => &self.control,
            Lane::Traffic => &self.traffic,
        }
    }
}

/// A socket's events go to the runtime that registered it, whichever thread then reads it.
pub fn move_socket(stream: &mut TcpStream, to: &Handle) -> std::io::Result<()> {
    let _there = to.enter();
    *stream = TcpStream::from_std(stream.as_fd().try_clone_to_owned()?.into())?;
    Ok(())
}
