//! A host that is far from the others.
//!
//! Not every kernel has netem, and a TCP proxy would answer handshakes and acknowledge data at once. So the host's
//! port is rewired through two TAP devices, and threads carry every frame from one to the other, late.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

use super::{Bed, Host};

const LARGEST_FRAME: usize = 2048;
const NOTICE_THE_END_WITHIN: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// The host is cut off when this is dropped.
pub struct LongLink {
    is_dropped: Arc<AtomicBool>,
}

impl Drop for LongLink {
    fn drop(&mut self) {
        self.is_dropped.store(true, Ordering::Relaxed);
    }
}

impl Bed {
    /// Adds `round_trip` between `host` and every other, until it next boots.
    pub fn move_away(&self, host: &Host, round_trip: Duration) -> LongLink {
        host.note(&format!("is {round_trip:?} away"));
        let (switch, port) = (&self.switch.0, host.port.0);
        let [near, far] = ["near", "far"].map(|end| Arc::new(switch.in_network(|| tap(&format!("{end}{port}")))));
        switch.run("ip", &format!("link add name remote{port} up type bridge"));
        switch.run("ip", &format!("link set near{port} up master lan"));
        switch.run("ip", &format!("link set far{port} up master remote{port}"));
        switch.run("ip", &format!("link set port{port} master remote{port}"));

        let link = LongLink { is_dropped: Arc::default() };
        link.carry(near.clone(), far.clone(), round_trip / 2);
        link.carry(far, near, round_trip / 2);
        link
    }
}

impl LongLink {
    fn carry(&self, from: Arc<File>, to: Arc<File>, delay: Duration) {
        let (send, under_way) = mpsc::channel();
        let is_dropped = self.is_dropped.clone();
        thread::spawn(move || {
            let mut frame = [0; LARGEST_FRAME];
            while !is_dropped.load(Ordering::Relaxed) {
                if poll(&mut [PollFd::new(&from, PollFlags::IN)], Some(&NOTICE_THE_END_WITHIN)) == Ok(1) {
                    let Ok(length) = (&*from).read(&mut frame) else { return };
                    _ = send.send((Instant::now() + delay, frame[..length].to_vec()));
                }
            }
        });
        thread::spawn(move || {
            for (due, frame) in under_way {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                // A device that is down loses frames, as a wire would.
                _ = (&*to).write(&frame);
            }
        });
    }
}

/// The kernel's `struct ifreq`, as `TUNSETIFF` reads it.
#[repr(C)]
struct InterfaceRequest {
    name: [u8; 16],
    flags: i16,
    unused: [u8; 22],
}

/// Makes a device in this thread's network, which lasts as long as the file.
#[expect(unsafe_code)]
fn tap(name: &str) -> File {
    const TUNSETIFF: Opcode = opcode::write::<i32>(b'T', 202);
    const IFF_TAP: i16 = 0x0002;
    const IFF_NO_PI: i16 = 0x1000;
    let device = File::options().read(true).write(true).open("/dev/net/tun").expect("a far host needs /dev/net/tun");
    let mut request = InterfaceRequest { name: [0; 16], flags: IFF_TAP | IFF_NO_PI, unused: [0; 22] };
    request.name[..name.len()].copy_from_slice(name.as_bytes());
    // SAFETY: this request reads and writes one `struct ifreq`, which has at most 40 bytes.
    unsafe { ioctl(&device, Updater::<TUNSETIFF, _>::new(&mut request)) }.expect("root may make a TAP device");
    device
}
