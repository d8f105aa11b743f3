//! What only root has: gates that the kernel keeps shut, and copies that run as another user.

use std::assert_matches;
use std::fs;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use rustix::process::Signal;
use tenure::runtime::GuardError;
use tenure_integration::bed::{Running, wait_until};
use tenure_lease::Token;
use tenure_lease::settings::{Process, Workload};
use tenure_watchdog::rules::Record;
use tenure_watchdog::{Cgroup, Gate, now};

use crate::fixture::*;

/// Moves itself into a new cgroup, which no limit prevents, and goes on with `script`.
fn intruder(node: &Node, cgroup: &Path, script: &str) -> Command {
    fs::create_dir_all(cgroup).unwrap();
    let mut command = Command::new("sh");
    command.arg("-c").arg(format!(r#"echo $$ > "$0/cgroup.procs" || exit; {script}"#)).arg(cgroup);
    command.current_dir(&node.dir);
    command
}

fn can_fork_behind_the_gate(node: &Node) -> bool {
    intruder(node, &node.door().join("probe"), "(exit 0); exit $?").output().unwrap().status.success()
}

#[tokio::test]
async fn a_watchdog_that_opens_the_door_after_the_end_does_not_open_the_gate() {
    let node = Node::started().await;
    node.guard().arm(ID, armed(1, LONG, LONG)).await.unwrap();
    signal(node.watchdog(), Signal::STOP);
    assert!(can_fork_behind_the_gate(&node));
    node.guard().end(ID, Token(1)).await;
    // The write of a watchdog that was stopped just after its check.
    fs::write(node.door().join("pids.max"), "max").unwrap();
    assert!(!can_fork_behind_the_gate(&node));
}

#[tokio::test]
async fn a_closed_gate_stays_closed_and_empty() {
    let node = Node::started().await;
    node.runtime().prepare(&node.stubborn()).await.unwrap();
    let is_closed = || fs::read_to_string(node.door().join("pids.max")).is_ok_and(|limit| limit == "0\n");
    assert!(is_closed());
    for nested in ["", "one", "one/two/three"] {
        let began = Instant::now();
        let status = intruder(&node, &node.door().join(nested), "exec sleep 10").status().unwrap();
        assert!(status.code().is_none() && began.elapsed() < SLACK, "{status} after {:?}", began.elapsed());
    }
    // Both are what systemd may do to a slice.
    fs::write(node.door().join("pids.max"), "max").unwrap();
    wait_until("the door is closed again", is_closed);
    for nested in ["one/two/three", "one/two", "one", ""] {
        fs::remove_dir(node.door().join(nested)).unwrap();
    }
    wait_until("the door is back", is_closed);
}

#[tokio::test]
async fn more_processes_than_open_files_are_killed() {
    let node = Node::started().await;
    let limit = rustix::process::Rlimit { current: Some(200), maximum: Some(200) };
    let watchdog = rustix::process::Pid::from_raw(node.watchdog());
    rustix::process::prlimit(watchdog, rustix::process::Resource::Nofile, limit).unwrap();
    node.run(&node.script("for _ in $(seq 400); do sleep 60 & done; echo > ready; wait"), armed(1, LONG, LONG)).await;
    node.read("ready");
    node.expire_in(0, 0);
    wait_until("all are dead", || !node.guard().is_occupied(ID));
}

/// Beside v1 it has no pids controller, so only killing can be shown on every machine.
#[tokio::test]
async fn the_watchdog_empties_a_gate_in_cgroup_v2() {
    let node = Node::started().await;
    let v2 = hierarchies().into_iter().find(|dir| dir.join("cgroup.controllers").exists()).expect("v2 is mounted");
    let door = v2.join(node.dir.path().file_name().unwrap()).join(format!("n/n-{ID}.slice/n-{ID}-gate.slice"));
    let script = "exec ./workload trail --ignore-sigterm --detach-child";
    let _copy = Running::spawn(&mut intruder(&node, &door.join("nested"), script));
    let gate = Gate::Cgroup(Cgroup::at(door.clone(), ID).unwrap());
    node.await_detached();
    assert!(gate.is_occupied().unwrap());
    fs::write(door.join("cgroup.freeze"), "1").unwrap();
    node.run_dir().placement(ID).enrol(&gate).unwrap();
    wait_until("the gate is empty", || !gate.is_occupied().unwrap());
    fs::write(door.join("cgroup.freeze"), "0").unwrap();
    node.assert_silent().await;
}

#[tokio::test]
async fn the_watchdog_kills_no_cgroup_that_is_not_named_as_a_gate() {
    let node = Node::started().await;
    node.guard().end(ID, Token(1)).await;
    let door = node.door();
    let elsewhere = door.ancestors().nth(3).unwrap().join("bystander");
    let _bystander = Running::spawn(&mut intruder(&node, &elsewhere, "exec ./workload trail"));
    node.assert_alive();
    let other = node.run_dir().placement(placement(2));
    fs::create_dir(other.file("")).unwrap();
    std::os::unix::fs::symlink(&elsewhere, other.file("gate")).unwrap();
    other.announce(&Record::default()).unwrap();
    wait_until("it refuses", || fs::read_to_string(node.run_dir().log()).unwrap().contains("cannot guard it"));
    node.assert_alive();
    let roundabout = door.join("../..").join(door.strip_prefix(door.ancestors().nth(2).unwrap()).unwrap());
    assert!(Cgroup::at(roundabout, ID).is_err() && Cgroup::at(door, placement(2)).is_err());
}

#[tokio::test]
async fn a_copy_of_another_user_can_read_its_lease_but_not_change_it() {
    let node = Node::started().await;
    let script = r#"id -u; id -G; cat "$TENURE_LEASE_FILE"; exec 2>&-; rm -f "$TENURE_LEASE_FILE" || echo kept
                    true > "$TENURE_LEASE_FILE" || echo unchanged"#;
    let copy = node.copy(Workload::Process(Process { user: Some("nobody".into()), ..node.process(script) }));
    node.run(&copy, armed(1, LONG, LONG)).await;
    soon(node.guard().vacated(ID)).await;
    let expected = format!("{NOBODY}\n{NOBODY}\n{{\"slot\":0,\"token\":1}}\nkept\nunchanged\n");
    assert_eq!(node.runtime().exited(&copy).await.output, expected);
}

struct Mounted(PathBuf);

impl Drop for Mounted {
    fn drop(&mut self) {
        unmount(&self.0, UnmountFlags::DETACH).unwrap();
    }
}

#[tokio::test]
async fn a_token_ends_for_good_even_in_a_full_run_directory() {
    let mut node = Node::new();
    mount("tmpfs", node.memory.path(), "tmpfs", MountFlags::empty(), c"size=1m,mode=755").unwrap();
    let _mounted = Mounted(node.memory.path().to_owned());
    node.start_agent().await.unwrap();
    node.run_stubborn().await;
    fs::write(node.memory.path().join("ballast"), vec![0; 2 << 20]).unwrap_err();
    let renewal = node.guard().set_deadline(ID, Token(1), armed(1, LONG, LONG).deadline);
    assert!(matches!(renewal, Err(GuardError::Io(_))), "{renewal:?}");
    soon(node.guard().end(ID, Token(1))).await;
    node.assert_silent().await;
    fs::remove_file(node.memory.path().join("ballast")).unwrap();
    assert_matches!(node.guard().arm(ID, armed(1, LONG, LONG)).await, Err(GuardError::Ended(_)));
    node.guard().arm(ID, armed(2, LONG, LONG)).await.unwrap();
    node.tear_down();
}

#[tokio::test]
async fn a_thousand_placements_cost_the_watchdog_little() {
    let node = Node::started().await;
    node.run_stubborn().await;
    let cpu_time = || {
        let schedstat = fs::read_to_string(format!("/proc/{}/schedstat", node.watchdog())).unwrap();
        Duration::from_nanos(schedstat.split(' ').next().unwrap().parse().unwrap())
    };
    let (all, began) = ((2..=1000).map(placement), now());
    for id in all.clone() {
        node.guard().arm(id, armed(1, LONG, LONG)).await.unwrap();
    }
    let first_arm = now().since(began) / 999;
    let began = now();
    for token in 1..=100 {
        node.guard().arm(placement(1001), armed(token, LONG, LONG)).await.unwrap();
    }
    eprintln!("arming takes {first_arm:?} with a new gate, then {:?}", now().since(began) / 100);
    let idle_from = cpu_time();
    pause(2000).await;
    let (busy_from, mut renewing) = (cpu_time(), Duration::ZERO);
    let deadline = node.expire_in(4000, 4000);
    for _ in 0..10 {
        let began = now();
        all.clone().for_each(|id| node.guard().set_deadline(id, Token(1), armed(1, 3600, 3850).deadline).unwrap());
        renewing += now().since(began);
        pause(500u64.saturating_sub(now().since(began).as_millis() as u64)).await;
    }
    let (idle, busy) = ((busy_from - idle_from) / 2, (cpu_time() - busy_from) / 5);
    let late = node.last_alive().unwrap().since(deadline.kill_at);
    eprintln!("CPU per second: {idle:?} idle, {busy:?} busy; a renewal takes {:?}; {late:?} late", renewing / 9990);
    assert!(idle < Duration::from_millis(20) && busy < Duration::from_millis(200) && late < SLACK);
    assert!(all.clone().all(|id| node.guard().armed(id).is_some()));
}

#[tokio::test]
async fn nothing_stays_in_the_agents_cgroups_and_the_watchdog_removes_the_nodes() {
    for has_a_copy in [true, false] {
        let node = Node::started().await;
        let (watchdog, name) = (node.watchdog(), node.dir.path().file_name().unwrap().to_str().unwrap());
        let mut pids = vec![watchdog];
        if has_a_copy {
            node.run_stubborn().await;
            pids.extend(["keeper", "main"].map(|name| node.pid(name)));
        }
        for pid in pids {
            let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
            let is_tracked = |line: &&str| ["::", ":name=systemd:", ":pids:"].iter().any(|kind| line.contains(kind));
            let tracked: Vec<_> = cgroups.lines().filter(is_tracked).collect();
            assert!(!tracked.is_empty() && tracked.iter().all(|line| line.contains(name)), "{cgroups}");
        }
        fs::remove_dir_all(node.run_dir().path()).unwrap();
        await_exit(watchdog);
        let left = hierarchies().into_iter().flat_map(|top| fs::read_dir(top.join(name))).flatten();
        let left: Vec<_> = left.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
        assert!(left.is_empty(), "{left:?}");
    }
}

#[test]
fn a_hung_mount_takes_one_thread_however_often_it_is_tried() {
    let threads = tokio::runtime::Builder::new_current_thread().max_blocking_threads(2).enable_all().build().unwrap();
    threads.block_on(async {
        let node = Node::started().await;
        let hung = node.file("hung");
        fs::create_dir(&hung).unwrap();
        // A file system whose server never answers. Closing the device frees all that wait for it.
        let device = fs::File::options().read(true).write(true).open("/dev/fuse").expect("this test needs FUSE");
        let options = format!("fd={},rootmode=40000,user_id=0,group_id=0", device.as_raw_fd());
        mount("hung", &hung, "fuse", MountFlags::empty(), &*std::ffi::CString::new(options).unwrap()).unwrap();
        let _mounted = Mounted(hung.clone());
        let dir = Some(hung.join("dir").display().to_string());
        let mut stuck = node.copy(Workload::Process(Process { dir, ..node.process("true") }));
        stuck.placement = placement(2);
        for _ in 0..4 {
            tokio::time::timeout(Duration::from_millis(50), node.runtime().prepare(&stuck)).await.unwrap_err();
        }
        node.runtime().prepare(&node.stubborn()).await.unwrap();
    });
}
