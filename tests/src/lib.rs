//! The harness of the scenarios, the system tests and the benchmarks. It runs the real `ssdrig`
//! binary in a temporary folder, as a user would.
//!
//! # Writing a test
//!
//! A test makes a [`Home`] with [`home!`], writes a plan there, runs commands, and checks what they
//! print. Tests share no files or ports, so they can run in parallel.
//!
//! ```text
//! let home = home!();
//! home.plan(&["do = 'fill', span = '1MiB'"]);
//!
//! let report = home.json("run plan.toml --sim textbook");
//!
//! assert_eq!(row(&report, "fill")["write"]["bytes"], 1 << 20);
//! ```
//!
//! | to do this | use |
//! |---|---|
//! | run a command, and check its exit status | [`Home::run`] |
//! | run a command, and read its JSON | [`Home::json`], then [`row`], [`column()`] and [`list`] |
//! | leave a command running | [`Home::spawn`], which returns a [`Process`] |
//! | start a lab | [`Home::start_coordinator`], then [`Home::start_agent`] |
//! | imitate a crash | `drop` the [`Process`], which kills it |
//! | wait for something | [`eventually`] or [`Home::await_samples`], and not a fixed sleep |
//! | fetch or click through the dashboard | [`web`] or [`browser`] |
//! | receive traces and metrics | [`otlp`] |
//! | use loop devices, mounts or network namespaces | [`host`], which needs root |
//! | use an emulated NVMe, SATA or USB drive | [`guest`], which needs qemu |
//! | script an NVMe drive's erases, self-tests and logs | [`nvme_drive`], in a guest |
//!
//! A test that needs neither root nor another program belongs in `tests/scenarios`. Any other
//! belongs in `tests/system`, with an `#[ignore]` that says what it needs.
//!
//! The harness panics on any failure, which fails the test. This crate is internal to ssdrig, and
//! its interface may change in any release.

pub mod browser;
pub mod guest;
pub mod host;
pub mod nvme_drive;
pub mod otlp;
pub mod web;

mod files;
mod home;
mod json;
mod nbd_drive;
mod process;

use std::time::{Duration, Instant};

pub use rustix::process::Signal;

pub use crate::files::{copy_folder, files_in, flip_bit};
pub use crate::home::Home;
pub use crate::json::{column, finding, includes, list, note_codes, number, row, rows};
pub use crate::process::{Process, ProcessOutput, ResourceUsage};

/// How long [`eventually`] waits before it fails the test. The limit is only there to catch a hang,
/// because no test measures speed.
const WAIT_TIMEOUT: Duration = Duration::from_secs(120);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(2);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Text that has a special meaning in HTML, a spreadsheet, Markdown and a shell. Use it as a name
/// or a label, to test that an output format escapes it.
pub const HOSTILE: &str = "=1+1 <img src=x onerror=alert(1)> \"|' *a* [b](c) `d` $(e)&lt;";

/// Makes a new [`Home`] for the binary under test.
///
/// This is a macro because Cargo gives the binary's path only to the tests and benchmarks of the
/// binary's own package, and not to this crate.
#[macro_export]
macro_rules! home {
    () => {
        $crate::Home::new(env!("CARGO_BIN_EXE_ssdrig"))
    };
}

/// Polls `condition` until it is true. After two minutes, it fails the test with the message
/// "gave up waiting for `what`".
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    let mut interval = MIN_POLL_INTERVAL;
    while !condition() {
        assert!(began.elapsed() < WAIT_TIMEOUT, "gave up waiting for {what}");
        std::thread::sleep(interval);
        // The interval grows, so that a short wait ends promptly and a long one costs little CPU.
        interval = (began.elapsed() / 4).clamp(interval, MAX_POLL_INTERVAL);
    }
}
