//! The system tests, which need root or other programs. `tests/system/run` installs those programs
//! and then runs these tests.
//!
//! That script runs the tests that make loop devices one at a time. Otherwise, a device that one
//! test has detached could be given to another while the first still uses its name. Also,
//! `sfdisk` syncs every file system, and another test may be counting a device's flushes.

mod browser;
mod browser_actions;
mod browser_charts;
mod clocks;
mod fio;
mod fio_results;
mod guest;
mod guest_blame;
mod guest_drives;
mod guest_nvme;
mod guest_power_loss;
mod kubernetes;
mod lab;
mod loop_device;
mod manual;
mod monitoring;
mod package;
mod power;
mod read_only;
mod released;
mod signatures;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ssdrig_tests::{Home, files_in};

/// Returns the path of a program or a folder that `tests/system/install` has put in the target
/// folder. `path` is relative to `$SSDRIG_PEERS`.
fn installed_tool(path: &str) -> PathBuf {
    let folder = std::env::var("SSDRIG_PEERS").expect("run tests/system/run");
    Path::new(&folder).join(path)
}

/// Returns the absolute form of a `path` that is relative to the root of the repository.
fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Prepares a command that runs `script` in bash, and stops at its first failure.
fn bash(script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-euo", "pipefail", "-c", script]);
    command
}

/// Reads every file of the store in `home`, so that a test can show that none has changed.
fn read_store_files(home: &Home) -> Vec<Vec<u8>> {
    files_in(&home.path("state/store")).iter().map(|file| fs::read(file).unwrap()).collect()
}
