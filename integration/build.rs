//! Builds the workload as a static program, and a Docker image that holds nothing else.
//!
//! Cargo cannot link one binary of a workspace statically, so this calls rustc itself.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=workload");
    let from_cargo = |name| env::var(name).expect("cargo sets this for build scripts");
    let out = from_cargo("OUT_DIR");
    run(Command::new(from_cargo("RUSTC"))
        .args(["workload/main.rs", "--crate-name=workload", "--edition=2024", "-Dwarnings", "--out-dir", &out])
        .args(["--target", &from_cargo("TARGET")])
        .args(["-Ctarget-feature=+crt-static", "-O", "-Cpanic=abort", "-Cstrip=symbols"]));
    run(Command::new("tar").current_dir(&out).args(["--create", "--mode=755", "--file=workload.tar", "workload"]));
}

fn run(command: &mut Command) {
    let status = command.status().unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}"));
    assert!(status.success(), "{command:?} failed");
}
