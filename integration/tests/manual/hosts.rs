//! Test hosts that look like a reader's: named `NAME.example`, with Tenure installed and its usual directories.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;
use std::process::Command;

use tenure_integration::bed::{Bed, Host, Outcome, built_program, wait_until};

const NOBODY: u32 = 65534;

/// What a host writes in `/etc` and `/var` stays in its own `/run`, and whiteouts hide any node of the real machine's.
const FURNISH: &str = r#"
mkdir -p /run/bin /run/upper/etc/default /run/upper/var/lib
for path in etc/default/tenure etc/haproxy etc/nginx var/lib/tenure var/lib/tenure-archive; do
    mknod "/run/upper/$path" c 0 0
done
for program in "$1" "$1-watchdog"; do
    touch "/run/bin/${program##*/}"
    mount --bind "$program" "/run/bin/${program##*/}"
done
cat /etc/hosts > /run/upper/etc/hosts
: > /run/upper/etc/resolv.conf
tr -d - < /proc/sys/kernel/random/uuid > /run/upper/etc/machine-id
for dir in etc var; do
    mkdir -p "/run/work/$dir"
    mount -t overlay -o "lowerdir=/$dir,upperdir=/run/upper/$dir,workdir=/run/work/$dir" overlay "/$dir"
done
mount -t tmpfs shm /dev/shm
mkdir -p /etc/haproxy /etc/nginx/conf.d /var/backups
ln -sfT /var/lib/tenure "$TENURE_DATA_DIR"
printf %s "$2" > /run/bin/systemctl
chmod +x /run/bin/systemctl
"#;

/// `deploy/` runs the real units. This one starts the agent again only after SIGTERM, and notes its pid for `ssh`.
const SYSTEMCTL: &str = r#"#!/bin/sh
[ "$*" = "enable --now tenure" ] || exit 1
set -a
[ ! -e /etc/default/tenure ] || . /etc/default/tenure
while nice -n -10 sh -c 'echo $$ > ~/agent.pid; exec tenure agent'; do :; done >> ~/../agent.log 2>&1 &
until tenure status > /dev/null 2>&1; do kill -0 $! || exit 1; sleep 0.1; done
"#;

#[derive(Clone, Copy, PartialEq)]
pub enum User {
    Root,
    Nobody,
}

/// Hosts with nothing running.
pub fn bed(names: &[&str]) -> Bed {
    let bed = Bed::new(names);
    bed.publish_hosts(bed.all_hosts().iter().map(|host| (format!("{}.example", host.name()), host.ip())));
    bed.all_hosts().iter().for_each(furnish);
    bed
}

/// After a loss of power, this makes it a new host of the same name.
pub fn furnish(host: &Host) {
    let mut command = host.command("sh");
    Outcome::of(command.args(["-ec", FURNISH, "sh"]).arg(built_program("tenure")).arg(SYSTEMCTL)).succeeds();
    for dir in host.dir().ancestors().take(2).chain([&*User::Root.home(host), &User::Nobody.home(host)]) {
        fs::create_dir_all(dir).and_then(|()| fs::set_permissions(dir, Permissions::from_mode(0o755))).unwrap();
    }
    chown(User::Nobody.home(host), Some(NOBODY), Some(NOBODY)).unwrap();
}

#[track_caller]
pub fn await_nodes(host: &Host, user: User, count: usize) {
    wait_until("every node is online", || {
        user.types(host, "tenure node list").stdout.matches(" online ").count() == count
    });
}

impl User {
    /// No two hosts have the same. An agent without cgroups knows its processes by a hash of that, and hosts share `/proc`.
    pub fn home(self, host: &Host) -> PathBuf {
        host.dir().join(if self == Self::Root { "root" } else { "nobody" })
    }

    /// A shell in its home directory. Root keeps the variables that confine it to this host's cgroups and dockerd.
    pub fn shell(self, host: &Host, script: &str) -> Command {
        let mut command = host.daemon("setpriv");
        if self == Self::Nobody {
            command.args([format!("--reuid={NOBODY}"), format!("--regid={NOBODY}")]).arg("--clear-groups");
            command.env_remove("TENURE_RUN_DIR").env_remove("TENURE_CGROUP").env_remove("DOCKER_HOST");
        }
        command.args(["sh", "-ec", &format!("cd; PATH=/run/bin:$PATH\n{script}")]);
        command.env_remove("TENURE_DATA_DIR").env("HOME", self.home(host));
        command
    }

    pub fn types(self, host: &Host, script: &str) -> Outcome {
        Outcome::of(&mut self.shell(host, script))
    }

    /// Any file may be run.
    pub fn saves(self, host: &Host, name: &str, text: &str) {
        Outcome::of(self.shell(host, r#"printf %s "$2" > "$1"; chmod +x "$1""#).args(["sh", name, text])).succeeds();
    }
}
