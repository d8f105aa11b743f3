//! What an agent is told of the time of day and of its host's state. The machine's own clock is never set.

use std::env::{self, consts::ARCH};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use jiff::SignedDuration;

use super::host::Host;

impl Host {
    fn wall_clock_file(&self) -> PathBuf {
        self.dir().join("wall-clock")
    }

    /// Agents started from now on get their time of day through libfaketime. Their monotonic clocks stay real.
    pub fn fake_wall_clock(&self) {
        let library = format!("/usr/lib/{ARCH}-linux-gnu/faketime/libfaketimeMT.so.1");
        assert!(Path::new(&library).exists(), "the test bed needs {library}; `make test` installs it");
        self.set_wall_clock_off_by(SignedDuration::ZERO);
        // The library leaves files there when its process is killed.
        super::Outcome::of(self.command("mount").args(["-t", "tmpfs", "shm", "/dev/shm"])).succeeds();
        self.agent_env.borrow_mut().extend([
            ("LD_PRELOAD", library.into()),
            ("FAKETIME_TIMESTAMP_FILE", self.wall_clock_file().into()),
            ("FAKETIME_NO_CACHE", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
            ("FAKETIME_FORCE_MONOTONIC_FIX", "0".into()),
            ("NO_FAKE_STAT", "1".into()),
        ]);
    }

    pub fn set_wall_clock_off_by(&self, error: SignedDuration) {
        self.note(&format!("its wall clock is off by {error:#}"));
        let draft = self.wall_clock_file().with_extension("new");
        fs::write(&draft, format!("{:+}\n", error.as_secs())).expect("the offset is written");
        fs::rename(draft, self.wall_clock_file()).expect("the offset is replaced");
    }

    /// Agents started from now on find a `systemctl` that says that the host is shutting down.
    pub fn fake_shutdown(&self) {
        let dir = self.dir().join("bin");
        fs::create_dir(&dir).expect("the directory is made");
        let program = dir.join("systemctl");
        fs::write(&program, "#!/bin/sh\n[ \"$*\" = is-system-running ] && echo stopping\nexit 1\n")
            .and_then(|()| fs::set_permissions(&program, fs::Permissions::from_mode(0o755)))
            .expect("the stand-in is written");
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths([dir].into_iter().chain(env::split_paths(&inherited))).expect("no path has a colon");
        self.agent_env.borrow_mut().push(("PATH", path));
    }
}
