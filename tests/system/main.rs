//! Tests that need root or other programs. `tests/system/run` installs those, and runs these. Those
//! of loop devices go one at a time, so that a device that one detaches is not given to another meanwhile.

mod browser;
mod clocks;
mod fio;
mod guest;
mod guest_blame;
mod kubernetes;
mod lab;
mod loop_device;
mod manual;
mod monitoring;
mod package;
mod power;
mod released;
mod signatures;

use std::path::{Path, PathBuf};
use std::process::Command;

/// A program that `tests/system/install` has put in the target folder.
fn peer(path: &str) -> PathBuf {
    Path::new(&std::env::var("SSDRIG_PEERS").expect("run tests/system/run")).join(path)
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// A script that stops at its first failure.
fn bash(script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-euo", "pipefail", "-c", script]);
    command
}
