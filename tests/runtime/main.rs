//! The guard and the runtimes, with the real watchdog, kernel and dockerd. The test plays the agent.
//!
//! These need root. Each makes a run directory and a cgroup of its own, and can reach nothing outside them.

mod cgroups;
mod docker;
mod fixture;
mod mock_docker;
mod opening;
mod with_or_without_root;

/// Runs those tests again as `nobody`, who has no cgroup.
#[test]
fn without_root() {
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    let outcome = again.arg("with_or_without_root::").env(fixture::AS_NOBODY, "1").output().unwrap();
    let report = String::from_utf8_lossy(&outcome.stdout);
    assert!(outcome.status.success() && !report.contains(" 0 passed"), "{report}");
}
