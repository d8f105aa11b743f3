//! Disks that stall or fill up. Each is mounted on one test host only, and goes when that host loses power.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};

use super::host::Host;
use super::process::{Outcome, Running, require};

const LOOP_DEVICES: u32 = 7;
const BALLAST: &str = "ballast";

pub struct Disk<'host> {
    host: &'host Host,
    /// Held open, so that no fault can reach another filesystem through a path that has changed its meaning.
    root: File,
    mebibytes: u64,
}

impl Host {
    /// A small ext4 on a loop device. A host can have one.
    pub fn mount_disk(&self, at: &Path) -> Disk<'_> {
        self.mount_disk_of(32, at)
    }

    pub fn mount_disk_of(&self, mebibytes: u64, at: &Path) -> Disk<'_> {
        ["mkfs.ext4", "fsfreeze"].into_iter().for_each(require);
        fs::create_dir_all(at).expect("the mount point is made");
        let (image, size) = ("/run/disk.img", format!("{mebibytes}M"));
        Outcome::of(self.command("mkfs.ext4").args(["-q", "-m0", "-Enodiscard", image, &size])).succeeds();
        Outcome::of(self.command("mount").args(["-o", "loop", image]).arg(at)).succeeds();

        let root = File::open(self.seen_from_outside(at)).expect("the disk opens");
        let device = root.metadata().expect("the disk is there").dev();
        let beneath = fs::metadata(at).expect("the mount point is there").dev();
        assert!(rustix::fs::major(device) == LOOP_DEVICES && device != beneath, "this is not the disk just mounted");
        Disk { host: self, root, mebibytes }
    }
}

impl Disk<'_> {
    fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", process::id(), self.root.as_raw_fd()).into()
    }

    /// Until the stall is dropped, whoever writes waits in the kernel and cannot be killed.
    pub fn stall(&self) -> Stall<'_> {
        self.host.note("its disk stalls");
        // The thaw is left to a process that waits for the end of its input, so it also comes if the test is killed.
        let mut command = Command::new("sh");
        command.args(["-c", "trap '' PIPE; fsfreeze --freeze . || exit; echo; read -r _; fsfreeze --unfreeze ."]);
        command.current_dir(self.path()).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut stall = Stall { host: self.host, keeper: Running::spawn(&mut command) };
        stall.keeper.0.stdout.take().expect("it is piped").read_exact(&mut [0]).expect("the disk is frozen");
        stall
    }

    /// Takes all the space that is free now.
    pub fn fill(&self) {
        self.host.note("its disk fills up");
        let ballast = File::options().create(true).append(true).open(self.path().join(BALLAST));
        let written = io::copy(&mut io::repeat(0).take(self.mebibytes << 20), &mut ballast.expect("the ballast opens"));
        assert_eq!(written.map_err(|cause| cause.kind()), Err(ErrorKind::StorageFull));
    }

    pub fn make_room(&self) {
        self.host.note("its disk has room again");
        fs::remove_file(self.path().join(BALLAST)).expect("the disk was filled");
    }
}

#[must_use]
pub struct Stall<'host> {
    host: &'host Host,
    keeper: Running,
}

impl Drop for Stall<'_> {
    fn drop(&mut self) {
        drop(self.keeper.0.stdin.take());
        self.keeper.wait_patiently();
        self.host.note("its disk works again");
    }
}
