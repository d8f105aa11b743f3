//! The `.deb` and the tarball, installed in containers that boot this machine's systemd.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use tenure_integration::bed::{Bed, Host, LiveRestore, Outcome, POLICY, PROCESSES, WORKLOAD, wait_until};
use tenure_lease::audit::{Action, EndReason};

use crate::common::{Root, VERSION, binaries, documented, repository, run};

const UNITS: &str = "/lib/systemd/system";
/// Docker shows a container its own cgroups and no others, but read-only.
const BOOT: &str = r#"grep ' cgroup2\? ' /proc/mounts | while read -r _ dir _; do mount -o remount,bind,rw "$dir"; done
exec /lib/systemd/systemd --unit=multi-user.target"#;

fn systemd_image(host: &Host, image: &str) {
    let for_dpkg = "dpkg dpkg-deb dpkg-split rm tar gzip diff start-stop-daemon";
    let mut programs = vec!["sh grep mount /lib/systemd/systemd systemctl systemd-analyze", for_dpkg];
    // Since systemd 255.
    programs.extend(Some("/lib/systemd/systemd-executor").filter(|path| Path::new(path).exists()));
    let root = Root::new(host, &programs);
    let units = fs::read_dir(UNITS).unwrap().map(|entry| entry.unwrap().path());
    let is_wanted = |unit: &Path| unit.extension().is_some_and(|it| it == "target") && !unit.is_symlink();
    units.filter(|unit| is_wanted(unit)).for_each(|unit| root.copy(&unit));
    let others = ["/lib/systemd/system/systemd-poweroff.service", "/var/lib/dpkg/status", "/var/lib/dpkg/info/format"];
    others.into_iter().chain(["/sbin/ldconfig", "/etc/os-release", WORKLOAD]).for_each(|it| root.copy(it.as_ref()));
    root.write("/etc/passwd", "root:x:0:0::/:/bin/sh\n");
    root.write("/etc/group", "root:x:0:\n");
    root.write("/etc/machine-id", "");
    ["var/lib/dpkg/updates", "usr/local", "tmp", "etc/default"]
        .iter()
        .for_each(|dir| fs::create_dir_all(root.0.join(dir)).unwrap());
    root.write("/etc/systemd/system/service.d/log.conf", "[Service]\nStandardOutput=append:/host/agent.log\n");
    root.import(host, image);
}

/// A host whose programs run in a container with systemd, where `/host` is its disk.
struct Booted<'a>(&'a Host);

impl<'a> Booted<'a> {
    fn new(bed: &Bed, host: &'a Host) -> Self {
        host.dockerd().start(LiveRestore::Off);
        systemd_image(host, "systemd");
        let shared = bed.shared_dir().display().to_string();
        let mounts = [format!("--volume={shared}:{shared}"), format!("--volume={}:/host", host.dir().display())];
        let options = "run --detach --name=os --env=container=docker --network=host --cgroupns=private \
                       --cap-add=SYS_ADMIN --cap-add=SYS_NICE --security-opt=apparmor=unconfined --tmpfs=/run";
        let mut words: Vec<&str> = options.split_whitespace().collect();
        words.extend([&mounts[0], &mounts[1], "--workdir", &shared, "systemd", "sh", "-ec", BOOT]);
        host.dockerd().docker(&words).succeeds();
        let booted = Self(host);
        wait_until("systemd has booted", || booted.attempt("systemctl is-active multi-user.target").code == Some(0));
        booted
    }

    fn attempt(&self, line: &str) -> Outcome {
        self.0.dockerd().docker(&["exec", "os", "sh", "-ec", line])
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        self.attempt(line).succeeds().trim().to_owned()
    }

    #[track_caller]
    fn follow_docs(&self, command: &str) -> String {
        self.run(documented("install.md", command))
    }

    /// As the docs have it, but for this host's address.
    #[track_caller]
    fn become_node(&self, command: &str, token: &str) {
        let name = format!("{}.example", self.0.name());
        self.run(&documented("install.md", command).replace(&name, &self.0.ip().to_string()).replace("TOKEN", token));
        self.follow_docs("echo TENURE_RUNTIME=process >> /etc/default/tenure");
        self.follow_docs("systemctl enable --now tenure");
    }

    fn pids(&self) -> [String; 2] {
        ["tenure", "tenure-watchdog"].map(|unit| self.run(&format!("systemctl show --value --property=MainPID {unit}")))
    }

    /// The units' processes are new, and the unit's watchdog is the only one.
    #[track_caller]
    fn assert_restarted_since(&self, before: &[String; 2]) {
        let now = self.pids();
        assert!(now.iter().zip(before).all(|(now, before)| now != before && now != "0"), "{before:?}, then {now:?}");
        wait_until("one watchdog is left", || {
            self.attempt("grep -als 'tenure-watchdog.--[dt]' /proc/[0-9]*/cmdline").stdout.lines().count() == 1
        });
        assert_eq!(self.run("systemctl show --value --property=NRestarts tenure-watchdog"), "0");
    }
}

#[test]
fn under_systemd_no_restart_or_upgrade_stops_a_copy_and_a_shutdown_hands_it_off() {
    let bed = Bed::new(&["a", "b", "c"]);
    let [a, b, c] = bed.hosts();
    let mut package = Command::new(repository("scripts/package"));
    Outcome::of(package.arg("--for-this-machine").arg(binaries()).arg(bed.shared_dir())).succeeds();

    let (from_deb, from_tarball) = (Booted::new(&bed, a), Booted::new(&bed, b));
    from_deb.follow_docs("dpkg -i tenure_*.deb");
    from_tarball.follow_docs("tar -xf tenure-*.tar.gz -C /usr/local --strip-components=1 --no-overwrite-dir");
    from_tarball.follow_docs("systemctl daemon-reload");
    for booted in [&from_deb, &from_tarball] {
        assert_eq!(booted.run("tenure-watchdog --version"), format!("tenure-watchdog {VERSION}"));
        assert_eq!(booted.run("systemd-analyze verify --man=no tenure.service tenure-watchdog.service 2>&1"), "");
    }
    assert_has_manuals_and_completions(&bed, c);

    from_deb.become_node("tenure init --name a --advertise a.example:7400", "");
    let token = || from_deb.follow_docs("tenure token create");
    from_tarball.become_node("tenure join --name b --advertise b.example:7400 TOKEN", &token());
    c.join(&token()).succeeds();
    c.start_agent(&[PROCESSES]);
    wait_until("every node is usable", || c.nodes().iter().all(|node| node.excluded.is_none()));
    c.apply(&bed.process_policy().ttl(Duration::from_secs(10)));
    let first = bed.await_run(0);
    assert_eq!(first.node, "a");

    from_deb.run("systemctl stop tenure");
    bed.assert_runs_on_for(&first, Duration::from_secs(1));
    from_deb.run("systemctl start tenure");
    let before = from_deb.pids();
    from_deb.run("systemctl stop tenure-watchdog");
    wait_until("the agent starts a watchdog", || a.logged().contains("started the watchdog"));
    from_deb.run("systemctl restart tenure");
    from_deb.assert_restarted_since(&before);
    let before = from_deb.pids();
    from_deb.follow_docs("dpkg -i tenure_*.deb");
    from_deb.assert_restarted_since(&before);
    bed.assert_runs_on_for(&first, Duration::from_secs(1));
    c.await_status("all three vote again", |it| it.lease.excluded_nodes.is_empty());

    from_deb.run(r#"echo 'TENURE_OPTIONS="--restart-grace 10s"' >> /etc/default/tenure"#);
    // It may not live to answer.
    from_deb.attempt("systemctl poweroff");
    let second = bed.await_run(1);
    let moves = c.events().into_iter().filter(|event| event.details.to_node_id.as_deref() == Some("b"));
    let moves: Vec<_> = moves.map(|event| (event.action, event.details.reason)).collect();
    assert_eq!((second.node.as_str(), moves), ("b", vec![(Action::LeaseHandoff, Some(EndReason::HostShutdown))]));

    // The units start at boot. Once the package is removed, only the watchdog is left to stop the copy.
    a.dockerd().docker(&["wait", "os"]).succeeds();
    a.dockerd().docker(&["start", "os"]).succeeds();
    c.await_status("a is back", |it| it.lease.excluded_nodes.is_empty());
    let before = from_tarball.pids();
    from_tarball
        .follow_docs("systemctl daemon-reload && systemctl restart tenure-watchdog && systemctl restart tenure");
    from_tarball.assert_restarted_since(&before);
    from_tarball.run(&format!("tenure handoff {POLICY} --to a"));
    from_deb.follow_docs("dpkg -r tenure");
    bed.await_run(3);
    assert_eq!(bed.verdict().nodes(), ["a", "b", "a", "b"]);
    assert!(a.logged().contains("Restart(10s)"));
    from_deb.run("test ! -e /usr/bin/tenure && test -e /var/lib/tenure/node");
    bed.assert_never_two();
}

fn assert_has_manuals_and_completions(bed: &Bed, host: &Host) {
    run(host, bed.shared_dir(), "dpkg-deb --extract tenure_*.deb unpacked");
    let share = bed.shared_dir().join("unpacked/usr/share");
    for (page, option) in [("tenure-agent", "--restart-grace"), ("tenure-watchdog", "--drop-after")] {
        assert!(run(host, &share, &format!("gzip -dc man/man1/{page}.1.gz | man -l -")).contains(option));
    }
    let completed = run(host, &share, "bash -c '. bash-completion/completions/tenure; complete -p tenure'");
    assert!(completed.contains("-F _tenure"), "{completed}");
}

#[test]
fn a_program_that_needs_a_library_of_the_build_machine_is_not_packaged() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("main.c"), "int main(void) { return 0; }").unwrap();
    let mut compile = Command::new("cc");
    Outcome::of(compile.current_dir(&dir).args(["main.c", "-o", "tenure", "-Wl,-rpath,/opt/build"])).succeeds();
    Outcome::of(Command::new(repository("scripts/package")).args([dir.path(); 2]))
        .fails_saying(&["/opt/build", "needs a library of this machine"]);
}
